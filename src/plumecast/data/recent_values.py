"""Dense arrays of each series' latest values, and per-series reductions, for vectorised checks."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from plumecast.data.panel import Panel

CELLS_PER_BATCH = 2**18

Recent = Float[np.ndarray, "batch step"]


def iter_recent_values(
    panel: Panel, length: int, series: Int[np.ndarray, " chosen"] | None = None
) -> Iterator[tuple[Int[np.ndarray, " batch"], Recent]]:
    """Yield batches of `series` with up to `length` cells, ending at each one's last value."""
    series = np.arange(len(panel)) if series is None else series
    if len(series) == 0:
        return
    ends = panel.find_last_observed(series=series) + 1
    length = max(1, min(length, int(ends.max())))
    size = max(1, CELLS_PER_BATCH // length)
    for start in range(0, len(series), size):
        rows, batch_ends = series[start : start + size], ends[start : start + size, None]
        yield rows, panel.gather(panel.values, rows[:, None], batch_ends - np.arange(length, 0, -1))


def get_last_values(panel: Panel) -> Float[np.ndarray, " series"]:
    return panel.gather(panel.values, np.arange(len(panel)), panel.find_last_observed())


def get_series_values(panel: Panel, row: int | np.integer) -> Float[np.ndarray, " step"]:
    """Return a view of one series, up to its last value."""
    start = panel.offsets[row]
    return panel.values[start : start + panel.find_last_observed(series=np.array(row)) + 1]


def reduce_series(
    panel: Panel, reduction: np.ufunc, cells: np.ndarray, empty: float = np.nan
) -> Float[np.ndarray, "series *rest"]:
    """Reduce the per-cell array `cells` within each series. Series without cells give `empty`."""
    result, has_cells = np.full((len(panel), *cells.shape[1:]), empty), panel.lengths > 0
    result[has_cells] = reduction.reduceat(cells, panel.offsets[:-1][has_cells], axis=0)
    return result


def compute_masked_mean(values: Recent, mask: np.ndarray) -> Float[np.ndarray, " batch"]:
    """Return each row's mean where `mask` holds, or NaN if it holds nowhere."""
    counts = mask.sum(axis=1)
    return values.sum(axis=1, where=mask) / np.where(counts > 0, counts, np.nan)
