"""Features of each missing cell for the correction, mostly in posterior standard deviations."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from plumecast.imputation.seasonal_baseline import (
    Mask,
    Values,
    average_cycles,
    average_nearby,
    detrend,
)
from plumecast.imputation.smoother import SmoothedTable

NEIGHBOURS = 5
Cells = tuple[Int[np.ndarray, " cell"], ...]
Column = Float[np.ndarray, " cell"]


def iter_cell_features(
    fit: SmoothedTable, is_observed: Mask, seasons: tuple[int, ...], cells: Cells, deviation: Column
) -> Iterator[Column]:
    residuals = fit.compute_residuals()
    yield np.log(deviation)
    yield fit.filled[cells]
    yield from _iter_edge_features(fit.filled, is_observed, residuals, cells, deviation)
    yield from _iter_volatility_features(residuals, is_observed, cells)
    yield from _iter_neighbour_features(fit.filled, is_observed, residuals, cells, deviation)
    if seasons:
        yield fit.baseline[cells] / deviation
        yield from _iter_seasonal_features(
            fit.filled, is_observed, residuals, seasons[0], cells, deviation
        )


def find_gap_edges(is_observed: Mask, cells: Cells) -> Cells:
    """Return the observed steps before and after each cell: -1 or the step count if none."""
    steps = np.arange(len(is_observed))[:, None]
    before = np.maximum.accumulate(np.where(is_observed, steps, -1))
    after = np.minimum.accumulate(np.where(is_observed, steps, len(is_observed))[::-1])[::-1]
    return before[cells], after[cells]


def _read_clipped(table: np.ndarray, steps: Int[np.ndarray, " cell"], series: np.ndarray) -> Column:
    return table[steps.clip(0, len(table) - 1), series]


def _iter_edge_features(
    filled: Values, is_observed: Mask, residuals: Values, cells: Cells, deviation: Column
) -> Iterator[Column]:
    """Yield features of the gap's two edges, and of the smoother's mean between them."""
    (step, series), mean = cells, filled[cells]
    for edge, outward in zip(find_gap_edges(is_observed, cells), (-1, 1), strict=True):
        exists = (edge >= 0) & (edge < len(is_observed))
        yield exists
        yield exists / np.abs(step - edge)
        yield np.log(np.abs(step - edge))
        yield (_read_clipped(filled, edge, series) - mean) / deviation
        slope = _read_clipped(filled, edge + outward, series) - _read_clipped(filled, edge, series)
        yield slope / deviation
        yield _read_clipped(residuals, edge, series)
        for shift in (1, 3):
            yield (_read_clipped(filled, step + shift * outward, series) - mean) / deviation


def _iter_volatility_features(
    residuals: Values, is_observed: Mask, cells: Cells
) -> Iterator[Column]:
    """Yield the local size of the smoother's residuals, for this series and for all series."""
    size = np.abs(residuals).clip(max=10)
    local: Values | float = 0.7
    for radius in (200, 24, 5):
        local = average_nearby(size, is_observed, radius, local)
        yield np.log(local[cells] + 0.02)
    observed_fraction = is_observed.mean(axis=1, keepdims=True)
    common = np.mean(size * is_observed, axis=1, keepdims=True) / observed_fraction.clip(min=1e-9)
    yield observed_fraction[cells[0], 0]
    for radius in (0, 2, 12):
        yield np.log(average_nearby(common, observed_fraction > 0, radius, 0.7)[cells[0], 0] + 0.02)


def _iter_neighbour_features(
    filled: Values, is_observed: Mask, residuals: Values, cells: Cells, deviation: Column
) -> Iterator[Column]:
    """Yield features of the most correlated series, and of the regression on all other series."""
    (step, series), count = cells, filled.shape[1]
    changes = np.diff(filled, axis=0)
    changes /= np.linalg.norm(changes, axis=0).clip(min=1e-9)
    similarity = changes.T @ changes - 3 * np.eye(count)
    closest = np.argsort(-similarity, axis=1, kind="stable")
    for rank in range(NEIGHBOURS):
        other = closest[:, min(rank, count - 1)]
        related = similarity[series, other[series]].clip(min=0)
        offset = filled[:, other] - filled
        yield related
        yield is_observed[step, other[series]]
        yield related * residuals[step, other[series]]
        yield related * offset[cells] / deviation
        local_offset = average_nearby(offset, is_observed, 12, offset)
        yield related * (offset[cells] - local_offset[cells]) / deviation
    precision = np.linalg.inv(filled.T @ filled + np.eye(count))
    excess = filled @ (precision / precision.diagonal())
    yield excess[cells] / deviation
    for radius in (4, 24, 150):
        local_excess = average_nearby(excess, is_observed, radius, excess)
        yield (local_excess[cells] - excess[cells]) / deviation


def _iter_seasonal_features(
    filled: Values,
    is_observed: Mask,
    residuals: Values,
    season: int,
    cells: Cells,
    deviation: Column,
) -> Iterator[Column]:
    """Yield features of the same phase in other cycles."""
    (step, series), mean, detrended = cells, filled[cells], detrend(filled, season)
    for harmonic in (1, 2):
        yield np.sin(2 * np.pi * harmonic * step / season)
        yield np.cos(2 * np.pi * harmonic * step / season)
    for shift in (-2, -1, 1, 2):
        yield (_read_clipped(filled, step + shift * season, series) - mean) / deviation
    radii = (3, 12)
    profiles, levels, volatilities = (
        average_cycles(table, is_observed, season, radii)
        for table in (detrended, filled, np.abs(residuals))
    )
    for radius, profile, level, volatility in zip(
        radii, profiles, levels, volatilities, strict=True
    ):
        [misfit] = average_cycles(np.abs(detrended - profile), is_observed, season, [radius])
        yield (profile[cells] - detrended[cells]) / deviation
        yield (level[cells] - mean) / deviation
        yield np.log(volatility[cells] + 0.02)
        yield np.log(misfit[cells] + 0.02)
    yield average_nearby(np.abs(detrended - profile), is_observed, season, 0.0)[cells] / deviation
