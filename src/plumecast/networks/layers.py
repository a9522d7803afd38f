"""Small layers and initialisations."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn


def init_kaiming(layer: nn.Linear) -> nn.Linear:
    nn.init.kaiming_normal_(layer.weight)
    return layer


def init_zeros(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def gate(x: Float[Tensor, "*cell twice"]) -> Float[Tensor, "*cell channel"]:
    """The sigmoid of one half of the channels times the tanh of the other."""
    # tanh(u) = 2 sigmoid(2u) − 1, and one sigmoid of the whole is several times faster on a CPU.
    doubling = x.new_tensor([1.0, 2.0]).repeat_interleave(x.shape[-1] // 2)
    gate_value, value = (x * doubling).sigmoid().chunk(2, dim=-1)
    return gate_value * (2 * value - 1)


def add_shared(
    x: Float[Tensor, "row ..."], shared: Float[Tensor, "window ..."]
) -> Float[Tensor, "row ..."]:
    """Add each window's `shared` term to all its paths by broadcasting."""
    return (x.unflatten(0, (len(shared), -1)) + shared[:, None]).flatten(0, 1)


class Convolution(nn.Module):
    """A convolution of width 3 along each of `dims`, as one matrix product.

    It preserves any length, with circular padding on the `circular` dims and zero padding on the
    others.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        dims: Sequence[int] = (-2,),
        dilation: int = 1,
        circular: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.dims, self.dilation, self.circular = dims, dilation, circular
        self.linear = nn.Linear(inputs * 3 ** len(dims), outputs)

    def forward(self, x: Float[Tensor, "*cell input"]) -> Float[Tensor, "*cell output"]:
        for dim in self.dims:
            before, after = (
                self._shift(x, dim, offset) for offset in (self.dilation, -self.dilation)
            )
            x = torch.cat([before, x, after], dim=-1)
        return self.linear(x)

    def _shift(self, x: Tensor, dim: int, offset: int) -> Tensor:
        if dim in self.circular:
            return x.roll(offset, dim)
        offset = max(-x.shape[dim], min(offset, x.shape[dim]))
        return nn.functional.pad(x, [0, 0] * (-dim - 1) + [offset, -offset])
