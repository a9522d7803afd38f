"""History and target are noised together, and a hierarchical autoencoder maps one to the other.

There is no reverse chain: one gradient step on a learned energy denoises the forecast.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.diffusion import Chain, Diffusion, per_row
from plumecast.errors import InputError
from plumecast.models.base import Supports, Task
from plumecast.models.parts import Batch, Feed, WindowSettings
from plumecast.models.parts.batch import Shape
from plumecast.models.parts.correlation import ErrorCorrelation
from plumecast.models.parts.location_scale import (
    Cells,
    LocationScale,
    LocationScaleNetwork,
    masked_mean,
)
from plumecast.models.parts.model import Noise, Paths, SamplerChoice, WindowModel
from plumecast.models.parts.scaling import LIMIT
from plumecast.models.parts.settings import PAPER_WINDOWS
from plumecast.models.published.d3vae.network import Autoencoder, Energy, Image, Normal
from plumecast.models.registry import register
from plumecast.networks import Convolution, time_embedding
from plumecast.training import Trainer

# The total correlation is estimated at this many random positions of each latent image.
POSITION_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class D3VAE(WindowSettings):
    """Adds the coupled diffusion, the networks and the weights of the loss.

    Attributes
    ----------
    diffusion_steps, beta_end, omega
        The history's β rises evenly from 0 to `beta_end`, and the target's is `omega` times that.
    guess_steps
        Updates of the location-scale network, whose residuals the decoder models. None omits it.
    embedding, width, layers, dropout
        The embedding and the GRU, which side by side form the image.
    channels, latents
        The channels of the autoencoder at full resolution, and of each latent.
    energy_widths, energy_step
        The energy's first convolution and its blocks, and σ₀².
    clean
        Whether the energy cleans the decoder's mean or its draws, which pulls them together.
    correlated
        Whether the decoder's noise is correlated like its training errors.
    draw_weight, correlation_weight, prior_weight
        Of the squared error of a draw, which rewards narrow intervals, of the latents' total
        correlation, and of their divergence from the standard normal.
    """

    diffusion_steps: int = 100
    beta_end: float = 0.01
    omega: float = 0.1
    guess_steps: int | None = 1500
    embedding: int = 8
    width: int = 8
    layers: int = 1
    dropout: float = 0.0
    channels: int = 4
    latents: int = 4
    energy_widths: tuple[int, ...] = (4, 4)
    energy_step: float = 0.01
    clean: Literal["mean", "draws"] = "mean"
    correlated: bool = True
    draw_weight: float = 0.0
    correlation_weight: float = 0.01
    prior_weight: float = 0.01
    steps: int = 500
    batch: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.omega <= 1 and 0 < self.beta_end < 1 and self.diffusion_steps > 1):
            raise InputError(
                "omega must be in (0, 1], beta_end in (0, 1) and diffusion_steps above 1: "
                f"got {self.omega}, {self.beta_end} and {self.diffusion_steps}."
            )
        if min(self.energy_widths, default=0) < 1:
            raise InputError(f"energy_widths must be one or more sizes: got {self.energy_widths}.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes, and the budget for ETTh1."""
        image = {"embedding": 64, "width": 128, "layers": 2, "dropout": 0.1, "guess_steps": None}
        network = {"channels": 32, "latents": 8, "correlated": False, "draw_weight": 1.0}
        energy = {"energy_widths": (64, 128, 128, 256, 256, 512, 512), "energy_step": 1e-3}
        budget = {"steps": 740, "batch": 16, "schedule": "exponential", "weight_decay": 0.0}
        rest = {"clip": 1.0, "scaling": "global", "clean": "draws"}
        return cls(**{**PAPER_WINDOWS, **image, **network, **energy, **budget, **rest, **changes})


class CoupledDiffusion:
    """Noises history and target at the same step, the target with β scaled by `omega`."""

    def __init__(self, steps: int, beta_end: float, omega: float) -> None:
        self.history, self.target, self._weights = (
            Diffusion(Chain.linear(steps, 0, factor * beta_end)) for factor in (1, omega, 0.5)
        )

    def __call__(
        self, history: Tensor, target: Cells, k: Int[Tensor, " window"], generator: torch.Generator
    ) -> tuple[Tensor, Cells]:
        return (
            self.history.diffuse(history, k, self.history.draw_noise(history, generator)),
            self.target.diffuse(target, k, self.target.draw_noise(target, generator)),
        )

    def weight(self, k: Int[Tensor, " window"]) -> Float[Tensor, " window"]:
        """1 − Π(1 − β/2), the weight of the energy's loss."""
        return self._weights.process.noise(k).square()


def estimate_total_correlation(
    distribution: Normal, z: Float[Tensor, "row factor position"]
) -> Float[Tensor, ""]:
    """KL(q(z) ‖ Π q(z_factor)), averaged over positions; q is the mixture of all rows."""
    pairs = -distribution.compute_negative_log_likelihood(z[:, None])
    joint = pairs.sum(2).logsumexp(1) - math.log(len(z))
    marginals = pairs.logsumexp(1) - math.log(len(z))
    return (joint - marginals.sum(1)).mean()


