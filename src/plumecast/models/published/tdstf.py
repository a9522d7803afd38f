"""TDSTF: Chang, Li, Quan and colleagues, 2024, arXiv 2301.06625.

Sparse history is a short list of (series, time, value) triplets. A Transformer denoises the values
of the target triplets while attending to that list, so cost follows the number of observations.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from plumecast.diffusion import Chain, Denoiser, Diffusion, Sampler
from plumecast.models.base import Supports, Task
from plumecast.models.parts import PAPER, Batch, DiffusionSettings, Feed
from plumecast.models.parts.location_scale import LocationScale, LocationScaleNetwork
from plumecast.models.parts.model import DiffusionModel, Noise, Paths, SamplerChoice
from plumecast.models.registry import register
from plumecast.networks import (
    DecoderLayer,
    EncoderLayer,
    StepEmbedding,
    add_shared,
    init_kaiming,
    time_embedding,
)
from plumecast.training import Trainer

# Attention among targets is quadratic, so longer horizons get fewer joint series.
MAX_JOINT_TARGETS = 256


@dataclass(frozen=True, kw_only=True)
class TDSTF(DiffusionSettings):
    """Adds the history length and the network.

    Attributes
    ----------
    triplets
        The maximum number of history observations, taken round-robin over series, newest first.
    guess_steps
        Updates of the location-scale network, whose residuals the denoiser models. None omits it,
        as do irregular times, which have no seasons.
    blocks, layers
        Each block is a Transformer with this many encoder layers, and as many decoder layers.
    diffusion_steps, beta_end
        The chain, with √β evenly spaced and β starting at 0.0001.
    """

    triplets: int = 60
    guess_steps: int | None = 1500
    width: int = 32
    blocks: int = 1
    layers: int = 2
    heads: int = 2
    hidden: int = 64
    dropout: float = 0.0
    diffusion_steps: int = 50
    beta_end: float = 0.5
    steps: int = 1600
    cells: int | None = 4000
    learning_rate: float = 4e-3
    sampler: Sampler = field(default_factory=lambda: Sampler("dpm_solver", 8))

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The released sizes. The budget equals its 200 passes if there are 16,000 examples."""
        network = {"width": 128, "blocks": 3, "heads": 8, "hidden": 256, "dropout": 0.1}
        budget = {"steps": 100_000, "batch": 32, "learning_rate": 1e-3, "weight_decay": 5e-8}
        rest = {
            "schedule": "exponential",
            "scaling": "global",
            "calendar": False,
            "guess_steps": None,
        }
        return cls(**{**PAPER, **network, **budget, **rest, **changes})


