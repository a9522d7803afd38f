"""Selection of a forecast's series or time span."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from plumecast.data import Grid
from plumecast.data.frequency_inference import infer_series_phases
from plumecast.data.grid import Ticks
from plumecast.data.time_bounds import parse_time_bound
from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.reading.options import format_values
from plumecast.risk.arguments import get_key_column
from plumecast.risk.forecast_data import ForecastData


def select_series[F: ForecastData](forecast: F, ids: Any, keys: dict[str, Any]) -> F:
    rows = np.arange(len(forecast.ids)) if ids is None else pd.unique(forecast.rows(ids))
    rows = filter_rows(forecast, rows, keys)
    return replace(
        forecast,
        paths=forecast.paths_of(rows),
        ids=forecast.ids[rows],
        ticks=forecast.ticks[rows],
        keys=forecast.keys.reindex(rows).reset_index(drop=True),
        recent=forecast.recent[rows],
        recent_ticks=forecast.recent_ticks[rows],
        components={name: values[rows] for name, values in forecast.components.items()},
    )


def filter_rows(
    forecast: ForecastData, rows: Int[np.ndarray, " row"], keys: Mapping[str, Any]
) -> Int[np.ndarray, " matching"]:
    """Return those of `rows` with one of the requested values in each key column."""
    for name, requested in keys.items():
        values = get_key_column(forecast.keys, name).map(str)
        texts = [str(value) for value in as_item_list(requested)]
        for text in set(texts) - set(values):
            raise InputError(
                f"No series has {name} {text!r}. Choose from {format_values(values.unique())}."
            )
        rows = rows[values.isin(texts).to_numpy()[rows]]
    if len(rows) == 0:
        raise InputError("No series matches all of these filters. Remove one.")
    return rows


def mask_steps_between(
    forecast: ForecastData, start: Any, end: Any
) -> Bool[np.ndarray, "series padded"]:
    """Mask the steps from `start` to `end`, padded by one step each side to detect overruns."""
    grid, ticks = forecast.grid, forecast.ticks
    padded = np.column_stack([_shift_ticks(forecast, 0, -1), ticks, _shift_ticks(forecast, -1, 1)])
    inside = np.ones(padded.shape, dtype=bool)
    inside[:, 0], inside[:, -1] = (grid.regular and bound is not None for bound in (start, end))
    # Accumulating keeps the span contiguous across a repeated daylight-saving hour.
    if start is not None:
        inside &= np.logical_or.accumulate(_mask_bound(grid, padded, "start", start), axis=1)
    if end is not None:
        before_end = _mask_bound(grid, padded, "end", end)
        inside &= np.logical_or.accumulate(before_end[:, ::-1], axis=1)[:, ::-1]
    return inside


def select_span[F: ForecastData](forecast: F, start: Any, end: Any) -> F:
    ticks, inside = forecast.ticks, mask_steps_between(forecast, start, end)
    counts = inside[:, 1:-1].sum(axis=1)
    if not counts.all():
        raise InputError(
            f"{describe_extent(forecast, counts.argmin())}, with no step from "
            f"{start or 'its start'} to {end or 'its end'}. Choose a span within it."
        )
    for name, bound, out_of_range in (("start", start, inside[:, 0]), ("end", end, inside[:, -1])):
        if out_of_range.any():
            raise InputError(
                f"{describe_extent(forecast, out_of_range.argmax())}, so {name}={bound} is out of "
                f"range. Omit {name}, or move it within the forecast."
            )
    if np.ptp(counts):
        shortest_id, longest_id = map(str, forecast.ids[[counts.argmin(), counts.argmax()]])
        raise InputError(
            f"That span has {counts.min()} steps of series {shortest_id!r} but {counts.max()} of "
            f"{longest_id!r}. Give both start and end, or select series with the same times."
        )
    steps = inside[:, 1:-1].argmax(axis=1)[:, None] + np.arange(counts[0])
    rows = np.arange(len(ticks))[:, None]
    return replace(
        forecast,
        paths=forecast.paths[:, rows, steps],
        ticks=ticks[rows, steps],
        components={name: values[rows, steps] for name, values in forecast.components.items()},
    )


def require_same_times(forecast: ForecastData, reference_rows: Int[np.ndarray, " series"]) -> None:
    """Raise `InputError` if any series has other times than its entry in `reference_rows`."""
    grid, ticks = forecast.grid, forecast.ticks
    differs = (ticks != ticks[reference_rows]).any(axis=1)
    if not differs.any():
        return
    row, first, last = differs.argmax(), ticks[:, 0].max(), ticks[:, -1].min()
    remedy = "Select series with the same times, or give predict one origin or future for all."
    if grid.regular and first <= last and (ticks == first).any(axis=1).all():
        times = map(grid.format_tick, (first, last))
        ends = ", ".join(map(repr if grid.kind == "date" else str, times))
        remedy = f"Restrict them to their common times first: between({ends})."
    raise InputError(
        f"{describe_extent(forecast, row)}, at other times than "
        f"{str(forecast.ids[reference_rows[row]])!r}, so they cannot be combined. {remedy}"
    )


def get_phases(forecast: ForecastData) -> Int[np.ndarray, "series 1"]:
    series, steps = forecast.ticks.shape
    starts = np.arange(series + 1) * steps
    return infer_series_phases(forecast.grid, forecast.ticks.ravel(), starts)[:, None]


def _shift_ticks(forecast: ForecastData, column: int, shift: int) -> Int[np.ndarray, "series 1"]:
    grid, ticks = forecast.grid, forecast.ticks[:, [column]]
    if not grid.regular:
        return ticks
    phase = get_phases(forecast)
    return grid.steps_to_ticks(grid.locate(ticks, phase)[0] + shift, phase)


def describe_extent(forecast: ForecastData, row: int | np.integer) -> str:
    first, last = map(forecast.grid.format_tick, forecast.ticks[row, [0, -1]])
    return f"Series {str(forecast.ids[row])!r} is forecast from {first} to {last}"


def _mask_bound(grid: Grid, ticks: Ticks, name: str, bound: Any) -> Bool[np.ndarray, "*shape"]:
    """Mask the ticks at or after a "start" bound, or at or before an "end" bound."""
    if grid.kind != "date":
        number: Any = pd.to_numeric(bound, errors="coerce") if isinstance(bound, str) else bound
        if not isinstance(number, int | float | np.integer | np.floating) or np.isnan(number):
            raise InputError(f"{name} must be a step number, as in the data: got {bound!r}.")
        times = grid.to_index(ticks.ravel()).to_numpy().reshape(ticks.shape)
        return times >= number if name == "start" else times <= number
    timestamp = parse_time_bound(name, bound)
    if timestamp.tz is None:
        ticks, grid = grid.to_wall_clock(ticks), replace(grid, tz=None)
    tick = grid.to_ticks([timestamp])[0]
    return ticks >= tick if name == "start" else ticks <= tick
