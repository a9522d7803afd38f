"""plume, the default model: a pretrained diffusion forecaster, and its adaptation in a fit."""

from plumecast.models.plume.anchor import AnchorQuery, register_anchor
from plumecast.models.plume.model import PlumeModel
from plumecast.models.plume.settings import Plume

__all__ = ["AnchorQuery", "Plume", "PlumeModel", "register_anchor"]
