"""From a long frame to one validated panel: time grids, columns, windows. NumPy only."""

from plumecast.data.calendar import compute_calendar_features, select_calendar_fields
from plumecast.data.covariates import Columns
from plumecast.data.deduplication import CORE
from plumecast.data.exclusions import Exclusions
from plumecast.data.frames import infer_panel, to_panel
from plumecast.data.grid import Grid
from plumecast.data.panel import Panel, Schema, Windows
from plumecast.data.seasons import find_seasons

__all__ = [
    "CORE",
    "Columns",
    "Exclusions",
    "Grid",
    "Panel",
    "Schema",
    "Windows",
    "compute_calendar_features",
    "find_seasons",
    "infer_panel",
    "select_calendar_fields",
    "to_panel",
]
