"""Every model's settings, and the parts for writing another."""

from plumecast.models.base import HeldOut, Model, Request, Settings, Supports, Task, Training
from plumecast.models.external.chronos import (
    Chronos2,
    Chronos3Base,
    Chronos3Large,
    Chronos3Mini,
    Chronos3Small,
    Chronos3Tiny,
)
from plumecast.models.external.croston import Croston
from plumecast.models.external.statistical import ARIMA, ETS, Theta
from plumecast.models.plume import AnchorQuery, Plume, register_anchor
from plumecast.models.published.csdi import CSDI
from plumecast.models.published.d3vae import D3VAE
from plumecast.models.published.diffload import DiffLoad
from plumecast.models.published.dspd import CSPD, DSPD
from plumecast.models.published.scoregrad import ScoreGrad
from plumecast.models.published.sssd import SSSD
from plumecast.models.published.tdstf import TDSTF
from plumecast.models.published.timediff import TimeDiff
from plumecast.models.published.timegrad import TimeGrad
from plumecast.models.published.tsdiff import TSDiff
from plumecast.models.published.tsflow import TSFlow
from plumecast.models.random_streams import Draws
from plumecast.models.registry import REGISTRY, Entry, find_entry, register
from plumecast.models.seasonal_naive import SeasonalNaive

__all__ = [
    "ARIMA",
    "CSDI",
    "CSPD",
    "D3VAE",
    "DSPD",
    "ETS",
    "REGISTRY",
    "SSSD",
    "TDSTF",
    "AnchorQuery",
    "Chronos2",
    "Chronos3Base",
    "Chronos3Large",
    "Chronos3Mini",
    "Chronos3Small",
    "Chronos3Tiny",
    "Croston",
    "DiffLoad",
    "Draws",
    "Entry",
    "HeldOut",
    "Model",
    "Plume",
    "Request",
    "ScoreGrad",
    "SeasonalNaive",
    "Settings",
    "Supports",
    "TSDiff",
    "TSFlow",
    "Task",
    "Theta",
    "TimeDiff",
    "TimeGrad",
    "Training",
    "find_entry",
    "register",
    "register_anchor",
]
