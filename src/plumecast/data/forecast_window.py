"""The forecast window: the origin, times and known values that `predict` forecasts with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from plumecast._support.user_warnings import warn_user
from plumecast.data import Panel
from plumecast.data.future import (
    align_future,
    append_horizon,
    find_ids,
    get_horizon_cells,
    interpolate_known,
    read_future,
    require_known,
)
from plumecast.data.validation import as_item_list, is_outlier_timestamp, require_count
from plumecast.errors import InputError
from plumecast.reading.frames import to_columns_frame
from plumecast.reading.options import format_values


@dataclass(frozen=True)
class ForecastWindow:
    """`history` ends at the origin. In `panel`, each series ends with the steps to forecast.

    `requested_steps` indexes the steps to report, if the future omits some.
    """

    history: Panel
    panel: Panel
    horizon: int
    requested_steps: Int[np.ndarray, "series step"] | None = None

    @property
    def requested_count(self) -> int:
        return self.horizon if self.requested_steps is None else self.requested_steps.shape[1]

    @property
    def gap(self) -> int:
        """The fewest steps between a series' history and its first step to report."""
        starts = self.panel.first + self.panel.lengths - self.horizon
        starts += 0 if self.requested_steps is None else self.requested_steps[:, 0]
        return int((starts - self.history.first - self.history.lengths).min())


def build_forecast_window(
    panel: Panel,
    *,
    future: Any,
    at: Any,
    origin: Any,
    horizon: int | None,
    fitted_horizon: int,
    lookback: int,
    spare_steps: int = 0,
    gap: int = 0,
) -> ForecastWindow:
    """The model forecasts `spare_steps` beyond `fitted_horizon`, for omitted times and the `gap`.

    The steps to report begin at least `gap` steps after the origin, unless `at` names them.
    """
    if horizon is not None and require_count("horizon", horizon) > fitted_horizon:
        raise InputError(
            f"The model was fitted for {fitted_horizon} steps, not {horizon}. Fit it again with "
            f"the longer horizon: Forecaster({horizon})."
        )
    if at is not None:
        if future is not None:
            raise InputError("Give at= or future=, not both: a future's times are those forecast.")
        future = at if hasattr(at, "columns") else pd.DataFrame({"ds": as_item_list(at)})

    future_panel = None
    future = None if future is None else to_columns_frame(future)
    if origin is None:
        panel = _drop_ended_series(panel, future, horizon or fitted_horizon)
    if future is not None:
        panel, future_panel = read_future(future, panel)
    history_ends = panel.get_history_lengths()
    if future_panel is None and origin is None and _skips_holidays(panel, history_ends):
        future_panel = replace(panel, values=np.where(panel.has_row, 0.0, np.nan))  # type: ignore[arg-type]
        horizon = horizon or fitted_horizon
    if origin is not None:
        history_ends, tick = count_history_cells(panel, origin)
    history = panel if np.array_equal(history_ends, panel.lengths) else panel.cut(0, history_ends)

    start, steps = history_ends, horizon or fitted_horizon
    if origin is not None:
        start = panel.find_position_after(tick)
    elif (history_ends < panel.lengths).any() and not panel.grid.regular:
        steps = horizon or min(steps, int((panel.lengths - history_ends).max()))
    requested_steps, origins = np.arange(steps)[None], start
    start = start + (gap if at is None else 0)
    if future_panel is not None:
        shift, skipped = align_future(panel, start, future_panel)
        if at is not None and skipped.any():
            raise InputError("at= must name times after the end of each series' history.")
        max_steps = fitted_horizon + spare_steps
        position = _select_future_positions(
            future_panel, skipped, horizon, fitted_horizon, max_steps, at is not None
        )
        start, requested_steps = shift + position[:, 0], position - position[:, :1]
        steps = int(requested_steps.max()) + 1

    _reject_outlier_start(panel, history_ends, start)
    # The model is calibrated for leads from the origin, so it forecasts the gap too if it can.
    lead_in = min(int((start - origins).min()), spare_steps, fitted_horizon + spare_steps - steps)
    lead_in = max(lead_in, 0) * panel.grid.regular
    start, steps, requested_steps = start - lead_in, steps + lead_in, requested_steps + lead_in
    window = append_horizon(panel, history_ends, start, steps, lookback)
    if future_panel is not None:
        cells = get_horizon_cells(window, steps)
        rows, position = np.arange(len(future_panel))[:, None], position[:, :1] + np.arange(steps)
        position -= lead_in
        known = future_panel.gather(future_panel.known, rows, position)
        keeps_history = np.isnan(known) & (np.arange(steps) < lead_in)[:, None]
        window.known[cells] = np.where(keeps_history, window.known[cells], known)
        if window.row_ticks is not None:
            window.row_ticks[cells] = future_panel.get_ticks(rows, position)
    positions = window.lengths[:, None] - steps + requested_steps
    interpolate_known(window, positions, has_last_row=future_panel is not None)
    require_known(window, positions)
    if (empty := history.find_last_observed() < 0).any():
        _warn_about_series(history, empty, "has no history, so its forecast is unreliable")
    has_gaps = requested_steps.shape[1] < steps
    return ForecastWindow(history, window, steps, requested_steps if has_gaps else None)


