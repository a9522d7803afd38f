"""The final projection, which makes every constraint hold exactly on every path."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from plumecast.conditioning.constraints import Constraints, Totals
from plumecast.errors import InputError

# The relative tolerance of a floating-point sum.
TOLERANCE = 1e-13
MAX_SWEEPS = 300
SOLVER_TIMEOUT_SECONDS = 20

Paths = Float[np.ndarray, "cell draw"]


def project_paths(
    paths: Float[np.ndarray, "sample series step"],
    constraints: Constraints,
    rng: np.random.Generator,
) -> None:
    """Project `paths` in place. Fractional counts are rounded without bias."""
    constrained = np.clip(paths[:, constraints.series], constraints.lower, constraints.upper)
    if len(constraints.totals):
        cells = np.unique(constraints.totals.cells.indices)
        flat = constrained.reshape(len(constrained), -1)
        values = np.ascontiguousarray(flat.T[cells])
        flat[:, cells] = _meet_totals(values, cells, constraints, rng).T
        for path in np.flatnonzero(_find_violations(constraints.totals, flat.T)):
            flat[path] = find_nearest_feasible(constraints, flat[path])
        constrained = flat.reshape(constrained.shape)
    paths[:, constraints.series] = constrained + 0.0  # Rounding leaves negative zeros.


def find_nearest_feasible(
    constraints: Constraints, path: Float[np.ndarray, " cell"]
) -> Float[np.ndarray, " cell"]:
    """Return the feasible path nearest to `path` in L1 distance, by mixed-integer programming."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    lower, upper, is_integer = _get_cell_ranges(constraints)
    sums = constraints.totals.cells
    residuals = constraints.totals.compute_residuals(path[:, None])[:, 0]
    # The solver's tolerance is absolute, so rescale continuous values.
    size = max(np.abs(constraints.totals.values).max(), np.abs(residuals).max())
    unit = 1.0 if is_integer.any() else 1e-5 * size or 1.0
    target = residuals / unit
    solution = milp(
        np.ones(2 * len(path)),
        integrality=np.tile(is_integer, 2),
        bounds=Bounds(0, np.append(upper - path, path - lower) / unit),
        constraints=LinearConstraint(sparse.hstack([sums, -sums]), target, target),
        options={"time_limit": SOLVER_TIMEOUT_SECONDS},
    )
    if solution.x is None:
        raise InputError(
            "The conditions contradict each other: no values were found that meet all the totals "
            "and bounds together. Check that overlapping totals agree."
        )
    moved = path + unit * (solution.x[: len(path)] - solution.x[len(path) :])
    return np.clip(np.where(is_integer, np.rint(moved), moved), lower, upper)


def _get_cell_ranges(constraints: Constraints) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    is_integer = np.repeat(constraints.is_integer, constraints.lower.shape[1])
    return constraints.lower.ravel(), constraints.upper.ravel(), is_integer


def _meet_totals(
    values: Paths, cells: np.ndarray, constraints: Constraints, rng: np.random.Generator
) -> Paths:
    """Distribute each residual over its cells by their spread, iterating where totals overlap."""
    lower, upper, is_integer = (part[cells] for part in _get_cell_ranges(constraints))
    totals = Totals(constraints.totals.cells[:, cells], constraints.totals.values)
    spread = values.std(axis=1)
    spread += 1e-6 * (spread.mean() or 1)
    unsolved = np.arange(values.shape[1])
    for _ in range(MAX_SWEEPS):
        part = values[:, unsolved]
        for layer in totals.layers:
            membership, residuals = layer.cells.T, layer.compute_residuals(part)
            rising = membership @ residuals > 0
            can_move = np.where(rising, part < upper[:, None], part > lower[:, None])
            weights = can_move * spread[:, None]
            if is_integer.any() and not is_integer.all():
                # Continuous cells absorb the residual before integer ones, within their bounds.
                continuous = membership @ (layer.cells @ (weights * ~is_integer[:, None]))
                weights[is_integer] *= continuous[is_integer] == 0
            part += weights * (membership @ (residuals / (layer.cells @ weights + 1e-200)))
            np.clip(part, lower[:, None], upper[:, None], out=part)
            counts = layer.cells.indices[is_integer[layer.cells.indices]]
            _round_systematically(part, counts, layer, rng)
        values[:, unsolved] = part
        unsolved = unsolved[_find_violations(totals, part)]
        if len(unsolved) == 0:
            break
    return values


def _round_systematically(
    values: Paths, counts: np.ndarray, layer: Totals, rng: np.random.Generator
) -> None:
    """Round the cumulative sum of the fractional parts, which preserves every integer total."""
    if len(counts) == 0:
        return
    owner = layer.cells.T @ np.arange(len(layer), dtype=np.float64)
    counts = counts[np.argsort(owner[counts] + rng.random(len(counts)))]
    floor = np.floor(values[counts])
    running = np.floor((values[counts] - floor).cumsum(axis=0) + rng.random(values.shape[1]))
    values[counts] = floor + np.diff(running, axis=0, prepend=0)


def _find_violations(totals: Totals, values: Paths) -> Bool[np.ndarray, " draw"]:
    tolerance = 10 * TOLERANCE * (totals.cells @ np.abs(values))
    return (np.abs(totals.compute_residuals(values)) > tolerance).any(axis=0)
