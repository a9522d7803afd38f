"""What the published models share, and what another can be built from: see docs/extending.md."""

from plumecast.models.parts.batch import Batch
from plumecast.models.parts.data_loader import Feed
from plumecast.models.parts.model import Noise, SamplerChoice, WindowModel
from plumecast.models.parts.settings import PAPER, DiffusionSettings, WindowSettings

__all__ = [
    "PAPER",
    "Batch",
    "DiffusionSettings",
    "Feed",
    "Noise",
    "SamplerChoice",
    "WindowModel",
    "WindowSettings",
]