def count_history_cells(panel: Panel, origin: Any) -> tuple[Int[np.ndarray, " series"], int]:
    """Return the number of history cells in each series at `origin`, and `origin` in ticks."""
    tick = int(panel.grid.to_ticks([origin])[0])
    history_ends = np.minimum(panel.get_history_lengths(), panel.count_until(tick))
    if not history_ends.any():
        raise InputError(f"origin {origin} is before all the history. Choose a later one.")
    return history_ends, tick


def _warn_about_series(panel: Panel, series: Bool[np.ndarray, " series"], message: str) -> None:
    names = [panel.names[row] for row in np.flatnonzero(series)]
    subject = f"Series {names[0]!r}"
    if len(names) > 1:
        subject = f"Each of {len(names):,} series ({format_values(names, 5)})"
    warn_user(f"{subject} {message}.")


def _drop_ended_series(panel: Panel, future: pd.DataFrame | None, horizon: int) -> Panel:
    """Drop the discontinued series that need future rows and have none."""
    needs_future = panel.schema.known.names if future is None else "unique_id" in future
    if not needs_future or not panel.grid.regular:
        return panel
    series, history_ends = np.arange(len(panel)), panel.get_history_lengths()
    latest_tick = panel.get_ticks(series, history_ends - 1)[history_ends > 0].max()
    ended = panel.get_ticks(series, panel.lengths - 1 + horizon) <= latest_tick
    if future is not None and ended.any():
        ended &= find_ids(panel.ids, future["unique_id"].unique()) < 0
    if not ended.any():
        return panel
    message = "ended a horizon or more before the others, has no future and is left out"
    _warn_about_series(panel, ended, message)
    kept = panel.select(series[~ended])
    if panel.has_row is None:
        return kept
    return replace(kept, has_row=panel.has_row[np.repeat(~ended, panel.lengths)])


def _skips_holidays(panel: Panel, history_ends: Int[np.ndarray, " series"]) -> bool:
    """Return True if the trailing rows that hold the known columns omit a time."""
    if panel.has_row is None or not panel.schema.known.names:
        return False
    absent = np.flatnonzero(~panel.has_row)
    series = np.searchsorted(panel.offsets, absent, side="right") - 1
    return bool((absent >= (panel.offsets[:-1] + history_ends)[series]).any())


def _reject_outlier_start(
    panel: Panel, history_ends: Int[np.ndarray, " series"], start: Int[np.ndarray, " series"]
) -> None:
    if panel.grid.kind != "date" or not history_ends.any():
        return
    series, step = np.flatnonzero(history_ends), panel.grid.duration
    nearest = series[(start - history_ends)[series].argmin(keepdims=True)]
    gap = int((start - history_ends)[nearest][0])
    if is_outlier_timestamp(gap * step, int(history_ends.max()) * step, step):
        time = panel.grid.format_tick(panel.get_ticks(nearest, start[nearest])[0])
        raise InputError(
            f"The forecast would begin at {time}, {gap:,} steps after the history ends. Check the "
            "year of the origin or the future."
        )


def _select_future_positions(
    future: Panel,
    skipped: Int[np.ndarray, " series"],
    horizon: int | None,
    fitted_horizon: int,
    max_steps: int,
    require_all: bool,
) -> Int[np.ndarray, "series step"]:
    """Return the positions of the future rows to forecast: the first few, or all of them."""
    cells = np.flatnonzero(~np.isnan(future.values))
    begin = np.searchsorted(cells, future.offsets[:-1] + np.minimum(skipped, future.lengths))
    available = np.searchsorted(cells, future.offsets[1:]) - begin
    count = horizon or min(fitted_horizon, int(available.max()))
    if require_all and available.max() > count:
        raise InputError(f"at= names {available.max()} times, but the horizon is {count}.")
    if available.max() < 1:
        raise InputError("The future has no times after the history. Pass later rows, or origin=.")
    if available.min() < count:
        short = int(available.argmin())
        series_label = f" of series {future.names[short]!r}" if future.names[short] else ""
        columns = future.schema.known.names
        raise InputError(
            f"The future{series_label} covers {available[short]} of the {count} steps to forecast"
            f"{f' for {columns}' if columns else ''}. Add rows, or shorten the horizon."
        )
    position = cells[begin[:, None] + np.arange(count)] - future.offsets[:-1, None]
    spans = (position - position[:, :1]).max(axis=0) + 1
    reachable = int(np.sum(spans <= max_steps))
    # A future that is longer than needed is truncated to the horizon.
    if reachable < count and (horizon or available.max() <= fitted_horizon):
        raise InputError(
            f"With their gaps, the {count} times to forecast span {spans[-1]:,} steps, but the "
            f"model was fitted for {max_steps}. Fit it with the longer horizon, or ask for "
            f"horizon={reachable}."
        )
    return position[:, :reachable]
