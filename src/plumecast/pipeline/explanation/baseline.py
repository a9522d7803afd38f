"""Separates a forecast's level and trend from its seasons.

A horizon may be shorter than a season, so the forecast alone cannot tell them apart. The seasonal
profiles come from the history, and the baseline is a local line through the forecast less those.
"""

import warnings

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import uniform_filter1d

from plumecast.data import Panel

MAX_CYCLES, MIN_OBSERVED_FRACTION = 8, 0.7
# A series has a season if this fraction of its profile's variance is not noise.
MIN_RELIABILITY = 0.5
# The baseline's window in main seasons, and the resolution of longer seasons' profiles.
SMOOTHING_CYCLES, PROFILE_SEGMENTS = 3, 12
CELLS_PER_BATCH = 1_000_000

PerCell = Float[np.ndarray, "series step"]


def estimate_seasons(
    history: Panel, seasons: tuple[int, ...], leads: Int[np.ndarray, "series step"]
) -> tuple[PerCell, Bool[np.ndarray, " series"]]:
    """Return the seasons' sum `leads` steps after the history, and which series may have any."""
    effects, is_seasonal = np.zeros(leads.shape), np.zeros(len(history), dtype=bool)
    if not seasons:
        return effects, is_seasonal
    seasons = tuple(sorted(seasons))
    length = int(np.clip(history.lengths.max(), 1, MAX_CYCLES * seasons[-1]))
    size = max(1, CELLS_PER_BATCH // (length * (1 + history.schema.known.width)))
    for start in range(0, len(history), size):
        rows = np.arange(start, min(start + size, len(history)))
        windows = history.get_windows(rows, history.lengths[rows] - length, length)
        values = windows.values - _regress_known(windows.values, windows.known, seasons[0])
        # With too little history to tell, the model's seasons are taken as they are.
        is_seasonal[rows] = np.isfinite(values).sum(axis=1) < 3 * seasons[0]
        for shorter, season in zip((0, *seasons), seasons, strict=False):
            if length < 2 * season:
                break
            width = shorter * max(1, season // PROFILE_SEGMENTS // shorter) if shorter else 1
            profile, reliability = _fit_profile(values, season, width)
            profile *= np.where(reliability >= MIN_RELIABILITY, reliability, 0)[:, None]
            values = values - profile[:, np.arange(-length, 0) % season]
            effects[rows] += np.take_along_axis(profile, leads[rows] % season, axis=1)
            is_seasonal[rows] |= reliability >= MIN_RELIABILITY
    return effects, is_seasonal


def fit_local_lines(values: PerCell, season: int) -> PerCell:
    """Return at each step the least-squares line through whole seasons around it, without NaN."""
    horizon = values.shape[1]
    width = min(horizon // season, SMOOTHING_CYCLES) * season or horizon
    steps, weights = np.arange(horizon), np.isfinite(values).astype(float)
    starts = np.clip(steps - width // 2, 0, horizon - width)
    level = np.nansum(values, axis=1, keepdims=True) / np.maximum(weights.sum(1, keepdims=True), 1)
    centered = np.nan_to_num(values - level)

    def sum_windows(terms: np.ndarray) -> np.ndarray:
        sums = np.pad(terms.cumsum(axis=1), [(0, 0), (1, 0)])
        return sums[:, starts + width] - sums[:, starts]

    count = np.maximum(sum_windows(weights), 1)
    mean_step, mean = sum_windows(weights * steps) / count, sum_windows(centered) / count
    variance = sum_windows(weights * steps**2) / count - mean_step**2
    covariance = sum_windows(centered * steps) / count - mean * mean_step
    slope = np.divide(covariance, variance, out=np.zeros_like(mean), where=variance > 0.1)
    return level + mean + slope * (steps - mean_step)


def _regress_known(
    values: Float[np.ndarray, "series time"],
    known: Float[np.ndarray, "series time known"],
    lag: int,
) -> Float[np.ndarray, "series time"]:
    """Return the known columns' linear effect, fitted to differences, which have no season."""
    design, changes = known[:, lag:] - known[:, :-lag], values[:, lag:] - values[:, :-lag]
    is_used = np.isfinite(changes) & np.isfinite(design).all(axis=2)
    design, changes = np.where(is_used[..., None], design, 0.0), np.where(is_used, changes, 0)
    gram = design.mT @ design + 1e-3 * np.eye(known.shape[2])
    return (np.nan_to_num(known) @ np.linalg.solve(gram, design.mT @ changes[..., None]))[..., 0]


def _fit_profile(
    values: Float[np.ndarray, "series time"], season: int, width: int
) -> tuple[Float[np.ndarray, "series phase"], Float[np.ndarray, " series"]]:
    """Return the mean of the last detrended cycles, and the fraction of it that is not noise."""
    cycle_count = min(values.shape[1] // season, MAX_CYCLES)
    cycles = values[:, -cycle_count * season :].reshape(len(values), cycle_count, season)
    is_complete = np.isfinite(cycles).mean(axis=2) >= MIN_OBSERVED_FRACTION
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        levels = np.where(is_complete, np.nanmean(cycles, axis=2), np.nan)
    slopes = np.nan_to_num(np.gradient(levels, axis=1)) / season
    trend = levels[..., None] + slopes[..., None] * (np.arange(season) - (season - 1) / 2)
    residuals = uniform_filter1d(np.nan_to_num(cycles - trend), width, axis=2, mode="wrap")
    counts = is_complete.sum(axis=1)
    profile = residuals.sum(axis=1) / np.maximum(counts, 1)[:, None]
    scatter = (np.square(residuals - profile[:, None]).mean(axis=2) * is_complete).sum(axis=1)
    noise, signal = scatter / np.maximum(counts * (counts - 1), 1), np.square(profile).mean(axis=1)
    reliability = 1 - np.divide(noise, signal, out=np.ones_like(noise), where=signal > 0)
    return profile, reliability * (counts > 1)
