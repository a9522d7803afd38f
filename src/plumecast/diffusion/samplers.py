"""Samplers that step along given times, written against the signal-and-noise schedule.

Each takes the state x at `times[0]` and returns the state at `times[-1]`. Coefficients are plain
floats, so a step costs two or three tensor operations. Gradients flow unless the caller stops
them.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from plumecast.diffusion.core import Denoiser, Diffusion, Randn, State, Time, per_row
from plumecast.diffusion.guidance import Guided
from plumecast.diffusion.processes import Angle, Chain, Level
from plumecast.diffusion.timesteps import Times
from plumecast.errors import InputError


def ancestral(
    diffusion: Diffusion,
    denoiser: Denoiser,
    x: State,
    times: Times,
    randn: Randn,
    variance: Literal["posterior", "forward"] = "posterior",
) -> State:
    """DDPM sampling (Ho et al. 2020), with the posterior variance β̃ or the forward variance β.

    A `Guided` denoiser shifts each mean by that variance times wG. First order.
    """
    if variance not in ("posterior", "forward"):
        raise InputError(f"Unknown variance {variance!r}; choose 'posterior' or 'forward'.")
    for t, current, target in _iter_steps(diffusion, x, times):
        kept, added = target.transition_to(current)
        std = added * target.noise / current.noise if variance == "posterior" else added
        on_data = target.signal * (added / current.noise) ** 2
        on_state = kept * (target.noise / current.noise) ** 2
        output, guidance = (
            denoiser.parts(x, t) if isinstance(denoiser, Guided) else (denoiser(x, t), None)
        )
        x = _mix(diffusion, current, x, output, on_state=on_state, on_data=on_data)
        if guidance is not None:
            x.add_(guidance, alpha=std**2)
        x = _add_noise(diffusion, x, std if target.noise else 0.0, randn)
    return x


def ddim(
    diffusion: Diffusion, denoiser: Denoiser, x: State, times: Times, randn: Randn, eta: float = 0.0
) -> State:
    """DDIM (Song et al. 2021): deterministic at η = 0 and ancestral at η = 1. First order."""
    _require_eta(eta)
    for t, current, target in _iter_steps(diffusion, x, times):
        std = eta * target.transition_to(current).noise * target.noise / current.noise
        on_noise = math.sqrt(max(target.noise**2 - std**2, 0.0))
        x = _mix(diffusion, current, x, denoiser(x, t), on_data=target.signal, on_noise=on_noise)
        x = _add_noise(diffusion, x, std, randn)
    return x


def dpm_solver(
    diffusion: Diffusion, denoiser: Denoiser, x: State, times: Times, randn: Randn, eta: float = 0.0
) -> State:
    """DPM-Solver++ 2M (Lu et al. 2022): deterministic at η = 0, its SDE variant at η = 1.

    Second order with one call a step. The first step and a step to time 0 are first order.
    """
    _require_eta(eta)
    previous, previous_h = None, math.inf
    for t, current, target in _iter_steps(diffusion, x, times):
        data = _mix(diffusion, current, x, denoiser(x, t), on_data=1.0)
        if not target.noise:
            return data
        h = target.log_ratio - current.log_ratio
        estimate = data if previous is None else data.lerp(previous, -h / (2 * previous_h))
        x = x * (target.noise / current.noise * math.exp(-eta * h))
        x.add_(estimate, alpha=-target.signal * math.expm1(-(1 + eta) * h))
        x = _add_noise(diffusion, x, target.noise * math.sqrt(-math.expm1(-2 * eta * h)), randn)
        previous, previous_h = data, h
    return x


def warm_start(diffusion: Diffusion, denoiser: Denoiser, x: State, randn: Randn) -> State:
    """Add to a draw from the prior the signal that the process leaves at its end, for one call.

    Stochastic samplers correct a biased initial state, but deterministic ones propagate it.
    """
    process = diffusion.process
    t, end, _ = next(_iter_steps(diffusion, x, (process.end, 0)))
    # x̂_0 is correlated with x. Keeping half of x's noise, and redrawing the rest, makes the
    # variance correct to first order in the signal's fraction of it.
    kept = end.noise / process.prior_std / 2
    x = _mix(diffusion, end, x, denoiser(x, t), on_state=kept, on_data=end.signal)
    return _add_noise(diffusion, x, end.noise * math.sqrt(3) / 2, randn)


def angle_multistep(diffusion: Diffusion, denoiser: Denoiser, x: State, times: Times) -> State:
    """Integrate dx/dt = v along `Angle` by the two-step Adams–Bashforth rule.

    Second order with one call a step, and exactly the identity where v is zero.
    """
    if not isinstance(diffusion.process, Angle):
        raise InputError("angle_multistep needs the Angle process; use dpm_solver for others.")
    previous, previous_h = None, math.inf
    steps = _iter_steps(diffusion, x, times)
    for (t, current, _), (start, end) in zip(steps, pairwise(times), strict=True):
        v, h = denoiser(x, t).to(x.dtype), end - start
        if diffusion.prediction != "v":
            v = _mix(diffusion, current, x, v, on_data=-current.noise, on_noise=current.signal)
        x = x.add(v if previous is None else v.lerp(previous, -h / (2 * previous_h)), alpha=h)
        previous, previous_h = v, h
    return x


def euler_maruyama(
    diffusion: Diffusion, denoiser: Denoiser, x: State, times: Times, randn: Randn
) -> State:
    """Euler–Maruyama steps x ← x − (f − g²s)Δ + g√Δ z of the reverse SDE. First order."""
    steps = _iter_steps(diffusion, x, times)
    for (t, current, _), weights in zip(steps, _get_euler_weights(diffusion, times), strict=True):
        x = _take_score_step(diffusion, current, x, denoiser(x, t), *weights, randn)
    return x


def predictor_corrector(
    diffusion: Diffusion,
    denoiser: Denoiser,
    x: State,
    times: Times,
    randn: Randn,
    paths: int,
    predictor: Literal["reverse_diffusion", "euler_maruyama"] = "reverse_diffusion",
    corrections: int = 1,
    snr: float = 0.16,
) -> State:
    """At each time, Langevin corrections and then a predictor step (Song et al. 2021).

    A correction has size δ = 2α(snr ‖z‖/‖s‖)². The norms are averaged over each run of `paths`
    consecutive rows, which should be one window's paths, so that windows stay independent.
    """
    if predictor not in ("reverse_diffusion", "euler_maruyama"):
        raise InputError(
            f"Unknown predictor {predictor!r}; choose 'reverse_diffusion' or 'euler_maruyama'."
        )
    if paths < 1 or len(x) % paths:
        raise InputError(f"{len(x)} rows do not divide into windows of {paths} paths.")

    def get_norm(y: State) -> Tensor:
        return y.reshape(len(y) // paths, paths, -1).norm(dim=2).mean(1)

    steps = _iter_steps(diffusion, x, times)
    for (t, current, target), euler in zip(
        steps, _get_euler_weights(diffusion, times), strict=True
    ):
        kept, added = target.transition_to(current)
        for _ in range(corrections):
            score = _mix(diffusion, current, x, denoiser(x, t), on_noise=-1 / current.noise)
            z = randn()
            # An untrained network can output exactly zero, which gives no step size.
            ratio = (get_norm(z) / get_norm(diffusion.whiten(score))).nan_to_num(posinf=0)
            size = per_row((2 * (kept * snr * ratio) ** 2).repeat_interleave(paths), x)
            x = x + size * score + (2 * size).sqrt() * diffusion.colour(z)
        coefficients = euler if predictor == "euler_maruyama" else (2 - kept, added**2)
        x = _take_score_step(diffusion, current, x, denoiser(x, t), *coefficients, randn)
    return x


def _require_eta(eta: float) -> None:
    if not 0 <= eta <= 1:
        raise InputError(f"eta must lie between 0 and 1, not {eta}.")


def _iter_steps(
    diffusion: Diffusion, x: State, times: Times
) -> Iterator[tuple[Time, Level, Level]]:
    """For each step, the denoiser's time and the levels before and after."""
    process = diffusion.process
    if len(times) < 2 or not all(process.end >= a > b >= 0 for a, b in pairwise(times)):
        raise InputError(f"times must be two or more decreasing values in [0, {process.end}].")
    if isinstance(process, Chain) and any(k % 1 for k in times):
        raise InputError("times must be integers on a Chain; use even_times.")
    t = torch.tensor(times, dtype=diffusion.time_dtype(x), device=x.device)
    levels = process.levels(times)
    return zip(t.split(1), levels, levels[1:], strict=False)


