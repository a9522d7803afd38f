"""Refines another forecaster's output with a fitted model."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.data import Grid, Panel
from plumecast.data.covariates import as_numbers
from plumecast.data.forecast_window import build_forecast_window
from plumecast.data.frames import require_columns
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.models.base import Refinement, Request
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.pipeline.preprocessing import prepare_request
from plumecast.reading.frames import to_columns_frame
from plumecast.risk.forecast import Forecast

DEFAULT_SAMPLES = 200
# For a point forecast: how many copies are refined, and how many paths estimate the spread.
POINT_COPY_COUNT, MIN_SPREAD_SAMPLES = 9, 20
# Given paths get added variance if their spread is below this fraction of the model's.
MIN_CREDIBLE_SPREAD = 0.7

Paths = Float[np.ndarray, "sample series step"]


@dataclass(frozen=True)
class InputForecast:
    """The forecast to refine, with its times as the refining model's ticks."""

    name: str
    ids: list[str]
    ticks: Int[np.ndarray, "series step"]
    paths: Paths


def refine_forecast(
    fitted: FittedModel,
    forecast: Any,
    history: History,
    method: Refinement,
    column: str | None,
    samples: int | None,
    seed: int,
) -> Forecast:
    panel, frame_type = history
    if method not in get_args(Refinement):
        raise InputError(f'method must be "likelihood" or "langevin": got {method!r}.')
    source = _parse_forecast(forecast, column, panel)
    count = len(source.paths)
    if count == 1:
        count = DEFAULT_SAMPLES if samples is None else require_count("samples", samples)
    elif samples not in (None, count):
        raise InputError(f"Each of the forecast's {count} paths is refined. Leave samples out.")

    series = pd.Index(panel.names).get_indexer(pd.Index(source.ids))
    if (series < 0).any():
        raise InputError(
            f"The history has no series {source.ids[series.argmin()]!r}. Pass one that does, as "
            "history= (FILE)."
        )
    horizon, steps = fitted.model.task.horizon, source.ticks.shape[1]
    if steps > horizon:
        raise InputError(
            f"The forecast has {steps} steps, but the model was fitted for {horizon}. Fit it again "
            "with the longer horizon."
        )
    # The history may reach into the forecast's times, and those values must stay unseen.
    panel = panel.select(series)
    panel = panel.cut(0, panel.count_until(source.ticks[:, 0] - 1))
    if np.isnan(panel.values).all():
        raise InputError("The history has no values before the forecast. Pass an earlier one.")
    times = {"unique_id": panel.ids.repeat(steps), "ds": panel.grid.to_index(source.ticks.ravel())}
    window = build_forecast_window(
        panel,
        future=pd.DataFrame(times),
        at=None,
        origin=None,
        horizon=steps,
        fitted_horizon=horizon,
        lookback=fitted.model.lookback,
    )
    request = prepare_request(
        fitted, window.history, window.panel, window.horizon, count, seed, faults=[]
    )
    rows = np.arange(len(panel))[:, None]
    reported = np.arange(steps) if window.requested_steps is None else window.requested_steps
    paths = np.full((len(source.paths), len(panel), window.horizon), np.nan)
    paths[:, rows, reported] = source.paths
    if request.transform:
        paths = request.transform.difference(paths)
    paths = fitted.validate_paths(request, lambda: _refine_paths(fitted, request, paths, method))
    paths = request.transform_paths(paths)
    refined = Forecast.from_panel(
        f"{source.name}-refined",
        paths,
        request.panel,
        window.history,
        frame_type,
        {},
        fitted.header.read_options,
    )
    return replace(refined, paths=paths[:, rows, reported], ticks=refined.ticks[rows, reported])


def _refine_paths(fitted: FittedModel, request: Request, given: Paths, method: Refinement) -> Paths:
    model, count = fitted.model, request.draws.samples
    if np.nanmax(np.ptp(given, axis=0)) > 0:
        refined = model.refine(request, given, method)
        if not model.is_calibrated:
            return refined
    else:
        copies = given[:1].repeat(POINT_COPY_COUNT, axis=0)
        refined = model.refine(request.with_samples(POINT_COPY_COUNT), copies, method)
        refined = np.median(refined, axis=0, keepdims=True)
    model_paths = model.sample(request.with_samples(max(count, MIN_SPREAD_SAMPLES)))
    return calibrate_spread(refined, given, model_paths, count)


