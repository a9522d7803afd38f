"""Everything that the network reads of a window. Nothing here has parameters."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from plumecast.pretrained.calendars import CALENDAR_FEATURE_COUNT, compute_calendar_features
from plumecast.pretrained.effects import EFFECT_COUNT, estimate_effects
from plumecast.pretrained.knots import get_knot_scores
from plumecast.pretrained.lags import (
    Lag,
    Lags,
    average_cycles,
    compute_lags,
    gather_cycles,
    get_kernels,
)
from plumecast.pretrained.operations import (
    compress,
    compute_asinh,
    compute_masked_mean,
    compute_quantiles,
    expand,
    get_recency_weights,
    shift_steps,
)
from plumecast.pretrained.scaling import (
    FLOOR_MARGIN,
    NO_FLOOR,
    QUANTILE_CONTEXT_LENGTH,
    Scaling,
    clean_history,
    fit_scaling,
)

# The latest steps are read in small patches with all features, older ones in large patches.
PATCH_SIZE, OLD_PATCH_SIZE = 16, 64
RECENT_LENGTH, MAX_CONTEXT_LENGTH = 320, 2048
STEP_FEATURE_COUNT, OLD_FEATURE_COUNT, SUMMARY_FEATURE_COUNT, TERM_COUNT = 48, 7, 56, 10


@dataclass(frozen=True)
class Inputs:
    """Right-aligned histories with NaN for missing values; see `get_context_length`.

    `horizon` is a multiple of `PATCH_SIZE`. `periods` are a short and a long season in steps, with
    1 and 0 for none. `known` covers the first rows. A row without dates has `calendar_keys` of 0.
    """

    history: Float[Tensor, "row context"]
    horizon: int
    periods: Float[Tensor, "#row 2"]
    lower: Float[Tensor, "row 1"]
    is_integer: Bool[Tensor, "row 1"]
    known: Float[Tensor, "known_row column context_and_horizon"] | None = None
    calendar_keys: Int[Tensor, "row key context_and_horizon"] | None = None


class Features(NamedTuple):
    """In compressed units. Signal 0 is the target; the others are effects of known columns."""

    steps: Float[Tensor, "row window step_feature"]
    old_steps: Float[Tensor, "row old old_feature"]
    summary: Float[Tensor, "row summary_feature"]
    has_values: Bool[Tensor, "row history_patch"]
    unit: Float[Tensor, "row 1"]
    floor: Float[Tensor, "row 1"]
    lags: Float[Tensor, "row signal lag horizon"]
    has_lag: Float[Tensor, "row lag horizon"]
    offsets: Float[Tensor, "row signal lag kernel"]
    effects: Float[Tensor, "row effect horizon"]
    terms: Float[Tensor, "row term horizon"]
    history_quantiles: Float[Tensor, "row knot"]


def get_context_length(history_length: int) -> int:
    """The shortest context of whole patches that holds this much history."""
    if history_length <= RECENT_LENGTH:
        return PATCH_SIZE * max(1, math.ceil(history_length / PATCH_SIZE))
    old_length = min(history_length, MAX_CONTEXT_LENGTH) - RECENT_LENGTH
    return RECENT_LENGTH + OLD_PATCH_SIZE * math.ceil(old_length / OLD_PATCH_SIZE)


def build_features(inputs: Inputs) -> tuple[Features, Scaling]:
    """The result does not depend on left padding, nor on the other rows."""
    window = _Window(inputs)
    old, recent, future = window.old, window.recent, window.future
    has_values = [
        window.mask[:, part].unflatten(1, (-1, size)).amax(-1) > 0
        for part, size in ((old, OLD_PATCH_SIZE), (recent, PATCH_SIZE))
    ]
    features = Features(
        _build_step_features(window),
        _build_old_features(window),
        _build_summary(window),
        torch.cat(has_values, 1),
        window.unit,
        window.floor - FLOOR_MARGIN,
        window.lags.values[..., future],
        window.lags.is_available[..., future],
        window.lags.offsets,
        window.effects[..., -inputs.horizon :],
        _build_terms(window),
        window.history_quantiles,
    )
    return features, window.scaling


class _Window:
    """The intermediate results that the feature groups share."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        context_length = inputs.history.shape[1]
        self.recent_length = length = min(context_length, RECENT_LENGTH)
        self.old, self.recent = slice(context_length - length), slice(-length, None)
        self.future = slice(length, None)
        self.offsets = torch.arange(-length, inputs.horizon, device=inputs.history.device)
        self.short, self.long = inputs.periods.split(1, 1)

        history, clipped = clean_history(inputs.history)
        self.scaling = scaling = fit_scaling(clipped, self.short, inputs.lower, inputs.is_integer)
        scaled = scaling.transform(clipped)
        self.mask = mask = scaled.isfinite().float()
        self.values = values = scaled.nan_to_num()
        self.floor = compress(scaling.floor)
        self.is_at_floor = (history <= inputs.lower).float()
        self.difference_mask = mask * shift_steps(mask, 1)
        self.differences = (values - shift_steps(values, 1)) * self.difference_mask
        latest = slice(-QUANTILE_CONTEXT_LENGTH, None)
        censored = (
            scaling.transform(history[:, latest]) - FLOOR_MARGIN * self.is_at_floor[:, latest]
        )
        levels = torch.special.ndtr(get_knot_scores(values.device))
        self.history_quantiles = compute_quantiles(censored, levels)
        self._add_lags_and_effects()
        self._add_calendar()

        # Means of square roots, so that one jump does not set the unit.
        kernel = get_kernels(mask[:, self.recent], self.short)[..., -1]
        weights = self.lags.residual_mask * kernel[:, None]
        self.errors = (
            compute_masked_mean(self.lags.residuals[:, 0].abs().sqrt(), weights)[..., 0] ** 2
        )
        self.errors = torch.where(self.lags.residual_mask.sum(-1) < 4, 1.5, self.errors)
        step_weights = self.difference_mask[:, self.recent] * kernel
        self.step_size = (
            compute_masked_mean(self.differences[:, self.recent].abs().sqrt(), step_weights) ** 2
        )
        self.unit = (
            0.6 * self.errors[:, : Lag.PROFILE].amin(1, True).clamp(max=1.5) + 0.5 * self.step_size
        )
        self.unit = (self.unit + 0.003 + 0.1 * scaling.resolution).clamp(max=3)
        self.latest = self.lags.offsets[:, 0, Lag.NONE, :1]

    def standardise(self, values: Float[Tensor, "row *rest"]) -> Float[Tensor, "row *rest"]:
        return compute_asinh(values / self.unit.view(-1, *[1] * (values.ndim - 1)))

    def _add_lags_and_effects(self) -> None:
        inputs, values, mask, length = self.inputs, self.values, self.mask, self.recent_length
        signals = torch.stack([values, self.is_at_floor], 1)
        self.near = near, near_mask = gather_cycles(signals, mask, self.short, self.offsets)
        far = _, self.far_mask = gather_cycles(signals[:, :1], mask, self.long, self.offsets)
        cycles = (near[:, :1], near_mask), far
        lags = compute_lags(signals[:, :1], mask, inputs.periods, self.offsets, length, cycles)
        row_count, step_count = len(values), values.shape[1] + inputs.horizon
        self.effects = values.new_zeros(row_count, EFFECT_COUNT, step_count)
        self.diagnostics = values.new_zeros(row_count, 3, len(self.offsets))
        self.complexity = values.new_zeros(row_count, 1)
        by_signal = [
            functional.pad(part, (0, 0, 0, 0, 0, EFFECT_COUNT))
            for part in (lags.values, lags.residuals, lags.offsets)
        ]
        if inputs.known is not None:
            rows = slice(len(inputs.known))
            periods, floor = inputs.periods[rows], self.scaling.floor[rows]
            effects = estimate_effects(
                values[rows], mask[rows], inputs.known, periods, floor, length
            )
            self.effects[rows], self.diagnostics[rows] = effects.values, effects.diagnostics
            self.complexity[rows] = effects.complexity
            history = effects.values[..., : values.shape[1]]
            own = compute_lags(history, mask[rows], periods, self.offsets, length)
            for output, part in zip(
                by_signal, (own.values, own.residuals, own.offsets), strict=True
            ):
                output[rows, 1:] = part
        self.lags = Lags(
            by_signal[0], lags.is_available, by_signal[1], lags.residual_mask, by_signal[2]
        )

    def _add_calendar(self) -> None:
        keys, row_count = self.inputs.calendar_keys, len(self.values)
        self.calendar = self.values.new_zeros(row_count, CALENDAR_FEATURE_COUNT, len(self.offsets))
        self.is_dated = self.values.new_zeros(row_count, 1)
        if keys is not None:
            rows = keys[:, 0, -1].nonzero()[:, 0]
            parts = (self.values, self.mask, self.is_at_floor)
            values, mask, is_at_floor = (part[rows] for part in parts)
            period = self.short if len(self.short) == 1 else self.short[rows]
            self.calendar[rows] = compute_calendar_features(
                values, mask, is_at_floor, period, keys[rows], self.recent_length
            )
            self.is_dated[rows] = 1


