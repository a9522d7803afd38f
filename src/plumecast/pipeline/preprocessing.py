"""Prepares a history for a model: differences running totals, repairs faults and sets bounds."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Int

from plumecast.data import Panel
from plumecast.data.bound_evidence import find_apparent_floors
from plumecast.data.bounds import Bounds, ValueConstraints
from plumecast.data.faults import Fault, detect_faults
from plumecast.data.future import count_gap_steps
from plumecast.data.grid import DAY
from plumecast.data.masking import mask_excluded
from plumecast.data.path_transform import PathTransform
from plumecast.data.recent_values import get_last_values, get_series_values
from plumecast.data.resets import ResetRules, label_periods
from plumecast.data.running_totals import to_increments
from plumecast.errors import InputError
from plumecast.models import Request, Task
from plumecast.models.base import SamplerChoice
from plumecast.pipeline.fitted_model import FittedModel

# An apparent bound is lifted if this fraction of a pilot forecast crosses it at some step.
PILOT_SAMPLES, MIN_CROSSING_FRACTION = 64, 0.1


def prepare_request(
    fitted: FittedModel,
    history: Panel,
    window: Panel,
    horizon: int,
    samples: int,
    seed: int,
    sampler: SamplerChoice = "default",
    in_memory: bool = True,
    faults: list[Fault] | None = None,
) -> Request:
    """Return a request for the last `horizon` cells of `window`, which continues `history`.

    `fitted.sample_paths` gives its paths in the data's units. `faults` are detected by default.
    """
    constraints, task, history = fitted.constraints, fitted.model.task, mask_excluded(history)
    bounds = constraints.infer_bounds(history)
    request = fitted.build_request(window, horizon, bounds, samples, seed, sampler, in_memory)
    if not constraints.preprocessing:
        return request
    is_total, rules = constraints.find_running_totals(history, task.variables)
    faults = find_faults(task, history) if faults is None else faults
    faults = [fault for fault in faults if _is_uncertain_fault(fault, task, bounds, is_total)]
    if faults or is_total.any():
        request = _transform_request(request, history, task, constraints, is_total, rules, faults)
    return _lift_apparent_floors(fitted, request, history)


def mask_training_panel(panel: Panel) -> Panel:
    panel = mask_excluded(panel)
    if panel.schema.exclusions and np.isnan(panel.values).all():
        raise InputError("exclude= (--exclude) leaves no value to learn from. Exclude less.")
    return panel


def prepare_training_data(
    constraints: ValueConstraints, panel: Panel, variables: tuple[str, ...]
) -> tuple[Panel, Bounds]:
    is_total, rules = constraints.find_running_totals(panel, variables)
    bounds = constraints.infer_bounds(panel).to_increments(is_total)
    return to_increments(panel, is_total, rules), bounds


def mask_faults(constraints: ValueConstraints, panel: Panel, task: Task) -> Panel:
    """Return a training panel without the values that a forecast from it would flag as faults."""
    if not (constraints.preprocessing and (faults := find_faults(task, panel))):
        return panel
    bounds = constraints.infer_bounds(panel)
    is_total, _ = constraints.find_running_totals(panel, task.variables)
    values, ends = panel.values.copy(), panel.offsets[:-1] + panel.find_last_observed() + 1
    for fault in faults:
        if _is_uncertain_fault(fault, task, bounds, is_total):
            values[ends[fault.row] - fault.length : ends[fault.row]] = np.nan
    return replace(panel, values=values)


def get_time_scale(task: Task) -> int:
    """Return the longer of the horizon and the main season, unless that exceeds a week."""
    grid, season = task.schema.grid, (*task.seasons, 1)[0]
    is_long = grid.kind == "date" and season * grid.duration > 7 * DAY
    return task.horizon if is_long else max(task.horizon, season)


def find_faults(task: Task, history: Panel) -> list[Fault]:
    return detect_faults(mask_excluded(history), (*task.seasons, 1)[0], get_time_scale(task))


def _is_uncertain_fault(fault: Fault, task: Task, bounds: Bounds, is_total: np.ndarray) -> bool:
    """A series that rests at zero or at a bound, or a total that stopped growing, may be right."""
    resting_values = 0, bounds.lower[fault.row], bounds.upper[fault.row]
    if is_total[fault.row] or (fault.is_stuck and fault.offset in resting_values):
        return False
    return fault.get_persistence(get_time_scale(task)) < 1


def _transform_request(
    request: Request,
    history: Panel,
    task: Task,
    constraints: ValueConstraints,
    is_total: Bool[np.ndarray, " series"],
    rules: ResetRules,
    faults: list[Fault],
) -> Request:
    gaps, last_values = count_gap_steps(request.panel, request.horizon), get_last_values(history)
    is_reset = np.zeros((len(history), request.horizon), dtype=bool)
    for row in np.flatnonzero(rules[:, 0]):
        positions = request.origins[row] + np.arange(-gaps[row] - 1, request.horizon)
        is_start = np.diff(label_periods(request.panel, rules, np.array(row), positions)) != 0
        is_reset[row] = is_start[gaps[row] :]
        if (starts := np.flatnonzero(is_start[: gaps[row]])).size:
            gaps[row], last_values[row] = gaps[row] - starts[-1], 0
    persistence, gains, offsets = np.zeros((3, len(history)))
    # Differencing loses one cell of context, and masking loses those of the fault.
    lost_cells = is_total.astype(np.int64)
    for fault in faults:
        gains[fault.row], offsets[fault.row] = fault.gain, fault.offset
        persistence[fault.row] = fault.get_persistence(get_time_scale(task))
        lost_cells[fault.row] = fault.length * fault.is_stuck
    window = _extend_context(request.panel, history, lost_cells)
    for fault in faults:
        faulty_values = get_series_values(window, fault.row)[-fault.length :]
        faulty_values[:] = np.nan if fault.is_stuck else faulty_values / fault.gain
    bounds = request.bounds
    if constraints.limits != (None, None):
        floors = np.clip(last_values, bounds.lower, bounds.upper)
        floors = np.where(is_total & ~is_reset.any(axis=1), floors, bounds.lower)
        bounds = replace(bounds, lower=floors)
    return replace(
        request,
        # The copy has no stale cached properties.
        panel=to_increments(replace(window), is_total, rules),
        bounds=request.bounds.to_increments(is_total, constraints.limits == (None, None)),
        transform=PathTransform(
            bounds, is_total, last_values, gaps, is_reset, persistence, gains, offsets
        ),
    )


def _extend_context(window: Panel, history: Panel, counts: Int[np.ndarray, " series"]) -> Panel:
    """Return a copy of `window` with up to `counts` earlier cells of `history`."""
    begins = window.first - history.first
    counts = np.clip(begins, 0, counts)
    extended = window.cut(-counts, window.lengths)
    series = np.repeat(np.arange(len(window)), counts)
    positions = np.arange(len(series)) - np.repeat(counts.cumsum() - counts, counts)
    cells, sources = extended.offsets[series] + positions, (begins - counts)[series] + positions
    for name in ("values", "known", "past"):
        getattr(extended, name)[cells] = history.gather(getattr(history, name), series, sources)
    return extended


def _lift_apparent_floors(fitted: FittedModel, request: Request, history: Panel) -> Request:
    """Remove an assumed bound at zero that nothing supports, if the model would cross it."""
    if fitted.constraints.limits is not None:
        return request
    bounds = request.bounds
    is_candidate = (bounds.lower == 0) & ~bounds.whole & ~history.any_in_series(history.values == 0)
    if request.transform:
        is_candidate &= ~request.transform.is_affected
    rows = find_apparent_floors(history, np.flatnonzero(is_candidate))
    if len(rows) == 0:
        return request
    pilot = replace(request, bounds=bounds.without_lower(rows), transform=None)
    pilot = pilot.with_samples(PILOT_SAMPLES)
    if fitted.model.supports.new_series:
        batches = np.array_split(rows, 1 + len(rows) * request.horizon // 2**16)
        is_negative = [fitted.sample_paths(pilot.select(batch)) < 0 for batch in batches]
    else:
        is_negative = [fitted.sample_paths(pilot)[:, rows] < 0]
    fractions = np.concatenate([part.mean(axis=0).max(axis=1) for part in is_negative])
    rows = rows[fractions >= MIN_CROSSING_FRACTION]
    transform = request.transform and replace(
        request.transform, bounds=request.transform.bounds.without_lower(rows)
    )
    return replace(request, bounds=bounds.without_lower(rows), transform=transform)
