"""The probability-flow ODE: deterministic sampling and exact likelihood (Song et al. 2021)."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor

from plumecast.diffusion.core import Denoiser, Diffusion, Randn, State
from plumecast.diffusion.processes import Continuous
from plumecast.diffusion.timesteps import Times
from plumecast.errors import InputError, TrainingError


def flow_velocity(diffusion: Diffusion, denoiser: Denoiser, x: State, time: float) -> State:
    """dx/dt = f − ½g²s, computed as signal′·x̂_0 + noise′·ε̂."""
    process = _require_continuous(diffusion)
    t = torch.tensor([time], dtype=torch.float64)
    schedule = process.signal(t), process.noise(t), *process.rates(t)
    on_state, on_output = diffusion.weights(*map(float, schedule))
    output = denoiser(x, t.to(x.device, diffusion.time_dtype(x)))
    return (x * on_state).add_(diffusion.coloured(output), alpha=on_output)


def rk4(diffusion: Diffusion, denoiser: Denoiser, x: State, times: Times) -> State:
    """Classical Runge–Kutta steps between positive times. Fourth order with four calls a step."""
    if min(times) <= 0:
        raise InputError("The ODE is singular at time 0; leave it out with times[:-1].")
    for start, end in pairwise(times):
        h, middle = end - start, (start + end) / 2
        k1 = flow_velocity(diffusion, denoiser, x, start)
        k2 = flow_velocity(diffusion, denoiser, x.add(k1, alpha=h / 2), middle)
        k3 = flow_velocity(diffusion, denoiser, x.add(k2, alpha=h / 2), middle)
        k4 = flow_velocity(diffusion, denoiser, x.add(k3, alpha=h), end)
        x = x.add(k1 + 2 * (k2 + k3) + k4, alpha=h / 6)
    return x


def adaptive_ode(
    diffusion: Diffusion, denoiser: Denoiser, x: State, tolerance: float = 1e-5
) -> State:
    """Solve from the process's end to its `stop` by Dormand–Prince 5(4).

    Rows share their steps, so a row depends on its batch, but only to within the tolerance.
    """
    process = _require_continuous(diffusion)

    def field(time: float, y: State) -> State:
        return flow_velocity(diffusion, denoiser, y, time)

    return _solve(field, x, process.end, process.stop, tolerance)


@torch.no_grad()
def log_likelihood(
    diffusion: Diffusion,
    denoiser: Denoiser,
    x0: State,
    *,
    randn: Randn | None = None,
    probes: int = 1,
    tolerance: float = 1e-5,
) -> Float[Tensor, " row"]:
    """ln p(x_0) of each row under the ODE, in nats. The denoiser must not mix rows.

    The divergence is exact, at one backward pass for each entry of a row. Given `randn`, it is
    Hutchinson's unbiased estimate from `probes` sign vectors. For a density in the original units,
    take ln(scale) off once for each scaled entry.
    """
    process = _require_continuous(diffusion)
    if probes < 1:
        raise InputError(f"probes must be at least 1: got {probes}.")
    rows, size = len(x0), x0[0].numel()
    vectors: Iterable[Tensor]
    if randn is None:
        vectors = torch.eye(size, dtype=x0.dtype, device=x0.device)[:, None].expand(-1, rows, -1)
    else:
        vectors = [randn().sign().reshape(rows, size) / math.sqrt(probes) for _ in range(probes)]

    def field(time: float, joined: Float[Tensor, "row entry"]) -> Float[Tensor, "row entry"]:
        divergence = joined.new_zeros(rows, 1)
        with torch.enable_grad():
            x = joined[:, :-1].clone().requires_grad_()
            velocity = flow_velocity(diffusion, denoiser, x.reshape(x0.shape), time).reshape_as(x)
            for u in vectors:
                (product,) = torch.autograd.grad(velocity, x, u, retain_graph=True)
                divergence += (product * u).sum(1, keepdim=True)
        return torch.cat([velocity.detach(), divergence], dim=1)

    joined = torch.cat([x0.reshape(rows, size), x0.new_zeros(rows, 1)], dim=1)
    joined = _solve(field, joined, process.start, process.end, tolerance)
    return _compute_log_prior(diffusion, joined[:, :-1].reshape(x0.shape)) + joined[:, -1]


def _compute_log_prior(diffusion: Diffusion, x: State) -> Float[Tensor, " row"]:
    prior = torch.distributions.Normal(0.0, diffusion.process.prior_std)
    density = prior.log_prob(diffusion.whiten(x)).reshape(len(x), -1).sum(1)
    if diffusion.covariance is None:
        return density
    return density - diffusion.covariance.log_determinant(x)


def _solve(
    field: Callable[[float, State], State], x: State, start: float, end: float, tolerance: float
) -> State:
    # Imported here because it loads scipy.integrate, which slows every start-up.
    from torchdiffeq import odeint

    def evaluate_finite(t: Tensor, y: State) -> State:
        slope = field(t.item(), y)
        if not slope.isfinite().all():
            raise TrainingError(f"The ODE's velocity is not finite at time {t.item():.3g}.")
        return slope

    span = torch.tensor([start, end], dtype=torch.float64, device=x.device)
    options = {
        # The solver would otherwise probe and step past the ends, where the schedule is undefined.
        "first_step": min(start, abs(end - start)) / 100,
        "step_t": span[1:],
        # Hold every row to the tolerance, not just their average.
        "norm": lambda error: error.reshape(len(x), -1).square().mean(1).max().sqrt(),
    }
    path = odeint(
        evaluate_finite, x, span, rtol=tolerance, atol=tolerance, method="dopri5", options=options
    )
    return path[-1]


def _require_continuous(diffusion: Diffusion) -> Continuous:
    if not isinstance(diffusion.process, Continuous):
        raise InputError("The ODE needs continuous time; on a chain, use ddim or dpm_solver.")
    return diffusion.process
