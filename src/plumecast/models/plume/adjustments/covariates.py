"""Strong effects of known columns: rare, lagged, leading or multiplicative, pooled over series.

Weak effects are left to the networks, which model them better than a linear regression does.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from plumecast.data import Panel, Schema
from plumecast.models.plume.adjustments.base import (
    Adjustment,
    SeriesBatch,
    iter_series_batches,
    sample_series,
)
from plumecast.models.plume.adjustments.regression import (
    Coefficients,
    Moments,
    Prior,
    compute_posterior,
    fit_prior,
)
from plumecast.models.plume.adjustments.stops import find_stopped_steps
from plumecast.pretrained.effects import create_seasonal_filter
from plumecast.pretrained.operations import compute_masked_mean

# A negative lag is a lead. With more dense columns than this, the first numeric ones get lags.
LAGS, MAX_LAGGED_COLUMNS = (-3, -2, -1, 1, 2, 3, 4, 5, 6, 7), 8
# The squared t statistics that a column and a lag of it must exceed.
COLUMN_THRESHOLD, LAG_THRESHOLD = 2.0, 10.0
# All effects are used if they explain this fraction of the innovations' variance. Otherwise only
# those columns are, whose effect is this many noise deviations where it acts.
MIN_EXPLAINED_FRACTION, MIN_EFFECT_SIZE = 0.3, 3.0
MAX_SAMPLE_NUMBERS, MAX_SAMPLE_STEPS, MAX_TERMS = 1_500_000, 2048, 160
MIN_VALUE_COUNT = 16
MAX_LOG_GAIN = 4.0
LIFT_VARIANCES, ERROR_DEGREES = torch.linspace(0, 0.7, 8, dtype=torch.float64) ** 2, 6
# A smaller gain is not inverted. It is a closure, unless the series was mostly positive there.
MIN_GAIN = 0.05
# Steps with such a gain are left out of the baseline if over this fraction of their values is zero.
MIN_CLOSED_ZERO_FRACTION = 0.95


@dataclass(frozen=True)
class _Problem:
    """The target is the logarithm of the values, or else the values in units of `unit`."""

    design: Float[Tensor, "series term step"]
    filtered: Float[Tensor, "series term_and_target step"]
    mask: Float[Tensor, "series 1 step"]
    unit: Float[Tensor, "series 1"]
    log_jacobian: Float[Tensor, " series"]

    def compute_moments(self) -> Moments:
        return Moments.from_columns(self.filtered, self.mask)


class CovariateEffects(nn.Module):
    """Each of `terms` is a dense column and a lag.

    A lift, the effect above its median, varies between occurrences by `lift_variance` × lift².
    """

    terms: Tensor
    prior: Tensor
    is_multiplicative: Tensor
    lift_variance: Tensor

    def __init__(self, schema: Schema, periods: tuple[float, float]) -> None:
        super().__init__()
        self.columns, self.periods = schema.known, torch.tensor([periods], dtype=torch.float64)
        self.register_buffer("terms", torch.zeros(0, 2, dtype=torch.int64))
        self.register_buffer("prior", torch.zeros(2, 0, 1, dtype=torch.float64))
        self.register_buffer("is_multiplicative", torch.tensor(False))
        self.register_buffer("lift_variance", torch.tensor(0.0, dtype=torch.float64))

    def fit(self, panel: Panel, lengths: Int[np.ndarray, " series"]) -> None:
        terms = self._list_terms()
        length = min(int(lengths.max()), MAX_SAMPLE_STEPS)
        if not 0 < len(terms) <= MAX_TERMS or length < MIN_VALUE_COUNT:
            return
        series_count = MAX_SAMPLE_NUMBERS // (len(terms) * max(length, 4 * len(terms)))
        batch = sample_series(panel, lengths, series_count, length)
        thresholds = torch.where(terms[:, 1:2] == 0, COLUMN_THRESHOLD, LAG_THRESHOLD).double()
        is_signed = (batch.read(panel.values) < 0).any(1)
        fits = []
        for is_multiplicative in (False, True)[: 1 + (is_signed.mean() < 0.1)]:
            problem = self._build_problem(batch, terms, is_multiplicative)
            prior, coefficients = fit_prior(moments := problem.compute_moments(), thresholds)
            noise = moments.whiten(coefficients)[1].flatten()
            costs = moments.count.flatten() * (noise.log() / 2 - problem.log_jacobian)
            cost = float(costs[noise.isfinite() & torch.from_numpy(~is_signed)].sum())
            fits.append((cost, is_multiplicative, prior, coefficients, problem, moments))
        _, is_multiplicative, prior, coefficients, problem, moments = min(
            fits, key=lambda fit: fit[0]
        )
        is_kept = _select_terms(terms, coefficients, problem, moments)
        self.terms = terms[is_kept].to(self.terms)
        self.prior = torch.stack(prior)[:, is_kept].to(self.prior)
        self.is_multiplicative.fill_(is_multiplicative)
        if is_kept.any():
            self.lift_variance.fill_(_fit_lift_variance(problem, coefficients))

    def estimate(self, panel: Panel) -> Adjustment | None:
        if len(self.terms) == 0:
            return None
        result, is_multiplicative = (
            Adjustment.create_identity(len(panel.values)),
            bool(self.is_multiplicative),
        )
        width = len(self.terms) + self.columns.width
        for batch in iter_series_batches(panel, panel.lengths, width=width):
            problem = self._build_problem(batch, self.terms.cpu(), is_multiplicative)
            mean, covariance = compute_posterior(
                problem.compute_moments(), Prior(*self.prior.cpu())
            )
            values, mask = batch.read(panel.values), problem.mask
            if is_multiplicative:
                log_gain = (mean * problem.design).sum(1).numpy()
                mask = mask * torch.from_numpy(~_find_closures(values, log_gain))[:, None]
            design = problem.design - compute_masked_mean(problem.design, mask)
            design = design * mask.amax(-1, keepdim=True)
            total = (mean * design).sum(1)
            scatter = self.lift_variance.cpu() * _compute_lifts(total, mask[:, 0]) ** 2
            scaled_variance = (covariance @ design * design).sum(1).relu() + scatter
            effect = (total * problem.unit).numpy()
            variance = (scaled_variance * problem.unit**2).numpy()
            if is_multiplicative:
                gain = np.exp(effect.clip(max=MAX_LOG_GAIN))
                is_low = gain < MIN_GAIN
                is_closure = (is_low & (values > 0)).sum(1) <= (is_low & (values == 0)).sum(1)
                gain[is_low & is_closure[:, None]] = 0
                batch.write(result.is_masked, is_low)
                batch.write(result.gain, gain)
                batch.write(result.gain_variance, gain**2 * variance.clip(max=1))
            else:
                is_stopped = find_stopped_steps(values, effect)
                batch.write(result.offset, np.where(is_stopped, 0, effect))
                batch.write(result.offset_variance, np.where(is_stopped, 0, variance))
        return result

    def _list_terms(self) -> Int[Tensor, "term 2"]:
        columns = self.columns.columns
        starts = np.cumsum([0, *(column.width for column in columns)])[:-1].tolist()
        numeric = [n for n, column in zip(starts, columns, strict=True) if not column.categories]
        indices = range(self.columns.width)
        lagged = indices if len(indices) <= MAX_LAGGED_COLUMNS else numeric[:MAX_LAGGED_COLUMNS]
        terms = [(n, lag) for n in indices for lag in ((0, *LAGS) if n in lagged else (0,))]
        return torch.tensor(terms, dtype=torch.int64).view(-1, 2)

    def _build_problem(
        self, batch: SeriesBatch, terms: Int[Tensor, "term 2"], is_multiplicative: bool
    ) -> _Problem:
        values = torch.from_numpy(batch.read(batch.panel.values))
        if is_multiplicative:
            values = values.masked_fill((values < 0).any(1, keepdim=True), torch.nan)
        mask = values.isfinite().double()
        size = compute_masked_mean(values.nan_to_num().abs(), mask) + 1e-300
        if is_multiplicative:
            is_integer = (values.nan_to_num().frac() == 0).all(1, keepdim=True)
            shift = (0.02 * size + 0.5 * is_integer) * (values == 0).any(1, keepdim=True)
            target, unit = (values + shift).log().nan_to_num(), torch.ones_like(size)
            log_jacobian = -compute_masked_mean(target, mask)
        else:
            target, unit, log_jacobian = values.nan_to_num() / size, size, -size.log()
        known = self.columns.to_dense(batch.read(batch.panel.known))
        design = self._build_design(torch.from_numpy(known).double().mT, terms, mask[:, None])
        columns = torch.cat([design, target[:, None]], 1)
        filtered = create_seasonal_filter(mask, self.periods).apply(columns)
        return _Problem(design, filtered, mask[:, None], unit, log_jacobian[:, 0])

    def _build_design(
        self,
        known: Float[Tensor, "series column step"],
        terms: Int[Tensor, "term 2"],
        mask: Float[Tensor, "series 1 step"],
    ) -> Float[Tensor, "series term step"]:
        columns, indices = terms[:, 0].unique(return_inverse=True)
        known, length = known[:, columns], known.shape[-1]
        mean = compute_masked_mean(known.nan_to_num(), mask * known.isfinite())
        centred = (known - mean).nan_to_num()
        # Beyond the ends, a column returns to its mean at the rate of its autocorrelation.
        persistence = (centred[..., 1:] * centred[..., :-1]).sum(-1, keepdim=True)
        persistence = (persistence / (centred.square().sum(-1, keepdim=True) + 1e-12)).relu()
        margin = int(terms[:, 1].abs().max())
        decay = persistence ** torch.arange(1, margin + 1)
        parts = [centred[..., :1] * decay.flip(-1), centred, centred[..., -1:] * decay]
        return torch.cat(parts, -1).unfold(-1, length, 1)[:, indices, margin - terms[:, 1]]


def _find_closures(
    values: Float[np.ndarray, "series step"], log_gain: Float[np.ndarray, "series step"]
) -> Bool[np.ndarray, "series step"]:
    """Compare the gain with that of the positive values, since closures lower its overall mean."""
    is_positive = values > 0
    reference = (log_gain * is_positive).sum(1) / is_positive.sum(1).clip(min=1)
    is_low = is_positive.any(1)[:, None] & (log_gain < reference[:, None] + np.log(MIN_GAIN))
    zero_count, count = ((is_low & mask).sum(1) for mask in (values == 0, ~np.isnan(values)))
    return is_low & (zero_count > MIN_CLOSED_ZERO_FRACTION * count)[:, None]


def _compute_lifts(
    effects: Float[Tensor, "series step"], mask: Float[Tensor, "series step"]
) -> Float[Tensor, "series step"]:
    observed = effects.masked_fill(mask == 0, torch.nan)
    return (effects - observed.nanmedian(1, keepdim=True).values.nan_to_num()).relu()


def _fit_lift_variance(problem: _Problem, coefficients: Coefficients) -> float:
    """Return the likeliest `lift_variance` under Student t errors, or 0 without evidence."""
    mask = problem.mask[:, 0]
    errors = problem.filtered[:, -1] - (coefficients * problem.filtered[:, :-1]).sum(1)
    lifts = _compute_lifts((coefficients * problem.design).sum(1), mask)
    squares, scatter = errors.square(), LIFT_VARIANCES[:, None, None] * lifts.square()
    # The noise is estimated where the scatter adds least to it.
    noise = compute_masked_mean(squares, mask) + 1e-12
    weights = mask / (1 + scatter / noise).square()
    variance = compute_masked_mean(squares - scatter, weights).maximum(noise / 10) + scatter
    costs = (
        variance.log() + (ERROR_DEGREES + 1) * (squares / variance / (ERROR_DEGREES - 2)).log1p()
    )
    deviances = (costs * mask).sum((1, 2))
    deviances[0] -= LAG_THRESHOLD
    return float(LIFT_VARIANCES[deviances.argmin()])


def _select_terms(
    terms: Int[Tensor, "term 2"], coefficients: Coefficients, problem: _Problem, moments: Moments
) -> Bool[Tensor, " term"]:
    noise, total = (moments.whiten(part)[1] for part in (coefficients, 0 * coefficients))
    is_used = noise.isfinite().flatten()
    if not is_used.any():
        return torch.zeros(len(terms), dtype=torch.bool)
    # The innovations of a persistent effect are its changes.
    effects = (coefficients * problem.filtered[:, :-1] / noise.sqrt())[is_used]
    is_relevant = effects.abs().amax((0, 2)) > 0.05
    if (noise / total)[is_used].median() < 1 - MIN_EXPLAINED_FRACTION:
        return is_relevant
    by_column = functional.one_hot(terms[:, 0]).T.double() @ effects
    changes = by_column.diff().square()
    # A mean weighted by the size itself, which ignores the steps without an event.
    sizes = (changes.square().sum(2) / (changes.sum(2) + 1e-12)).sqrt()
    acts = changes.amax(2) > 0.1 * changes.amax(2).mean(0)
    is_strong = sizes.masked_fill(~acts, torch.nan).nanmedian(0).values > MIN_EFFECT_SIZE
    return is_relevant & is_strong[terms[:, 0]]
