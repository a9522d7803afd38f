"""Guidance of a denoiser towards a condition c, in discrete or continuous time.

Each kind of guidance returns a denoiser, which any sampler accepts. Those that take gradients
work under `torch.no_grad`, but not under `torch.inference_mode`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from plumecast.diffusion.core import Denoiser, Diffusion, State, Time, per_row

#: ln p(c | x_t) for each row, with the condition c already bound.
LogProbability = Callable[[State, Time], Float[Tensor, " row"]]


@dataclass(frozen=True)
class Guided:
    """A denoiser whose score s is replaced by s + wG, where G = ∇ ln p(c | x_t).

    `evaluate` gives the unguided output and the log-probability together, so that they can share
    one pass through the network.
    """

    diffusion: Diffusion
    evaluate: Callable[[State, Time], tuple[State, Tensor]]
    strength: float

    def parts(self, x: State, t: Time) -> tuple[State, State]:
        """The unguided output and wG, the latter times Σ if the noise is correlated."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            output, log_probability = self.evaluate(x, t)
            (gradient,) = torch.autograd.grad(log_probability.sum(), x)
        if self.diffusion.covariance is not None:
            gradient = self.diffusion.covariance.multiply(gradient)
        return output.detach(), self.strength * gradient

    def __call__(self, x: State, t: Time) -> State:
        output, guidance = self.parts(x, t)
        signal, noise = self.diffusion.process.signal(t), self.diffusion.process.noise(t)
        # Pure noise is independent of c, and shifting x̂_0 there would divide zero by zero.
        data_shift = torch.where(signal > 1e-6, noise**2 / signal, 0)
        on_data, on_noise = per_row(data_shift, x), per_row(-noise, x)
        return output + self.diffusion.target(on_data * guidance, t, on_noise * guidance)


def auxiliary_guidance(
    diffusion: Diffusion, denoiser: Denoiser, log_probability: LogProbability, strength: float = 1.0
) -> Guided:
    """Guide with a classifier or regressor of noised data (Dhariwal and Nichol 2021)."""
    return Guided(
        diffusion, lambda x, t: (denoiser(x.detach(), t), log_probability(x, t)), strength
    )


def auxiliary_loss(
    diffusion: Diffusion, log_probability: LogProbability, x0: State, generator: torch.Generator
) -> Float[Tensor, ""]:
    """The loss that trains an auxiliary model: −ln p(c | x_t) over all noise levels."""
    t = diffusion.draw_times(x0, generator)
    noised = diffusion.diffuse(x0, t, diffusion.draw_noise(x0, generator))
    return -log_probability(noised, t).mean()


def self_guidance(
    diffusion: Diffusion,
    denoiser: Denoiser,
    loss: Callable[[State, Time], Tensor],
    strength: float = 1.0,
) -> Guided:
    """Guide with G = −∇ loss(x̂_0, t), through the denoiser (Kollovieh et al. 2023).

    The loss is summed, so it may return one value for each entry or row.
    """

    def evaluate(x: State, t: Time) -> tuple[State, Tensor]:
        output = denoiser(x, t)
        return output, -loss(diffusion.convert(output, x, t, "data"), t)

    return Guided(diffusion, evaluate, strength)


def classifier_free_guidance(
    conditional: Denoiser, unconditional: Denoiser, strength: float
) -> Denoiser:
    """ε̂_∅ + w(ε̂_c − ε̂_∅), which holds for every kind of prediction (Ho and Salimans 2022)."""
    return lambda x, t: torch.lerp(unconditional(x, t), conditional(x, t), strength)


def drop_condition(
    condition: Float[Tensor, "row ..."],
    probability: float,
    generator: torch.Generator,
    blank: Tensor | float = 0.0,
) -> Float[Tensor, "row ..."]:
    """Replace random rows of a condition by `blank`, to train for classifier-free guidance."""
    dropped = torch.rand(len(condition), generator=generator) < probability
    return torch.where(per_row(dropped, condition).bool(), blank, condition)
