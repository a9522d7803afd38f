"""Croston's method for intermittent demand, with a distribution around its point forecast."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr

from plumecast.errors import InputError
from plumecast.models.base import Settings
from plumecast.models.external.autoregression import estimate_impulse_response
from plumecast.models.external.base import Scores, SeriesForecast, SeriesInput
from plumecast.models.external.statistical import StatsForecastModel
from plumecast.models.registry import register

ESTIMATOR_NAMES = {
    "classic": "CrostonClassic",
    "sba": "CrostonSBA",
    "optimized": "CrostonOptimized",
}


@dataclass(frozen=True)
class Croston(Settings):
    """`variant` "sba" corrects the method's bias, and "optimized" fits its smoothing weights."""

    variant: Literal["classic", "sba", "optimized"] = "classic"


@register("croston", Croston)
class CrostonModel(StatsForecastModel[Croston]):
    """Croston's method for intermittent demand, with sizes resampled from the history."""

    def forecast_series(self, inputs: list[SeriesInput]) -> Iterator[SeriesForecast]:
        return map(self._forecast_one_series, inputs)

    def _forecast_one_series(self, series: SeriesInput) -> SeriesForecast:
        """Choose the probability of a demand so that the mean equals the point forecast."""
        values = series.values[~np.isnan(series.values)]
        if values.min() < 0:
            raise InputError(
                f"Model croston needs non-negative values, but series {series.name!r} has "
                f"y = {values.min():g}. Use ets, or replace the negative values."
            )
        response = estimate_impulse_response(series, ())
        sizes = np.sort(values[values > 0])
        if len(sizes) == 0:
            return SeriesForecast(np.zeros_like, response)
        estimator = getattr(self.load_library(), ESTIMATOR_NAMES[self.settings.variant])()
        ratio = float(estimator.forecast(values, 1)["mean"][0]) / sizes.mean()
        # Without a zero in the history there are none in the forecast: the sizes are scaled.
        probability = 1.0 if values.all() else min(ratio, 1.0)
        outcomes = np.append(0, sizes * ratio / probability)

        def compute_values(scores: Scores) -> Scores:
            rank = np.ceil((1 - ndtr(-scores) / probability) * len(sizes))
            return outcomes[rank.clip(0, len(sizes)).astype(np.int64)]

        return SeriesForecast(compute_values, response)
