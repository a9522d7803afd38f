"""CSDI: Tashiro, Song, Song and Ermon, NeurIPS 2021, arXiv 2107.03502.

A window is a grid of series by time. The model denoises any cells while it sees the others clean,
attending along each axis in turn. A forecast is the case where those cells are the last columns.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.diffusion import Chain, Denoiser, Diffusion, Sampler
from plumecast.models.base import Supports, Task
from plumecast.models.parts import PAPER, Batch, DiffusionSettings, Feed
from plumecast.models.parts.masking import Horizon, draw_gap_mask, interpolate_gaps
from plumecast.models.parts.model import DiffusionModel, Noise, Paths, SamplerChoice
from plumecast.models.registry import register
from plumecast.networks import (
    EncoderLayer,
    GatedStack,
    StepEmbedding,
    add_shared,
    init_kaiming,
    init_zeros,
    time_embedding,
)
from plumecast.training import Trainer

Strategy = Literal["forecast", "gaps", "random", "historical", "mixed"]
Mask = Bool[Tensor, "window slot step"]


@dataclass(frozen=True, kw_only=True)
class CSDI(DiffusionSettings):
    """Adds the masks and the network.

    Attributes
    ----------
    masks
        Which cells are denoised in training: the horizon, simulated gaps within it, a random
        subset, those missing from another window, or either of the last two.
    trained_series
        A training window with more series than this keeps a random choice of them.
    attention
        "linear" costs less on long windows.
    time_width, series_width, step_width
        The embeddings of the time stamp, the series and the diffusion step.
    diffusion_steps, beta_end
        The chain, with √β evenly spaced and β starting at 0.0001.
    """

    masks: Strategy = "forecast"
    trained_series: int = 64
    channels: int = 32
    blocks: int = 2
    heads: int = 2
    hidden: int = 32
    dropout: float = 0.0
    attention: Literal["full", "linear"] = "full"
    time_width: int = 16
    series_width: int = 8
    step_width: int = 32
    diffusion_steps: int = 50
    beta_end: float = 0.5
    steps: int = 1600
    cells: int | None = 3400
    learning_rate: float = 4e-3
    joint: int | None = 16
    sampler: Sampler = field(default_factory=lambda: Sampler("dpm_solver", 8))

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes, and the budget for Electricity. Pass `context` to `Forecaster`."""
        network = {"channels": 64, "blocks": 4, "heads": 8, "hidden": 64, "dropout": 0.1}
        widths = {"time_width": 128, "series_width": 16, "step_width": 128}
        budget = {"steps": 70_000, "batch": 8, "learning_rate": 1e-3, "weight_decay": 1e-6}
        rest = {"schedule": "steps", "scaling": "global", "calendar": False}
        return cls(**{**PAPER, **network, **widths, **budget, **rest, **changes})


class AxisAttention(nn.Module):
    """One Transformer layer along time within each series, and one across series at each step."""

    def __init__(self, s: CSDI) -> None:
        super().__init__()
        self.along_time, self.across_series = (
            EncoderLayer(s.channels, s.heads, s.hidden, s.dropout, s.attention == "linear")
            for _ in range(2)
        )
        self.widen = init_kaiming(nn.Linear(s.channels, 2 * s.channels))

    def forward(
        self, x: Float[Tensor, "row slot step channel"]
    ) -> Float[Tensor, "row slot step twice"]:
        x = self.along_time(x.flatten(0, 1)).view(x.shape)
        if x.shape[1] > 1:
            x = x.transpose(1, 2)
            x = self.across_series(x.flatten(0, 1)).view(x.shape).transpose(1, 2)
        return self.widen(x)


def choose_targets(strategy: Strategy, observed: Mask, generator: torch.Generator) -> Mask:
    """Return the observed cells that `strategy` masks as targets."""

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(observed.device)

    windows = len(observed)
    random = observed & (uniform(*observed.shape) < uniform(windows, 1, 1))
    historical = observed & ~observed.roll(1, dims=0)
    historical_probability = {"random": 0.0, "mixed": 0.5, "historical": 1.0}[strategy]
    # If the neighbouring window has no missing values, its mask would select no targets.
    use_historical = uniform(windows, 1, 1) < historical_probability
    has_targets = historical.any(dim=(1, 2), keepdim=True)
    return torch.where(use_historical & has_targets, historical, random)


