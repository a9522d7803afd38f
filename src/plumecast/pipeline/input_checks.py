"""Warnings about a forecast's inputs, each of which names the series and the times."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int

from plumecast._support.user_warnings import warn_user
from plumecast.data import Panel
from plumecast.data.bound_evidence import (
    detect_decline_to_zero,
    find_nearby_ceilings,
    find_series_near_ceiling,
)
from plumecast.data.faults import Fault
from plumecast.data.forecast_window import ForecastWindow
from plumecast.data.future import get_horizon_cells
from plumecast.data.grid import DAY
from plumecast.data.masking import mask_excluded
from plumecast.data.recent_values import reduce_series
from plumecast.data.series_sums import describe_series_sums, find_series_sums
from plumecast.errors import DataWarning
from plumecast.models import Request
from plumecast.pipeline.fitted_model import FittedModel
from plumecast.pipeline.preprocessing import get_time_scale

MAX_LISTED_SERIES = 3
SUM_WINDOW_LENGTH, MAX_SUM_CELLS = 128, 2**22
# How far a known value may lie outside the range of all series and of its own, in range widths.
POOLED_MARGIN, OWN_MARGIN = 0.25, 3.0
# A bound matters if this fraction of the paths, and at least this many, reach it at some step.
MIN_FLOOR_FRACTION, MIN_CEILING_FRACTION, MIN_PATH_COUNT = 0.5, 0.1, 3


def check_inputs(fitted: FittedModel, window: ForecastWindow, faults: list[Fault]) -> None:
    messages = (
        *_check_faults(mask_excluded(window.history), faults),
        *_check_staleness(window, get_time_scale(fitted.model.task)),
        *_check_sums(window.history),
        *_check_known_columns(window),
    )
    for message in messages:
        warn_user(DataWarning(message))


def check_bounds(
    fitted: FittedModel,
    history: Panel,
    request: Request,
    paths: Float[np.ndarray, "sample series step"] | None,
) -> None:
    """Warn where an assumption about bounds decides the forecast. `paths` is None if lazy."""
    if fitted.constraints.limits is not None:
        return
    history = mask_excluded(history)
    bounds, is_positive = request.output_bounds, reduce_series(history, np.fmin, history.values) > 0
    is_signed = np.isin(history.variables, list(fitted.constraints.signed))
    is_assumed = is_positive & (bounds.lower == 0)
    is_binding = detect_decline_to_zero(history, np.flatnonzero(is_assumed), request.horizon)
    is_exceeding = np.zeros(len(history), dtype=bool)
    ceilings = find_nearby_ceilings(history, bounds.whole)
    if paths is not None:
        # Small counts often have paths at zero, which is no sign of a wrong bound.
        for row in np.flatnonzero(is_assumed & ~bounds.whole & (paths.min(axis=(0, 2)) == 0)):
            is_binding[row] |= _is_frequent(paths[:, row] == 0, MIN_FLOOR_FRACTION)
        is_open = np.isfinite(ceilings) & np.isinf(bounds.upper) & (bounds.lower >= 0)
        for row in find_series_near_ceiling(history, np.flatnonzero(is_open), ceilings):
            is_exceeding[row] = _is_frequent(paths[:, row] > ceilings[row], MIN_CEILING_FRACTION)
    for flags, finding in (
        (
            is_binding,
            "The forecast reaches zero, which is assumed to be a lower bound because the history "
            "is positive: {}. If values can be negative, pass bounds=(None, None) (--bounds none "
            "none); otherwise bounds=(0, None).",
        ),
        (
            is_positive & ~is_signed & np.isinf(bounds.lower),
            "The forecast goes below zero, because the history approaches zero with no sign of a "
            "bound: {}. If values cannot be negative, pass bounds=(0, None) (--bounds 0 none).",
        ),
        (
            is_exceeding & (ceilings == 100),
            "The forecast exceeds 100, which the history never did: {}. For a percentage, pass "
            "bounds=(0, 100) (--bounds 0 100); otherwise bounds=(0, None).",
        ),
        (
            is_exceeding & (ceilings == 1),
            "The forecast exceeds 1, which the history never did: {}. For a fraction, pass "
            "bounds=(0, 1) (--bounds 0 1); otherwise bounds=(0, None).",
        ),
    ):
        if flags.any():
            listing = _list_series(history, np.flatnonzero(flags), lambda row: "")
            warn_user(DataWarning(finding.format(listing)))


def _is_frequent(events: np.ndarray, fraction: float) -> bool:
    return bool(events.sum(axis=0).max() >= max(fraction * len(events), MIN_PATH_COUNT))


def _list_series(
    panel: Panel, rows: Int[np.ndarray, " chosen"], describe: Callable[[int], str]
) -> str:
    items = [f"series {panel.names[row]!r}{describe(row)}" for row in rows[:MAX_LISTED_SERIES]]
    remainder = len(rows) - len(items)
    return "; ".join(items) + (f"; and {remainder:,} more series" if remainder else "")


def _format_time(panel: Panel, row: int, position: int) -> str:
    grid, tick = panel.grid, panel.get_ticks(np.array([row]), np.array([position]))[0]
    return grid.format_short_tick(tick) if grid.duration >= DAY else grid.format_tick(tick)


def _check_faults(history: Panel, faults: list[Fault]) -> Iterator[str]:
    by_row, last_positions = {fault.row: fault for fault in faults}, history.find_last_observed()

    def describe(row: int) -> str:
        fault, last = by_row[row], last_positions[row]
        start, end = (_format_time(history, row, at) for at in (last - fault.length + 1, last))
        value = (
            f"{fault.offset:.10g}" if fault.is_stuck else f"about {fault.gain:.4g} times its level"
        )
        return f" is {value} " + (f"from {start} to {end}" if fault.length > 1 else f"at {end}")

    for is_stuck, finding, remedy in (
        (False, "The units may have changed", "Convert the history to one unit"),
        (True, "A meter may be stuck", "Correct those values"),
    ):
        if rows := [fault.row for fault in faults if fault.is_stuck == is_stuck]:
            yield (
                f"{finding}: {_list_series(history, np.array(rows), describe)}. {remedy}, or pass "
                "the period in exclude= (--exclude)."
            )


def _check_staleness(window: ForecastWindow, max_gap: int) -> Iterator[str]:
    # The history, unlike the panel, still holds any excluded values.
    panel, history, last = window.panel, window.history, window.history.find_last_observed()
    gaps = panel.first + panel.lengths - window.horizon - (history.first + last + 1)
    gaps[last < 0] = 0

    def describe(row: int) -> str:
        start = panel.lengths[row] - window.horizon
        return (
            f" has no value after {_format_time(panel, row, start - gaps[row] - 1)}, "
            f"{gaps[row] + 1:,} steps before its forecast starts at "
            f"{_format_time(panel, row, start)}"
        )

    if (rows := np.flatnonzero(gaps > max_gap)).size:
        yield f"The history is stale: {_list_series(panel, rows, describe)}. Add the newer values."


def _check_sums(history: Panel) -> Iterator[str]:
    if len(history) < 3:
        return
    length = min(SUM_WINDOW_LENGTH, max(12, MAX_SUM_CELLS // len(history)), history.lengths.max())
    rows, ends = np.arange(len(history))[:, None], history.lengths[:, None]
    values = history.gather(history.values, rows, ends - np.arange(length, 0, -1))
    records = np.unique(history.records, return_inverse=True)[1]
    if sums := find_series_sums(values, history.get_ticks(rows, ends - 1), records):
        yield (
            f"{describe_series_sums(sums, history.ids)}. Its paths are sampled separately and do "
            "not add up. Leave it out of the history, and use aggregate (risk --by)."
        )


def _check_known_columns(window: ForecastWindow) -> Iterator[str]:
    history, panel = window.history, window.panel
    cells = get_horizon_cells(panel, window.horizon)
    for index, column in enumerate(panel.schema.known.columns):
        future = panel.known[cells, index]
        if column.categories is None:
            past = history.known[:, index]
            lowest, highest = (reduce_series(history, end, past) for end in (np.fmin, np.fmax))
            # Values are standardised, so the range of the training data includes zero.
            low, high = np.fmin.reduce(lowest, initial=0), np.fmax.reduce(highest, initial=0)
            is_outside = _is_outside(future, low, high, POOLED_MARGIN)
            is_own_outside = _is_outside(future, lowest[:, None], highest[:, None], OWN_MARGIN)
            is_outside |= is_own_outside & (lowest < highest)[:, None]
        else:
            is_outside = future < 0
        if is_outside.any():
            findings = _describe_known_values(window, index, is_outside)
            yield (
                f"Known column {column.name!r} is outside the range seen: {findings}. Its effect "
                "there is a guess. Check the values and their units."
            )


def _is_outside(values: np.ndarray, low: np.ndarray, high: np.ndarray, margin: float) -> np.ndarray:
    slack = margin * (high - low) + 1e-6
    return (values < low - slack) | (values > high + slack)


def _describe_known_values(window: ForecastWindow, index: int, is_outside: np.ndarray) -> str:
    history, panel = window.history, window.panel
    column = panel.schema.known.columns[index]

    def format_value(encoded: float) -> str:
        # Rounding hides the error of the single-precision encoding.
        precision = 5 - int(np.log10(column.deviation * max(1, abs(encoded))))
        return f"{round(float(encoded) * column.deviation + column.mean, precision) + 0.0:.6g}"

    def describe(row: int) -> str:
        steps = np.flatnonzero(is_outside[row])
        position = panel.lengths[row] - window.horizon + steps[0]
        time = f"at {_format_time(panel, row, position)}"
        time += f" and {len(steps) - 1:,} more step(s)" if len(steps) > 1 else ""
        if column.categories is not None:
            return f" has an unseen category {time}"
        past = history.known[history.offsets[row] : history.offsets[row + 1], index]
        past = past[~np.isnan(past)]
        seen = (
            f", after {format_value(past.min())} to {format_value(past.max())}" if len(past) else ""
        )
        return (
            f" has {format_value(panel.known[panel.offsets[row] + position, index])} {time}{seen}"
        )

    return _list_series(panel, np.flatnonzero(is_outside.any(axis=1)), describe)
