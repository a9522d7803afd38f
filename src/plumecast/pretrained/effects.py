"""Effects of known columns, by Bayesian ridge regression on each window's own history."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from plumecast.pretrained.operations import (
    compress,
    compute_masked_mean,
    compute_moving_average,
    compute_phase_means,
    expand,
    get_recency_weights,
)

# Additive on levels, additive on differences, and multiplicative.
EFFECT_COUNT = 3
# Only the most relevant columns get nonlinear, seasonal and lagged terms.
MAX_EXPANDED_COLUMNS = 8
MAX_COLUMNS = 64
# Of the terms of `_expand_basis`, relative to the target's variance.
PRIOR_VARIANCES = (0.3, 0.03, 0.03, 0.05, 0.01, 0.01, 0.02, 0.01, 0.02)
# Columns are clipped this fraction of their range outside the range of the history.
EXTRAPOLATION = 0.3
DIFFERENCE_COEFFICIENT = 0.85


@dataclass(frozen=True)
class Effects:
    """`diagnostics` are the range excess, the standard error and the most relevant column."""

    values: Float[Tensor, "row effect step"]
    diagnostics: Float[Tensor, "row 3 window"]
    complexity: Float[Tensor, "row 1"]


@dataclass(frozen=True)
class SeasonalFilter:
    """Removes the local level, and then the mean of each phase, from the steps under `mask`."""

    mask: Float[Tensor, "row 1 context"]
    period: Float[Tensor, "row 1"]
    half_width: Int[Tensor, "#row 1"]

    def apply(
        self, columns: Float[Tensor, "row column step"]
    ) -> Float[Tensor, "row column context"]:
        offsets = torch.arange(-self.mask.shape[-1], 0, device=columns.device)
        columns = columns[..., : len(offsets)]
        columns = columns - compute_moving_average(columns, self.mask, self.half_width)
        season = compute_phase_means(columns, self.mask, self.period, offsets)[0]
        return columns.sub_(season).mul_(self.mask)


def create_seasonal_filter(
    mask: Float[Tensor, "row context"], periods: Float[Tensor, "#row 2"]
) -> SeasonalFilter:
    """With the longest period of which the history holds enough cycles."""
    count, (short, long) = mask.sum(1, keepdim=True), periods.split(1, 1)
    period = torch.where(count >= 3 * short, short, 1)
    period = torch.where((short >= 12) & (long > 0) & (count >= 4 * long), long, period)
    half_width = torch.where(short > 50, 3 * short * (long > 0) + 13, 4 * short + 6).long()
    return SeasonalFilter(mask[:, None], period, half_width)


def estimate_effects(
    values: Float[Tensor, "row context"],
    mask: Float[Tensor, "row context"],
    known: Float[Tensor, "row column step"],
    periods: Float[Tensor, "#row 2"],
    floor: Float[Tensor, "row 1"],
    recent_length: int,
) -> Effects:
    """`values` are compressed; `known` covers the context and the horizon, and may hold NaN."""
    context_length, short = values.shape[1], periods[:, :1]
    history, window = slice(context_length), slice(context_length - recent_length, None)
    offsets = torch.arange(known.shape[-1], device=values.device) - context_length
    count, step_mask = mask.sum(1, keepdim=True), mask[:, None]
    seasonal_filter = create_seasonal_filter(mask, periods)
    period, remove_level_and_season = seasonal_filter.period, seasonal_filter.apply

    # The logarithm of the distance from the floor, scaled to have slope one at the location.
    distance = (0.05 - 1.05 * floor.maximum(expand(values.amin(1, keepdim=True)) - 10)).clamp(
        max=99
    )
    logarithm = distance * torch.log1p((expand(values) / distance).clamp(min=-0.98))
    targets = torch.stack([values, logarithm], 1)
    columns, excess = _standardise_columns(known, step_mask)
    residual_targets, residual_columns = map(remove_level_and_season, (targets, columns))
    norms = residual_columns.square().sum(-1, keepdim=True).sqrt()
    relevance = residual_columns @ residual_targets[:, :1].mT / (norms + 1e-3)
    order = relevance.abs().argsort(dim=1, descending=True, stable=True)[:, :MAX_COLUMNS]
    columns, residual_columns = (
        part.take_along_dim(order, 1) for part in (columns, residual_columns)
    )

    # The seasonal profiles exclude linear effects, or else a rare event would pass for a season.
    gram = residual_columns @ residual_columns.mT
    gram = gram + torch.diag_embed(0.01 * gram.diagonal(dim1=1, dim2=2) + 0.02 * count + 1)
    slopes = torch.linalg.inv_ex(gram).inverse @ (residual_columns @ residual_targets.mT)
    without_effects = targets - slopes.mT @ columns[..., history]
    profiles = compute_phase_means(without_effects, step_mask, period, offsets)[0]
    profiles = profiles - compute_masked_mean(profiles[..., history], step_mask)
    recency = get_recency_weights(mask, short.clamp(min=8))[:, None]
    level = compute_masked_mean((targets - profiles[..., history])[:, 1:], recency)
    baseline, targets = profiles[:, 1:] + level, residual_targets
    strongest = (columns[:, :1] * relevance.gather(1, order[:, :1]).sign()).clamp(-6, 6) / 2
    profile = profiles[:, :1]
    profile = profile / (compute_masked_mean(profile[..., history] ** 2, step_mask) + 0.05).sqrt()
    angle = (2 * math.pi * offsets / short * (short > 1))[:, None]
    design, prior_variance = _expand_basis(columns, profile, angle)

    regressors = remove_level_and_season(design)
    weights = step_mask * torch.exp(offsets[history] / count.clamp(min=200))[:, None]
    on_levels = _fit_ridge(regressors, targets[:, :1], weights, prior_variance)
    on_logarithm = _fit_ridge(regressors, targets[:, 1:], weights, prior_variance)
    design_changes, target_changes = (
        part[..., 1:] - DIFFERENCE_COEFFICIENT * part[..., :-1]
        for part in (regressors, targets[:, :1])
    )
    on_differences = _fit_ridge(
        design_changes, target_changes, weights[..., 1:] * step_mask[..., :-1], prior_variance
    )
    design = design - design[..., history] @ recency.mT
    fits = (on_levels, on_differences, on_logarithm)
    additive, exponent = (torch.cat([fit.mean for fit in fits], -1).mT @ design).split(2, 1)

    def to_compressed(logarithm: Tensor) -> Tensor:
        unit = distance[..., None]
        return compress(unit * torch.expm1((logarithm / unit).clamp(max=10)))

    effects = torch.cat([additive, to_compressed(baseline + exponent) - to_compressed(baseline)], 1)
    variance = (on_levels.covariance @ design[..., window] * design[..., window]).sum(1, True)
    diagnostics = [torch.log1p(3 * excess[..., window]), variance.relu().sqrt()]
    return Effects(
        effects.nan_to_num(0, 0, 0).clamp(-30, 30),
        torch.cat([*diagnostics, strongest[..., window]], 1).nan_to_num(0, 0, 0).clamp(-30, 30),
        (3 * on_levels.complexity.sqrt()).nan_to_num(0, 0, 0),
    )


def _standardise_columns(
    known: Float[Tensor, "row column step"], mask: Float[Tensor, "row 1 context"]
) -> tuple[Float[Tensor, "row column step"], Float[Tensor, "row 1 step"]]:
    """Standardised, clipped columns, and how many ranges outside its history any column lies."""
    history = slice(mask.shape[-1])
    weights = mask * known[..., history].isfinite()
    mean = compute_masked_mean(known[..., history].nan_to_num(), weights)
    centred = (known - mean).nan_to_num()
    deviation = compute_masked_mean(centred[..., history] ** 2, weights).sqrt()
    varies = deviation > 1e-5 * mean.abs() + 1e-12
    columns = centred * torch.where(varies, 1 / deviation, 0)
    low, high = (columns[..., history] * weights).aminmax(dim=-1, keepdim=True)
    excess = ((columns - high).relu() + (low - columns).relu()) / (high - low + 0.1)
    margin = EXTRAPOLATION * (high - low)
    return columns.clamp(low - margin, high + margin), excess.amax(1, keepdim=True)


def _expand_basis(
    columns: Float[Tensor, "row column step"],
    profile: Float[Tensor, "row 1 step"],
    angle: Float[Tensor, "#row 1 step"],
) -> tuple[Float[Tensor, "row term step"], Float[Tensor, "term 1"]]:
    """The design matrix, and the prior variance of each term."""
    expanded = columns[:, :MAX_EXPANDED_COLUMNS]
    lagged = functional.pad(expanded, (8, -1))
    terms = [
        columns,
        (expanded - 0.6).relu(),
        (-expanded - 0.4).relu(),
        expanded * profile,
        expanded * angle.sin(),
        expanded * angle.cos(),
        lagged[..., 7:],
        torch.cat([expanded[..., 1:], expanded[..., -1:]], -1),
        lagged.unfold(-1, 8, 1).mean(-1),
    ]
    variances = [
        columns.new_full((term.shape[1], 1), variance)
        for term, variance in zip(terms, PRIOR_VARIANCES, strict=True)
    ]
    return torch.cat(terms, 1), torch.cat(variances)


@dataclass(frozen=True)
class _Posterior:
    mean: Float[Tensor, "row term 1"]
    covariance: Float[Tensor, "row term term"]
    complexity: Float[Tensor, "row 1"]


def _fit_ridge(
    design: Float[Tensor, "row term step"],
    target: Float[Tensor, "row 1 step"],
    weights: Float[Tensor, "row 1 step"],
    prior_variance: Float[Tensor, "term 1"],
) -> _Posterior:
    """Automatic relevance determination, with the noise inflated for autocorrelated residuals."""
    weighted, root_weights = design * weights, weights.sqrt()
    gram, moment = weighted @ design.mT, weighted @ target.mT
    count, diagonal = weights.sum(-1, True) + 1, gram.diagonal(dim1=1, dim2=2)[..., None]
    noise = (weights * target**2).sum(-1, True) / count + 1e-6
    variance = initial_variance = prior_variance * noise / (diagonal / count + 0.02)
    for _ in range(3):
        penalty = noise / variance + 1e-4 * diagonal + 1e-3
        inverse = torch.linalg.inv_ex(gram + torch.diag_embed(penalty[..., 0])).inverse
        mean = inverse @ moment
        residual = (target - mean.mT @ design) * root_weights
        energy = residual.square().sum(-1, True) + 1e-6
        correlation = (residual[..., 1:] * residual[..., :-1]).sum(-1, True) / energy
        correlation = correlation.clamp(0, 0.93)
        determined = (1 - penalty * inverse.diagonal(dim1=1, dim2=2)[..., None]).clamp(0, 1)
        degrees = determined.sum(1, True)
        noise = energy / (count - degrees).clamp(min=1) * (1 + correlation) / (1 - correlation)
        variance = (mean**2 + 0.1 * initial_variance) / (determined + 0.3)
    return _Posterior(mean, noise * inverse, (degrees / count)[:, 0])
