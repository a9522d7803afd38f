"""Repairs of a history: a faulty last value, a one-off shock, and an outdated seasonal pattern.

Each needs a change that is far larger than everything else in the series, so ordinary data is
left as it is.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data import Panel
from plumecast.data.bounds import Bounds
from plumecast.models.plume.adjustments.base import iter_series_batches
from plumecast.models.plume.level_shifts import MIN_SHIFT_RATIO, find_largest_difference
from plumecast.pretrained.features import MAX_CONTEXT_LENGTH

History = Float[np.ndarray, "series step"]
Cycles = Float[np.ndarray, "series cycle phase"]

MIN_VALUE_COUNT, OUTLIER_CONTEXT_LENGTH = 10, 512
# A shock peaks this many noise deviations out, and is this many times any other residual.
MIN_SHOCK_DEVIATIONS, MIN_SHOCK_RATIO = 8, 2.5
MIN_CYCLES, MAX_PATTERN_CYCLES = 3, 24
# The mean squared change of a pattern, relative to the variance around either version.
MIN_PATTERN_CHANGE = 12


def repair_histories(
    panel: Panel, lengths: Int[np.ndarray, " series"], bounds: Bounds, periods: tuple[float, float]
) -> Panel:
    """Repair the first `lengths` steps of each series."""
    short, long = (round(period) for period in periods)
    values = panel.values
    for batch in iter_series_batches(
        panel, panel.find_last_observed(lengths) + 1, MAX_CONTEXT_LENGTH
    ):
        original = batch.read(panel.values)
        history = original.copy()
        history[_has_faulty_last_value(history, short), -1] = np.nan
        history[_find_shocks(history, max(short, long))] = np.nan
        for row, repaired in _update_patterns(history, long if short > 7 and long else short):
            history[row] = bounds.select(batch.series[[row]]).nearest(repaired)
        if not np.array_equal(history, original, equal_nan=True):
            values = values.copy() if values is panel.values else values
            batch.write(values, history)
    return panel if values is panel.values else replace(panel, values=values)


def _has_faulty_last_value(history: History, season: int) -> Bool[np.ndarray, " series"]:
    """An outlier or an incomplete period. Two such values in a row are a new level."""
    history = history[:, -OUTLIER_CONTEXT_LENGTH:]
    if history.shape[1] < MIN_VALUE_COUNT:
        return np.zeros(len(history), bool)
    age, largest, runner_up = find_largest_difference(history, season)
    changes = np.abs(np.diff(history))
    # A rare sale is no outlier, and nor is the end of a spike.
    is_dense = 2 * (changes > 0).sum(1) > np.isfinite(changes).sum(1).clip(
        min=2 * MIN_VALUE_COUNT - 4
    )
    is_lone = largest > MIN_SHIFT_RATIO * np.fmax(runner_up, changes[:, -2])
    return (age == 1) & is_lone & is_dense


def _to_cycles(history: History, period: int) -> Cycles:
    padding = (0, 0), (-history.shape[1] % period, 0)
    return np.pad(history, padding, constant_values=np.nan).reshape(len(history), -1, period)


def _compute_median(values: np.ndarray, axis: int) -> np.ndarray:
    """The lower median, ignoring NaN. Sorting is vectorised, unlike either library's nanmedian."""
    counts = values.shape[axis] - np.isnan(values).sum(axis, keepdims=True)
    return np.take_along_axis(np.sort(values, axis), (counts - 1) // 2, axis)


def _find_shocks(history: History, period: int) -> Bool[np.ndarray, "series step"]:
    """Find one episode that has ended and that no other cycle shows, by a median polish."""
    result = np.zeros(history.shape, bool)
    if period < 4 or history.shape[1] < MIN_CYCLES * period:
        return result
    is_positive = ~(history <= 0).any(1, keepdims=True)
    cycles = _to_cycles(np.log(history, out=history.copy(), where=is_positive), period)
    level = _compute_median(cycles, 2)
    profile = _compute_median(cycles - level, 1)
    profile[np.isfinite(cycles).sum(1, keepdims=True) < MIN_CYCLES] = np.nan
    adjusted = cycles - profile
    residuals = (adjusted - _compute_median(adjusted, 2)).reshape(len(history), -1)
    adjusted = adjusted.reshape(residuals.shape)[:, -history.shape[1] :]
    residuals = residuals[:, -history.shape[1] :]
    sizes = np.nan_to_num(np.abs(residuals))
    noise = 1.5 * _compute_median(np.where(sizes > 0, sizes, np.nan), 1)[:, 0]
    peaks = sizes.argmax(1)
    for row in np.flatnonzero(sizes.max(1) > MIN_SHOCK_DEVIATIONS * noise):
        peak = peaks[row]
        ordinary = np.flatnonzero(residuals[row] / residuals[row, peak] < 0.15)
        index = np.searchsorted(ordinary, peak)
        if index in (0, len(ordinary)):
            continue
        start, stop = ordinary[index - 1] + 1, ordinary[index]
        others = max(sizes[row, :start].max(), sizes[row, stop:].max())
        # A lasting shift in the middle of a cycle also leaves large residuals.
        has_reverted = abs(adjusted[row, stop] - adjusted[row, start - 1]) < sizes[row, peak] / 3
        if has_reverted and sizes[row, peak] > MIN_SHOCK_RATIO * others:
            result[row, start:stop] = True
    return result


def _update_patterns(history: History, period: int) -> list[tuple[int, Float[np.ndarray, " step"]]]:
    """Return the series whose pattern has changed, with the new one in place of the old."""
    if period < 4 or history.shape[1] <= 2 * MIN_CYCLES * period:
        return []
    recent = _to_cycles(history[:, -MAX_PATTERN_CYCLES * period :], period)[:, ::-1]
    recent = recent - recent.mean(2, keepdims=True)
    is_complete = np.isfinite(recent[..., :1])
    recent = np.nan_to_num(recent)
    # Cycle n is the transition. Those before it in `recent` are new, and those after it are old.
    moments = [np.cumsum(part, 1) for part in (is_complete, recent, recent**2)]
    new_count, new_sum, new_squares = (part[:, :-1] for part in moments)
    old_count, old_sum, old_squares = (part[:, -1:] - part[:, 1:] for part in moments)
    new, old = new_sum / new_count.clip(min=1), old_sum / old_count.clip(min=1)
    variances = [
        ((squares - total * mean) / (count - 1).clip(min=1)).mean(2)
        for squares, total, mean, count in
        ((new_squares, new_sum, new, new_count), (old_squares, old_sum, old, old_count))
    ]  # fmt: skip
    change = np.square(new - old).mean(2) * (np.minimum(new_count, old_count) >= MIN_CYCLES)[..., 0]
    ratios = change / (np.maximum(*variances) + 1e-3 * change + 1e-300)
    updates = []
    for row in np.flatnonzero(ratios.max(1) > MIN_PATTERN_CHANGE):
        split = int(ratios[row].argmax())
        repaired = _to_cycles(history[row, None], period)[0]
        first_new = len(repaired) - 1 - split
        if np.ptp(repaired[first_new:][np.isfinite(repaired[first_new:])]) == 0:
            continue  # The series has stopped.
        repaired[: first_new - 1] += new[row, split] - old[row, split]
        repaired[first_new - 1] = np.nan
        # A day that is now closed has no noise.
        is_constant = np.ptp(repaired[first_new:], axis=0) == 0
        repaired[:, is_constant] = repaired[-1, is_constant] + 0 * repaired[:, is_constant]
        updates.append((int(row), repaired.ravel()[-history.shape[1] :]))
    return updates
