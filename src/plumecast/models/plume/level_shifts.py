"""Detects a single persistent level shift in a window's history, and adjusts the older values.

An unadjusted shift is treated as noise, which makes the intervals many times too wide while it is
in the context. A recent shift may still revert, so it is adjusted only if it is extreme.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.models.plume.inputs import LevelShift, WindowBatch
from plumecast.models.plume.lag_layout import LagLayout

# The minimum ratio of a level shift to every other seasonally adjusted difference.
MIN_SHIFT_RATIO = 2.5
# The same for a recent shift. The networks would forecast between levels that are this far apart.
MIN_RECENT_SHIFT_RATIO = 50
# The number of values on each side from which a shift is estimated.
SAMPLE_SIZE = 8
# A known column that makes its largest change this often cannot explain a single jump.
MIN_FREQUENT_CHANGES = 5
# Bounds memory: the histories of all validation windows would take gigabytes.
BATCH_SIZE = 128


def adjust_level_shifts(windows: WindowBatch, layout: LagLayout) -> WindowBatch:
    parts = np.split(np.arange(len(windows)), range(BATCH_SIZE, len(windows), BATCH_SIZE))
    shifts = [_detect_shifts(windows[rows], layout) for rows in parts]
    return replace(windows, level_shifts=np.concatenate(shifts))


def _detect_shifts(windows: WindowBatch, layout: LagLayout) -> Float[np.ndarray, "window 3"]:
    season, min_age = layout.seasons[0], max(SAMPLE_SIZE + 1, layout.horizon)
    # Screen on the recent values first, and read the full history only for the few candidates.
    rows, recent_length = np.arange(len(windows)), max(layout.recent_length, layout.filter_length)
    for length in (recent_length, max(recent_length, layout.lookback)):
        history = windows[rows].read_recent(length)
        age, largest, runner_up = find_largest_difference(history, season)
        ratio = np.where(age < min_age, MIN_RECENT_SHIFT_RATIO, MIN_SHIFT_RATIO)
        kept = (largest > ratio * runner_up) & (age > 1) & (age < recent_length)
        kept &= (age >= min_age) | (not layout.is_format_1)
        rows, history, age, runner_up = rows[kept], history[kept], age[kept], runner_up[kept]
        if len(rows) == 0:
            return windows.level_shifts
    shifts = windows.level_shifts.copy()
    for row, values, steps, noise in zip(rows, history, age, runner_up, strict=True):
        position = windows.history_end[row] - steps
        change = _estimate_shift(values, len(values) - steps, layout, noise)
        if change and not _is_explained_by_covariate(windows[np.array([row])], position, layout):
            shifts[row] = LevelShift(position, *change)
    return shifts


def find_largest_difference(
    history: Float[np.ndarray, "window step"], season: int
) -> tuple[Int[np.ndarray, " window"], Float[np.ndarray, " window"], Float[np.ndarray, " window"]]:
    """Return the age and size of the largest deseasonalised difference, and the next size."""
    differences = np.diff(history)
    residuals = np.abs(differences)
    for lag in (season, 2 * season):
        seasonal = np.abs(differences[:, lag:] - differences[:, :-lag])
        np.fmin(residuals[:, lag:], seasonal, residuals[:, lag:])
    # The first season has no predecessor, so compare it with the second.
    first = np.abs(differences[:, season:] - differences[:, :-season])
    np.fmin(residuals[:, :-season], first, residuals[:, :-season])
    residuals = np.fmax(residuals, 0)
    rows, index = np.arange(len(history))[:, None], residuals.argmax(axis=1)[:, None]
    largest = residuals[rows, index][:, 0]
    # A shift in the middle of a step is split over two differences.
    residuals[rows, np.clip(index + np.arange(-1, 2), 0, differences.shape[1] - 1)] = 0
    return differences.shape[1] - index[:, 0], largest, residuals.max(axis=1)


def _estimate_shift(
    values: Float[np.ndarray, " step"], index: int, layout: LagLayout, noise: float
) -> tuple[float, float] | None:
    """Return the gain and offset from values before `index` to the new level, if it persists."""
    season = layout.seasons[0]
    lag, after = season * -(-(SAMPLE_SIZE + 2) // season), np.arange(index + 1, len(values))
    before = after - lag * ((after - index + 1) // lag + 1)
    new, old = values[after[before >= 0]], values[before[before >= 0]]
    new, old = new[~np.isnan(new + old)], old[~np.isnan(new + old)]
    is_recent = len(new) < SAMPLE_SIZE
    if is_recent and layout.is_format_1:
        return None
    if len(new) == 0 or (noise if is_recent else np.ptp(new)) == 0 or not new.any():
        return None
    size, latest = np.median((new - old)[:SAMPLE_SIZE]), np.median((new - old)[-SAMPLE_SIZE:])
    if abs(size) <= MIN_SHIFT_RATIO * noise or latest / size < 0.6:
        return None
    if is_recent:
        # A spike that is already decaying is no new level.
        is_level = np.ptp(values[index:]) < MIN_SHIFT_RATIO * noise
        return (1.0, size) if is_level else None
    if np.ptp(old) == 0:
        return np.nan, np.nan  # A launch: mask the constant values before it.
    is_positive = min(new.min(), old.min()) > 0
    gain = np.median(new[:SAMPLE_SIZE] / old[:SAMPLE_SIZE]) if is_positive else 1.0
    # The shift is multiplicative if the volatility scaled with the level, and additive otherwise.
    new_volatility = _compute_volatility(new)
    old_volatility = _compute_volatility(values[max(0, index - 1 - max(len(new), lag)) : index - 1])
    is_multiplicative = (new_volatility - old_volatility * np.sqrt(gain)) * (gain - 1) > 0
    return (gain, 0.0) if is_multiplicative else (1.0, size)


def _compute_volatility(values: Float[np.ndarray, " step"]) -> float:
    differences = np.diff(values[~np.isnan(values)])
    return float(np.abs(differences).mean())


def _is_explained_by_covariate(
    window: WindowBatch, position: int, layout: LagLayout
) -> Bool[np.ndarray, ""]:
    """Return True if a known covariate, such as a price, has a rare large change at `position`."""
    span = np.arange(position - layout.recent_length, window.history_end[0])
    changes = np.diff(window.read_known(span[None], 0)[0], axis=0)
    differences = np.nan_to_num(np.abs(changes))
    is_largest = differences > 0.9 * differences.max(axis=0)
    is_rare = (is_largest.sum(axis=0) < MIN_FREQUENT_CHANGES) | layout.is_format_1
    return (is_largest[np.abs(span[1:] - position) <= 1] & is_rare).any()
