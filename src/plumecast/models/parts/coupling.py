"""Correlates series that were sampled apart, by reordering the values of each cell.

The order follows a Gaussian copula with factors that all series share (Iman and Conover 1982).
Each cell keeps exactly the values that the network drew.
"""

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from plumecast.models.base import Request
from plumecast.models.white_noise import add_shared_noise

Scores = Float[np.ndarray, "series draw step"]
BATCH_VALUES = 2_000_000
MIN_VARIANCE = 1e-3


def couple_series(
    paths: Float[np.ndarray, "sample series step"],
    request: Request,
    loadings: Float[Tensor, "series factor"],
    blocks: list[Int[np.ndarray, " member"]] | None,
) -> None:
    """Reorder `paths` in place. `blocks` are the series that were sampled jointly, if any were.

    The result for a series depends only on the series of its block.
    """
    draw_count, series_count, step_count = paths.shape
    size = max(1, BATCH_VALUES // (max(draw_count, step_count) * step_count))
    for rows in blocks or np.split(np.arange(series_count), range(size, series_count, size)):
        values = paths[:, rows].swapaxes(0, 1)
        scores = _standardise_cells(values)
        shocks = loadings.new_zeros(scores.shape)
        add_shared_noise(shocks, request, rows, loadings)
        shared = shocks.cpu().numpy() @ _estimate_time_roots(scores)
        if blocks:
            # The factors replace the correlation within the block, which would count twice.
            scores = _decorrelate_series(scores)
        uniqueness = (1 - loadings[rows].square().sum(dim=1)).clamp(min=0).cpu().numpy()
        order = (np.sqrt(uniqueness)[:, None, None] * scores + shared).argsort(axis=1)
        np.put_along_axis(values, order, np.sort(values, axis=1), axis=1)
        paths[:, rows] = values.swapaxes(0, 1)


def _standardise_cells(values: Scores) -> Scores:
    deviations = values - values.mean(axis=1, keepdims=True)
    spread = deviations.std(axis=1, keepdims=True)
    return deviations / np.where(spread > 0, spread, np.inf)


def _estimate_time_roots(scores: Scores) -> Float[np.ndarray, "series step step"]:
    """Return square roots of each series' correlation along time, with columns of unit length."""
    _, draw_count, step_count = scores.shape
    correlation, steps = scores.mT @ scores / draw_count, np.arange(step_count)
    # Few draws cannot determine every correlation, so shrink towards the mean at each lag.
    by_lag = np.stack([correlation.diagonal(lag, 1, 2).mean(axis=1) for lag in steps], axis=1)
    stationary = by_lag[:, np.abs(steps[:, None] - steps)]
    weight = step_count / (step_count + draw_count / 2)
    roots = _compute_matrix_power(correlation + weight * (stationary - correlation), 0.5)
    return roots / np.linalg.norm(roots, axis=1, keepdims=True)


def _decorrelate_series(scores: Scores) -> Scores:
    cases = scores.reshape(len(scores), -1)
    white = _compute_matrix_power(cases @ cases.T / cases.shape[1], -0.5) @ cases
    return _standardise_cells(white.reshape(scores.shape))


def _compute_matrix_power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(matrices)
    return (axes * variances.clip(min=MIN_VARIANCE)[..., None, :] ** exponent) @ axes.mT
