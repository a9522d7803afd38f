"""Blocked cross-validation: the training and validation windows of each ensemble member."""

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast._support.sequences import compute_golden_sequence
from plumecast.copula.calibration import fit_blend_weight
from plumecast.copula.marginals import Knots, Marginals
from plumecast.data import Panel
from plumecast.models.base import Extent, Training
from plumecast.models.plume.inputs import PerWindow, WindowBatch
from plumecast.models.plume.lag_layout import LagLayout
from plumecast.models.plume.level_shifts import adjust_level_shifts

# Forecasts usually start at the phase where the data ends, so most training windows do too.
ALIGNED_FRACTION = 0.6
# The fraction of windows with a trailing gap, and of those with a truncated history.
MASKED_FRACTION = 0.05
MIN_WINDOWS_PER_SERIES = 6
# One block in this many is the denoiser's validation data.
DENOISER_FOLD_COUNT = 5


class Folds:
    """Splits time into blocks, counted back from the end, and assigns them to members in turn."""

    def __init__(self, data: Training, layout: LagLayout, members: int) -> None:
        self.data, self.layout, self.members = data, layout, members
        panel, horizon = data.panel, layout.horizon
        self.ends = panel.first + panel.lengths
        first = data.first_fit or Extent.from_panel(panel)
        # Longer blocks separate a member's training windows further from its validation windows.
        horizons = first.length // horizon
        self.block_length = horizon * int(np.clip(horizons // 40, 1 + (horizons >= 16), 7))
        # An update adds full cycles of blocks, so that every block keeps its assignment.
        cycle = self.block_length * members * DENOISER_FOLD_COUNT
        self.end = first.end + cycle * -((first.end - int(self.ends.max())) // cycle)
        self.usable_lengths = data.usable_lengths
        self.value_count = int(np.count_nonzero(~np.isnan(panel.values)))
        self.scales = _estimate_scales(panel, self.usable_lengths, layout.seasons[0])
        has_values = panel.find_last_observed(self.usable_lengths) >= 0
        length_weights = np.sqrt(np.minimum(self.usable_lengths, 50 * horizon)) * has_values
        # Errors in large series cost more, but small ones must be learned too.
        scale_weights = length_weights * np.sqrt(self.scales)
        self.probabilities = 0.3 * length_weights / (length_weights.sum() or 1)
        self.probabilities += 0.7 * scale_weights / (scale_weights.sum() or 1)
        self._cumulative = np.cumsum(self.probabilities)

    def get_block_indices(
        self, series: np.ndarray, position: np.ndarray
    ) -> Int[np.ndarray, "*shape"]:
        return (self.end - 1 - self.data.panel.first[series] - position) // self.block_length

    def get_fold_indices(self, windows: WindowBatch) -> Int[np.ndarray, " window"]:
        """Return the index of the member that holds out each of `windows`."""
        return self.get_block_indices(windows.series, windows.origin) % self.members

    def get_training_mask(
        self, windows: WindowBatch, steps: Int[np.ndarray, "window step"]
    ) -> Bool[np.ndarray, "#member window step"]:
        series, position = windows.series[:, None], windows.origin[:, None] + steps
        if self.data.held_out_stated:
            return (position < self.usable_lengths[series])[None]
        fold = self.get_block_indices(series, position) % self.members
        return fold != np.arange(self.members)[:, None, None]

    def sample_training_windows(self, rng: np.random.Generator, count: int) -> WindowBatch:
        """Sample `count` training windows, with a bias towards recent origins."""
        panel, season = self.data.panel, self.layout.seasons[0]
        series_uniform, age, align, mask_uniform, size = rng.random((5, count))
        series = np.searchsorted(
            self._cumulative, series_uniform * self._cumulative[-1], side="right"
        )
        length = self.usable_lengths[series]
        offset = (length * age**1.5).astype(np.int64) + 1
        aligned = -(-offset // season) * season
        may_align = (aligned < length) & (length > 30 * season)
        offset = np.where(may_align & (align < ALIGNED_FRACTION), aligned, offset)

        gap = (np.maximum(length / 4, 1) ** size).astype(np.int64) * (
            mask_uniform < MASKED_FRACTION
        )
        context_length = np.where(mask_uniform > 1 - MASKED_FRACTION, length**size, np.inf)
        context_length = np.minimum(context_length, self.layout.lookback).astype(np.int64)
        # Windows without history train the forecast for new series.
        context_length[mask_uniform > (0.94 if panel.static.shape[1] else 0.99)] = 0
        return self._build_windows(series, length - offset, context_length, gap)

    def sample_histories(self, rng: np.random.Generator, count: int, length: int) -> WindowBatch:
        """Sample up to `count` distinct histories of `length` steps, mostly recent ones."""
        series_uniform, age = rng.random((2, count))
        series = np.searchsorted(
            self._cumulative, series_uniform * self._cumulative[-1], side="left"
        )
        offset = (np.maximum(self.usable_lengths[series] - length, 0) * age**2).astype(np.int64)
        series, origin = np.unique([series, self.usable_lengths[series] - offset], axis=1)
        return self._build_windows(series, origin, length)

    def get_validation_windows(self, max_count: int) -> WindowBatch:
        """Return about `max_count` recent windows, each within one block, at shared origins."""
        panel, horizon = self.data.panel, self.layout.horizon
        depth = self.data.held_out if self.data.held_out_stated else panel.lengths
        # Windows with a short history are not representative of forecasts with a long one.
        warm_up = np.minimum(panel.lengths // 3, 4 * self.layout.seasons[0] + horizon)
        depth = np.minimum(depth, panel.lengths - warm_up)
        # Origins are multiples of the horizon before the end, plus offsets that fit in a block.
        is_scarce = depth.sum() < max_count * horizon / 3
        copies = 1 if self.block_length == horizon else min(horizon, 4 if is_scarce else 2)
        origin_count = max(MIN_WINDOWS_PER_SERIES, max_count // len(panel)) // copies
        series, lag = np.arange(len(panel))[:, None], (self.end - self.ends)[:, None]
        origin_count = min(origin_count, depth.max() // horizon + 1)
        number, copy = np.divmod(np.arange(copies * origin_count), copies)
        number = lag // horizon + 1 + number
        between = (compute_golden_sequence(number) + copy - 1) / max(1, copies - 1) * (horizon - 1)
        offset = number * horizon + np.where(copy > 0, 1 + between.astype(np.int64), 0) - lag
        origin = panel.lengths[series] - offset
        last = np.minimum(origin + horizon, panel.lengths[series]) - 1
        kept = self.get_block_indices(series, origin) == self.get_block_indices(series, last)
        kept &= (offset <= depth[series]) & (2 * offset >= np.minimum(horizon, depth[series]))
        series, origin = np.broadcast_to(series, origin.shape)[kept], origin[kept]
        kept = panel.find_last_observed(origin, series) >= 0
        kept &= panel.find_last_observed(origin + horizon, series) >= origin
        return self._build_windows(series[kept], origin[kept], self.layout.lookback)

    def subsample(
        self, windows: WindowBatch, count: int, rng: np.random.Generator
    ) -> tuple[WindowBatch, Float[np.ndarray, " window"]]:
        """Sample up to `count` windows by recency, and return them with their remaining weights."""
        weights = self.get_recency_weights(windows)
        if len(windows) <= count:
            return windows, weights
        chosen = np.sort(sample_indices(weights, count, rng))
        return windows[chosen], weights[chosen] ** (count / len(windows))

    def fit_weight(
        self,
        base: Marginals,
        other: Knots,
        windows: WindowBatch,
        weights: Float[np.ndarray, " window"],
        prior: float,
    ) -> float:
        """Fit the weight of `other` in a blend with `base`, by their losses on `windows`."""
        truth = windows.read_truth(np.arange(self.layout.horizon))
        blocks = self.get_block_indices(windows.series, windows.origin)
        importance = weights * base.scale / self.get_loss_scales(windows)
        return fit_blend_weight(base, other, truth, importance, prior, blocks)

    def get_recency_weights(self, windows: WindowBatch) -> Float[np.ndarray, " window"]:
        """Return weights that decay from 1 at the end of a series to 0.2 at its oldest window."""
        age = self.data.panel.lengths[windows.series] - windows.origin
        oldest = np.zeros(len(self.ends), dtype=np.int64)
        np.maximum.at(oldest, windows.series, age)
        return 0.2 ** (age / oldest[windows.series])

    def get_loss_scales(self, windows: WindowBatch) -> Float[np.ndarray, " window"]:
        """Return divisors for losses in the data's units, so that large series do not dominate."""
        median = np.median(self.scales[self.scales > 0]) if self.scales.any() else 1.0
        return np.sqrt(median * (self.scales[windows.series] + 0.01 * median))

    def _build_windows(
        self,
        series: PerWindow,
        origin: PerWindow,
        context_length: PerWindow | int,
        gap: PerWindow | int = 0,
    ) -> WindowBatch:
        panel, bounds = self.data.panel, self.data.bounds
        windows = WindowBatch.from_panel(panel, bounds, series, origin, context_length, gap)
        return adjust_level_shifts(windows, self.layout)


def sample_indices(
    weights: Float[np.ndarray, " item"], count: int, rng: np.random.Generator
) -> Int[np.ndarray, " chosen"]:
    """Sample up to `count` indices without replacement, in proportion to `weights`."""
    return np.argsort(rng.exponential(size=len(weights)) / weights)[:count]


def _estimate_scales(
    panel: Panel, lengths: Int[np.ndarray, " series"], season: int
) -> Float[np.ndarray, " series"]:
    """Return each series' winsorised mean absolute seasonal difference, from a sample."""
    position = (lengths[:, None] * np.linspace(0, 1, 200, endpoint=False)).astype(np.int64)
    series = np.arange(len(panel))[:, None]
    values = panel.gather(panel.values, series, position)
    lag = np.where(lengths > 2 * season, season, 1)[:, None]
    changes = np.nan_to_num(np.abs(values - panel.gather(panel.values, series, position - lag)))
    sizes = np.minimum(changes, np.quantile(changes, 0.98, axis=1, keepdims=True)).mean(axis=1)
    # Without a cap, one series in different units would receive almost all training windows.
    return np.minimum(sizes, 1000 * np.median(sizes[sizes > 0]) if sizes.any() else 0)
