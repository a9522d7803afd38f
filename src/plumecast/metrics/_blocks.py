"""Blockwise computation over paths.

Scores are computed from errors, path minus truth, in float64. Subtracting first keeps small
changes on a large level exact, and a block that fits the cache is both quick and bounded.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from plumecast.errors import InputError
from plumecast.metrics._inputs import Cells, Paths, as_pair, as_panel

BLOCK_VALUES = 1 << 16

Errors = Float[np.ndarray, "*cell sample"]
CellScore = Callable[[Errors], Cells]


def iter_blocks(shape: tuple[int, ...], values_per_cell: int) -> Iterator[tuple[slice, ...]]:
    """Cover an array with blocks of at most BLOCK_VALUES values, or else of one cell."""
    if not shape:
        yield ()
    elif math.prod(shape):
        rows = max(1, BLOCK_VALUES // (values_per_cell * math.prod(shape[1:])))
        for start in range(0, shape[0], rows):
            for rest in iter_blocks(shape[1:], values_per_cell):
                yield (slice(start, start + rows), *rest)


def move_samples_last(paths: Paths) -> Errors:
    """Copy to float64 with each cell's samples adjacent, as NumPy's vector sort needs them."""
    return paths.transpose(*range(1, paths.ndim), 0).astype(np.float64, order="C")


def compute_errors(paths: Paths, truth: Cells) -> Errors:
    """Return paths minus truth, and zero where the truth is missing."""
    errors = move_samples_last(paths)
    errors -= truth[..., None]
    errors[np.isnan(truth)] = 0
    if not np.isfinite(errors).all():
        raise InputError(
            "paths hold NaN or infinite values where the truth is known; "
            "correct the forecast, or set the truth to NaN there to skip those cells."
        )
    return errors


def score_cells(score: CellScore, paths: Paths, truth: Cells) -> Cells:
    """Apply a function of a cell's errors, which it may overwrite. Missing truth gives NaN."""
    scores = np.empty(truth.shape)
    for block in iter_blocks(truth.shape, len(paths)):
        scores[block] = score(compute_errors(paths[:, *block], truth[block]))
    scores[np.isnan(truth)] = np.nan
    return scores


def sum_observed(truth: Cells, axis: int) -> Cells:
    """Sum the observed values along an axis, giving NaN where there are none."""
    return np.where(np.isnan(truth).all(axis), np.nan, np.nansum(truth, axis))


def score_sums(score: CellScore, paths: Paths, truth: Cells) -> tuple[Cells, Cells]:
    """Score each step's sum over its observed series. Return the scores and the true sums."""
    sums = sum_observed(truth, -2)
    scores = np.empty(sums.shape)
    for block in iter_blocks(sums.shape, len(paths)):
        *windows, steps = block
        errors = np.zeros((*sums[block].shape, len(paths)))
        for series in iter_blocks(truth.shape[-2:-1], errors.size):
            part = (*windows, *series, steps)
            errors += compute_errors(paths[:, *part], truth[part]).sum(axis=-3)
        scores[block] = score(errors)
    scores[np.isnan(sums)] = np.nan
    return scores, sums


def apply_score(
    score: CellScore, paths: ArrayLike, truth: ArrayLike, across: bool = False
) -> tuple[Cells, Cells]:
    """Check the inputs, then score the cells or, if `across`, the sums over series."""
    if across:
        return score_sums(score, *as_panel(paths, truth))
    paths, truth = as_pair(paths, truth)
    return score_cells(score, paths, truth), truth


def safe_divide(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    return np.divide(numerator, np.where(np.asarray(denominator) == 0, np.nan, denominator))


def mean_observed(scores: Cells) -> float:
    return float(safe_divide(np.nansum(scores), np.count_nonzero(~np.isnan(scores))))


def normalize(scores: Cells, truth: Cells) -> float:
    """Divide the sum of the scores by the sum of the truth's magnitudes."""
    return float(safe_divide(np.nansum(scores), np.nansum(np.abs(truth))))
