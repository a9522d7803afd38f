"""The state of one training stage: everything that a checkpoint needs to resume it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.swa_utils import get_ema_multi_avg_fn

from plumecast.training.config import Recipe

ExtraDecay = Callable[[], float]
MAX_LOSS_GROWTH = 1e3
#: AdamW's first moments, second moments and step counts, by their names in a checkpoint.
OPTIMIZER_PARTS = ("mean", "square", "count")


@dataclass
class TrainingProgress:
    step: int = 0
    best_step: int = 0
    best_loss: float | None = None
    first_loss: float | None = None
    stale_checks: int = 0
    recoveries: int = 0
    finished: bool = False
    log: list[dict[str, float | int | str | None]] = field(default_factory=list)


class TrainingState:
    """A network with its optimiser, its moving-average weights and its best weights so far."""

    def __init__(
        self, name: str, network: nn.Module, recipe: Recipe, steps: int, extra_decay: ExtraDecay
    ) -> None:
        self.name, self.steps = name, steps
        self.network, self.recipe, self.extra_decay = network, recipe, extra_decay
        self.progress = TrainingProgress()
        self.trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.parameters: list[Tensor] = list(self.trainable.values())
        self.averaged = [p.detach().clone() for p in self.parameters]
        self.best_weights = self._copy_weights()
        self.optimizer_state: dict[str, dict[str, Tensor]] = {part: {} for part in OPTIMIZER_PARTS}

    def apply_gradient(self, loss: Tensor, budget_fraction: float) -> bool:
        """Take an optimiser step. Return False instead if `loss` or its gradient is not finite."""
        progress, recipe = self.progress, self.recipe
        self.network.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, recipe.clip or 1e30, foreach=True)
        if not math.isfinite(norm.item() + loss.item()):
            return False
        if progress.first_loss is None:
            progress.first_loss = loss.item()
        learning_rate = recipe.rate(budget_fraction) * 0.25**progress.recoveries
        self._update_parameters(learning_rate, recipe.weight_decay + self.extra_decay())
        progress.step += 1
        decay = 1 - 1 / min(max(1.0, recipe.average * self.steps), 1 + progress.step / 10)
        get_ema_multi_avg_fn(decay)(self.averaged, self.parameters, None)
        return True

    def has_diverged(self, loss: float) -> bool:
        """Return True if a finite training `loss` is `MAX_LOSS_GROWTH` times the initial one."""
        return loss > MAX_LOSS_GROWTH * (1 + abs(self.progress.first_loss or 0))

    @torch.no_grad()
    def swap_averaged_weights(self) -> None:
        for index, parameter in enumerate(self.parameters):
            current = parameter.detach().clone()
            parameter.copy_(self.averaged[index])
            self.averaged[index] = current

    def record_validation_loss(self, loss: float | None) -> None:
        """Keep the current weights if `loss` is the lowest so far, or is None."""
        progress = self.progress
        if loss is None or progress.best_loss is None or loss < progress.best_loss:
            self.best_weights = self._copy_weights()
            progress.best_loss, progress.best_step, progress.stale_checks = loss, progress.step, 0
        else:
            progress.stale_checks += 1

    def roll_back(self) -> None:
        """Restore the best weights. Training continues at a quarter of the learning rate."""
        self.network.load_state_dict(self.best_weights)
        self.averaged = [p.detach().clone() for p in self.parameters]
        self.optimizer_state = {part: {} for part in OPTIMIZER_PARTS}
        self.progress.step, self.progress.stale_checks = self.progress.best_step, 0
        self.progress.recoveries += 1

    def export_tensors(self) -> dict[str, Tensor]:
        parts = {
            "best": self.best_weights,
            "live": self.network.state_dict(),
            "averaged": {str(index): tensor for index, tensor in enumerate(self.averaged)},
            **self.optimizer_state,
        }
        return {f"{part}/{key}": value for part, d in parts.items() for key, value in d.items()}

    def restore(self, progress: TrainingProgress, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            part, key = name.split("/", 1)
            parts.setdefault(part, {})[key] = tensor
        self.progress, self.best_weights = progress, parts["best"]
        self.network.load_state_dict(parts["live"])
        self.averaged = [parts["averaged"][str(i)].to(p) for i, p in enumerate(self.parameters)]
        for part, state in self.optimizer_state.items():
            for name, tensor in parts.get(part, {}).items():
                state[name] = tensor.to(self.trainable[name].device, copy=True)

    @torch.no_grad()
    def _update_parameters(self, learning_rate: float, weight_decay: float) -> None:
        """Use the functional AdamW: the class's constructor spends a second importing Dynamo."""
        means, squares, counts = self.optimizer_state.values()
        gradients = {name: p.grad for name, p in self.trainable.items() if p.grad is not None}
        for name in gradients.keys() - counts.keys():
            means[name], squares[name] = (torch.zeros_like(self.trainable[name]) for _ in range(2))
            counts[name] = torch.zeros((), device=gradients[name].device)
        for is_bias in (False, True):
            names = [name for name in gradients if name.endswith("bias") == is_bias]
            parts: tuple[Mapping[str, Tensor], ...] = self.trainable, gradients, means, squares
            parameters, grads, first, second = ([part[name] for name in names] for part in parts)
            adamw(
                parameters, grads, first, second, [], [counts[name] for name in names], fused=True,
                amsgrad=False, beta1=0.9, beta2=0.999, lr=learning_rate, eps=1e-8, maximize=False,
                weight_decay=0.0 if is_bias else weight_decay,
            )  # fmt: skip

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