def calibrate_spread(refined: Paths, given: Paths, model_paths: Paths, count: int) -> Paths:
    """Return `count` paths around the median of `refined`, with a spread that fits its error.

    Refinement knows nothing of that error, so it may not widen the `given` paths. Where those are
    much narrower than `model_paths`, the model's deviations supply the missing variance. Either
    forecast may be wrong, so the distance between the two medians adds to that variance.
    """
    centre, model_median = np.median(refined, axis=0), np.median(model_paths, axis=0)
    given_variance, model_variance = given.var(axis=0), model_paths.var(axis=0)

    def compute_variance_ratio(variance: np.ndarray) -> Float[np.ndarray, "series 1"]:
        """The given variance over `variance`, summed over each series' given steps, at most 1."""
        total = np.where(np.isnan(given_variance), 0, variance).sum(axis=1, keepdims=True)
        given_total = np.nansum(given_variance, axis=1, keepdims=True)
        return np.divide(given_total, total, np.ones_like(total), where=given_total < total)

    shrinkage = np.sqrt(compute_variance_ratio(refined.var(axis=0)))
    missing_fraction = 1 - compute_variance_ratio(MIN_CREDIBLE_SPREAD**2 * model_variance)
    added_variance = missing_fraction * (model_variance + (centre - model_median) ** 2)
    gain = np.sqrt(added_variance / np.where(model_variance > 0, model_variance, np.inf))
    return centre + shrinkage * (refined - centre) + gain * (model_paths[:count] - model_median)


def _parse_forecast(forecast: Any, column: str | None, history: Panel) -> InputForecast:
    grid = history.grid
    if not isinstance(forecast, Forecast):
        frame = to_columns_frame(forecast)
        if "unique_id" not in frame and len(history) == 1:
            frame = frame.assign(unique_id=history.names[0])
        source = _parse_frame(frame, column, grid)
    elif column is not None:
        raise InputError("column= names a column of a frame. With a Forecast, leave it out.")
    elif forecast.grid.duration != grid.duration:
        raise InputError(
            f"The forecast's times ({forecast.grid}) are not the model's ({grid}). Refine it "
            "before aggregating, or fit a model at its frequency."
        )
    else:
        ticks = grid.to_ticks(forecast.grid.to_index(forecast.ticks.ravel()))
        ids = [str(name) for name in forecast.ids]
        source = InputForecast(
            forecast.name, ids, ticks.reshape(forecast.ticks.shape), forecast.paths
        )
    for series, step in np.argwhere(~np.isfinite(source.paths).all(axis=0))[:1]:
        raise InputError(
            f"The forecast lacks a value for series {source.ids[series]!r} at "
            f"{grid.format_tick(source.ticks[series, step])}. Fill it in."
        )
    return source


def _parse_frame(frame: pd.DataFrame, column: str | None, grid: Grid) -> InputForecast:
    """`frame` has a row for each series, time and, with a `sample` column, path."""
    if column is None:
        others = [name for name in frame.columns if name not in ("unique_id", "ds", "sample")]
        # Columns such as "ets-lo-80" belong to the forecast "ets".
        others = [
            name for name in others if not str(name).startswith(tuple(f"{x}-" for x in others))
        ]
        if len(others) != 1:
            raise InputError(
                f"Name the forecast's column with column= (--column). It has: {others}."
            )
        column = others[0]
    require_columns(frame, ["unique_id", "ds", column], "forecast")
    series, ids = pd.factorize(frame["unique_id"].astype(str))
    ticks = grid.to_ticks(frame["ds"], series)
    sample = pd.factorize(frame["sample"])[0] if "sample" in frame else np.zeros_like(series)
    step = pd.Series(ticks).groupby(series).rank(method="dense").to_numpy(np.int64) - 1
    shape = sample.max() + 1, len(ids), step.max() + 1
    invalid = np.bincount(series) != shape[0] * shape[2]
    invalid[series[pd.MultiIndex.from_arrays([sample, series, step]).duplicated()]] = True
    if invalid.any():
        raise InputError(
            f"The forecast of series {ids[invalid.argmax()]!r} does not have exactly {shape[0]} "
            f"row(s) at each of {shape[2]} times. Give every series the same number of both."
        )
    paths, times = np.full(shape, np.nan), np.empty(shape[1:], dtype=np.int64)
    paths[sample, series, step], times[series, step] = as_numbers(column, frame[column]), ticks
    return InputForecast(str(column), list(ids), times, paths)