class Block(nn.Module):
    def __init__(self, s: TDSTF) -> None:
        super().__init__()
        size = s.width, s.heads, s.hidden, s.dropout
        self.encoder = nn.ModuleList(EncoderLayer(*size) for _ in range(s.layers))
        self.decoder = nn.ModuleList(DecoderLayer(*size) for _ in range(s.layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(s.width), nn.LayerNorm(s.width)
        self.output = init_kaiming(nn.Linear(s.width, 2 * s.width))

    def forward(
        self,
        targets: Float[Tensor, "row target width"],
        target_mask: Bool[Tensor, "row target"] | None,
        history: Float[Tensor, "window triplet width"],
        valid: Bool[Tensor, "window triplet"] | None,
    ) -> tuple[Tensor, ...]:
        """The next targets and the skip. A window's history is encoded once for all its paths."""
        for layer in self.encoder:
            history = layer(history, valid)
        history = self.encoder_norm(history)
        for layer in self.decoder:
            assert isinstance(layer, DecoderLayer)
            targets = layer(targets, target_mask, layer.cross.project_memory(history, valid))
        return self.output(self.decoder_norm(targets)).chunk(2, dim=-1)


def select_latest_round_robin(
    seen: Bool[Tensor, "window slot step"], times: Float[Tensor, "window #slot step"], count: int
) -> Int[Tensor, "window triplet"]:
    """Return `count` flat indices: each series' latest value, then its second latest, and so on."""
    rank = seen.flip(-1).cumsum(-1).flip(-1)
    order = (rank + times.double().abs().atan() / 2).masked_fill(~seen, math.inf)
    return order.flatten(1).argsort(stable=True)[:, :count]


@register("tdstf", TDSTF)
class TDSTFModel(DiffusionModel[TDSTF]):
    """Denoises the values at given times, attending to a short list of past observations."""

    supports = Supports(known=True, static=True, irregular=True, groups=True, paper_sampler=True)

    def __init__(self, settings: TDSTF, task: Task) -> None:
        super().__init__(settings, task)
        s, width, features = settings, settings.width, self.shape.features
        self.diffusion = Diffusion(
            Chain.quadratic(s.diffusion_steps, 1e-4, s.beta_end), s.prediction
        )
        self.identity = nn.Embedding(len(task.variables), width)
        self.value = nn.Linear(1, width)
        self.features = nn.Linear(features, width) if features else None
        steps = s.guess_steps if task.schema.grid.regular else None
        self.guess = LocationScaleNetwork(self.shape, len(task.variables), steps)
        self.guessed = nn.Linear(self.guess.outputs, width) if steps else None
        # A learned token that is never masked, so that attention is defined for an empty history.
        self.empty = nn.Parameter(torch.zeros(1, 1, width))
        self.embedding = nn.Sequential(
            StepEmbedding(-(-width // 2), -2 if s.smooth_steps else 4, width),
            nn.Linear(width, width),
        )
        self.blocks = nn.ModuleList(Block(s) for _ in range(s.blocks))
        self.output = nn.Sequential(
            init_kaiming(nn.Linear(width, width)), nn.ReLU(), init_kaiming(nn.Linear(width, 1))
        )

    def joint(self) -> int | None:
        joint = self.settings.joint
        return joint and min(joint, max(1, MAX_JOINT_TARGETS // self.task.horizon))

    def usual_context(self) -> int:
        triplets = self.settings.triplets
        return min(triplets, max(16, 2 * triplets // self.slots))

    @property
    def window_cells(self) -> int:
        targets = self.slots * self.task.horizon
        return (targets + self.settings.triplets // 2) * (200 + targets) // 200

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        self.guess.fit_with_denoiser(self, self.recipe, self.loss, feed, trainer)

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        denoiser, estimate = self.bind(batch)
        return self.diffusion.loss(
            denoiser, estimate.standardise(batch), generator, mask=batch.wanted
        )

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        denoiser, estimate = self.bind(batch, noise.paths)
        errors = self.run_sampler(self.diffusion, denoiser, noise, sampler, self.task.horizon)
        return estimate.unstandardise(errors)

    def bind(self, batch: Batch, paths: int = 1) -> tuple[Denoiser, LocationScale]:
        context, width = self.shape.context, self.settings.width
        embeddings = self.identity(batch.variables)[:, :, None] + time_embedding(batch.times, width)
        if self.features is not None:
            embeddings = embeddings + self.features(batch.features)
        seen = batch.seen[..., -context:]
        cells = select_latest_round_robin(seen, batch.times[..., :context], self.settings.triplets)

        def gather_triplets(grid: Tensor) -> Tensor:
            return grid.flatten(1, 2)[torch.arange(len(batch), device=cells.device)[:, None], cells]

        values = self.value(gather_triplets(batch.history[..., -context:, None]))
        history = gather_triplets(embeddings[:, :, :context]) + values
        history = torch.cat([self.empty.expand(len(batch), -1, -1), history], dim=1)
        valid = _drop_trivial_mask(nn.functional.pad(gather_triplets(seen), [1, 0], value=True))
        target_mask = _drop_trivial_mask(batch.wanted.flatten(1).repeat_interleave(paths, dim=0))
        estimate = self.guess.estimate(batch)
        target_embeddings = embeddings[:, :, context:]
        if self.guessed is not None:
            estimates = estimate.inputs.unflatten(-1, (-1, self.slots)).permute(0, 3, 1, 2)
            target_embeddings = target_embeddings + self.guessed(estimates)
        target_embeddings = target_embeddings.flatten(1, 2)

        def denoiser(x: Float[Tensor, "row slot step"], t: Tensor) -> Tensor:
            step, skips = self.embedding(t)[:, None], []
            targets = add_shared(self.value(x.flatten(1)[..., None]), target_embeddings)
            for block in self.blocks:
                targets, skip = block(targets + step, target_mask, history + step, valid)
                skips.append(skip)
            return self.output(sum(skips) / math.sqrt(len(skips))).view(x.shape)

        return denoiser, estimate


def _drop_trivial_mask(valid: Bool[Tensor, "row token"]) -> Bool[Tensor, "row token"] | None:
    """Attention is faster without a mask."""
    return None if valid.all() else valid
