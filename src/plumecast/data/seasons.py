"""Season detection: the calendar's cycles, plus one strong cycle in the autocorrelation."""

import numpy as np
from jaxtyping import Float

from plumecast.data.grid import DAY, MONTH, WEEK, Grid
from plumecast.data.panel import Panel

MAX_SAMPLE_SERIES = 64
MAX_SAMPLE_STEPS = 4096


def find_seasons(panel: Panel) -> tuple[int, ...]:
    """Return season lengths in steps, the main one first, all shorter than the longest series."""
    if not panel.grid.regular:
        return ()
    longest = int(panel.lengths.max())
    seasons = [season for season in panel.grid.get_cycle_lengths().values() if season < longest]
    series = np.argsort(-panel.lengths, kind="stable")[:MAX_SAMPLE_SERIES]
    span = min(longest, MAX_SAMPLE_STEPS)
    values = panel.gather(
        panel.values, series[:, None], panel.lengths[series, None] - np.arange(span, 0, -1)
    )
    # Differences reveal a cycle under a drifting level; levels reveal a smooth one under noise.
    cycle = _find_cycle(_autocorrelate(values)) or _find_cycle(_autocorrelate(np.diff(values)))
    # Few cycles give an imprecise length: an epidemic's peaks lie weeks off the year.
    if cycle and all(abs(cycle / season - 1) > 0.03 + 0.3 * season / span for season in seasons):
        explained = any(season % cycle == 0 or cycle % season == 0 for season in seasons[:1])
        explained |= _is_monthly_spike_cycle(panel.grid, cycle, values)
        seasons.insert(len(seasons) if explained else 0, cycle)
    return tuple(seasons)


def _is_monthly_spike_cycle(
    grid: Grid, cycle: int, values: Float[np.ndarray, "series step"]
) -> bool:
    """Return True if `cycle` spans entire months and is due to a few days, such as month ends."""
    if grid.kind != "date" or grid.duration > DAY:
        return False
    length = cycle * (WEEK / len(grid.open_slots) if grid.open_slots else grid.size)
    if length < MONTH / 2 or abs(length - round(length / MONTH) * MONTH) > 0.75 * DAY:
        return False
    values = values[~np.isnan(values).all(axis=1)]
    clipped = np.clip(values, *np.nanquantile(values, [0.1, 0.9], axis=1, keepdims=True))
    return _find_cycle(_autocorrelate(clipped)) != cycle


def _autocorrelate(values: Float[np.ndarray, "series step"]) -> Float[np.ndarray, " lag"]:
    """Return the autocorrelation pooled over series, each winsorized and linearly detrended."""
    span, values = values.shape[1], values[np.count_nonzero(~np.isnan(values), axis=1) >= 12]
    is_observed = ~np.isnan(values)
    counts = is_observed.sum(axis=1, keepdims=True)
    # `np.nanquantile` loops over the rows in Python.
    ordered, ranks = np.sort(values), (counts - 1) * np.array([0.01, 0.5, 0.99])
    below, above = (np.take_along_axis(ordered, ranks.astype(np.int64) + n, 1) for n in (0, 1))
    low, median, high = (below + ranks % 1 * (above - below)).T[..., None]

    def center(columns: np.ndarray) -> np.ndarray:
        columns = np.where(is_observed, columns, 0)
        return (columns - columns.sum(axis=1, keepdims=True) / counts) * is_observed

    time, clipped = center(np.arange(span)), center(np.clip(values, low, high) - median)
    residuals = clipped - time * (np.vecdot(time, clipped) / np.vecdot(time, time))[:, None]
    deviations = np.sqrt(np.vecdot(residuals, residuals)[:, None] / counts)
    varies = (deviations > 1e-6 * (high - low))[:, 0]
    signals = np.stack([residuals[varies] / deviations[varies], is_observed[varies]])
    size = 2 * 2 ** (span - 1).bit_length()
    products, pairs = np.fft.irfft((np.abs(np.fft.rfft(signals, size)) ** 2).sum(axis=1))[:, :span]
    has_enough_pairs = pairs > max(11.5, 0.3 * pairs[:1].sum())
    correlation = np.divide(products, pairs, out=np.zeros(span), where=has_enough_pairs)
    return correlation[: int(has_enough_pairs.sum())]


def _find_cycle(correlation: Float[np.ndarray, " lag"]) -> int | None:
    """Return the shortest lag with a prominent correlation peak at both lag and 2 × lag."""
    lags = np.arange(2, (len(correlation) + 1) // 2)
    lags = lags[correlation[lags] >= np.maximum(correlation[lags - 1], correlation[lags + 1])]
    lags = lags[np.minimum(correlation[lags], correlation[2 * lags]) > 0.3]
    prominence = [
        min(correlation[end] - correlation[end - lag + 1 : end].mean() for end in (lag, 2 * lag))
        for lag in lags
    ]
    if not prominence or max(prominence) < 0.35:
        return None
    estimate = int(lags[np.argmax(np.array(prominence) > 0.75 * max(prominence))])
    # A smooth cycle's first peak is flat; its multiples determine the length.
    candidates = np.arange(max(2, estimate - estimate // 8), estimate + estimate // 8 + 1)
    multiples = np.arange(1, min(10, (len(correlation) - 1) // int(candidates[-1])) + 1)
    return int(candidates[correlation[candidates[:, None] * multiples].sum(axis=1).argmax()])
