"""TSDiff: Kollovieh, Ansari, Bohlke-Schneider, Zschiegner, Wang and Wang, NeurIPS 2023.

arXiv 2307.11494. One unconditional model of entire windows forecasts by self-guidance towards the
observed values, refines other forecasts and generates synthetic series.
"""

from plumecast.models.published.tsdiff.model import TSDiffModel
from plumecast.models.published.tsdiff.settings import TSDiff

__all__ = ["TSDiff", "TSDiffModel"]
