"""ETS, ARIMA and Theta, as statsforecast selects and estimates them for each series."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Int
from scipy.linalg import qr
from scipy.special import ndtri

from plumecast._support.extras import needs_extra
from plumecast.data.validation import MAX_CONTEXT, require_count
from plumecast.models.base import Settings, Supports
from plumecast.models.external.autoregression import fill_missing, find_longest_season
from plumecast.models.external.base import ExternalModel, Failure, SeriesForecast, SeriesInput
from plumecast.models.external.censoring import build_censored_forecast
from plumecast.models.registry import register

INTERVAL_LEVELS = [20, 40, 60, 80, 90, 95, 99]
QUANTILE_KEYS = [
    *(f"lo-{level}" for level in reversed(INTERVAL_LEVELS)),
    "mean",
    *(f"hi-{level}" for level in INTERVAL_LEVELS),
]
QUANTILE_SCORES = ndtri(
    0.5 + np.array([*(-level for level in reversed(INTERVAL_LEVELS)), 0, *INTERVAL_LEVELS]) / 200
)
DEFAULT_LOOKBACK, MIN_VALUE_COUNT = 730, 8
# A longer season is removed by MSTL first: seasonal ETS and ARIMA would take minutes a series.
MAX_NATIVE_SEASON = 12
# Parts of statsforecast use float32, which loses the variation on a higher level.
MAX_LEVEL_TO_RANGE = 1000
# A non-negative series with this fraction of zeros is intermittent.
MIN_ZERO_FRACTION = 0.1


@dataclass(frozen=True)
class SeasonalSettings(Settings):
    season: int | None = None

    def __post_init__(self) -> None:
        if self.season is not None:
            require_count("season", self.season, maximum=MAX_CONTEXT)


@dataclass(frozen=True)
class ETS(SeasonalSettings):
    """statsforecast's AutoETS. `season` is in steps, and 1 for none; by default the data's."""


@dataclass(frozen=True)
class ARIMA(SeasonalSettings):
    """statsforecast's AutoARIMA. `season` is in steps, and 1 for none; by default the data's."""


@dataclass(frozen=True)
class Theta(SeasonalSettings):
    """statsforecast's AutoTheta. `season` is in steps, and 1 for none; by default the data's."""


class StatsForecastModel[S: Settings](ExternalModel[S]):
    supports = Supports(groups=True, new_series=True, pretrained=True)
    extra = "statsforecast"

    @property
    def lookback(self) -> int:
        return self.task.context or DEFAULT_LOOKBACK

    def load_library(self) -> Any:
        with needs_extra("statsforecast", type(self.settings).__name__):
            from statsforecast import models
        return models


class SeasonalModel[S: SeasonalSettings](StatsForecastModel[S]):
    @property
    def seasons(self) -> tuple[int, ...]:
        return (self.settings.season,) if self.settings.season else self.task.seasons

    @property
    def lookback(self) -> int:
        return self.task.context or max(DEFAULT_LOOKBACK, 4 * (*self.seasons, 1)[0])

    @abstractmethod
    def create_estimator(self, seasons: list[int]) -> Any:
        """Return an unfitted statsforecast model. The first of `seasons` is the main one."""

    @abstractmethod
    def compute_impulse_response(
        self, fitted: dict[str, Any], lags: Int[np.ndarray, " step"]
    ) -> Float[np.ndarray, " step"]:
        """`fitted` is the `model_` attribute of the statsforecast model."""

    def forecast_series(self, inputs: list[SeriesInput]) -> Iterator[SeriesForecast | Failure]:
        return map(self._forecast_one_series, inputs)

    def _forecast_one_series(self, series: SeriesInput) -> SeriesForecast | Failure:
        length, step_count = len(series.values), series.step_count
        low, high = np.nanmin(series.values), np.nanmax(series.values)
        if low == high:
            return SeriesForecast(
                lambda scores: low + 0 * scores, scipy.signal.unit_impulse(step_count)
            )
        if np.count_nonzero(~np.isnan(series.values)) < MIN_VALUE_COUNT:
            return Failure(f"it has fewer than {MIN_VALUE_COUNT} values")
        margin = MAX_LEVEL_TO_RANGE * (high - low)
        offset = np.clip(0, low - margin, high + margin)
        values = fill_missing(series.values - offset, find_longest_season(self.seasons, length))
        regressors = _select_regressors(series)
        past, future = (None, None) if regressors is None else np.split(regressors, [length])
        estimator = self.create_estimator([s for s in self.seasons if 2 * s < length] or [1])
        try:
            # The search warns about each candidate model that does not converge.
            with warnings.catch_warnings(action="ignore"):
                result = estimator.fit(values, past).predict(step_count, future, INTERVAL_LEVELS)
        except Exception as error:  # statsforecast raises this base class.
            return Failure(f"statsforecast raised {error!r}")
        quantiles = offset + np.column_stack([result[key] for key in QUANTILE_KEYS])
        if not np.isfinite(quantiles).all():
            return Failure("statsforecast returned non-finite intervals")
        fitted = getattr(estimator, "trend_forecaster", estimator).model_
        response = self.compute_impulse_response(fitted, np.arange(step_count))
        if low == 0 and np.mean(values == 0) >= MIN_ZERO_FRACTION:
            deviation = np.abs(result["hi-80"] - result["lo-80"]) / (2 * ndtri(0.9))
            return build_censored_forecast(result["mean"], deviation, response)
        return SeriesForecast.from_quantiles(quantiles, QUANTILE_SCORES, response)


@register("ets", ETS)
class ETSModel(SeasonalModel[ETS]):
    """Exponential smoothing, with the form selected for each series by statsforecast."""

    def create_estimator(self, seasons: list[int]) -> Any:
        models = self.load_library()
        if seasons[0] > MAX_NATIVE_SEASON:
            return models.MSTL(seasons, models.AutoETS(model="ZZN"))
        return models.AutoETS(seasons[0])

    def compute_impulse_response(self, fitted: dict[str, Any], lags: np.ndarray) -> np.ndarray:
        """Exact for additive forms, and to first order for multiplicative ones."""
        alpha, beta, gamma, phi = np.nan_to_num(fitted["par"][:4])
        trend = beta * (np.cumsum((phi or 1.0) ** lags) - 1)
        return np.where(lags, alpha + trend + gamma * (lags % fitted["m"] == 0), 1.0)


@register("arima", ARIMA)
class ARIMAModel(SeasonalModel[ARIMA]):
    """Regression with ARIMA errors, with the orders selected for each series by statsforecast."""

    supports = Supports(known=True, groups=True, new_series=True, pretrained=True)

    def create_estimator(self, seasons: list[int]) -> Any:
        models = self.load_library()
        # As in R's auto.arima, None approximates the search's likelihoods above 150 values.
        if seasons[0] > MAX_NATIVE_SEASON:
            return models.MSTL(seasons, models.AutoARIMA(approximation=None))
        return models.AutoARIMA(season_length=seasons[0], approximation=None)

    def compute_impulse_response(self, fitted: dict[str, Any], lags: np.ndarray) -> np.ndarray:
        phi, theta, differences = (fitted["model"][key] for key in ("phi", "theta", "delta"))
        autoregressive = np.convolve(np.append(1, -phi), np.append(1, -differences))
        return scipy.signal.lfilter(
            np.append(1, theta), autoregressive, scipy.signal.unit_impulse(len(lags))
        )


@register("theta", Theta)
class ThetaModel(SeasonalModel[Theta]):
    """The Theta method, with the variant selected for each series by statsforecast."""

    def create_estimator(self, seasons: list[int]) -> Any:
        return self.load_library().AutoTheta(seasons[0])

    def compute_impulse_response(self, fitted: dict[str, Any], lags: np.ndarray) -> np.ndarray:
        """Theta is simple exponential smoothing with a drift."""
        return np.where(lags, fitted["par"]["alpha"], 1.0)


def _select_regressors(series: SeriesInput) -> Float[np.ndarray, "step column"] | None:
    """Return the known columns that are linearly independent of a constant in the history."""
    # Zero encodes the training mean.
    known = np.nan_to_num(series.known).astype(np.float64)
    history = known[: len(series.values)]
    triangle, order = qr(history - history.mean(axis=0), mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1e-4)
    return known[:, np.sort(order[:rank])] if rank else None
