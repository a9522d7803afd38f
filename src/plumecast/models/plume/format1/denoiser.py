"""The diffusion that transports the Gaussian copula's scores to non-Gaussian ones."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from plumecast.copula.marginals import Marginals
from plumecast.diffusion import Angle, Denoiser, Diffusion, angle_multistep, angle_times

DIFFUSION = Diffusion(Angle(), "v")
WIDTH = 128
# Rows per network call, chosen so that the activations fit in the CPU cache.
ROW_BATCH_SIZE = 4096


def build_condition(marginals: Marginals, horizon: int) -> Float[Tensor, "window condition"]:
    """Return each step's median, spread, skew and distance from the lower bound."""
    scores = torch.tensor([[[-1.2, 0.0, 1.2]]]).to(marginals.knots)
    low, median, high = marginals.interpolate(scores).unbind(-1)
    spread = (high - low).clamp(min=1e-6)
    mean_spread = spread.mean(dim=1, keepdim=True)
    floor = marginals.scale_values(marginals.bounds.lower[:, None])
    location = ((median - median.mean(dim=1, keepdim=True)) / mean_spread).asinh()
    skew = 2 * (high + low - 2 * median) / spread
    floor_distance = ((floor - median) / spread).clamp(-2, 2) / 2 + 1
    parts = torch.stack([location, (spread / mean_spread + 0.05).log(), skew, floor_distance], 1)
    return functional.pad(parts, (0, horizon - parts.shape[-1]), mode="replicate").flatten(1)


class ScoreDenoiser(nn.Module):
    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.condition = nn.Sequential(
            nn.Linear(4 * horizon, 32), nn.SiLU(), nn.Linear(32, 2 * WIDTH)
        )
        self.angle = nn.Sequential(nn.Linear(8, 32), nn.SiLU(), nn.Linear(32, 3 * WIDTH + 1))
        self.enter = nn.Linear(horizon, WIDTH, bias=False)
        self.middle = nn.Linear(WIDTH, WIDTH, bias=False)
        self.leave = nn.Linear(WIDTH, horizon)
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.bias)

    def bind_condition(self, condition: Float[Tensor, "window condition"]) -> Denoiser:
        """Return a denoiser of states [window, draw, step], with `condition` encoded once."""
        first, second = self.condition(condition)[:, None].chunk(2, dim=-1)

        def denoise(x: Tensor, t: Tensor) -> Tensor:
            angles = t[:, None, None] * torch.arange(1, 5, device=t.device)
            embedding = self.angle(torch.cat([angles.sin(), angles.cos()], -1))
            gain, shift, second_shift, size = embedding.split(WIDTH, -1)
            hidden = functional.silu(torch.addcmul(first + shift, self.enter(x), 1 + gain))
            hidden = hidden + functional.silu(self.middle(hidden).add_(second + second_shift))
            return self.leave(hidden) * (1 + size)

        return denoise

    def transport(
        self,
        noise: Float[Tensor, "window draw step"],
        condition: Float[Tensor, "window condition"],
        calls: int,
    ) -> Float[Tensor, "window draw step"]:
        size = math.ceil(ROW_BATCH_SIZE / noise.shape[1])
        denoisers, times = map(self.bind_condition, condition.split(size)), angle_times(calls)
        pairs = zip(denoisers, noise.split(size), strict=True)
        return torch.cat([angle_multistep(DIFFUSION, *pair, times) for pair in pairs])
