"""Rolling-origin evaluation of forecasters, at cutoffs common to all series."""

from plumecast.backtesting.api import backtest
from plumecast.backtesting.result import Backtest

__all__ = ["Backtest", "backtest"]
