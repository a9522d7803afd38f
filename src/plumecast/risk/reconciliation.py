"""Reconciles the paths of forecasts made at several levels of a hierarchy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from plumecast._support.sorting import sort_with_random_ties
from plumecast.data.validation import as_item_list, require_count
from plumecast.errors import InputError
from plumecast.metrics import quantiles
from plumecast.risk.aggregation import apply_mapping_and_weights
from plumecast.risk.forecast import Forecast
from plumecast.risk.hierarchy import Hierarchy, build_hierarchy, parse_hierarchy_levels
from plumecast.risk.selection import require_same_times
from plumecast.risk.upper_levels import UpperLevel

# Relative to the diagonal. Keeps the system solvable if upper forecasts have no spread.
RIDGE = 1e-10
RAKING_ITERATIONS = 3

Values = Float[np.ndarray, "series sample"]


def reconcile(
    bottom: Forecast,
    upper: Forecast | Sequence[Forecast],
    *,
    by: Any = None,
    mapping: Any = None,
    seed: int = 0,
) -> Hierarchy[Forecast]:
    """Combine forecasts made at several levels into paths that add up at every level.

    Counts stay integers, and series that are never negative stay so.

    Parameters
    ----------
    bottom
        The forecast of the individual series, with the key columns that group them.
    upper
        A forecast of their sums for the same times, or a list with one for each level. Its ids
        are values of a key, such as "north" or "north/acme". A lone other id is the total.
    by
        The key columns of `upper`, or a list with those of each, where its ids do not identify
        them. `[]` is the total.
    mapping
        More key columns for `bottom`, as for `Forecast.aggregate`.
    seed
        Seeds the rounding of counts and the order of tied paths.
    """
    is_list = isinstance(upper, list | tuple)
    uppers: list[Any] = list(upper) if isinstance(upper, list | tuple) else [upper]
    for name, forecast in [("bottom", bottom), *(("upper", item) for item in uppers or [[]])]:
        if not isinstance(forecast, Forecast):
            raise InputError(f"{name} must be a Forecast: got {type(forecast).__name__}.")
    keys: list[Any] = [None] * len(uppers)
    if by is not None:
        keys = parse_hierarchy_levels(by) if is_list else [as_item_list(by)]
    if len(keys) != len(uppers):
        raise InputError(f"by has {len(keys)} levels for {len(uppers)} forecasts in upper.")
    rng = np.random.default_rng(require_count("seed", seed, minimum=0))

    names = [name for columns in keys for name in columns or []]
    bottom, _ = apply_mapping_and_weights(bottom, mapping, None, names)
    require_same_times(bottom, np.zeros(len(bottom.ids), dtype=np.int64))
    levels = [UpperLevel.from_forecasts(bottom, *pair) for pair in zip(uppers, keys, strict=True)]
    levels.sort(key=lambda level: len(level.groups.ids))
    reconciled = bottom.replace_fields(paths=_reconcile_paths(bottom, levels, rng))
    return build_hierarchy(reconciled, [level.groups.by for level in levels])


def _reconcile_paths(
    bottom: Forecast, levels: Sequence[UpperLevel], rng: np.random.Generator
) -> Float[np.ndarray, "sample series step"]:
    paths = bottom.paths
    matrix = scipy.sparse.csr_array(scipy.sparse.vstack([level.matrix for level in levels]))
    is_nonnegative = (paths.min(axis=(0, 2)) >= 0) & ~(bottom.recent < 0).any(axis=1)
    is_integer = np.all([(path == np.rint(path)).all(axis=1) for path in paths], axis=0)
    # Rounding in this order changes each sum of the hierarchy as little as possible.
    by_group = np.lexsort([level.groups.indices for level in reversed(levels)])
    integer_rows = by_group[is_integer[by_group]]
    probabilities = np.linspace(0, 1, len(paths))

    result = np.empty(paths.shape)
    for step in range(paths.shape[2]):
        values = np.ascontiguousarray(paths[..., step].T, dtype=np.float64)
        sorted_upper = np.concatenate(
            [quantiles(level.forecast.paths[..., step], probabilities).T for level in levels]
        )
        spread = np.where(np.ptp(values, axis=1) > 0, values.std(axis=1), 0)
        values += _solve_adjustment(matrix @ values, spread, sorted_upper, matrix, rng)
        _remove_negatives(values, is_nonnegative & (spread > 0), levels)
        _round_systematically(values, integer_rows, rng)
        result[..., step] = values.T
    return result


def _solve_adjustment(
    sums: Float[np.ndarray, "upper sample"],
    spread: Float[np.ndarray, " series"],
    sorted_upper: Float[np.ndarray, "upper sample"],
    matrix: scipy.sparse.csr_array,
    rng: np.random.Generator,
) -> Values:
    """Return the weighted least-squares change of each bottom value: D Aᵀ (A D Aᵀ + W)⁻¹ (u − A b).

    D holds standard deviations. W is such that a sum and its upper forecast are weighted by the
    inverses of their variances. Each path is paired with the upper value of the same rank as its
    sum: both forecasts come from the same data, and treating their errors as independent would
    shrink the intervals.
    """
    paired = np.empty(sums.shape)
    np.put_along_axis(paired, sort_with_random_ties(sums, rng)[1], sorted_upper, axis=1)
    weighted = matrix @ scipy.sparse.diags_array(spread)
    diagonal, upper_variance = matrix @ spread, sorted_upper.var(axis=1)
    ratio = upper_variance / np.maximum(sums.var(axis=1), RIDGE * upper_variance + 1e-300)
    noise = np.where(diagonal > 0, (ratio + RIDGE) * diagonal, 1)
    system = scipy.sparse.csc_array(weighted @ matrix.T + scipy.sparse.diags_array(noise))
    factors = scipy.sparse.linalg.splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
    return weighted.T @ factors.solve(paired - sums)


def _remove_negatives(
    values: Values, is_clipped: Bool[np.ndarray, " series"], levels: Sequence[UpperLevel]
) -> None:
    """Clip at zero in place, and scale the rest of each group so that its sum is unchanged."""
    unclipped = values[is_clipped]
    if not (unclipped < 0).any():
        return
    clipped = np.maximum(unclipped, 0)
    matrices = [level.matrix[:, is_clipped] for level in reversed(levels)]
    targets = [np.maximum(matrix @ unclipped, 0) for matrix in matrices]
    for matrix, target in RAKING_ITERATIONS * list(zip(matrices, targets, strict=True)):
        sums = matrix @ clipped
        ratios = np.divide(target, sums, out=np.ones(sums.shape), where=sums > 0)
        clipped *= 1 + matrix.T @ (ratios - 1)
    values[is_clipped] = clipped


def _round_systematically(
    values: Values, rows: Int[np.ndarray, " integer"], rng: np.random.Generator
) -> None:
    """Round `rows` in place, without bias, and within 1 of each sum of consecutive rows."""
    floors = np.floor(values[rows])
    carries = np.floor(np.cumsum(values[rows] - floors, axis=0) + rng.random(values.shape[1]))
    values[rows] = floors + np.diff(carries, axis=0, prepend=0)