def _build_step_features(window: _Window) -> Float[Tensor, "row window step_feature"]:
    lags, recent, horizon = window.lags, window.recent, window.inputs.horizon
    values, mask = window.values[:, recent], window.mask[:, recent]
    own, residuals = lags.values[:, 0], lags.residuals
    effects = window.effects[..., -len(window.offsets) :]

    has_known = (window.complexity > 0)[..., None]
    pairs = ((1, Lag.SHORT_RECENT), (3, Lag.SHORT_RECENT), (2, Lag.SHORT_LATEST))
    net_residuals = [residuals[:, 0, lag] - residuals[:, signal, lag] for signal, lag in pairs]
    history_amounts = [
        torch.stack([window.differences[:, recent], (values - window.latest) * mask], 1),
        residuals[:, 0, [Lag.SHORT_LATEST, Lag.SHORT_RECENT, Lag.LONG_MEAN]],
        torch.stack(net_residuals, 1) * has_known,
    ]
    history_features = [
        torch.stack([values / 2, mask, window.is_at_floor[:, recent]], 1),
        window.standardise(torch.cat(history_amounts, 1)),
    ]

    near, near_mask = window.near
    spread = average_cycles(
        (near[:, :1] - own[:, None, None, Lag.SHORT_MEAN]).abs(), near_mask, [0.97]
    )[:, 0]
    left = [Lag.SHORT_LATEST, Lag.SHORT_MEDIAN, Lag.LONG_MEAN, Lag.LONG_LATEST, Lag.SMOOTHED]
    right = [Lag.SHORT_MEAN, Lag.SHORT_LATEST, Lag.SHORT_MEAN, Lag.LONG_MEAN, Lag.SHORT_MEAN]
    amounts = [
        (own[:, left] - own[:, right]) * lags.is_available[:, left],
        spread,
        window.calendar[:, :3],
        effects,
        effects - lags.values[:, 1:, Lag.SHORT_RECENT],
        effects[:, :1] - lags.values[:, 1:2, Lag.LONG_MEAN],
        window.diagnostics[:, 1:2],
    ]
    shown = [
        Lag.SHORT_LATEST,
        Lag.SHORT_RECENT,
        Lag.LONG_LATEST,
        Lag.LONG_MEAN,
        Lag.PROFILE,
        Lag.SMOOTHED,
    ]
    features = [
        functional.pad(torch.cat(history_features, 1), (0, horizon)),
        window.standardise(torch.cat(amounts, 1)),
        own[:, shown] / 2,
        average_cycles(near[:, 1:], near_mask, [0.8])[:, 0],
        near_mask.mean(2),
        window.far_mask[:, :, :5].mean(2),
        window.calendar[:, 3:],
        window.diagnostics[:, ::2],
        _get_phases(window.offsets, window.inputs.periods).expand(len(values), -1, -1),
    ]
    is_visible = functional.pad(mask, (0, horizon), value=1)[:, None]
    return (torch.cat(features, 1) * is_visible).mT


