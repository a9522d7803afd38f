"""Joins the history and the known future into the panel that a model forecasts from.

In that panel every series ends with the steps to forecast, whose values are NaN.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast._support.user_warnings import warn_user
from plumecast.data import validation
from plumecast.data.aggregation import aggregate_rows
from plumecast.data.covariates import as_label
from plumecast.data.frames import require_columns, to_panel
from plumecast.data.grid import DAY, JITTER
from plumecast.data.masking import mask_excluded
from plumecast.data.panel import Panel, Schema
from plumecast.errors import DataWarning, InputError

PER_SERIES_FIELDS = ("ids", "records", "variables", "first", "phase", "static")
# A horizon is extended by at most this many holidays plus this fraction of its length.
MAX_HOLIDAYS, MAX_HOLIDAY_FRACTION = 3, 0.1
# Known columns are interpolated over gaps up to this length, and this fraction of the horizon.
MAX_INTERPOLATED_RUN, MAX_INTERPOLATED_FRACTION = 3, 0.2


def append_horizon(
    panel: Panel,
    history_ends: Int[np.ndarray, " series"],
    start: Int[np.ndarray, " series"],
    horizon: int,
    lookback: int,
) -> Panel:
    """Return `lookback` cells up to each series' last value, then `horizon` cells from `start`.

    The target and past columns are masked from `history_ends` on. Known columns are kept.
    Excluded values are masked too.
    """
    panel = mask_excluded(panel)
    begin = np.minimum(np.maximum(panel.find_last_observed(history_ends) + 1 - lookback, 0), start)
    if not panel.grid.regular:
        begin = np.zeros_like(begin)
    cells = int((start + horizon - begin).sum())
    if (start - history_ends).max() > validation.MAX_SPARSE_STEPS:
        raise InputError(
            f"The forecast would begin {(start - history_ends).max():,} steps after the history "
            "ends. Check the year of the origin or the future."
        )
    validation.require_memory(
        cells * (32 + 4 * panel.known.shape[1]), f"A grid of {cells:,} steps", "Check the times."
    )
    window = panel.cut(begin, start + horizon)
    visible = np.clip(history_ends - begin, 0, window.lengths)
    runs = np.column_stack([visible, window.lengths - visible]).ravel()
    hidden = np.tile([False, True], len(window)).repeat(runs)
    window.values[hidden] = np.nan
    window.past[hidden] = np.nan
    return window


def count_holiday_steps(history: Panel, horizon: int) -> int:
    """Return the steps beyond `horizon` that a model needs if the future omits holidays.

    This is the most by which days without any value extend `horizon` steps of the history.
    """
    grid = history.grid
    if not grid.open_slots:
        return 0
    observed = np.flatnonzero(~np.isnan(history.values))
    origin_of_cell = np.repeat(history.first - history.offsets[:-1], history.lengths)
    steps = np.sort(pd.unique(origin_of_cell[observed] + observed))
    all_steps = np.arange(steps[0], steps[-1] + 1)
    days = grid.to_wall_clock(grid.steps_to_ticks(all_steps, grid.usual_phase)) // DAY
    open_steps = all_steps[np.isin(days, days[steps - steps[0]])]
    length = min(horizon, len(open_steps))
    spans = open_steps[length - 1 :] - open_steps[: len(open_steps) - length + 1] + 1
    extra_steps = int(spans.max()) - length
    per_day = len(all_steps) / len(np.unique(days))
    return min(extra_steps, horizon, round(MAX_HOLIDAYS * per_day + MAX_HOLIDAY_FRACTION * horizon))


def get_horizon_cells(panel: Panel, horizon: int) -> Int[np.ndarray, "series step"]:
    return panel.offsets[1:, None] - np.arange(horizon, 0, -1)


def count_gap_steps(window: Panel, horizon: int) -> Int[np.ndarray, " series"]:
    """Count the cells between each series' last value, if any, and its last `horizon` cells."""
    last = window.find_last_observed()
    return np.where(last >= 0, window.lengths - horizon - 1 - last, 0)


def read_future(frame: pd.DataFrame, history: Panel) -> tuple[Panel, Panel]:
    """Return `history` with any new series appended, and the future in the same series order.

    A `frame` without ids applies to every series. The future has a value wherever it has a row.
    """
    schema = history.schema
    applies_to_all = "unique_id" not in frame
    require_columns(frame, ["ds", *schema.known.names], "future")
    timed = {name: frame[name].array for name in ("ds", *schema.known.names)}
    ids = "" if applies_to_all else frame["unique_id"].array
    columns = pd.DataFrame({"unique_id": ids, **timed, "y": 0.0}, frame.index)
    columns.attrs["plumecast"] = {"options": frame.attrs.get("plumecast", {}).get("options", {})}
    if schema.aggregate:
        require_columns(columns, ["unique_id"], "future")
        columns = aggregate_rows(columns.assign(y=np.nan), schema.freq, "last", schema.known.names)
        columns = columns.assign(y=0.0)
    # The few rows of a future do not show a column's range, so the training data supplies it.
    future = to_panel(
        columns, Schema(schema.grid, schema.known), "future", reference_columns=schema.known.columns
    )
    if applies_to_all:
        return history, future.select(np.zeros(len(history), dtype=np.int64))

    rows = find_ids(history.ids, future.ids)
    if (rows < 0).any():
        raise InputError(
            f"The future has no rows for series {history.names[rows.argmin()]!r}; its ids begin "
            f"{str(future.names[:3])[1:-1]}. Add them, or leave the series out of the history."
        )
    new_indices = np.setdiff1d(np.arange(len(future)), rows)
    if len(new_indices):
        new_rows = frame[frame["unique_id"].isin(future.ids[new_indices])]
        empty = dict.fromkeys(["y", *schema.past.names, *schema.exclusions.columns], np.nan)
        new_series = to_panel(new_rows.assign(**empty), schema, "future of a new series")
        new_series = new_series.cut(0, np.zeros_like(new_series.lengths))
        history = _append_empty_series(history, new_series)
    return history, future.select(np.append(rows, new_indices))


