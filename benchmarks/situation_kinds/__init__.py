"""Synthetic forecasting situations with known distributions, one module for each family."""

import importlib
import pkgutil

from .scoring import Scores, evaluate_kind, forecast_situation, score_paths
from .situation import KINDS, Situation, draw_situation, select_kinds

__all__ = [
    "KINDS",
    "Scores",
    "Situation",
    "draw_situation",
    "evaluate_kind",
    "forecast_situation",
    "score_paths",
    "select_kinds",
]

# Importing a family registers its kinds.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
