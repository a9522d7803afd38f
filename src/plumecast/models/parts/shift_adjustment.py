"""Removes a level shift from the history that a network reads, and mixes both levels in its paths.

A network whose training data held no such shift would forecast a return to the old level.
"""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from plumecast.data import Panel
from plumecast.models.base import Request
from plumecast.models.parts.change_points import (
    LEVEL_VALUES,
    MIN_REFERENCE_VALUES,
    ChangePoints,
    PerRow,
    Rows,
    estimate_change_points,
)
from plumecast.models.parts.data_loader import Feed
from plumecast.models.periods import compute_phase_means

Indices = Int[np.ndarray, " row"]
# The probability that a shift of one or of two steps continues. An older one is established.
INITIAL_PERSISTENCE = np.array([0.15, 0.4])
ESTABLISHED_AGE = len(INITIAL_PERSISTENCE) + 1
# A shift of n steps lasts m more with probability (n / (n + m)) ** `SURVIVAL_EXPONENT`, until it
# is one horizon old.
SURVIVAL_EXPONENT = 0.25
# A shift has ended if less than this fraction of it remains.
MIN_REMAINDER = 0.6
# The threshold is `MARGIN` times the statistic of a shift that then ended, which this fraction of
# the training windows exceeds, and at least `MIN_THRESHOLD`.
FALSE_ALARM_RATE, MARGIN, MIN_THRESHOLD = 0.003, 1.1, 18.0
# A known column with this many other changes explains a shift only if the mean jump at them is
# this fraction of the shift's.
MIN_FREQUENT_CHANGES, MIN_JUMP_FRACTION = 4, 0.5
MAX_WINDOWS, BATCH_CELLS = 2048, 400_000