def _mix(
    diffusion: Diffusion,
    level: Level,
    x: State,
    output: State,
    on_state: float = 0.0,
    on_data: float = 0.0,
    on_noise: float = 0.0,
) -> State:
    """on_state·x + on_data·x̂_0 + on_noise·ε̂ as a new tensor."""
    on_x, on_output = diffusion.weights(level.signal, level.noise, on_data, on_noise)
    return (x * (on_state + on_x)).add_(diffusion.coloured(output), alpha=on_output)


def _add_noise(diffusion: Diffusion, x: State, std: float, randn: Randn) -> State:
    """Add noise in place, drawing none if there is none to add."""
    return x.add_(diffusion.colour(randn()), alpha=std) if std else x


def _get_euler_weights(diffusion: Diffusion, times: Times) -> list[tuple[float, float]]:
    """For each step, the state's weight 1 − (f/x)Δ and the variance g²Δ."""
    process = diffusion.process
    if isinstance(process, Angle):
        raise InputError("Angle's drift is infinite at its end; use angle_multistep or dpm_solver.")
    t = torch.tensor(times, dtype=process.time_dtype)
    t, size = t[:-1], -t.diff()
    on_state, variance = 1 - process.drift(t) * size, process.variance_rate(t) * size
    return list(zip(on_state.tolist(), variance.tolist(), strict=True))


def _take_score_step(
    diffusion: Diffusion,
    level: Level,
    x: State,
    output: State,
    on_state: float,
    variance: float,
    randn: Randn,
) -> State:
    """on_state·x + variance·s + √variance·z."""
    x = _mix(diffusion, level, x, output, on_state=on_state, on_noise=-variance / level.noise)
    return _add_noise(diffusion, x, math.sqrt(variance), randn)
