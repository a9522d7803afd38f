"""Flow matching from any source distribution (Lipman et al. 2023, Tong et al. 2024).

Time runs from the data x_0 at 0 to a source draw x_1 at 1. A velocity field has a denoiser's
signature, and predicts dx/dt.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, get_args

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from plumecast.diffusion.core import Denoiser, State, Time, per_row
from plumecast.errors import InputError

FlowSolver = Literal["multistep", "euler"]


@dataclass(frozen=True)
class FlowMatching:
    """The path x_t = (1 − t) x_0 + t x_1 + σ_t ε, whose σ_t is linear in t.

    `data_noise` is σ_0 and `source_noise` is σ_1. With both zero this is rectified flow.
    """

    data_noise: float = 0.0
    source_noise: float = 0.0

    def __post_init__(self) -> None:
        if not (self.data_noise >= 0 and self.source_noise >= 0):
            raise InputError(f"data_noise and source_noise must be at least 0: got {self}.")

    def noise(self, t: Time) -> Time:
        """σ_t."""
        return self.data_noise + t * (self.source_noise - self.data_noise)

    def interpolate(self, x0: State, x1: State, t: Time, noise: State) -> State:
        """x_t, for standard normal `noise`."""
        return x0.lerp(x1, per_row(t, x0)) + per_row(self.noise(t), x0) * noise

    def target(self, x0: State, x1: State, noise: State) -> State:
        """The time derivative of `interpolate`, x_1 − x_0 + (σ_1 − σ_0)ε."""
        return x1 - x0 + (self.source_noise - self.data_noise) * noise

    def start(self, x1: State, noise: State) -> State:
        """The state at time 1, from which sampling starts."""
        return x1 + self.source_noise * noise

    def estimate_data(self, x: State, t: Time, velocity: State) -> State:
        """x̂_0 = x_t − t v̂."""
        return x - per_row(t, x) * velocity

    def loss(
        self,
        field: Denoiser,
        x0: State,
        x1: State,
        generator: torch.Generator,
        *,
        mask: Bool[Tensor, "#row ..."] | None = None,
    ) -> Float[Tensor, ""]:
        """The mean squared velocity error where `mask` is true, at one uniform time for each row.

        Rows of `x0` and `x1` are paired in order. Outside `mask`, `x1` replaces a NaN of `x0`.
        """
        mask = torch.ones_like(x0, dtype=torch.bool) if mask is None else mask.expand_as(x0)
        x0 = x1.where(x0.isnan() & ~mask, x0)
        t = torch.rand(len(x0), generator=generator, dtype=x0.dtype).to(x0.device)
        noise = torch.randn(x0.shape, generator=generator, dtype=x0.dtype).to(x0.device)
        error = field(self.interpolate(x0, x1, t, noise), t) - self.target(x0, x1, noise)
        return error.square().where(mask, 0).sum() / mask.sum().clamp(min=1)

    def guide(self, field: Denoiser, loss: Callable[[State], Tensor], strength: float) -> Denoiser:
        """Return v̂ + w(σ_1 − σ_0)σ_t ∇ loss(x̂_0), differentiated through `field`.

        The loss is summed. Guidance vanishes unless `source_noise` exceeds `data_noise`.
        """

        def guided_field(x: State, t: Time) -> State:
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                velocity = field(x, t)
                (gradient,) = torch.autograd.grad(loss(self.estimate_data(x, t, velocity)).sum(), x)
            weight = strength * (self.source_noise - self.data_noise) * self.noise(t)
            return velocity.detach() + per_row(weight, x) * gradient

        return guided_field


def integrate_flow(
    field: Denoiser, x: State, steps: int, solver: FlowSolver = "multistep"
) -> State:
    """Integrate dx/dt = `field` from time 1 to 0, with one call a step. Gradients flow.

    "euler" takes equal first-order steps. "multistep" is the two-step Adams–Bashforth rule, with
    shorter steps near the data, where the field of a narrow distribution changes fastest.
    """
    if solver not in get_args(FlowSolver):
        raise InputError(f"Unknown solver {solver!r}; choose from {get_args(FlowSolver)}.")
    if steps < 1:
        raise InputError(f"steps must be at least 1: got {steps}.")
    exponent = 1.0 if solver == "euler" else 1.25
    times = [(remaining / steps) ** exponent for remaining in range(steps, -1, -1)]
    previous, previous_h = None, 1.0
    for t, (start, end) in zip(x.new_tensor(times[:-1]).split(1), pairwise(times), strict=True):
        v, h = field(x, t), end - start
        x = x.add(v if previous is None else v.lerp(previous, -h / (2 * previous_h)), alpha=h)
        if solver == "multistep":
            previous, previous_h = v, h
    return x


def pair_by_optimal_transport(x0: State, x1: State) -> State:
    """Reorder the rows of `x1` to minimise their total squared distance to those of `x0`."""
    # Imported here because scipy.optimize slows every start-up.
    from scipy.optimize import linear_sum_assignment

    # Squared norms sum to the same total under every permutation, so only products matter.
    products = x0.detach().flatten(1).double() @ x1.detach().flatten(1).double().T
    _, order = linear_sum_assignment(products.nan_to_num().cpu().numpy(), maximize=True)
    return x1[torch.from_numpy(order).to(x1.device)]