def find_ids(ids: Iterable[object], available_ids: Iterable[object]) -> Int[np.ndarray, " id"]:
    """Return each id's index in `available_ids`, or -1. The ids 7, 7.0 and "7" are equal."""
    positions = {as_label(name): position for position, name in enumerate(available_ids)}
    return np.array([positions.get(as_label(name), -1) for name in ids])


def _append_empty_series(head: Panel, tail: Panel) -> Panel:
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(head, name), getattr(tail, name)])
        for name in PER_SERIES_FIELDS
    }
    return replace(
        head,
        keys=pd.concat([head.keys, tail.keys], ignore_index=True),
        offsets=np.append(head.offsets, np.full(len(tail), head.offsets[-1])),
        **joined,
    )


def align_future(
    history: Panel, start: Int[np.ndarray, " series"], future: Panel
) -> tuple[Int[np.ndarray, " series"], Int[np.ndarray, " series"]]:
    """Return the future's offset in the history, and its first position at or after `start`."""
    series, grid = np.arange(len(history)), history.grid
    if not grid.regular:
        skipped = future.count_until(history.get_ticks(series, start - 1)) * (start > 0)
        return start - skipped, skipped
    ticks = future.get_ticks(series, np.zeros_like(series))
    step, on_grid = grid.locate(ticks, history.phase)
    if not grid.monthly:
        on_grid &= np.abs(grid.steps_to_ticks(step, history.phase) - ticks) <= JITTER * grid.size
    if not on_grid.all():
        raise InputError(
            f"The future of series {history.names[on_grid.argmin()]!r} is off its history's time "
            f"grid ({grid}), at {grid.format_tick(ticks[on_grid.argmin()])}. Align their times."
        )
    shift = step - history.first
    return shift, np.maximum(start - shift, 0)


def interpolate_known(
    panel: Panel, position: Int[np.ndarray, "series step"], has_last_row: bool
) -> None:
    """Fill short gaps of the known columns at `position` in place, with a warning.

    Numbers are interpolated linearly, and categories are carried forward. So is a number into the
    last step, if `has_last_row` rules out a future that is too short.
    """
    is_missing = np.isnan(panel.known[panel.offsets[:-1, None] + position])
    is_missing &= is_missing.mean(axis=1, keepdims=True) <= MAX_INTERPOLATED_FRACTION
    distances = np.arange(1, MAX_INTERPOLATED_RUN + 1)
    for index in np.flatnonzero(is_missing.any(axis=(0, 1))):
        column, known = panel.schema.known.columns[index], panel.known[:, index]
        series, steps = np.nonzero(is_missing[..., index])
        positions, gap_indices = position[series, steps], np.arange(len(series))
        sides = [
            panel.gather(known, series[:, None], positions[:, None] + sign * distances)
            for sign in (-1, 1)
        ]
        back, ahead = (np.isnan(side).argmin(axis=1) for side in sides)
        before, after = sides[0][gap_indices, back], sides[1][gap_indices, ahead]
        is_last = has_last_row & (positions == panel.lengths[series] - 1) & (back == 0)
        after = np.where(is_last, before, after)
        is_filled = ~np.isnan(before + after) & (back + ahead < MAX_INTERPOLATED_RUN)
        if not is_filled.all():
            continue  # `require_known` reports the column.
        weights = (back + 1) / (back + ahead + 2) * (column.categories is None)
        known[panel.offsets[series] + positions] = before + weights * (after - before)
        time = panel.grid.format_tick(panel.get_ticks(series[:1], positions[:1])[0])
        warn_user(
            DataWarning(
                f"Interpolated {len(series):,} missing future value(s) of known column "
                f"{column.name!r}, the first for series {panel.names[series[0]]!r} at {time}."
            )
        )


def require_known(panel: Panel, position: Int[np.ndarray, "series step"]) -> None:
    """Raise `InputError` if a known column is missing at `position`."""
    missing = np.argwhere(np.isnan(panel.known[panel.offsets[:-1, None] + position]))
    if len(missing):
        series, step, column = missing[0]
        tick = panel.get_ticks(series[None], position[series, step][None])[0]
        raise InputError(
            f"Known column {panel.schema.known.names[column]!r} has no value for series "
            f"{panel.names[series]!r} at {panel.grid.format_tick(tick)}, step {step + 1} of "
            f"{position.shape[1]}. Supply it in future= (--future) or in trailing rows with an "
            "empty target, or shorten the horizon."
        )
