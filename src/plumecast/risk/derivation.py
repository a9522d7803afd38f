"""Records how a forecast was computed from another, so that actuals can be treated alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from plumecast.risk.forecast_data import ForecastData

Kind = Literal["selection", "weights", "series sum", "period sum"]
# Not a dataclass field, so that `replace` drops it: other paths have no such source.
ATTRIBUTE = "_derivation"


@dataclass(frozen=True)
class Derivation:
    source: ForecastData
    kind: Kind
    operation: Callable[[ForecastData], ForecastData]


def get_derivation(forecast: ForecastData) -> Derivation | None:
    return vars(forecast).get(ATTRIBUTE)


def record_derivation[F: ForecastData](
    result: F, source: ForecastData, kind: Kind, operation: Callable[[ForecastData], ForecastData]
) -> F:
    """Note that `result` is `operation(source)`. This keeps `source` in memory."""
    if result is not source and (kind != "selection" or get_derivation(source)):
        vars(result)[ATTRIBUTE] = Derivation(source, kind, operation)
    return result


def get_root(forecast: ForecastData) -> ForecastData:
    while derivation := get_derivation(forecast):
        forecast = derivation.source
    return forecast
