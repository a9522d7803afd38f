"""The training loop: validation, weight averaging, budgets, progress and checkpoints."""

from plumecast.training.config import Recipe
from plumecast.training.device import Precision, choose_device, use_mixed_precision
from plumecast.training.loop import Trainer
from plumecast.training.torch_state import use_seed, use_torch_defaults

__all__ = [
    "Precision",
    "Recipe",
    "Trainer",
    "choose_device",
    "use_mixed_precision",
    "use_seed",
    "use_torch_defaults",
]
