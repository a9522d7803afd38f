"""Forecasts with other future values of the known columns, and the same random numbers."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from plumecast.data.forecast_window import ForecastWindow
from plumecast.data.future import get_horizon_cells
from plumecast.pipeline.fitted_model import FittedModel, History
from plumecast.pipeline.lazy_paths import select_steps
from plumecast.pipeline.predict import PredictOptions, predict_forecast

Known = Float[np.ndarray, "series step column"]


@dataclass(frozen=True, kw_only=True)
class HookedOptions(PredictOptions):
    """`on_window` may change the window in place. An ensemble calls it for each member."""

    on_window: Callable[[ForecastWindow], None]

    def build_window(self, *arguments: Any) -> ForecastWindow:
        window = super().build_window(*arguments)
        self.on_window(window)
        return window


class Counterfactuals:
    """Makes the actual forecast, and keeps its `window` and each ensemble member's `futures`."""

    def __init__(self, fitted: FittedModel, history: History, options: PredictOptions) -> None:
        self.fitted, self._history, self._options = fitted, history, options
        self.futures: list[Known] = []

        def record_window(window: ForecastWindow) -> None:
            self.window = window
            self.futures.append(window.panel.known[get_horizon_cells(window.panel, window.horizon)])

        hooked = HookedOptions(**vars(options), on_window=record_window)
        self.forecast = predict_forecast(fitted, history, hooked)
        self.mean = self.forecast.mean()

    def predict_mean(self, edit: Callable[[Known], Known]) -> Float[np.ndarray, "series step"]:
        """Return the mean forecast after `edit` has mapped the encoded known future."""
        if all(np.array_equal(edit(known), known, equal_nan=True) for known in self.futures):
            return self.mean

        def edit_window(window: ForecastWindow) -> None:
            cells = get_horizon_cells(window.panel, window.horizon)
            window.panel.known[cells] = edit(window.panel.known[cells])

        hooked = HookedOptions(**vars(self._options), on_window=edit_window)
        # The actual forecast has given every warning that concerns the user's inputs.
        with warnings.catch_warnings(action="ignore"):
            return predict_forecast(self.fitted, self._history, hooked).mean()

    def select_requested(self, values: np.ndarray) -> np.ndarray:
        """Return the steps of the window that the forecast reports, along the last axis."""
        steps = self.window.requested_steps
        return values if steps is None else select_steps(values, steps)
