"""Samples paths under conditions, and warns of conditions with a very low probability."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast._support.user_warnings import warn_user
from plumecast.conditioning.constraints import Conditioned, Constraints
from plumecast.conditioning.projection import project_paths
from plumecast.conditioning.resampling import condition_pool, get_pool_size
from plumecast.data.bounds import Bounds
from plumecast.data.resets import sort_periods
from plumecast.data.validation import require_memory
from plumecast.errors import InputError
from plumecast.models import Request
from plumecast.pipeline.conditions.cells import CellIndex
from plumecast.pipeline.conditions.resolution import resolve_conditions
from plumecast.pipeline.conditions.types import Condition
from plumecast.pipeline.fitted_model import FittedModel

WARNING_PROBABILITY = 1e-3
WORKING_COPIES, POOL_WORKING_COPIES = 15, 12


def sample_conditional_paths(
    fitted: FittedModel, request: Request, conditions: Sequence[Condition], cells: CellIndex
) -> Float[np.ndarray, "sample series step"]:
    fitted.entry.require_capability("conditions", "take conditions")
    given, total_names = resolve_conditions(conditions, cells, request.output_bounds)
    if len(given.series) == 0:
        return fitted.sample_paths(request)
    steps = fitted.model.task.horizon
    require_memory(
        8 * WORKING_COPIES * len(given.series) * steps * max(request.draws.samples, steps),
        f"Conditions on {len(given.series):,} series",
        "Ask for fewer samples, or forecast the series in parts.",
    )
    transform, result = request.transform, None
    # A model knows nothing of the transform, so it cannot condition on transformed values.
    if not (transform and transform.is_affected[given.series].any()):
        result = fitted.model.sample_given(request, given)
    if result is None:
        result = _sample_from_pool(fitted, request, given)
        output_request = replace(request, bounds=request.output_bounds)
        paths = fitted.validate_paths(output_request, lambda: result.paths)
    else:
        paths = request.transform_paths(fitted.validate_paths(request, lambda: result.paths))
    if transform:
        is_monotone = transform.is_total & (request.bounds.lower == 0)
        labels = transform.is_reset.cumsum(axis=1)
        paths[:, is_monotone] = sort_periods(paths[:, is_monotone], labels[is_monotone])
        given = _make_ranges_monotone(given, is_monotone[given.series], labels[given.series], cells)
    project_paths(paths, given, np.random.default_rng(request.draws.seed))

    # Among many conditions, some are rare by chance alone.
    p_values = np.append(result.p_values, result.total_p_values)
    if p_values.min() * len(p_values) < WARNING_PROBABILITY:
        names = [f"what is given for series {cells.names[row]!r}" for row in given.series]
        warn_user(
            f"The model finds {[*names, *total_names][p_values.argmin()]} very unlikely (under 1 "
            f"in {1 / WARNING_PROBABILITY:,.0f}). The paths obey it, but the rest is extrapolated. "
            "Check its units and times."
        )
    return paths


def _sample_from_pool(fitted: FittedModel, request: Request, given: Constraints) -> Conditioned:
    panel, draws, steps = request.panel, request.draws, request.horizon
    size = get_pool_size(draws.samples)
    require_memory(
        8 * POOL_WORKING_COPIES * len(panel) * steps * max(size, steps),
        f"Conditions among {len(panel):,} series with model {fitted.name}",
        "Ask for fewer samples, forecast the series in parts, or use plume.",
    )
    request, infinity = request.with_samples(size), np.full(len(panel), np.inf)
    unbounded = replace(request, bounds=Bounds(-infinity, infinity, request.bounds.whole))
    pool = fitted.validate_paths(unbounded, lambda: fitted.model.sample(request))
    if transform := request.transform:
        bounds = request.bounds.select(rows := np.flatnonzero(transform.is_total))
        pool[:, rows] = bounds.nearest(pool[:, rows].mT).mT
        pool = request.transform_paths(pool)
    bounds = request.output_bounds
    return condition_pool(pool, bounds, panel.records, given, draws.samples, draws.seed)


def _make_ranges_monotone(
    given: Constraints,
    is_monotone: Bool[np.ndarray, " constrained"],
    labels: Int[np.ndarray, "constrained step"],
    cells: CellIndex,
) -> Constraints:
    """Carry each running total's lower limits forward within a period, and its upper ones back."""
    lower, upper = given.lower.copy(), given.upper.copy()
    is_linked = is_monotone[:, None] & (np.diff(labels) == 0)
    for step, rows in enumerate(is_linked.T):
        lower[rows, step + 1] = lower[rows, step : step + 2].max(axis=1)
    for step, rows in reversed(list(enumerate(is_linked.T))):
        upper[rows, step] = upper[rows, step : step + 2].min(axis=1)
    if (rows := given.series[(lower > upper).any(axis=1)]).size:
        raise InputError(
            f"The conditions make series {cells.names[rows[0]]!r} fall, but it is a running total. "
            "Correct them, or fit with bounds=(None, None)."
        )
    return replace(given, lower=lower, upper=upper)
