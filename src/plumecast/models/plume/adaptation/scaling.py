"""Per-window scaling and outlier clipping, in float64."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data import Panel
from plumecast.data.bounds import Bounds

# An isolated value this many ranges outside the others is a spike, and is clipped in the inputs.
SPIKE_RANGES = 2.0
# Thresholds in interdecile ranges, for a burst of outliers and for a level shift.
BURST_RANGES, LEVEL_SHIFT_RANGES = 300.0, 5.0
# With fewer values, or more bursts, extreme values may be seasonal peaks.
MIN_VALUE_COUNT, MAX_BURSTS = 48, 2
MIN_UNIT = 2e-3
# With this many equal values a series is taken to be constant.
MIN_CONSTANT_COUNT = 8


@dataclass(frozen=True)
class PooledStatistics:
    """Statistics of all training data, for windows with too little history."""

    centre: float = 0.0
    spread: float = 1.0
    size: float = 1.0
    span: float = 0.0

    @classmethod
    def from_panel(
        cls,
        panel: Panel,
        usable_lengths: Int[np.ndarray, " series"],
        series_scales: Float[np.ndarray, " series"],
    ) -> PooledStatistics:
        """`size` is the median absolute difference, and `span` the longest length in ticks."""
        series = np.arange(len(panel))
        fractions = np.linspace(0, 1, 64, endpoint=False)
        position = (usable_lengths[:, None] * fractions).astype(np.int64)
        position[:, -1] = panel.find_last_observed(usable_lengths)
        values = panel.gather(panel.values, series[:, None], position)
        values = np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
        values = np.clip(values, *np.quantile(values, [0.005, 0.995]))
        centre = float(np.median(values))
        spread = float(np.abs(values - centre).mean()) or abs(centre) or 1.0
        size = float(np.median(series_scales[series_scales > 0])) if series_scales.any() else spread
        first, end = (panel.get_ticks(series, at) for at in (0 * usable_lengths, usable_lengths))
        return cls(centre, spread, size, float((end - first).max()))


@dataclass(frozen=True)
class Scaling:
    """`floor` is the scaled lower bound, and `count` the number of observed values."""

    centre: Float[np.ndarray, " window"]
    scale: Float[np.ndarray, " window"]
    low: Float[np.ndarray, " window"]
    high: Float[np.ndarray, " window"]
    floor: Float[np.ndarray, " window"]
    min_unit: Float[np.ndarray, " window"]
    count: Int[np.ndarray, " window"]

    @classmethod
    def from_history(
        cls, recent: Float[np.ndarray, "window step"], bounds: Bounds, pool: PooledStatistics
    ) -> Scaling:
        """`recent` ends with an observed value unless it is empty."""
        rows, ordered = np.arange(len(recent)), np.sort(recent, axis=1)
        count = (~np.isnan(recent)).sum(axis=1)
        trim = np.where(count >= 12, 1 + count // 100, 0)
        outliers = _find_outliers(recent, ordered, BURST_RANGES)
        under, over = (np.maximum(trim, _count_burst_values(side)) for side in outliers)
        low, high = ordered[rows, under], ordered[rows, np.maximum(count - 1 - over, 0)]
        # Two values in a row are a new level, not a spike.
        low = np.fmin(low, np.fmax(recent[:, -1], recent[:, -2]))
        high = np.fmax(high, np.fmin(recent[:, -1], recent[:, -2]))
        margin = np.where(high > low, SPIKE_RANGES * (high - low), np.inf)
        median = np.where(count > 0, ordered[rows, count // 2], pool.centre)
        low, high = np.fmax(low - margin, -np.inf), np.fmin(high + margin, np.inf)
        offsets = np.clip(recent, low[:, None], high[:, None]) - median[:, None]
        shift = np.nansum(offsets, axis=1) / np.maximum(count, 1)
        spread = np.nansum(np.abs(offsets - shift[:, None]), axis=1) / np.maximum(count, 1)

        fallback = np.where(median != 0, 0.2 * np.abs(median), pool.size)
        constant = (count >= MIN_CONSTANT_COUNT) & (spread == 0)
        # An all-zero count may still become positive; any other constant is treated as exact.
        is_inactive = (median == 0) & (bounds.whole | (count < recent.shape[1]))
        constant_scale = np.where(is_inactive, fallback / np.maximum(count, 1), 1e-12 * fallback)
        fallback = np.where(constant, constant_scale, fallback)
        scale = np.where(count == 0, pool.spread, np.where(spread > 0, spread, fallback))
        is_count = bounds.whole & ~(constant & ~is_inactive)
        scale = np.where(is_count, np.maximum(scale, 0.2), scale)
        min_unit = np.maximum(MIN_UNIT, is_count * 0.2 / scale)
        centre = median + shift
        floor = np.clip((bounds.lower - centre) / scale, -1e6, 1e6)
        return cls(centre, scale, low, high, floor, min_unit, count)

    def apply(self, values: Float[np.ndarray, "window ..."]) -> Float[np.ndarray, "window ..."]:
        """Clip spikes in `values`, then scale them."""
        column = (slice(None), *[None] * (values.ndim - 1))
        clipped = np.minimum(np.maximum(values, self.low[column]), self.high[column])
        clipped -= self.centre[column]
        clipped /= self.scale[column]
        return np.clip(clipped, -1e4, 1e4, out=clipped)

    def build_features(self, pool: PooledStatistics) -> Float[np.ndarray, "window 4"]:
        """Return what scaling removes: the window's scale and level, and its number of values."""
        size = np.clip(np.log(self.scale / pool.size), -8, 8) / 2
        level = np.arcsinh(np.clip((self.centre - pool.centre) / pool.spread, -50, 50))
        return np.stack([size, level, np.log1p(self.count) / 2 - 2, self.count == 0], axis=1)


