"""Two-sided moving averages along time and across cycles, and the seasonal baseline."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from plumecast.imputation.estimation import estimate_autocorrelation

Values = Float[np.ndarray, "step series"]
Mask = Bool[np.ndarray, "step series"]
# The radii of the baseline's averages, in cycles.
RADII = (1, 4, 16, 256)


def compute_moving_sums(
    values: Float[np.ndarray, "step *rest"], radii: Sequence[int]
) -> Float[np.ndarray, "radius step *rest"]:
    """Return the sum over each step and each of `radii` steps to each side."""
    sums, steps = np.cumsum(values, axis=0, dtype=float), len(values)
    results = np.empty((len(radii), *values.shape))
    for result, radius in zip(results, radii, strict=True):
        inside = max(steps - radius, 0)
        result[:inside], result[inside:] = sums[radius:], sums[-1]
        result[radius + 1 :] -= sums[: max(inside - 1, 0)]
    return results


def average_nearby(
    values: Values, is_observed: Mask, radius: int, default: Values | float = 0.0
) -> Values:
    """Return the mean of the observed values within `radius` steps, shrunk towards `default`."""
    [count], [total] = (
        compute_moving_sums(table, [radius]) for table in (is_observed, values * is_observed)
    )
    return (total + default / 2) / (count + 1 / 2)


def sum_other_cycles(
    table: Values | Mask, season: int, radii: Sequence[int]
) -> Float[np.ndarray, "radius step series"]:
    """Return the sum at the same phase of `radii` cycles to each side, excluding this one."""
    padding = np.zeros((-len(table) % season, table.shape[1]))
    cycles = np.concatenate([table, padding]).reshape(-1, season, table.shape[1])
    others = compute_moving_sums(cycles, radii)
    others -= cycles
    return others.reshape(len(radii), -1, table.shape[1])[:, : len(table)]


def average_cycles(
    values: Values, is_observed: Mask | None, season: int, radii: Sequence[int]
) -> Float[np.ndarray, "radius step series"]:
    """Return the mean of the observed values that `sum_other_cycles` covers."""
    weight = np.ones((len(values), 1)) if is_observed is None else is_observed
    counts = sum_other_cycles(weight, season, radii)
    return sum_other_cycles(values * weight, season, radii) / np.maximum(counts, 1)


def detrend(filled: Values, season: int) -> Values:
    """Subtract the moving average over one `season`."""
    sums = np.cumulative_sum(filled, axis=0, include_initial=True)
    first = (np.arange(len(filled)) - season // 2).clip(0, len(filled) - season)
    return filled - (sums[season:] - sums[:-season]).take(first, axis=0) / season


def estimate_profiles(
    filled: Values, is_observed: Mask | None, seasons: tuple[int, ...]
) -> Float[np.ndarray, "profile step series"]:
    """Return leave-one-cycle-out estimates of the seasonal profile at each step."""
    estimates = [np.empty((0, *filled.shape))]
    for season in seasons:
        radii = sorted({min(radius, len(filled) // season) for radius in RADII})
        estimates.append(average_cycles(detrend(filled, season), is_observed, season, radii))
    return np.concatenate(estimates)


def fit_profile_weights(
    values: Values, candidates: Float[np.ndarray, "profile step series"]
) -> Float[np.ndarray, " profile"]:
    """Fit the weights of `candidates` by least squares on the AR(1) innovations.

    All series share the weights, so that subtracting the baseline preserves linear relations
    between series, such as sums.
    """
    weights = np.zeros(len(candidates))
    for _ in range(2):
        rho = estimate_autocorrelation(values - np.tensordot(weights, candidates, 1))
        target = values[1:] - rho * values[:-1]
        pairs = ~np.isnan(target)
        spread = np.sqrt((np.nansum(target**2, axis=0) + 1e-6) / (pairs.sum(axis=0) + 1))
        terms = (candidates[:, 1:] - rho * candidates[:, :-1]) * (pairs / spread)
        terms = terms.reshape(len(terms), target.size)
        moments = terms @ np.nan_to_num(target / spread).ravel()
        weights = np.linalg.solve(terms @ terms.T + np.eye(len(terms)), moments)
    return weights