class ImageEmbedding(nn.Module):
    """The history's embedding beside a GRU's states, stretched to a row for each future step."""

    def __init__(self, settings: D3VAE, shape: Shape, slots: int, horizon_width: int) -> None:
        super().__init__()
        s = settings
        self.values = Convolution(slots, s.embedding, circular=(-2,))
        covariate_width = 2 * len(shape.calendar) + slots * shape.columns
        self.beside = nn.Linear(covariate_width, s.embedding) if covariate_width else None
        self.dropout = nn.Dropout(s.dropout)
        self.recurrent = nn.GRU(s.embedding, s.width, s.layers, batch_first=True)
        same_length = shape.context == shape.horizon
        self.stretch = nn.Identity() if same_length else nn.Linear(shape.context, shape.horizon)
        self.ahead = nn.Linear(horizon_width, s.embedding + s.width) if horizon_width else None

    def forward(
        self, history: Float[Tensor, "window slot context"], batch: Batch, estimate: LocationScale
    ) -> Float[Tensor, "window horizon width"]:
        context = history.shape[-1]
        x = self.values(history.mT)
        x = x + time_embedding(torch.arange(context, device=x.device).float(), x.shape[-1])
        if self.beside:
            columns = batch.columns[:, :, :context].transpose(1, 2).flatten(2)
            x = x + self.beside(torch.cat([batch.calendar[:, 0, :context], columns], dim=-1))
        x = self.dropout(x)
        image = self.stretch(torch.cat([self.recurrent(x)[0], x], dim=-1).mT).mT
        return image + self.ahead(estimate.inputs) if self.ahead else image


@register("d3vae", D3VAE)
class D3VAEModel(WindowModel[D3VAE]):
    """An autoencoder trained on diffused windows, whose forecast an energy cleans in one step."""

    supports = Supports(known=True, static=True, groups=True)

    def __init__(self, settings: D3VAE, task: Task) -> None:
        super().__init__(settings, task)
        s, shape, slots = settings, self.shape, self.slots
        self.coupled = CoupledDiffusion(s.diffusion_steps, s.beta_end, s.omega)
        self.guess = LocationScaleNetwork(shape, len(task.variables), s.guess_steps)
        self.picture = ImageEmbedding(s, shape, slots, slots * self.guess.outputs)
        size = task.horizon, s.embedding + s.width
        self.autoencoder = Autoencoder(size, s.channels, s.latents, slots)
        self.energy = Energy(slots * task.horizon, s.energy_widths, s.energy_step)
        self.correlation = ErrorCorrelation(slots, task.horizon)

    def usual_context(self) -> int:
        return min(max(self.task.horizon, 16), 96) if self.settings.hints else self.task.horizon

    @property
    def window_cells(self) -> int:
        return self.task.horizon * (6 + self.slots // 2)

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        self.guess.fit(feed, trainer, share=0.3)
        network = nn.ModuleList([self.picture, self.autoencoder, self.energy])
        losses = feed.losses(self.loss, self._forecast_loss)
        share = 0.7 if self.guess.enabled else 1
        trainer.train("autoencoder", network, self.recipe, *losses, share=share)
        if self.settings.correlated:
            self.correlation.fit(
                feed, trainer, lambda *args: Normal.standardise(*self._predict(*args))
            )

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        s, context, target_mask = self.settings, self.shape.context, batch.wanted
        estimate = self.guess.estimate(batch)
        truth = estimate.standardise(batch)
        k = self.coupled.history.draw_times(truth, generator)
        history, target = self.coupled(batch.history[..., -context:], truth, k, generator)
        image = self.picture(history * batch.seen[..., -context:], batch, estimate)
        randn = partial(self.coupled.target.draw_noise, generator=generator)
        distribution, latents = self.autoencoder(image, randn)
        drawn = distribution.draw(randn(truth))
        cleaned = self.energy.clean(drawn if s.clean == "draws" else distribution.mean)
        # The likelihood and the energy's loss are summed over the horizon.
        summed = 0.5 * distribution.compute_negative_log_likelihood(target)
        summed = summed + per_row(self.coupled.weight(k), truth) * (cleaned - truth).square()
        cells = self.task.horizon * summed + s.draw_weight * (drawn - target).square()
        penalties = [self._compute_latent_penalty(latent, z, generator) for latent, z in latents]
        return masked_mean(cells, target_mask) + torch.stack(penalties).sum()

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        def randn(like: Tensor) -> Tensor:
            count = like[0].numel()
            return noise.normal(-(-count // self.slots)).flatten(1)[:, :count].reshape(like.shape)

        estimate = self.guess.estimate(batch)
        image = self.picture(batch.history[..., -self.shape.context :], batch, estimate)
        distribution, _ = self.autoencoder(image, randn, noise.paths)
        z = self.correlation(noise.normal(self.task.horizon))
        if self.settings.clean == "draws":
            errors = self.energy.clean(distribution.draw(z))
        else:
            errors = Normal(self.energy.clean(distribution.mean), distribution.log_scale).draw(z)
        return estimate.unstandardise(errors.clamp(-LIMIT, LIMIT))

    def _compute_latent_penalty(
        self, distribution: Normal, z: Image, generator: torch.Generator
    ) -> Float[Tensor, ""]:
        positions = torch.randperm(z[0, 0].numel(), generator=generator)[:POSITION_COUNT]
        mean, log_scale, z = (
            x.flatten(2)[..., positions] for x in (distribution.mean, distribution.log_scale, z)
        )
        dependence, s = estimate_total_correlation(Normal(mean, log_scale), z), self.settings
        divergence = distribution.compute_kl_divergence().mean()
        return s.correlation_weight * dependence + s.prior_weight * divergence

    def _predict(self, batch: Batch, generator: torch.Generator) -> tuple[Normal, Cells]:
        """Return the distribution around the denoised mean, and the standardised truth."""
        estimate = self.guess.estimate(batch)
        image = self.picture(batch.history[..., -self.shape.context :], batch, estimate)
        randn = partial(self.coupled.target.draw_noise, generator=generator)
        distribution, _ = self.autoencoder(image, randn)
        mean = self.energy.clean(distribution.mean)
        return Normal(mean, distribution.log_scale), estimate.standardise(batch)

    def _forecast_loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        distribution, truth = self._predict(batch, generator)
        return masked_mean(distribution.compute_negative_log_likelihood(truth), batch.wanted)
