"""The paths and fitted models that a backtest keeps on request, as objects and as files."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jaxtyping import Float

from plumecast._support.files import PathLike, create_directory, transaction
from plumecast.backtesting.fit_records import FitRecord
from plumecast.backtesting.plan import Plan
from plumecast.errors import InputError
from plumecast.forecaster import Forecaster
from plumecast.reading.frame_types import FrameType
from plumecast.risk.forecast import Forecast

# A model's name, a seed and a window's index.
WindowKey = tuple[str, int, int]


@dataclass(frozen=True)
class KeptResults:
    """`fits` has every fit, with its forecaster only if models are kept."""

    read_options: dict[str, Any] = field(default_factory=dict)
    fits: list[FitRecord] = field(default_factory=list)
    paths: dict[WindowKey, Float[np.ndarray, "sample scored step"]] = field(default_factory=dict)

    def get_forecast(self, plan: Plan, key: WindowKey, frame_type: FrameType) -> Forecast:
        self._require_paths()
        panel, window = plan.panel, plan.windows[key[2]]
        history = panel.cut(0, panel.count_until(window.cutoff)[window.series], window.series)
        steps = panel.cut(window.starts, window.starts + plan.horizon, window.series)
        return Forecast.from_panel(
            key[0], self.paths[key], steps, history, frame_type, {}, self.read_options
        )

    def get_forecaster(self, key: WindowKey) -> Forecaster:
        for record, forecaster in self._list_forecasters():
            if record.fold.run == key[:2] and key[2] in record.fold.windows:
                return forecaster
        raise InputError(f"{key[0]!r} has no fitted model. Get its members, and call combine.")

    def save_paths(self, plan: Plan, frame_type: FrameType, directory: PathLike) -> None:
        self._require_paths()
        target = create_directory(directory, "paths")
        with transaction():
            for key in self.paths:
                path = _get_path(target, plan, key, "forecast")
                self.get_forecast(plan, key, frame_type).save(path)

    def save_models(self, plan: Plan, directory: PathLike) -> None:
        forecasters = self._list_forecasters()
        target = create_directory(directory, "model")
        with transaction():
            for record, forecaster in forecasters:
                key = (*record.fold.run, record.fold.windows[0])
                forecaster.save(_get_path(target, plan, key, "plume"))

    def _require_paths(self) -> None:
        if not self.paths:
            raise InputError("This backtest kept no paths. Run it with keep_paths=True.")

    def _list_forecasters(self) -> list[tuple[FitRecord, Forecaster]]:
        if kept := [(record, record.forecaster) for record in self.fits if record.forecaster]:
            return kept
        raise InputError("This backtest kept no fitted models. Run it with keep_models=True.")


def _get_path(directory: Path, plan: Plan, key: WindowKey, suffix: str) -> Path:
    model, seed, index = key
    cutoff = plan.panel.grid.format_short_tick(plan.windows[index].cutoff)
    label = re.sub(r"[^\w.+-]", "", cutoff.replace(" ", "T"))
    return directory / f"{quote(model, safe='')}-{seed}-{label}.{suffix}"
