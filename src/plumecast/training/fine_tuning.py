"""Fine-tuning: fewer steps at a lower learning rate, never raising the validation loss."""

import math
from dataclasses import replace
from typing import Any

from torch import nn

from plumecast.training.config import Recipe
from plumecast.training.loop import Loss, Trainer
from plumecast.training.state import TrainingState

STEP_FRACTION = 0.1
LEARNING_RATE_FACTOR = 0.1
VALIDATION_COUNT = 3


class FineTuningTrainer(Trainer):
    def count_steps(self, recipe: Recipe, share: float = 1.0) -> int:
        return super().count_steps(
            replace(recipe, steps=math.ceil(STEP_FRACTION * recipe.steps)), share
        )

    def train(
        self, name: str, network: nn.Module, recipe: Recipe, *args: Any, **kwargs: Any
    ) -> None:
        reduced = replace(
            recipe,
            learning_rate=LEARNING_RATE_FACTOR * recipe.learning_rate,
            schedule="cosine",
            checks=VALIDATION_COUNT,
        )
        super().train(name, network, reduced, *args, **kwargs)

    def _run_stage(
        self, state: TrainingState, loss: Loss, held_out: Loss | None, share: float
    ) -> None:
        if held_out is not None:
            # The initial weights are the baseline of validation.
            self._validate(state, held_out, [math.nan])
        super()._run_stage(state, loss, held_out, share)
