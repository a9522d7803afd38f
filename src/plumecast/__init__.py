"""Probabilistic time-series forecasting with diffusion models."""

from importlib import import_module
from typing import TYPE_CHECKING

from plumecast.errors import DataWarning, InputError, TrainingError

if TYPE_CHECKING:
    from plumecast import datasets, diffusion, metrics, models
    from plumecast.backtesting import Backtest, backtest
    from plumecast.forecaster import Forecaster, load
    from plumecast.monitoring import ForecastArchive, Monitoring, monitor
    from plumecast.pipeline.conditions import Between, Total, Values
    from plumecast.pipeline.prepared_data import PreparedData
    from plumecast.reading import read
    from plumecast.risk.forecast import Forecast, load_forecast
    from plumecast.risk.reconciliation import reconcile
    from plumecast.scale import Cluster, Partitioned

__version__ = "0.2.0"

# glibc returns large freed blocks to the kernel, and their page faults took a fifth of a forecast.
# Freeing one block, never touched, raises that threshold to its size: see mallopt(3).
bytes(31 * 2**20)

# Imported on first use, so that `plumecast --help` loads neither PyTorch nor pandas.
_PACKAGES = ("datasets", "diffusion", "metrics", "models")
_MODULE_BY_NAME = {
    "Backtest": "backtesting",
    "backtest": "backtesting",
    "Between": "pipeline.conditions",
    "Total": "pipeline.conditions",
    "Values": "pipeline.conditions",
    "PreparedData": "pipeline.prepared_data",
    "Forecast": "risk.forecast",
    "Forecaster": "forecaster",
    "load": "forecaster",
    "load_forecast": "risk.forecast",
    "ForecastArchive": "monitoring",
    "Monitoring": "monitoring",
    "monitor": "monitoring",
    "read": "reading",
    "reconcile": "risk.reconciliation",
    "Cluster": "scale",
    "Partitioned": "scale",
}

__all__ = [
    "Backtest",
    "Between",
    "Cluster",
    "DataWarning",
    "Forecast",
    "ForecastArchive",
    "Forecaster",
    "InputError",
    "Monitoring",
    "Partitioned",
    "PreparedData",
    "Total",
    "TrainingError",
    "Values",
    "backtest",
    "datasets",
    "diffusion",
    "load",
    "load_forecast",
    "metrics",
    "models",
    "monitor",
    "read",
    "reconcile",
]


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"plumecast.{name}")
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"plumecast.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module 'plumecast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
