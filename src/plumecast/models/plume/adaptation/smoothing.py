"""Exponential smoothing, which needs no training and dominates when there is little data.

The known covariates' linear effect and a shrunken seasonal profile are removed from each window. A
bank of exponential smoothers then runs on the values and on their Box-Cox transform, and the
forecasts are averaged by likelihood.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import boxcox1p, inv_boxcox1p, ndtr, stdtrit

from plumecast.copula.marginals import KNOT_SCORES
from plumecast.models.plume.adaptation.scaling import Scaling
from plumecast.models.plume.inputs import PerWindow, WindowBatch

Series = Float[np.ndarray, "window step"]

LEVEL_RATES = np.array([0.02, 0.1, 0.2, 0.35, 0.55, 0.78, 1.0])
# Each rate comes with no trend, a damped trend that adapts, and the window's mean drift.
RATE = np.tile(LEVEL_RATES, 3)
TREND_RATE = np.repeat([0, 0.15, 0], len(LEVEL_RATES)) * RATE
DAMPING = np.repeat([0, 0.9, 1], len(LEVEL_RATES))
PARAMETER_COUNTS = np.repeat([0, 1.0, 1.0], len(LEVEL_RATES))
MAX_COLUMNS = 32
MAX_LENGTH = 1100
# Up to this many values, neither a trend nor a variance is estimated reliably.
SMALL_SAMPLE_SIZE = 5
LEVELS = ndtr(KNOT_SCORES)
# Zeros with a higher autocorrelation, at lag 1 or one season, are not intermittent demand.
MAX_AUTOCORRELATION = 0.4


@dataclass(frozen=True)
class SmoothingForecast:
    mean: Series
    deviation: Series
    log_likelihood: Float[np.ndarray, " window"]
    degrees_of_freedom: Float[np.ndarray, " window"]


def predict_smoothing_knots(
    windows: WindowBatch, scaling: Scaling, season: int, horizon: int, shares_length: bool = False
) -> Float[np.ndarray, "window step knot"]:
    """Return scaled quantiles at `KNOT_SCORES`.

    `shares_length` treats each window as having the length of the longest, as format 1 does. The
    result then depends on the batch.
    """
    lengths = windows.history_end - np.maximum(windows.history_start, 0)
    lengths = lengths.clip(2, min(max(6 * season, 4 * horizon, 120), MAX_LENGTH))
    length = int(lengths.max())
    if shares_length:
        lengths[:] = length
    position = windows.history_end[:, None] - np.arange(length, 0, -1)
    history = scaling.apply(windows.read_values(position))
    target = windows.origin[:, None] + np.arange(horizon)
    lead = target - windows.history_end[:, None]
    known = None
    if 0 < windows.panel.schema.known.width <= MAX_COLUMNS:
        known = windows.read_known(np.hstack([position, target]), horizon).astype(float)

    zero = -scaling.centre / scaling.scale
    # Logarithms suit positive series whose variance grows with their level.
    positive = np.fmin.reduce(history, axis=1) > zero + 1e-3
    rows = np.flatnonzero(positive & (zero > -100) & (scaling.count > SMALL_SAMPLE_SIZE))
    size = -zero[rows, None]
    relative = history[rows] / size
    logs = np.log1p(relative)
    power = _estimate_box_cox_power(relative, logs)
    # Stack the original and the transformed values, to smooth both in one pass.
    stacked = np.concatenate([history, size * boxcox1p(relative, power)])
    source_rows = np.append(np.arange(len(history)), rows)
    known = None if known is None else known[source_rows]
    smoothed = _smooth(stacked, lengths[source_rows], known, season, lead[source_rows])
    knots, logged = np.split(_compute_quantiles(smoothed), [len(history)])
    fit, logged_fit = np.split(smoothed.log_likelihood, [len(history)])
    is_scored = np.arange(length) > length - lengths[rows, None]
    log_jacobian = -np.nansum((1 - power) * logs * is_scored, axis=1)
    log_likelihood_ratio = logged_fit + log_jacobian - fit[rows]
    weight = (0.5 + 0.5 * np.tanh(log_likelihood_ratio / 8))[:, None, None]
    size, power = size[..., None], power[..., None]
    inverted = size * inv_boxcox1p(np.clip(logged / size, -0.999 / power, 3), power)
    knots[rows] += weight * (inverted - knots[rows])
    return knots


def _estimate_box_cox_power(values: Series, logs: Series) -> Float[np.ndarray, "window 1"]:
    """Estimate the Box-Cox power that removes skew. Too low a power inflates the mean."""
    centred = np.stack([logs, values])
    centred -= np.nanmean(centred, axis=-1, keepdims=True)
    squares = centred * centred
    low, high = np.nanmean(squares * centred, axis=-1) / (np.nanmean(squares, -1) ** 1.5 + 1e-30)
    return np.clip(-low / np.maximum(high - low, 1e-9), 1e-6, 0.5)[:, None]


def replace_intermittent(
    knots: Float[np.ndarray, "window step knot"], recent: Series, scaling: Scaling, season: int
) -> Float[np.ndarray, "window step knot"]:
    """Use empirical quantiles for series that are mostly at the lower bound, at random times."""
    history, floor = scaling.apply(recent), scaling.floor[:, None]
    is_at_floor, count = history <= floor + 1e-6, np.maximum(scaling.count, 1)
    floor_fraction = is_at_floor.sum(axis=1) / count
    centred = (is_at_floor - floor_fraction[:, None]) * ~np.isnan(history)
    rows = (floor_fraction >= 0.5) & (floor_fraction < 1) & (count > SMALL_SAMPLE_SIZE)
    for lag in (1, season):
        covariance = (centred[:, lag:] * centred[:, :-lag]).sum(axis=1) / count
        rows &= covariance < MAX_AUTOCORRELATION * floor_fraction * (1 - floor_fraction)
    # Require two seasons, or periodic zeros such as nights would be treated as random.
    rows &= count >= 2 * season
    if rows.any():
        quantiles = np.nanquantile(np.where(is_at_floor, floor - 1, history)[rows], LEVELS, axis=1)
        knots[rows] = quantiles.T[:, None]
    return knots


def _compute_quantiles(smoothed: SmoothingForecast) -> Float[np.ndarray, "window step knot"]:
    rounded = np.clip(smoothed.degrees_of_freedom, 3, 60).round()
    degrees_of_freedom, rows = np.unique(rounded, return_inverse=True)
    student = stdtrit(degrees_of_freedom[:, None], LEVELS)[rows]
    return smoothed.mean[..., None] + smoothed.deviation[..., None] * student[:, None]


def _smooth(
    history: Series, lengths: PerWindow, known: np.ndarray | None, season: int, lead: np.ndarray
) -> SmoothingForecast:
    length, rows = history.shape[1], np.arange(len(history))[:, None]
    count = (~np.isnan(history)).sum(axis=1)
    effect = np.zeros((len(history), length + lead.shape[1]))
    parameter_count = np.zeros(len(history))
    if known is not None:
        effect, parameter_count = _fit_covariate_effect(history, lengths, known, season)
    history = history - effect[:, :length]
    profile, seasonal_parameter_count = _fit_seasonal_profile(history, season)
    history = history - profile[:, np.arange(-length, 0) % season]
    parameter_count = np.minimum(parameter_count + seasonal_parameter_count, 0.6 * count)

    level, trend, squares = _run_smoothers(history)
    errors = np.maximum(count - 1, 1)[:, None]
    variance = np.maximum(squares / errors, 1e-12)
    fit = -0.5 * errors * np.log(variance) - PARAMETER_COUNTS
    # Tempered, because in-sample likelihood overstates the differences out of sample.
    weights = np.exp((fit - fit.max(axis=1, keepdims=True)) / 2)
    weights /= weights.sum(axis=1, keepdims=True)

    # The impulse response: RATE plus the cumulative damped trend.
    exponents: np.ndarray = np.arange(1, min(int(lead.max()), 100_000) + 2)[:, None]
    trend_sums = np.cumsum(DAMPING**exponents, axis=0)
    impulse = RATE + TREND_RATE * trend_sums
    growth = 1 + np.cumsum(impulse**2, axis=0) - impulse**2
    lead_index = np.minimum(lead, len(trend_sums) - 1)
    means = level[:, None] + trend[:, None] * trend_sums[lead_index]
    slope_variance = RATE**2 + 12 / errors[..., None] ** 2
    drift_variance = (DAMPING == 1) * (lead_index[..., None] + 1) ** 2 * slope_variance
    variances = variance[:, None] * (growth[lead_index] + (1 + drift_variance) / errors[..., None])
    mean = (weights[:, None] * means).sum(axis=-1)
    variances += (means - mean[..., None]) ** 2

    # Inflate the variance for in-sample optimism and for parameter uncertainty.
    degrees_of_freedom = np.maximum(errors[:, 0] - parameter_count - 1, 1)
    optimism = (errors[:, 0] + parameter_count) / degrees_of_freedom
    spread = (weights[:, None] * variances).sum(axis=-1) * optimism[:, None]
    # With very few values, the window's scale is a better estimate than its errors.
    prior_weight = np.clip((SMALL_SAMPLE_SIZE + 1 - count) / SMALL_SAMPLE_SIZE, 0, 1)[:, None]
    spread += prior_weight * (np.where(count[:, None] > 0, 1 + lead / 4, 1) - spread).clip(min=0)
    mean = mean + profile[rows, lead % season] + effect[:, length:]
    log_likelihood = fit.max(axis=1) - parameter_count
    return SmoothingForecast(mean, np.sqrt(spread), log_likelihood, degrees_of_freedom)


def _run_smoothers(history: Series) -> Float[np.ndarray, "3 window smoother"]:
    """Return each smoother's final level and trend, and its sum of squared one-step errors."""
    is_observed = ~np.isnan(history)
    values, time = np.nan_to_num(history), np.arange(history.shape[1])
    running_count = is_observed.cumsum(axis=1)
    count, start = np.maximum(running_count[:, -1:], 1), is_observed.argmax(axis=1)[:, None]
    centred = (time - (is_observed * time).sum(axis=1, keepdims=True) / count) * is_observed
    time_variance = np.maximum((centred**2).sum(axis=1, keepdims=True), 1)
    slope = (centred * values).sum(axis=1, keepdims=True) / time_variance
    drift = slope * (DAMPING == 1) * (count > SMALL_SAMPLE_SIZE)

    # The loop is fastest with windows on the last axis. A drift is a constant, undamped trend.
    level, trend, squares = states = np.zeros((3, len(RATE), len(history)))
    trend += drift.T
    rate, damping, trend_rate = RATE[:, None], DAMPING[:, None], TREND_RATE[:, None]
    trend_rate = trend_rate * (count.T > SMALL_SAMPLE_SIZE)
    by_step, scored = values.T.copy(), (running_count > 1).T
    # For the first 1 / rate values, the level is their running mean.
    mean_rate = is_observed.T / np.maximum(running_count.T, 1)
    is_steady = (is_observed.T & (mean_rate <= RATE.min())).all(axis=1).tolist()
    for step in range(int(start.min()), len(time)):
        trend *= damping
        level += trend
        error = by_step[step] - level
        if is_steady[step]:
            level += rate * error
        else:
            error *= is_observed[:, step]
            level += np.maximum(rate, mean_rate[step]) * error
            error *= scored[step]
        trend += trend_rate * error
        squares += error * error
    return states.swapaxes(1, 2)