def _build_old_features(window: _Window) -> Float[Tensor, "row old old_feature"]:
    values, mask, old = window.values, window.mask, window.old
    offsets = torch.arange(-values.shape[1], 0, device=values.device)[old]
    earlier, earlier_mask = gather_cycles(values[:, None], mask, window.short, offsets, 1)
    seasonal_differences = (values[:, old] - earlier[:, 0, 0]) * earlier_mask[:, 0, 0]
    amounts = [window.differences[:, old], seasonal_differences, window.effects[:, 0, old]]
    longest = torch.maximum(window.short, window.long)
    features = [
        torch.stack([values[:, old] / 2, 1 - 2 * window.is_at_floor[:, old]], 1),
        window.standardise(torch.stack(amounts, 1)),
        _get_phases(offsets, longest).expand(len(values), -1, -1),
    ]
    return (torch.cat(features, 1) * mask[:, None, old]).mT


def _get_phases(
    offsets: Int[Tensor, " step"], periods: Float[Tensor, "#row period"]
) -> Float[Tensor, "#row twice_period step"]:
    angles = 2 * math.pi * (offsets / periods.clamp(min=1)[..., None]).remainder(1)
    return torch.cat([angles.sin(), angles.cos()], 1) * (periods > 1).repeat(1, 2)[..., None] / 2


