"""Replaces the excluded values of a panel with gaps."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast._support.user_warnings import warn_user
from plumecast.data.covariates import as_label
from plumecast.data.exclusions import Exclusions, Period, Time
from plumecast.data.grid import TICKS_PER_UNIT, Grid
from plumecast.data.panel import Panel
from plumecast.data.time_bounds import parse_time_bound
from plumecast.errors import DataWarning, InputError
from plumecast.reading.options import format_values

MAX_TICK = 2**62

PerSpan = Int[np.ndarray, " span"]


def mask_excluded(panel: Panel) -> Panel:
    """Return `panel` with NaN at its flagged cells and in the periods of its schema."""
    exclusions = panel.schema.exclusions
    if not exclusions:
        return panel
    _, starts, stops = _locate_periods(panel, exclusions.periods)
    edges = np.zeros(len(panel.values) + 1, dtype=np.int32)
    np.add.at(edges, starts, 1)
    np.subtract.at(edges, stops, 1)
    is_excluded = edges[:-1].cumsum(dtype=np.int32) > 0
    if panel.is_flagged is not None:
        is_excluded |= panel.is_flagged
    return replace(panel, values=np.where(is_excluded, np.nan, panel.values))


def warn_of_unmatched_periods(panel: Panel, exclusions: Exclusions) -> None:
    indices, starts, stops = _locate_periods(panel, exclusions.periods)
    unmatched = np.setdiff1d(np.arange(len(exclusions.periods)), indices[starts < stops])
    if len(unmatched):
        periods = format_values([str(exclusions.periods[index]) for index in unmatched], 3)
        message = f"exclude= (--exclude) matches no value with {periods}. Check the times and ids."
        warn_user(DataWarning(message))


def _locate_periods(panel: Panel, periods: tuple[Period, ...]) -> tuple[PerSpan, PerSpan, PerSpan]:
    """Return the period's index and the range of cells, for each period and each of its series."""
    if not periods:
        return (empty := np.zeros(0, dtype=np.int64)), empty, empty
    first, last = (
        _convert_times(panel.grid, name, [getattr(period, name) for period in periods])
        for name in ("start", "end")
    )
    if (first > last).any():
        raise InputError(
            f"The excluded period {periods[(first > last).argmax()]} ends before it starts."
        )
    rows_by_id: dict[str | None, np.ndarray] = {
        as_label(name): np.array([row]) for row, name in enumerate(panel.ids)
    }
    rows_by_id[None] = np.arange(len(panel))
    rows = [rows_by_id.get(period.id, rows_by_id[None][:0]) for period in periods]
    indices, series = np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows)
    starts, stops = (panel.count_until(ticks[indices], series) for ticks in (first - 1, last))
    return indices, panel.offsets[series] + starts, panel.offsets[series] + stops


def _convert_times(grid: Grid, name: str, times: list[Time]) -> Int[np.ndarray, " period"]:
    ticks = {time: _convert_time(grid, name, time) for time in set(times)}
    return np.array([ticks[time] for time in times], dtype=np.int64)


def _convert_time(grid: Grid, name: str, time: Time) -> int:
    if time is None:
        return -MAX_TICK if name == "start" else MAX_TICK
    try:
        if grid.kind != "date":
            return round(float(time) * (TICKS_PER_UNIT if grid.kind == "real" else 1))
        timestamp: pd.Timestamp = parse_time_bound(name, as_label(time))
    except ValueError as error:
        cause = error if grid.kind == "date" else f"times must be step numbers: got {time!r}."
        raise InputError(f"In exclude= (--exclude), {cause}") from error
    if timestamp.tz is None and grid.tz is not None:
        # A period includes both occurrences of a repeated hour.
        shift = "shift_forward" if name == "start" else "shift_backward"
        timestamp = timestamp.as_unit("us").tz_localize(grid.tz, name == "start", shift)  # type: ignore[call-overload]
    return int(grid.to_ticks([timestamp])[0])