def _fit_seasonal_profile(
    history: Series, season: int
) -> tuple[Float[np.ndarray, "window phase"], Float[np.ndarray, " window"]]:
    """Return offsets by phase (0 is the step after the history), and their degrees of freedom."""
    windows, length = history.shape
    if season == 1 or length < season + max(3, season // 2):
        return np.zeros((windows, season)), np.zeros(windows)
    is_observed, values = ~np.isnan(history), np.nan_to_num(history)
    # A moving average over one season; near the ends, that of the nearest full season.
    first = np.minimum(is_observed.argmax(axis=1), length - season)[:, None]
    start: np.ndarray = np.clip(np.arange(length) - season // 2, first, length - season)
    sums, counts = (np.pad(part.cumsum(axis=1), [(0, 0), (1, 0)]) for part in (values, is_observed))
    total, count = (
        np.take_along_axis(part, start + season, 1) - np.take_along_axis(part, start, 1)
        for part in (sums, counts)
    )
    moving = total / np.maximum(count, 1)
    differences = history[:, season:] - history[:, :-season]
    pair_count = np.maximum((~np.isnan(differences)).sum(axis=1), 1)
    slope = np.nansum(differences, axis=1) / pair_count / season
    moving += slope[:, None] * (np.arange(length) - start - (season - 1) / 2)

    cycles = np.pad(history - moving, [(0, 0), (-length % season, 0)], constant_values=np.nan)
    cycles = cycles.reshape(windows, -1, season)
    phase_counts = (~np.isnan(cycles)).sum(axis=1)
    means = np.nansum(cycles, axis=1) / np.maximum(phase_counts, 1)
    repeats = np.maximum(phase_counts - 1, 0).sum(axis=1)
    noise = np.nansum((cycles - means[:, None]) ** 2, axis=(1, 2)) / np.maximum(repeats, 1)
    # Shrink each harmonic by its signal-to-noise ratio, partly pooled across harmonics.
    spectrum = np.fft.rfft(means, axis=1)
    noise_power = (noise * (1 / np.maximum(phase_counts, 1)).sum(axis=1))[:, None] + 1e-12
    power = np.abs(spectrum[:, 1:]) ** 2
    pooled = np.minimum(power.mean(axis=1), 2 * np.median(power, axis=1))
    local = 0.5 * power + 0.5 * pooled[:, None]
    shrinkage = np.clip(1 - 1.5 * noise_power / (local + 1e-18), 0, 1)
    shrinkage *= (repeats >= max(3, season // 2))[:, None]
    spectrum *= np.pad(shrinkage, [(0, 0), (1, 0)])
    return np.fft.irfft(spectrum, season, axis=1), np.minimum(2 * shrinkage.sum(axis=1), season - 1)


def _fit_covariate_effect(
    history: Series,
    lengths: PerWindow,
    known: Float[np.ndarray, "window step_and_ahead column"],
    season: int,
) -> tuple[Float[np.ndarray, "window step_and_ahead"], Float[np.ndarray, " window"]]:
    """Ridge regression on differences, so that shared trends and seasons confound it less."""
    length = history.shape[1]
    counts = (~np.isnan(known[:, :length])).sum(axis=1, keepdims=True)
    known = known - np.nansum(known[:, :length], axis=1, keepdims=True) / np.maximum(counts, 1)
    known = np.nan_to_num(known)
    table = np.concatenate([history[..., None], known[:, :length]], axis=-1)
    if season > 1:
        rows = lengths >= 3 * season
        table[rows, season:] -= table[rows, :-season]
        table[rows, :season] = np.nan
    table = np.diff(table, axis=1)
    is_observed = ~np.isnan(table[..., :1])
    table = np.where(is_observed, table, 0)
    moments = table.swapaxes(1, 2) @ table
    gram, cross, total = moments[:, 1:, 1:], moments[:, 1:, 0], moments[:, 0, 0]
    count, columns = np.maximum(is_observed.sum(axis=(1, 2)), 1), known.shape[-1]
    sizes = np.einsum("wii->wi", gram)
    ridge = (sizes * columns / count[:, None] + 1e-6)[..., None] * np.eye(columns)
    inverse = np.linalg.inv(gram + ridge)
    slopes = np.einsum("wij,wj->wi", inverse, cross)
    noise = np.maximum(total - (slopes * cross).sum(axis=1), 0) / np.maximum(count - columns, 1)
    slope_variance = noise[:, None] * np.einsum("wii->wi", inverse)
    shrinkage = np.clip(1 - 2 * slope_variance / (slopes**2 + 1e-18), 0, 1)
    return np.einsum("wsc,wc->ws", known, slopes * shrinkage), shrinkage.sum(axis=1)