def find_jumps(
    recent: Float[np.ndarray, "window step"], ranges: float
) -> tuple[Bool[np.ndarray, " window"], Bool[np.ndarray, " window"]]:
    """Flag windows whose last two values are `ranges` interdecile ranges too low, or too high."""
    fell, rose = _find_outliers(recent[:, -2:], np.sort(recent, axis=1), ranges)
    return fell.all(axis=1), rose.all(axis=1)


def find_inverted_forecasts(
    recent: Float[np.ndarray, "window step"], medians: Float[np.ndarray, "window ahead"]
) -> Bool[np.ndarray, " window"]:
    """Flag windows that just jumped one way while `medians` leave the range the other way."""
    fell, rose = find_jumps(recent, LEVEL_SHIFT_RANGES)
    too_high = medians.max(axis=1) > np.fmax.reduce(recent, axis=1)
    too_low = medians.min(axis=1) < np.fmin.reduce(recent, axis=1)
    return (fell & too_high) | (rose & too_low)


def _find_outliers(
    values: Float[np.ndarray, "window step"],
    ordered: Float[np.ndarray, "window recent"],
    ranges: float,
) -> tuple[Bool[np.ndarray, "window step"], Bool[np.ndarray, "window step"]]:
    """Flag values far below and far above the interdecile range, if the quartiles differ."""
    count = (~np.isnan(ordered)).sum(axis=1, keepdims=True)
    indices = (count * np.array([0.1, 0.25, 0.75, 0.9])).astype(np.int64)
    low, lower, upper, high = np.take_along_axis(ordered, indices, axis=1).T[..., None]
    margin = np.where((count >= MIN_VALUE_COUNT) & (upper > lower), ranges * (high - low), np.inf)
    return values < low - margin, values > high + margin


def _count_burst_values(flags: Bool[np.ndarray, "window step"]) -> Int[np.ndarray, " window"]:
    """Count the flagged values, or return 0 if they form more than `MAX_BURSTS` runs."""
    bursts = flags[:, 0] + (flags[:, 1:] > flags[:, :-1]).sum(axis=1)
    return flags.sum(axis=1) * (bursts <= MAX_BURSTS)
