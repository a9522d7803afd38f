"""Embeddings of the diffusion step and of time stamps."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Real
from torch import Tensor, nn


def compute_sinusoids(
    position: Real[Tensor, "*shape"], frequencies: Float[Tensor, " frequency"]
) -> Float[Tensor, "*shape twice"]:
    angles = position[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def time_embedding(times: Float[Tensor, "*shape"], width: int) -> Float[Tensor, "*shape width"]:
    """Return the Transformer's sinusoidal position encoding of real-valued `times`."""
    half = (width + 1) // 2
    frequencies = 1e-4 ** (torch.arange(half, device=times.device) / half)
    return compute_sinusoids(times, frequencies)[..., :width]


class StepEmbedding(nn.Module):
    """Sines and cosines of k − 1, through two linear maps with SiLU.

    The `count` frequencies run geometrically from 1 to 10 to the power `exponent`.
    """

    frequencies: Tensor

    def __init__(self, count: int, exponent: float, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, exponent, count))
        self.layers = nn.Sequential(
            nn.Linear(2 * count, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, step: Real[Tensor, " row"]) -> Float[Tensor, "row width"]:
        return self.layers(compute_sinusoids(step.float() - 1, self.frequencies))


class FourierEmbedding(nn.Module):
    """Sines and cosines at random normal frequencies, which are frozen and saved."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 2 * torch.pi * torch.randn(width // 2))

    def forward(self, position: Float[Tensor, " row"]) -> Float[Tensor, "row width"]:
        return compute_sinusoids(position.float(), self.frequencies)


def cache_by_time[T](function: Callable[[Tensor], T]) -> Callable[[Tensor], T]:
    """Memoise `function` by the sampler's time, for samplers that run repeatedly."""
    cache: dict[float, T] = {}

    def lookup(t: Real[Tensor, "1"]) -> T:
        key = t.item()
        if key not in cache:
            cache[key] = function(t)
        return cache[key]

    return lookup
