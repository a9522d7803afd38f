"""The residual stack of S4 layers that TSDiff and TSFlow share."""

from collections.abc import Callable
from typing import Protocol

from jaxtyping import Float
from torch import Tensor, nn

from plumecast.networks.embeddings import StepEmbedding
from plumecast.networks.layers import add_shared, init_zeros
from plumecast.networks.s4 import S4

Bound = Callable[[Float[Tensor, "row input step"], Tensor], Float[Tensor, "row output step"]]


class S4StackSettings(Protocol):
    @property
    def channels(self) -> int: ...
    @property
    def blocks(self) -> int: ...
    @property
    def state(self) -> int: ...
    @property
    def intervals(self) -> tuple[float, float]: ...
    @property
    def smooth_steps(self) -> bool: ...


class S4Stack(nn.Module):
    """Residual blocks of one S4 layer each, over `length` steps.

    Each block adds its own projection of the `features` before its gate and, with `reads_inputs`,
    one of the inputs. The step embedding has `frequency_count` frequencies, by default `channels`.
    """

    def __init__(
        self,
        s: S4StackSettings,
        length: int,
        inputs: int,
        outputs: int,
        features: int,
        *,
        frequency_count: int | None = None,
        reads_inputs: bool = False,
    ) -> None:
        super().__init__()
        width, blocks = s.channels, range(s.blocks)
        self.input = nn.Linear(inputs, width)
        self.embedding = StepEmbedding(
            frequency_count or width, -2 if s.smooth_steps else -4, width
        )
        self.steps = nn.Linear(width, s.blocks * width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in blocks)
        self.layers = nn.ModuleList(S4(width, s.state, length, s.intervals) for _ in blocks)
        self.features = nn.ModuleList(nn.Linear(features, width) for _ in blocks if features)
        self.input_features = nn.ModuleList(
            nn.Linear(inputs, width, bias=False) for _ in blocks if reads_inputs
        )
        self.skips = nn.ModuleList(nn.Linear(width, width) for _ in blocks)
        # The last block's residual output is unused.
        self.residuals = nn.ModuleList(nn.Linear(width, width) for _ in blocks[1:])
        self.output = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), init_zeros(nn.Linear(width, outputs))
        )

    def bind(self, features: Float[Tensor, "window step feature"] | None = None) -> Bound:
        """Builds the kernels and projects the features, once for all calls."""
        filters = [layer.prepare() for layer in self.layers if isinstance(layer, S4)]
        conditions = [project(features) for project in self.features]

        def network(inputs: Tensor, t: Tensor) -> Tensor:
            inputs = inputs.mT.contiguous()
            x, skips = self.input(inputs).relu(), []
            steps = self.steps(self.embedding(t))[:, None].chunk(len(filters), dim=-1)
            for block, layer in enumerate(self.layers):
                u = x + steps[block]
                u = u + layer(self.norms[block](u), filters[block])
                if conditions:
                    u = add_shared(u, conditions[block])
                if self.input_features:
                    u = u + self.input_features[block](inputs)
                gated = u.tanh() * u.sigmoid()
                skips.append(self.skips[block](gated))
                if block < len(self.residuals):
                    x = x + self.residuals[block](gated)
            return self.output(sum(skips[1:], skips[0])).mT

        return network
