"""Statistical evidence on whether a bound that a series has never crossed is real.

Near a real bound the noise shrinks, or values accumulate. Near an apparent one neither happens.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data.panel import Panel
from plumecast.data.recent_values import (
    Recent,
    compute_masked_mean,
    iter_recent_values,
    reduce_series,
)

WINDOW_LENGTH, MIN_GROUP_SIZE = 512, 15
# The upper bounds of a fraction and of a percentage.
CEILINGS = (1.0, 100.0)
# A series is near a ceiling once it has reached this fraction of it.
NEAR_CEILING = 0.9
MIN_VALUES_AT_CEILING = 3
# The latest values whose median is a series' current level.
LEVEL_WINDOW_LENGTH = 7
# Noise grows as the distance to the power 0 without a bound, 0.5 for counts and 1 for log-normals.
MAX_ADDITIVE_EXPONENT, MIN_BOUNDED_EXPONENT = 0.25, 0.6
MIN_DISTANCE_RATIO = 1.8
# With this many values within half a noise deviation of a bound, some would have crossed it.
MIN_CLOSE_FOR_FLOOR, MIN_CLOSE_FOR_CEILING = 6, 20
# Zero is out of reach unless the series has been below this fraction of its maximum.
NEAR_ZERO = 0.2


@dataclass(frozen=True)
class NoiseProfile:
    """`exponent` is the slope of log noise on log distance from a bound, or NaN if unknown."""

    exponent: Float[np.ndarray, " batch"]
    close_count: Int[np.ndarray, " batch"]

    @classmethod
    def from_distances(cls, distances: Recent) -> NoiseProfile:
        """Compare the tenth of the values nearest to the bound with the farther half."""
        level = (distances[:, :-2] + distances[:, 2:]) / 2
        noise = np.abs(distances[:, 1:-1] - level)
        level[np.isnan(noise)] = np.nan
        count = (~np.isnan(level)).sum(axis=1, keepdims=True)
        rank = level.argsort(axis=1).argsort(axis=1)
        is_near = (rank < np.maximum(count // 10, MIN_GROUP_SIZE)) & (count >= 2 * MIN_GROUP_SIZE)
        is_far = (count // 2 <= rank) & (rank < count)
        near_level, far_level = (compute_masked_mean(level, mask) for mask in (is_near, is_far))
        # The floor gives a noiseless line an exponent of zero.
        near_noise, far_noise = (
            compute_masked_mean(noise, mask) + 1e-9 * far_level for mask in (is_near, is_far)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            exponent = np.log(far_noise / near_noise) / np.log(far_level / near_level)
        exponent[far_level < MIN_DISTANCE_RATIO * near_level] = np.nan
        # The mean absolute residual is 0.98 deviations of normal noise.
        return cls(exponent, (distances < near_noise[:, None] / 2).sum(axis=1))


def find_nearby_ceilings(panel: Panel, whole: np.ndarray) -> Float[np.ndarray, " series"]:
    """Return the ceiling that each series has approached but not exceeded, or infinity."""
    highest = reduce_series(panel, np.fmax, panel.values)
    ceilings = np.full(len(panel), np.inf)
    for ceiling in CEILINGS:
        ceilings[(NEAR_CEILING * ceiling <= highest) & (highest <= ceiling)] = ceiling
    ceilings[whole & (ceilings == 1)] = np.inf  # Rare counts are not fractions.
    return ceilings


def find_series_near_ceiling(
    panel: Panel, series: Int[np.ndarray, " chosen"], ceilings: Float[np.ndarray, " series"]
) -> np.ndarray:
    """Return the `series` whose level, and not only a peak, is near the ceiling or rising to it."""
    is_near = np.zeros(len(panel), dtype=bool)
    for rows, recent in iter_recent_values(panel, LEVEL_WINDOW_LENGTH, series):
        is_near[rows] = np.nanmedian(recent, axis=1) >= NEAR_CEILING * ceilings[rows]
    for rows, recent in iter_recent_values(panel, 2 * LEVEL_WINDOW_LENGTH, series):
        # The median lags a steep rise, in which no value falls.
        is_rising = ~(np.diff(recent, axis=1) < 0).any(axis=1)
        is_near[rows] |= is_rising & (recent[:, -1] >= NEAR_CEILING * ceilings[rows])
    return np.flatnonzero(is_near)


def infer_ceilings(panel: Panel, whole: np.ndarray) -> Float[np.ndarray, " series"]:
    """Return 1 or 100 for series that behave as saturating fractions or percentages."""
    ceilings = find_nearby_ceilings(panel, whole)
    candidates = np.flatnonzero(np.isfinite(ceilings))
    for rows, recent in iter_recent_values(panel, WINDOW_LENGTH, candidates):
        distances = 1 - recent / ceilings[rows, None]
        profile = NoiseProfile.from_distances(distances)
        tie_count = (distances == 0).sum(axis=1)
        adjacent_count = ((distances > 0) & (distances < 0.025)).sum(axis=1)
        # Integers tie by chance, so a point mass must outweigh the two integers below it.
        has_point_mass = (tie_count >= MIN_VALUES_AT_CEILING) & (adjacent_count > 0)
        has_point_mass &= ~whole[rows] | (tie_count > adjacent_count + MIN_VALUES_AT_CEILING)
        is_censored = (profile.close_count >= MIN_CLOSE_FOR_CEILING) & (adjacent_count > 0)
        is_real = has_point_mass | is_censored | (profile.exponent > MIN_BOUNDED_EXPONENT)
        ceilings[rows[~is_real]] = np.inf
    return ceilings


def find_apparent_floors(panel: Panel, series: Int[np.ndarray, " chosen"]) -> np.ndarray:
    """Return those of the positive `series` that came near zero with no sign of a bound there."""
    is_apparent = np.zeros(len(panel), dtype=bool)
    for rows, recent in iter_recent_values(panel, WINDOW_LENGTH, series):
        is_near = np.fmin.reduce(recent, axis=1) < NEAR_ZERO * np.fmax.reduce(recent, axis=1)
        profile = NoiseProfile.from_distances(recent[is_near])
        is_additive = profile.exponent < MAX_ADDITIVE_EXPONENT
        is_apparent[rows[is_near]] = is_additive & (profile.close_count < MIN_CLOSE_FOR_FLOOR)
    return np.flatnonzero(is_apparent)


def detect_decline_to_zero(
    panel: Panel, series: Int[np.ndarray, " chosen"], horizon: int
) -> Bool[np.ndarray, " series"]:
    """Flag the `series` whose latest values fit a line that passes zero within `horizon` steps."""
    is_declining = np.zeros(len(panel), dtype=bool)
    lowest = reduce_series(panel, np.fmin, panel.values)
    for rows, recent in iter_recent_values(panel, max(2 * horizon, 2 * MIN_GROUP_SIZE), series):
        observed = ~np.isnan(recent)
        steps = np.broadcast_to(np.arange(1.0 - recent.shape[1], 1), recent.shape)
        mean_step, mean = (compute_masked_mean(x, observed) for x in (steps, recent))
        steps, centred = steps - mean_step[:, None], recent - mean[:, None]
        step_variance, covariance, variance = (
            compute_masked_mean(x, observed) for x in (steps**2, steps * centred, centred**2)
        )
        is_linear = (covariance**2 > 0.9 * step_variance * variance) & (observed.sum(axis=1) >= 8)
        passes_zero = mean * step_variance + covariance * (horizon - mean_step) < 0
        # A seasonal decline has had troughs before, which a new minimum rules out.
        is_at_minimum = np.fmin.reduce(recent[:, -MIN_GROUP_SIZE:], axis=1) == lowest[rows]
        is_declining[rows] = is_linear & passes_zero & is_at_minimum
    return is_declining
