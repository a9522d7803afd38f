"""Estimates a series' impulse response from its history, for models that define none."""

import numpy as np
import scipy
from jaxtyping import Float

from plumecast.models.external.base import SeriesInput

MIN_CYCLES = 3
MIN_ORDER_LIMIT, MAX_ORDER = 12, 200
MIN_VALUES_PER_COEFFICIENT = 4

Series = Float[np.ndarray, " step"]


def estimate_impulse_response(series: SeriesInput, seasons: tuple[int, ...]) -> Series:
    """Fit an autoregression to what the seasonal means and the known columns leave unexplained."""
    values, known = series.values, np.nan_to_num(series.known[: len(series.values)])
    season = find_longest_season(seasons, len(values))
    columns = [fill_missing(column, season) for column in (values, *known.T.astype(np.float64))]
    target, *regressors = (column - compute_seasonal_means(column, season) for column in columns)
    if 0 < len(regressors) <= len(values) // MIN_VALUES_PER_COEFFICIENT:
        # Differences keep a drifting level from biasing the coefficients.
        design = np.column_stack(regressors)
        target = target - design @ np.linalg.lstsq(np.diff(design, axis=0), np.diff(target))[0]
    order_limit = min(max(MIN_ORDER_LIMIT, season + 2), MAX_ORDER)
    max_order = min(order_limit, len(values) // MIN_VALUES_PER_COEFFICIENT)
    polynomial = fit_burg(target - target.mean(), max_order)
    return scipy.signal.lfilter([1.0], polynomial, scipy.signal.unit_impulse(series.step_count))


def fit_burg(values: Series, max_order: int) -> Float[np.ndarray, " lag"]:
    """Return the autoregressive polynomial of lowest AIC by Burg's method. It is always stable."""
    forward = backward = values / (np.abs(values).max() or 1)
    polynomial = best = np.ones(1)
    criterion = best_criterion = 0.0
    for _ in range(max_order):
        forward, backward = forward[1:], backward[:-1]
        energy = forward @ forward + backward @ backward
        reflection = -2 * (forward @ backward) / (energy + 1e-12)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        polynomial = np.append(polynomial, 0)
        polynomial = polynomial + reflection * polynomial[::-1]
        criterion += len(values) * np.log(max(1 - reflection**2, 1e-12)) + 2
        if criterion < best_criterion:
            best, best_criterion = polynomial, criterion
    return best


def find_longest_season(seasons: tuple[int, ...], length: int) -> int:
    """Return the longest of `seasons` that repeats `MIN_CYCLES` times in `length` steps, or 1."""
    return max((season for season in seasons if MIN_CYCLES * season <= length), default=1)


def compute_seasonal_means(values: Series, season: int) -> Series:
    """Return each step's mean over the observed values at its phase, or else over all phases."""
    phase, is_observed = np.arange(len(values)) % season, ~np.isnan(values)
    centre = values[is_observed].mean()
    sums = np.bincount(phase[is_observed], values[is_observed] - centre, season)
    counts = np.bincount(phase[is_observed], minlength=season)
    return centre + (sums / counts.clip(min=1))[phase]


def fill_missing(values: Series, season: int) -> Series:
    """Interpolate the deviations from the seasonal means, within the range of `values`."""
    observed, means = np.flatnonzero(~np.isnan(values)), compute_seasonal_means(values, season)
    filled = means + np.interp(np.arange(len(values)), observed, (values - means)[observed])
    return np.where(np.isnan(values), filled.clip(np.nanmin(values), np.nanmax(values)), values)
