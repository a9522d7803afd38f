"""Forecast results and the statistics of their paths. Depends on no model, nor on PyTorch."""

from plumecast.risk.anomaly_plot import plot_anomalies
from plumecast.risk.distribution import Distribution, Peak
from plumecast.risk.explanation import Explanation
from plumecast.risk.forecast import Forecast, load_forecast
from plumecast.risk.hierarchy import Hierarchy
from plumecast.risk.scenarios import Scenarios
from plumecast.risk.scoring import align_actuals
from plumecast.risk.tables import DEFAULT_LEVELS

__all__ = [
    "DEFAULT_LEVELS",
    "Distribution",
    "Explanation",
    "Forecast",
    "Hierarchy",
    "Peak",
    "Scenarios",
    "align_actuals",
    "load_forecast",
    "plot_anomalies",
]