def _build_summary(window: _Window) -> Float[Tensor, "row summary_feature"]:
    values, mask, lags, scaling = window.values, window.mask, window.lags, window.scaling
    short, long = (period.expand(len(values), 1) for period in (window.short, window.long))
    count = mask.sum(1, keepdim=True)
    age = torch.arange(values.shape[1], 0, -1, device=values.device)
    # Steps since the latest value, the latest value above the floor, and the latest change.
    events = torch.stack([mask, mask - window.is_at_floor, window.differences.abs()], 1) > 0
    ages = torch.where(events, age, MAX_CONTEXT_LENGTH).amin(-1)

    residuals = lags.residuals[:, :, Lag.SHORT_RECENT]
    residual_mask = lags.residual_mask[:, None, Lag.SHORT_RECENT]
    net_errors = compute_masked_mean((residuals[:, :1] - residuals[:, 1:]).abs(), residual_mask)
    error = compute_masked_mean(residuals[:, :1].abs(), residual_mask)
    centred = (values - compute_masked_mean(values, mask)) * mask
    series = torch.stack([centred, window.differences], 1)
    correlations = [
        (series * shift_steps(series, lag)).sum(-1) / (series.square().sum(-1) + 1e-6)
        for lag in (1, 2, 8)
    ]
    features = [
        short.log() / 2,
        (long / short).clamp(min=1).log() / 2,
        (short == 7).float(),
        (short.frac() > 0).float(),
        (short == 1).float(),
        window.is_dated,
        count.log1p() / 3,
        1 / count.clamp(min=1),
        (count / short).clamp(max=4) / 2,
        (scaling.floor > NO_FLOOR).float(),
        compute_asinh(-scaling.floor.clamp(min=-1e3)) / 3,
        compute_asinh(3 * scaling.resolution),
        compute_masked_mean(window.is_at_floor, mask).sqrt(),
        compute_masked_mean((window.differences > 0).float(), window.difference_mask),
        compute_masked_mean((window.differences < 0).float(), window.difference_mask),
        window.unit.log() / 2,
        (window.step_size + 0.003).log() / 2,
        window.complexity,
        ages.log() / 3,
        ((window.errors + 0.003) / window.unit).log(),
        3 * ((net_errors + 0.003) / (error + 0.003)).log()[..., 0].clamp(-1.5, 1),
        *correlations,
        window.history_quantiles[:, [0, 4, 8, 11, 13, 15, 18, 20, 22, 24, 26]] / 3,
        window.standardise(lags.offsets[:, 0, Lag.SHORT_RECENT]),
    ]
    return torch.cat(features, 1)


def _build_terms(window: _Window) -> Float[Tensor, "row term horizon"]:
    """Signed corrections that the head may add to the median: trends, seasons, calendar effects."""
    own, offsets, future = window.lags.values[:, 0], window.lags.offsets[:, 0], window.future
    linear, mask = expand(window.values), window.difference_mask
    changes = linear - shift_steps(linear, 1)
    slopes = [(changes * get_recency_weights(mask, age)).sum(1, True) for age in (5.0, 20.0, 150.0)]
    # A change over a whole season measures the slope without the season.
    slopes.append(offsets[:, Lag.SHORT_LATEST, 2:3] / window.short)
    lead = window.offsets[future] + 1
    lengths = (lead.clamp(max=16), lead.clamp(max=64), lead, lead)
    terms = [
        compress(expand(window.latest) + slope * length) - window.latest
        for slope, length in zip(slopes, lengths, strict=True)
    ]
    smoothed, has_smoothed = own[:, Lag.SMOOTHED], window.lags.is_available[:, Lag.SMOOTHED]
    origin = slice(window.recent_length - 1, window.recent_length)
    seasonal = [
        (smoothed - smoothed[:, origin]) * has_smoothed * has_smoothed[:, origin],
        own[:, Lag.PROFILE],
        own[:, Lag.SHORT_LATEST] + offsets[:, Lag.SHORT_LATEST, 2:3] - offsets[:, Lag.NONE, 2:3],
    ]
    terms += [term[:, future] for term in seasonal]
    return torch.cat([torch.stack(terms, 1), window.calendar[:, :3, future]], 1)
