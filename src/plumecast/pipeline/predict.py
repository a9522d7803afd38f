"""Validates a forecast request and samples its paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from plumecast.data import Panel
from plumecast.data.forecast_window import ForecastWindow, build_forecast_window
from plumecast.data.validation import require_path_memory
from plumecast.models import Request
from plumecast.models.base import WORKING_BYTES_PER_CELL, SamplerChoice
from plumecast.pipeline.conditions import Condition
from plumecast.pipeline.conditions.cells import CellIndex
from plumecast.pipeline.conditions.resolution import resolve_conditions
from plumecast.pipeline.conditions.sampling import sample_conditional_paths
from plumecast.pipeline.config import DataSpec, ForecasterConfig
from plumecast.pipeline.ensemble import has_members, predict_ensemble, split_members
from plumecast.pipeline.fitted_model import FittedModel, History, validate_sampler
from plumecast.pipeline.input_checks import check_bounds, check_inputs
from plumecast.pipeline.lazy_paths import LazyPaths, Paths, is_lazy, select_steps
from plumecast.pipeline.prepared_data import prepare_data
from plumecast.pipeline.preprocessing import find_faults, prepare_request
from plumecast.reading.frames import to_future_frame
from plumecast.risk.forecast import Forecast


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The validated arguments of `Forecaster.predict`."""

    samples: int
    seed: int
    future: Any = None
    horizon: int | None = None
    gap: int = 0
    origin: Any = None
    at: Any = None
    conditions: Sequence[Condition] = ()
    sampler: SamplerChoice = "default"

    def build_window(
        self, panel: Panel, fitted_horizon: int, spare_steps: int, lookback: int
    ) -> ForecastWindow:
        return build_forecast_window(
            panel,
            future=self.future,
            at=self.at,
            origin=self.origin,
            horizon=self.horizon,
            fitted_horizon=fitted_horizon,
            lookback=lookback,
            spare_steps=spare_steps,
            gap=self.gap,
        )

    def preview_window(
        self, panel: Panel, fitted_horizon: int, spare_steps: int, read_options: dict[str, Any]
    ) -> ForecastWindow:
        """The series and times to forecast, with one step of history and one ensemble member."""
        future = self.future
        if future is not None:
            future = to_future_frame(future, panel.schema.known.names, read_options)
            if has_members(future, panel.schema, read_options):
                future = split_members(future, self.samples)[0][1]
        return replace(self, future=future).build_window(panel, fitted_horizon, spare_steps, 1)


def predict_forecast(
    fitted: FittedModel,
    history: History,
    options: PredictOptions,
    sample_paths: Callable[[Request], Paths] | None = None,
) -> Forecast:
    """`sample_paths` replaces `fitted.sample_paths`, for example to sample on a cluster."""
    if options.future is None:
        return _predict_window(fitted, history, options, sample_paths)

    def predict_member(future: pd.DataFrame, samples: int, seed: int) -> Forecast:
        member_options = replace(options, future=future, samples=samples, seed=seed)
        return _predict_window(fitted, history, member_options, sample_paths)

    read_options = fitted.header.read_options
    future = to_future_frame(options.future, fitted.schema.known.names, read_options)
    if has_members(future, fitted.schema, read_options):
        return predict_ensemble(predict_member, future, options.samples, options.seed)
    return predict_member(future, options.samples, options.seed)


def validate_request(
    config: ForecasterConfig, data: Any, spec: DataSpec, options: PredictOptions, in_memory: bool
) -> ForecastWindow:
    """Run the checks of `predict_forecast` that need no weights, on the training frame `data`."""
    validate_sampler(options.sampler, config.entry)
    prepared = prepare_data(config, data, spec)
    panel, read_options = prepared.history.panel, prepared.read_options
    spare_steps = config.count_spare_steps(panel)
    window = options.preview_window(panel, config.horizon, spare_steps, read_options)
    if options.conditions:
        bounds = config.constraints.fit(window.history).infer_bounds(window.history)
        resolve_conditions(options.conditions, CellIndex(window, read_options), bounds)
    shape = options.samples, len(window.panel), window.horizon
    if in_memory or options.conditions or not is_lazy(config.entry.model.supports, *shape):
        require_path_memory(*shape, WORKING_BYTES_PER_CELL * options.samples * window.horizon)
    return window


def _predict_window(
    fitted: FittedModel,
    history: History,
    options: PredictOptions,
    sample_paths: Callable[[Request], Paths] | None,
) -> Forecast:
    model, header, samples = fitted.model, fitted.header, options.samples
    window = options.build_window(history.panel, fitted.horizon, header.spare_steps, model.lookback)
    faults = find_faults(model.task, window.history)
    in_memory = bool(options.conditions or sample_paths)
    in_memory |= not is_lazy(model.supports, samples, len(window.panel), window.horizon)
    request = prepare_request(
        fitted, window.history, window.panel, window.horizon, samples, options.seed,
        options.sampler, in_memory, faults,
    )  # fmt: skip
    check_inputs(fitted, window, faults)
    paths: Paths | LazyPaths
    if not in_memory:
        paths = LazyPaths(fitted, request)
    elif options.conditions:
        cells = CellIndex(window, header.read_options)
        paths = sample_conditional_paths(fitted, request, options.conditions, cells)
    else:
        paths = (sample_paths or fitted.sample_paths)(request)
    if not options.conditions:
        check_bounds(
            fitted, window.history, request, None if isinstance(paths, LazyPaths) else paths
        )
    with torch.no_grad():
        components = model.components(replace(request, draws=request.draws.recreate_streams()))
    if request.transform and "mean" in components:
        components["mean"] = request.transform.apply_to_mean(components["mean"])
    forecast = Forecast.from_panel(
        header.alias or fitted.name, paths, window.panel, window.history, history.frame_type,
        components, header.read_options,
    )  # fmt: skip
    return (
        forecast
        if window.requested_steps is None
        else _keep_steps(forecast, paths, window.requested_steps)
    )


def _keep_steps(forecast: Forecast, paths: Paths | LazyPaths, steps: np.ndarray) -> Forecast:
    selected = (
        replace(paths, requested_steps=steps)
        if isinstance(paths, LazyPaths)
        else select_steps(paths, steps)
    )
    return replace(
        forecast,
        paths=cast(Paths, selected),
        ticks=select_steps(forecast.ticks, steps),
        components={
            name: select_steps(values, steps) for name, values in forecast.components.items()
        },
    )
