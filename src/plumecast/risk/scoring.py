"""Scores of a forecast against actual values."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast.data.aggregation import aggregate_rows
from plumecast.data.covariates import as_numbers
from plumecast.data.deduplication import Rows, sort_rows
from plumecast.data.frames import CORE, require_columns
from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_frame
from plumecast.reading.frames import to_long_frame
from plumecast.reading.options import format_values
from plumecast.risk.arguments import find_indices
from plumecast.risk.derivation import get_derivation, get_root
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.periods import COVERED
from plumecast.risk.selection import get_phases

Per = Literal["series", "step"]
Truth = Float[np.ndarray, "series step"]


def score_forecast(forecast: ForecastData, actuals: Any, per: Per | None) -> Any:
    if per not in (None, "series", "step"):
        raise InputError(f'per must be "series" or "step": got {per!r}.')
    forecast, truth = _match_actuals(forecast, _read_actuals(forecast, actuals))
    truth[np.isnan(forecast.paths[0])] = np.nan
    scorecard, observed = metrics.Scorecard().add(forecast.paths, truth), ~np.isnan(truth)
    columns: dict[str, Any]
    if per == "series":
        columns = {"unique_id": forecast.ids, "observed": observed.sum(axis=1)}
        columns |= scorecard.by_series()
    elif per == "step":
        steps = np.arange(1, truth.shape[1] + 1)
        columns = {"step": steps, "observed": observed.sum(axis=0), **scorecard.by_step()}
    else:
        columns = {"observed": [observed.sum()], **scorecard.result()}
    if (forecast.ticks != forecast.ticks[0]).any():
        columns.pop("across", None)  # It would sum values of different times.
    return convert_frame(pd.DataFrame(columns), forecast.kind)


def _read_actuals(forecast: ForecastData, actuals: Any) -> pd.DataFrame:
    frame = to_long_frame(actuals, [], forecast.rules.actuals_read_options)
    require_columns(frame, CORE, "frame of actuals")
    return frame[list(CORE)]


def _match_actuals(forecast: ForecastData, frame: pd.DataFrame) -> tuple[ForecastData, Truth]:
    """Return the forecast to score, and its actuals: either its own, or those of its source."""
    derivation = get_derivation(forecast)
    if derivation is None:
        return forecast, _align_complete_steps(forecast, frame)
    ids = frame["unique_id"].unique()
    has_source_ids = (find_indices(ids, get_root(forecast).ids) >= 0) & (
        find_indices(ids, forecast.ids) < 0
    )
    if derivation.kind in ("series sum", "period sum") and not has_source_ids.any():
        with suppress(InputError):
            return forecast, _align_complete_steps(forecast, frame)
    source, truth = _match_actuals(derivation.source, frame)

    def derive(paths: np.ndarray) -> ForecastData:
        # Without a history, the operation repeats no warning about it.
        history = {name: getattr(source, name)[:, :0] for name in ("recent", "recent_ticks")}
        return derivation.operation(source.replace_fields(paths=paths, **history))

    is_observed = ~np.isnan(truth)
    if derivation.kind == "series sum" and not is_observed.all():
        # Both sides sum only the series that have an actual at each step.
        sums, counts = derive(np.stack([np.nan_to_num(truth), is_observed])).paths
        return derive(source.paths * is_observed), np.where(counts > 0, sums, np.nan)
    forecast = forecast if source is derivation.source else derive(source.paths)
    return forecast, _mask_partial_steps(forecast, derive(truth[None]).paths[0])


def _align_complete_steps(forecast: ForecastData, frame: pd.DataFrame) -> Truth:
    return _mask_partial_steps(forecast, align_actuals(forecast, frame))


def _mask_partial_steps(forecast: ForecastData, truth: Truth) -> Truth:
    return np.where(forecast.components.get(COVERED, 1) < 1, np.nan, truth)


def align_actuals(forecast: ForecastData, actuals: Any) -> Truth:
    """Return the actual value of each forecast cell, or NaN where `actuals` has none."""
    options = forecast.rules
    frame = _read_actuals(forecast, actuals)
    if options.aggregate:
        frame = aggregate_rows(frame, options.freq, options.aggregate, absent=options.absent)
    rows = sort_rows(frame, forecast.grid, ["y"])
    values = as_numbers("y", rows.frame["y"])
    series = find_indices(rows.ids, forecast.ids)[rows.series]
    matched = np.flatnonzero(series >= 0)
    if len(matched) == 0:
        raise InputError(
            f"The actuals have series {format_values(map(str, rows.ids), 3)}, but the forecast has "
            f"{format_values(map(str, forecast.ids), 3)}. Use the same ids."
        )
    actual_steps, forecast_steps = rows.ticks[matched], forecast.ticks
    if forecast.grid.regular:
        actual_steps, forecast_steps = _locate_steps(forecast, rows, matched, series[matched])
    cells = [np.indices(forecast_steps.shape)[0].ravel(), forecast_steps.ravel()]
    actual_cells = pd.MultiIndex.from_arrays([series[matched], actual_steps])
    flat_indices = actual_cells.get_indexer(pd.MultiIndex.from_arrays(cells))
    indices = flat_indices.reshape(forecast_steps.shape)
    truth = np.where(indices >= 0, values[matched][indices], np.nan)
    if options.absent == "zero" and not np.isnan(values).all():
        ticks = rows.ticks[~np.isnan(values)]
        truth[(indices < 0) & (forecast.ticks >= ticks.min()) & (forecast.ticks <= ticks.max())] = 0
    return truth


def _locate_steps(
    forecast: ForecastData,
    rows: Rows,
    matched: Int[np.ndarray, " row"],
    series: Int[np.ndarray, " row"],
) -> tuple[Int[np.ndarray, " row"], Int[np.ndarray, "series step"]]:
    """Return the grid steps of the actuals and the forecast, which must have one frequency."""
    # An actual on a normally closed day is valid.
    grid, phase = replace(forecast.grid, open_slots=()), get_phases(forecast)
    steps, on_grid = grid.locate(rows.ticks[matched], phase[series, 0])
    same_series = np.diff(series) == 0
    on_grid[1:] &= (np.diff(steps) != 0) | ~same_series
    if not on_grid.all():
        raise InputError(
            f"The actual of series {rows.describe(matched[on_grid.argmin()])} is off the "
            f"forecast's time grid ({forecast.grid}). Sum the actuals to the same periods and "
            "labels."
        )
    gaps = np.diff(steps)[same_series]
    # Nearly equal, because months and local days differ in length.
    evenly_sparse = len(gaps) > 1 and 1 < gaps.min() >= 0.85 * gaps.max()
    if evenly_sparse and forecast.rules.absent != "zero" and not forecast.grid.open_slots:
        raise InputError(
            f"The actuals are {gaps.min()} steps apart, but the forecast is for {forecast.grid}. "
            "Sum the forecast to their periods first, with aggregate(freq=)."
        )
    return steps, grid.locate(forecast.ticks, phase)[0]