class ShiftAdjustment(nn.Module):
    """Holds a threshold for each age up to `ESTABLISHED_AGE`. It detects nothing before `fit`."""

    thresholds: Tensor

    def __init__(self, season: int, horizon: int) -> None:
        super().__init__()
        self._season, self._horizon = season, horizon
        self.register_buffer("thresholds", torch.full((ESTABLISHED_AGE,), torch.inf))

    def fit(self, feed: Feed) -> None:
        lookback = feed.shape.lookback
        if lookback <= MIN_REFERENCE_VALUES:
            return
        layout, horizon = feed.training.layout, feed.shape.horizon
        count = min(MAX_WINDOWS, BATCH_CELLS // lookback)
        series, origins = feed.training.select_cells(max(1, count))
        values = layout.panel.read_steps(series, origins, -lookback, horizon)
        shifts, is_candidate = self._find_candidates(
            layout.panel, series, origins, values[:, :lookback]
        )
        season = self._get_season(lookback)
        remainder = shifts.measure_remainder(values, lookback, -(-horizon // 2), season)
        is_false_alarm = is_candidate & (remainder < MIN_REMAINDER)
        has_age = shifts.ages.clip(max=ESTABLISHED_AGE) - 1 == np.arange(ESTABLISHED_AGE)[:, None]
        statistics = shifts.statistics * (is_false_alarm & has_age)
        typical = np.quantile(statistics, 1 - FALSE_ALARM_RATE, axis=1)
        self.thresholds.copy_(torch.from_numpy(np.maximum(MARGIN * typical, MIN_THRESHOLD)))

    def adjust_history(
        self, panel: Panel, series: Indices, origins: Indices, history: Rows
    ) -> PerRow:
        """Move each row of `history` to one level in place: the new one if it is established.

        Return the gain by which each row's earlier values were multiplied.
        """
        lookback, gains = history.shape[1], np.ones(len(history))
        for rows, shifts in self._detect_shifts(panel, series, origins, lookback):
            values = history[rows]
            is_old = np.arange(lookback, 0, -1) > shifts.ages[:, None]
            old = np.where(is_old, values, np.nan)
            # Constant values before a launch would understate the variation, so they are masked.
            is_launch = np.fmax.reduce(old, axis=1) == np.fmin.reduce(old, axis=1)
            old[is_launch] = np.nan
            history[rows] = np.where(
                shifts.ages[:, None] >= ESTABLISHED_AGE,
                np.where(is_old, shifts.to_new_level(old), values),
                np.where(is_old, values, shifts.to_old_level(values)),
            )
            gains[rows] = np.where(shifts.ages >= ESTABLISHED_AGE, shifts.gains, 1)
        return gains

    def mix_levels(
        self, request: Request, lookback: int, paths: Float[np.ndarray, "sample series step"]
    ) -> None:
        """Move some `paths` of an adjusted history to the shift's other level, in place."""
        series, leads = np.arange(len(request.panel)), np.arange(1, request.horizon + 1)
        # One number for all series, because their shifts often have one cause.
        uniform = request.draws.with_keys(["\0level shifts"]).uniform(1).cpu().numpy()
        for rows, shifts in self._detect_shifts(request.panel, series, request.origins, lookback):
            ages, values = shifts.ages[:, None], paths[:, rows]
            final_ages = np.minimum(ages + leads, self._horizon)
            survival = (ages / final_ages).clip(max=1) ** SURVIVAL_EXPONENT
            is_established = ages >= ESTABLISHED_AGE
            initial = INITIAL_PERSISTENCE.take(ages - 1, mode="clip")
            persists = uniform < np.where(is_established, survival, initial)
            other = np.where(persists, shifts.to_new_level(values), shifts.to_old_level(values))
            paths[:, rows] = np.where(persists == is_established, values, other)

    def find_unforeseeable(
        self, panel: Panel, series: Indices, origins: Indices, lookback: int, horizon: int
    ) -> Bool[np.ndarray, "row step"]:
        """Mask the steps that follow a shift which was not yet established at their origin."""
        ends = np.minimum(origins + horizon + ESTABLISHED_AGE, panel.lengths[series])
        mask = np.zeros((len(series), horizon), dtype=bool)
        for rows, shifts in self._detect_shifts(panel, series, ends, lookback + horizon):
            starts = (ends[rows] - shifts.ages - origins[rows])[:, None]
            mask[rows] = (starts > -ESTABLISHED_AGE) & (np.arange(horizon) >= starts)
        return mask

    def _detect_shifts(
        self, panel: Panel, series: Indices, origins: Indices, length: int
    ) -> Iterator[tuple[Indices, ChangePoints]]:
        """Yield batches of the rows with a shift in their last `length` steps, and the shifts."""
        thresholds, size = self.thresholds.cpu().numpy(), max(1, BATCH_CELLS // length)
        if np.isinf(thresholds).all():
            return
        for start in range(0, len(series), size):
            batch = series[start : start + size], origins[start : start + size]
            history = panel.read_steps(batch[0], batch[1], -length, 0)
            shifts, is_candidate = self._find_candidates(panel, *batch, history)
            is_significant = shifts.statistics > thresholds.take(shifts.ages - 1, mode="clip")
            if len(rows := np.flatnonzero(is_candidate & is_significant)):
                yield start + rows, shifts[rows]

    def _find_candidates(
        self, panel: Panel, series: Indices, origins: Indices, history: Rows
    ) -> tuple[ChangePoints, Bool[np.ndarray, " row"]]:
        """Return the likeliest shifts, and mask those that last and that no column explains."""
        season = self._get_season(length := history.shape[1])
        shifts = estimate_change_points(history, season)
        remainder = shifts.measure_remainder(history, length, LEVEL_VALUES, season)
        is_candidate = (remainder >= MIN_REMAINDER) & (shifts.statistics > MIN_THRESHOLD / MARGIN)
        if len(rows := np.flatnonzero(is_candidate)):
            positions = origins[rows, None] + np.arange(-length, 0)
            known = panel.gather(panel.known, series[rows, None], positions)
            # The network has the columns, and so also knows when such a shift will end.
            is_candidate[rows] = ~_find_explained(history[rows], known, shifts.ages[rows], season)
        return shifts, is_candidate

    def _get_season(self, length: int) -> int:
        return self._season if 2 * self._season <= length else 1


def _find_explained(
    history: Rows, known: Float[np.ndarray, "row step column"], ages: Indices, season: int
) -> Bool[np.ndarray, " row"]:
    """Mask the shifts within one step of a largest change of a `known` column.

    A column that changes often, such as a weekend flag, is next to most shifts by chance. It counts
    only if `history` also jumped at its other changes.
    """
    changes = np.nan_to_num(np.abs(np.diff(known, axis=1)))
    is_large = changes > 0.9 * changes.max(axis=1, keepdims=True)
    distances = np.arange(history.shape[1] - 1, 0, -1) - ages[:, None]
    is_near = (np.abs(distances) <= 1)[..., None]
    differences = np.diff(history, axis=1)
    jumps = np.nan_to_num(np.abs(differences - compute_phase_means(differences, season)))
    jumps = sliding_window_view(np.pad(jumps, [(0, 0), (1, 1)]), 3, axis=1).max(axis=2)
    is_other = is_large & ~is_near
    other_counts = is_other.sum(axis=1)
    mean_jumps = (jumps[..., None] * is_other).sum(axis=1) / other_counts.clip(min=1)
    has_effect = mean_jumps >= MIN_JUMP_FRACTION * jumps[distances == 0][:, None]
    is_rare = other_counts < MIN_FREQUENT_CHANGES
    return ((is_large & is_near).any(axis=1) & (is_rare | has_effect)).any(axis=1)