@register("csdi", CSDI)
class CSDIModel(DiffusionModel[CSDI]):
    """Fills in the masked end of a window, attending along time and across series."""

    supports = Supports(
        known=True, static=True, irregular=True, groups=True, paper_sampler=True, gaps=True
    )

    def __init__(self, settings: CSDI, task: Task) -> None:
        super().__init__(settings, task)
        s, channels = settings, settings.channels
        self.diffusion = Diffusion(
            Chain.quadratic(s.diffusion_steps, 1e-4, s.beta_end), s.prediction
        )
        self.interpolates_gaps = s.hints and s.masks == "gaps"
        side_width = (
            s.time_width + s.series_width + 1 + self.shape.features + self.interpolates_gaps
        )
        self.identity = nn.Embedding(len(task.variables), s.series_width)
        self.input = init_kaiming(nn.Linear(2, channels))
        # In the paper, the first attention layer has no time or series embedding.
        self.early = nn.Linear(side_width + 1, channels) if s.hints else None
        exponent = -2 if s.smooth_steps else 4
        self.embedding = StepEmbedding(-(-s.step_width // 2), exponent, s.step_width)
        mixers = [AxisAttention(s) for _ in range(s.blocks)]
        self.stack = GatedStack(mixers, channels, s.step_width, side_width)
        self.output = nn.Sequential(
            init_kaiming(nn.Linear(channels, channels)),
            nn.ReLU(),
            init_zeros(nn.Linear(channels, 1)),
        )

    @classmethod
    def for_gaps(cls, settings: CSDI) -> CSDI:
        return replace(settings, masks="gaps") if settings.masks == "forecast" else settings

    def usual_context(self) -> int:
        if not self.settings.hints:
            return super().usual_context()
        return min(max(self.main_season, 16), 48)

    @property
    def window_cells(self) -> int:
        steps = self.shape.context + self.task.horizon
        return self.slots * steps * (200 + steps) // 200

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        validation_loss = self.loss if self.settings.masks == "gaps" else self.compute_forecast_loss
        trainer.train("denoiser", self, self.recipe, *feed.losses(self.loss, validation_loss))

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        if self.settings.masks == "forecast":
            return self.compute_forecast_loss(batch, generator)
        if self.settings.masks == "gaps":
            targets = self._pad_to_window(draw_gap_mask(batch.wanted, generator))
        else:
            targets = choose_targets(self.settings.masks, batch.observed, generator)
        return self._loss(batch, targets, generator)

    def compute_forecast_loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        return self._loss(batch, self._pad_to_window(batch.wanted), generator)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        targets = self._pad_to_window(batch.wanted)
        return self.fill(batch, targets, noise, sampler)[..., self.shape.context :]

    def fill_horizon(self, batch: Batch, targets: Horizon, noise: Noise) -> Paths:
        return self.fill(batch, self._pad_to_window(targets), noise)[..., self.shape.context :]

    def fill(
        self, batch: Batch, targets: Mask, noise: Noise, sampler: SamplerChoice = "default"
    ) -> Float[Tensor, "row slot step"]:
        """Draws the `targets` given the other observed cells. Only the targets are meaningful."""
        steps, denoiser = targets.shape[-1], self._bind(batch, targets)
        return self.run_sampler(self.diffusion, denoiser, noise, sampler, steps)

    def _pad_to_window(self, targets: Horizon) -> Mask:
        return nn.functional.pad(targets, [self.shape.context, 0])

    def _loss(self, batch: Batch, targets: Mask, generator: torch.Generator) -> Tensor:
        kept: Tensor | slice = slice(None)
        if self.slots > self.settings.trained_series:
            kept = torch.randperm(self.slots, generator=generator)[: self.settings.trained_series]
        denoiser = self._bind(batch, targets, kept)
        return self.diffusion.loss(
            denoiser, batch.values[:, kept], generator, mask=targets[:, kept]
        )

    def _bind(self, batch: Batch, targets: Mask, kept: Tensor | slice = slice(None)) -> Denoiser:
        """Precompute the terms that depend on neither the diffusion step nor the path."""
        context, given = self.shape.context, batch.observed & ~targets
        features = batch.features
        if targets[..., :context].any():  # Hints must not leak these targets.
            seen = torch.cat([batch.seen[..., :-context], given[..., :context]], dim=-1)
            features = replace(batch, history=batch.history * seen, seen=seen).features
        embeddings = (
            time_embedding(batch.times, self.settings.time_width),
            self.identity(batch.variables)[:, :, None],
        )
        parts = [
            *(part.expand(*given.shape, -1) for part in embeddings),
            given[..., None],
            features,
        ]
        if self.interpolates_gaps:
            parts.append(interpolate_gaps(batch.values, given)[..., None])
        side_information, input_mask = torch.cat(parts, dim=-1)[:, kept], targets[:, kept, :, None]
        on_clean, on_noisy = self.input.weight.T
        fixed = (batch.values * given)[:, kept, :, None] * on_clean + self.input.bias
        if self.early is not None:
            fixed = fixed + self.early(torch.cat([side_information, input_mask], dim=-1))
        conditions = self.stack.project_condition(side_information)
        gain = (input_mask * on_noisy)[:, None]

        def denoiser(x: Float[Tensor, "row slot step"], t: Tensor) -> Tensor:
            noisy = (x.unflatten(0, (len(batch), -1))[..., None] * gain).flatten(0, 1)
            steps = self.stack.project_step(self.embedding(t))
            skips = self.stack(add_shared(noisy, fixed).relu(), steps, conditions)
            return self.output(skips)[..., 0]

        return denoiser
