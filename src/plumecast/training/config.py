"""The configuration of one training stage."""

import math
from dataclasses import dataclass
from typing import Literal

from plumecast.errors import InputError


@dataclass(frozen=True)
class Recipe:
    """AdamW, without weight decay on biases, for at most `steps` updates.

    The validation loss is computed `checks` times, on a moving average of the weights over roughly
    the last fraction `average` of the updates (0 for none). The best weights are kept, and training
    stops after `patience` checks without improvement.

    Schedules: "cosine" warms up for 4% and decays to 0; "one_cycle" warms up for 30%; "steps"
    divides the rate by 10 at 75% and at 90%; "exponential" decays it to 1/100.
    """

    steps: int
    learning_rate: float = 1e-3
    schedule: Literal["cosine", "one_cycle", "steps", "exponential", "constant"] = "cosine"
    weight_decay: float = 0.0
    clip: float | None = 1.0
    average: float = 0.03
    checks: int = 10
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.steps < 0 or self.checks < 1 or self.learning_rate <= 0:
            raise InputError(f"steps must be >= 0, checks >= 1 and learning_rate > 0: got {self}.")

    def rate(self, progress: float) -> float:
        """Return the learning rate after the fraction `progress` of the budget."""
        match self.schedule:
            case "cosine" | "one_cycle":
                warmup = 0.04 if self.schedule == "cosine" else 0.3
                cosine = 0.5 + 0.5 * math.cos(math.pi * max(0, progress - warmup) / (1 - warmup))
                factor = min(0.04 + progress / warmup, cosine)
            case "steps":
                factor = 0.1 ** ((progress >= 0.75) + (progress >= 0.9))
            case "exponential":
                factor = 0.01**progress
            case "constant":
                factor = 1.0
        return self.learning_rate * factor
