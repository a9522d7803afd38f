"""The gated residual stack of WaveNet and DiffWave, on which most of the denoisers are built."""

import math
from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor, nn

from plumecast.networks.layers import add_shared, gate, init_kaiming


class GatedStack(nn.Module):
    """Each block adds the step embedding, mixes cells, adds the condition and applies a gate.

    A mixer maps `channels` to twice as many, and is the part that differs between models.
    `activation` follows each block's output projection. The condition and the step are projected
    outside `forward`, so that a sampler projects them once.
    """

    def __init__(
        self,
        mixers: Sequence[nn.Module],
        channels: int,
        step_width: int,
        condition_width: int,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.mixers = nn.ModuleList(mixers)
        self.step = nn.Linear(step_width, len(mixers) * channels)
        self.conditions = nn.ModuleList(
            init_kaiming(nn.Linear(condition_width, 2 * channels)) for _ in mixers
        )
        self.skips = nn.ModuleList(init_kaiming(nn.Linear(channels, channels)) for _ in mixers)
        # The last block's residual output is unused.
        self.residuals = nn.ModuleList(
            init_kaiming(nn.Linear(channels, channels)) for _ in mixers[1:]
        )
        self.activation = activation or nn.Identity()

    def project_condition(
        self, condition: Float[Tensor, "window *cell condition"]
    ) -> list[Float[Tensor, "window *cell twice"]]:
        return [layer(condition) for layer in self.conditions]

    def project_step(
        self, embedding: Float[Tensor, "#row width"]
    ) -> Sequence[Float[Tensor, "#row channel"]]:
        return self.step(embedding).chunk(len(self.mixers), dim=-1)

    def forward(
        self,
        x: Float[Tensor, "row *cell channel"],
        steps: Sequence[Tensor],
        conditions: Sequence[Tensor],
        extras: Sequence[object] | None = None,
    ) -> Float[Tensor, "row *cell channel"]:
        """Return the scaled sum of skip outputs. `extras` holds each mixer's second argument."""
        skips = []
        for block, mixer in enumerate(self.mixers):
            stepped = x + steps[block].unflatten(0, [-1] + [1] * (x.ndim - 2))
            mixed = mixer(stepped) if extras is None else mixer(stepped, extras[block])
            gated = gate(add_shared(mixed, conditions[block]))
            skips.append(self.activation(self.skips[block](gated)))
            if block < len(self.residuals):
                x = (x + self.activation(self.residuals[block](gated))) * math.sqrt(0.5)
        return sum(skips[1:], skips[0]) / math.sqrt(len(skips))
