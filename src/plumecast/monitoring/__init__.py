"""An archive of a scheduled job's forecasts, and its checks against actuals. No PyTorch."""

from plumecast.monitoring.api import monitor
from plumecast.monitoring.archive import ForecastArchive
from plumecast.monitoring.result import Monitoring

__all__ = ["ForecastArchive", "Monitoring", "monitor"]
