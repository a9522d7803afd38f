"""Estimates factor loadings from the cross-series correlation of in-sample forecast errors.

The errors come from a small autoregression. It is much cheaper than the network, so it can cover
every series, and it needs no training.
"""

import numpy as np
from jaxtyping import Float, Int

from plumecast.copula.factors import fit_loadings
from plumecast.data import Panel
from plumecast.models.periods import compute_phase_means
from plumecast.models.threads import map_in_threads

MAX_CELLS, MIN_STEPS, MAX_STEPS = 600_000, 96, 2048
MAX_SCORE, BATCH_CELLS = 3.0, 100_000


def estimate_loadings(
    panel: Panel,
    lengths: Int[np.ndarray, " series"],
    variables: tuple[str, ...],
    horizon: int,
    periods: tuple[float, float],
    factor_count: int,
) -> Float[np.ndarray, "variable_and_other factor"]:
    """Return one row of loadings for each of `variables`, and a last row for any other series."""
    if len(panel) == 1 or factor_count == 0:
        return np.zeros((len(variables) + 1, 0), dtype=np.float32)
    step_count = int(min(np.clip(MAX_CELLS // len(panel), MIN_STEPS, MAX_STEPS), lengths.max()))
    lead = max(1, min(horizon // 3, step_count // 12))
    # Errors within a block are autocorrelated, so the permutation test shuffles entire blocks.
    block_length = 2 * lead
    block_count = max(1, step_count // block_length)
    last_block = (panel.first + lengths - 1) // block_length
    first_step = (last_block[:, None] + 1 - block_count) * block_length
    steps = first_step + np.arange(block_count * block_length)
    scores = compute_error_scores(panel, lengths, steps - panel.first[:, None], lead, periods)
    records = np.unique(panel.records, return_inverse=True)[1]
    time_keys = steps[:, ::block_length] * len(panel) + records[:, None]
    rows = np.searchsorted(variables, panel.variables).repeat(block_count)
    scores = scores.reshape(-1, block_length)
    kept = scores.any(axis=1)
    time_keys = time_keys.ravel()[kept]
    return fit_loadings(scores[kept], rows[kept], time_keys, len(variables), factor_count)


def compute_error_scores(
    panel: Panel,
    lengths: Int[np.ndarray, " series"],
    position: Int[np.ndarray, "series step"],
    lead: int,
    periods: tuple[float, float],
) -> Float[np.ndarray, "series step"]:
    """Return standardised, clipped errors at `lead` steps ahead; zero where a value is missing."""
    seasons = select_seasons(periods, int(lengths.max()))
    return compute_series_scores(panel, np.arange(len(panel)), lengths, position, lead, seasons)


def select_seasons(periods: tuple[float, float], length: int) -> list[int]:
    return [round(period) for period in periods if 1 < period < length / 2]


def compute_series_scores(
    panel: Panel,
    series: Int[np.ndarray, " chosen"],
    lengths: Int[np.ndarray, " chosen"],
    position: Int[np.ndarray, "chosen step"],
    lead: int,
    seasons: list[int],
) -> Float[np.ndarray, "chosen step"]:
    """`compute_error_scores` for `series`. No row of the result depends on another."""
    size = max(1, BATCH_CELLS // (position.shape[1] + 3 * max(seasons, default=0)))

    def score_from(start: int) -> Float[np.ndarray, "batch step"]:
        at = slice(start, start + size)
        return _score_batch(panel, series[at, None], lengths[at], position[at], lead, seasons)

    return np.concatenate(list(map_in_threads(score_from, range(0, len(series), size))))


def _score_batch(
    panel: Panel,
    series: Int[np.ndarray, "chosen 1"],
    lengths: Int[np.ndarray, " chosen"],
    position: Int[np.ndarray, "chosen step"],
    lead: int,
    seasons: list[int],
) -> Float[np.ndarray, "chosen step"]:
    step_count = position.shape[1]
    lag_groups = [[lead], [lead + 1, lead + 2, lead + 3]]
    for period in seasons:
        first = period * -(-lead // period)
        lag_groups += [[first], [first + lead], [first + period, first + 2 * period]]
    lookback = max(map(max, lag_groups))
    extended = position[:, :1] + np.arange(-lookback, step_count)
    values = panel.gather(panel.values, series, extended, (0 * series, lengths[:, None]))
    is_observed = ~np.isnan(values)
    count = is_observed.sum(axis=1, keepdims=True).clip(min=1)
    values = values - np.nansum(values, axis=1, keepdims=True) / count
    values = np.arcsinh(values / (3 * np.nansum(np.abs(values), 1, keepdims=True) / count + 1e-300))
    # Any of the season that stays in the errors makes series with the same season seem correlated,
    # so the seasonal profile is a regressor and also replaces missing lags.
    profile = np.nan_to_num(compute_phase_means(values, max(seasons, default=1)))
    values = np.where(is_observed, values, profile)

    def get_lagged(array: np.ndarray, lag: int) -> np.ndarray:
        return array[:, lookback - lag : lookback - lag + step_count]

    mask = get_lagged(is_observed, 0) & get_lagged(is_observed, lead)
    terms = [mask, *(sum(get_lagged(values, lag) for lag in lags) for lags in lag_groups)]
    terms.append(get_lagged(profile, 0))
    design = np.stack(terms, axis=1) * mask[:, None]
    target = (get_lagged(values, 0) * mask)[..., None]
    gram = design @ design.mT + 0.01 * np.eye(len(terms))
    errors = (target - design.mT @ np.linalg.solve(gram, design @ target))[..., 0]
    error_count = mask.sum(axis=1, keepdims=True).clip(min=1)
    size = 1.25 * np.abs(errors).sum(axis=1, keepdims=True) / error_count
    return (errors / (size + 1e-9)).clip(-MAX_SCORE, MAX_SCORE) * (size > 1e-6)
