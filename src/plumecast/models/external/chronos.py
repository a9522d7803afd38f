"""Chronos-2 and Chronos-3, through the chronos-forecasting package."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from plumecast.data.grid import DAY
from plumecast.errors import InputError
from plumecast.models.base import Settings, Supports
from plumecast.models.chronos_pipeline import HUB_NAMES, ChronosPipeline, load_chronos
from plumecast.models.external.autoregression import estimate_impulse_response
from plumecast.models.external.base import ExternalModel, SeriesForecast, SeriesInput
from plumecast.models.registry import find_entry, register

DEFAULT_LOOKBACK = 2048


@dataclass(frozen=True)
class ChronosSettings(Settings):
    directory: str | None = None


@dataclass(frozen=True)
class Chronos2(ChronosSettings):
    """amazon/chronos-2. `directory` holds weights to use instead of downloading them."""


@dataclass(frozen=True)
class Chronos3Tiny(ChronosSettings):
    """amazon/chronos-3-tiny. `directory` holds weights to use instead of downloading them."""


@dataclass(frozen=True)
class Chronos3Mini(ChronosSettings):
    """amazon/chronos-3-mini. `directory` holds weights to use instead of downloading them."""


@dataclass(frozen=True)
class Chronos3Small(ChronosSettings):
    """amazon/chronos-3-small. `directory` holds weights to use instead of downloading them."""


@dataclass(frozen=True)
class Chronos3Base(ChronosSettings):
    """amazon/chronos-3-base. `directory` holds weights to use instead of downloading them."""


@dataclass(frozen=True)
class Chronos3Large(ChronosSettings):
    """amazon/chronos-3-large. `directory` holds weights to use instead of downloading them."""


@register("chronos-3-large", Chronos3Large)
@register("chronos-3-base", Chronos3Base)
@register("chronos-3-small", Chronos3Small)
@register("chronos-3-mini", Chronos3Mini)
@register("chronos-3-tiny", Chronos3Tiny)
@register("chronos-2", Chronos2)
class ChronosModel(ExternalModel[ChronosSettings]):
    """Amazon's pretrained quantile forecaster, with a copula for joint paths."""

    supports = Supports(known=True, past=True, groups=True, new_series=True, pretrained=True)
    extra = "chronos"

    @property
    def lookback(self) -> int:
        return self.task.context or DEFAULT_LOOKBACK

    def load_library(self) -> ChronosPipeline:
        name, directory = find_entry(self.settings).name, self.settings.directory
        if directory is None:
            return load_chronos(name, self.device)
        path = Path(directory).expanduser().resolve()
        if not path.is_dir():
            raise InputError(f"Model {name} has directory={directory!r}, which is not a directory.")
        pipeline = load_chronos(str(path), self.device)
        if not name.startswith(f"chronos-{pipeline.generation}"):
            raise InputError(
                f"Model {name} has directory={directory!r}, which holds Chronos-"
                f"{pipeline.generation}. Choose the matching model from {', '.join(HUB_NAMES)}."
            )
        return pipeline

    def forecast_series(self, inputs: list[SeriesInput]) -> Iterator[SeriesForecast]:
        pipeline, grid = self.load_library(), self.task.schema.grid
        # The package's own rule for data frames.
        is_daily_or_coarser = grid.kind == "date" and grid.duration >= DAY
        indices_by_step_count = defaultdict(list)
        quantiles: dict[int, np.ndarray] = {}
        for index, series in enumerate(inputs):
            indices_by_step_count[series.step_count].append(index)
        for indices in indices_by_step_count.values():
            batch = [inputs[index] for index in indices]
            arrays = pipeline.predict_quantiles(
                _stack_right_aligned([series.values for series in batch]),
                _stack_right_aligned([series.known for series in batch]),
                _stack_right_aligned([series.past for series in batch]),
                pipeline.levels,
                trend_differencing=is_daily_or_coarser,
            )
            quantiles.update(zip(indices, arrays, strict=True))
        for index, series in enumerate(inputs):
            response = estimate_impulse_response(series, self.task.seasons)
            yield SeriesForecast.from_quantiles(quantiles[index], ndtri(pipeline.levels), response)


def _stack_right_aligned(arrays: list[np.ndarray]) -> np.ndarray:
    """Stack arrays of different lengths, with NaN before the shorter ones."""
    first = arrays[0]
    stacked = np.full((len(arrays), max(map(len, arrays)), *first.shape[1:]), np.nan, first.dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[-len(array) :] = array
    return stacked
