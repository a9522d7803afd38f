"""SSSD-S4: Lopez Alcaraz and Strodthoff, TMLR 2023, arXiv 2208.09399.

The series are the channels of one sequence. Its known cells stay clean, the horizon is denoised,
and state-space layers carry information along the whole window.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.diffusion import Chain, Denoiser, Diffusion, Sampler
from plumecast.models.base import Supports, Task
from plumecast.models.parts import PAPER, Batch, DiffusionSettings, Feed
from plumecast.models.parts.location_scale import Cells, LocationScale, LocationScaleNetwork
from plumecast.models.parts.masking import Horizon, draw_gap_mask, interpolate_gaps
from plumecast.models.parts.model import DiffusionModel, Noise, SamplerChoice
from plumecast.models.registry import register
from plumecast.networks import (
    Convolution,
    StepEmbedding,
    add_shared,
    gate,
    init_kaiming,
    init_zeros,
)
from plumecast.networks.s4 import S4, Filter
from plumecast.training import Trainer


@dataclass(frozen=True, kw_only=True)
class SSSD(DiffusionSettings):
    """Adds the network and the chain.

    Attributes
    ----------
    masks
        Which cells are denoised in training: the horizon, or simulated gaps within it.
    guess_steps
        Updates of the location-scale network, whose residuals the denoiser models. None omits it.
    state, intervals
        The state size of each S4 channel, and the range of its sampling interval Δ.
    step_width
        The width of the diffusion step's embedding.
    diffusion_steps, beta_end
        The chain, with β rising evenly from 0.0001. The paper's 0.02 leaves 36% of the signal.
    """

    masks: Literal["forecast", "gaps"] = "forecast"
    guess_steps: int | None = 1500
    channels: int = 32
    blocks: int = 2
    state: int = 16
    intervals: tuple[float, float] = (0.01, 0.5)
    step_width: int = 64
    diffusion_steps: int = 200
    beta_end: float = 0.08
    steps: int = 1600
    batch: int = 32
    cells: int | None = 1600
    weight_decay: float = 0.1
    joint: int | None = 8
    sampler: Sampler = field(default_factory=lambda: Sampler("dpm_solver", 12))

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes, and the budget for imputation. Pass `context` to `Forecaster`."""
        network = {"channels": 256, "blocks": 36, "state": 64, "step_width": 512}
        budget = {"steps": 150_000, "learning_rate": 2e-4, "schedule": "constant"}
        rest = {"intervals": (0.001, 0.1), "beta_end": 0.02, "weight_decay": 0.0}
        inputs = {"scaling": "global", "calendar": False, "guess_steps": None}
        return cls(**{**PAPER, **network, **budget, **rest, **inputs, **changes})


class NormedLinear(nn.Linear):
    """Weight normalisation: each output's weights have a length of their own."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.length = nn.Parameter(init_kaiming(self).weight.detach().norm(dim=1, keepdim=True))

    def forward(self, input: Tensor) -> Tensor:
        weight = self.length * nn.functional.normalize(self.weight, dim=1)
        return nn.functional.linear(input, weight, self.bias)


class Block(nn.Module):
    """Adds the step, widens, applies S4 before and after adding the condition, and gates."""

    def __init__(self, s: SSSD, condition: int, length: int) -> None:
        super().__init__()
        wide = 2 * s.channels
        self.widen = Convolution(s.channels, wide)
        self.widen.linear = NormedLinear(3 * s.channels, wide)
        self.condition = NormedLinear(condition, wide)
        self.first, self.second = (
            S4(wide, s.state, length, s.intervals, frozen=True) for _ in range(2)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(wide), nn.LayerNorm(wide)
        self.skip = NormedLinear(s.channels, s.channels)

    def prepare(
        self, condition: Float[Tensor, "window step condition"]
    ) -> tuple[Filter, Tensor, Filter]:
        return self.first.prepare(), self.condition(condition), self.second.prepare()

    def forward(
        self, x: Float[Tensor, "row step channel"], first: Filter, condition: Tensor, second: Filter
    ) -> tuple[Float[Tensor, "row step channel"], Float[Tensor, "row step channel"]]:
        """Return the gated output and the skip output."""
        x = self.widen(x)
        x = add_shared(self.first_norm(x + self.first(x, first)), condition)
        gated = gate(self.second_norm(x + self.second(x, second)))
        return gated, self.skip(gated)


class Network(nn.Module):
    """Denoises the end of a window of `length` steps, whose other cells it is given clean."""

    def __init__(self, s: SSSD, slots: int, condition: int, length: int) -> None:
        super().__init__()
        exponent, channels = -2 if s.smooth_steps else -4, s.channels
        self.embedding = StepEmbedding(min(64, -(-s.step_width // 2)), exponent, s.step_width)
        self.steps = nn.Linear(s.step_width, s.blocks * channels)
        self.input = NormedLinear(slots, channels)
        self.blocks = nn.ModuleList(Block(s, condition, length) for _ in range(s.blocks))
        # The last block's residual output is unused.
        self.residuals = nn.ModuleList(NormedLinear(channels, channels) for _ in self.blocks[1:])
        self.output = nn.Sequential(
            NormedLinear(channels, channels), nn.ReLU(), init_zeros(nn.Linear(channels, slots))
        )

    def bind(
        self,
        clean: Float[Tensor, "window slot step"],
        targets: Horizon,
        condition: Float[Tensor, "window step condition"],
    ) -> Denoiser:
        """Builds the kernels and projects the condition, once for all calls."""
        prepared = [block.prepare(condition) for block in self.blocks if isinstance(block, Block)]
        context = clean.shape[-1] - targets.shape[-1]

        def denoiser(noisy: Float[Tensor, "row slot horizon"], t: Tensor) -> Tensor:
            known, input_mask = (
                part.repeat_interleave(len(noisy) // len(clean), dim=0) for part in (clean, targets)
            )
            x = known + nn.functional.pad(noisy * input_mask, [context, 0])
            x, skips = self.input(x.mT).relu(), []
            steps = self.steps(self.embedding(t))[:, None].chunk(len(prepared), dim=-1)
            for number, block in enumerate(self.blocks):
                gated, skip = block(x + steps[number], *prepared[number])
                skips.append(skip[:, context:])
                if number < len(self.residuals):
                    x = (x + self.residuals[number](gated)) * math.sqrt(0.5)
            return self.output(sum(skips[1:], skips[0]) / math.sqrt(len(skips))).mT

        return denoiser


@register("sssd", SSSD)
class SSSDModel(DiffusionModel[SSSD]):
    """Fills in the masked end of a window with state-space layers, the series being channels."""

    supports = Supports(known=True, static=True, groups=True, paper_sampler=True, gaps=True)

    def __init__(self, settings: SSSD, task: Task) -> None:
        super().__init__(settings, task)
        s, shape = settings, self.shape
        self.diffusion = Diffusion(Chain.linear(s.diffusion_steps, 1e-4, s.beta_end), s.prediction)
        self.guess = LocationScaleNetwork(shape, len(task.variables), s.guess_steps)
        self.interpolates_gaps = s.hints and s.masks == "gaps"
        condition = self.slots * (2 + self.guess.outputs + self.interpolates_gaps)
        self.network = Network(s, self.slots, condition, shape.context + shape.horizon)

    @classmethod
    def for_gaps(cls, settings: SSSD) -> SSSD:
        return replace(settings, masks="gaps")

    def usual_context(self) -> int:
        if not self.settings.hints:
            return super().usual_context()
        return min(max(self.main_season, 16), 48)

    @property
    def window_cells(self) -> int:
        return self.shape.context + self.task.horizon

    @property
    def path_cells(self) -> int:
        return self.window_cells * max(1, self.settings.channels // 8)

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        self.guess.fit_with_denoiser(self.network, self.recipe, self.loss, feed, trainer)

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        is_forecast = self.settings.masks == "forecast"
        targets = batch.wanted if is_forecast else draw_gap_mask(batch.wanted, generator)
        denoiser, estimate = self._bind(batch, targets)
        return self.diffusion.loss(denoiser, estimate.standardise(batch), generator, mask=targets)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Cells:
        return self._fill(batch, batch.wanted, noise, sampler)

    def fill_horizon(self, batch: Batch, targets: Horizon, noise: Noise) -> Cells:
        return self._fill(batch, targets, noise, "default")

    def _fill(self, batch: Batch, targets: Horizon, noise: Noise, sampler: SamplerChoice) -> Cells:
        denoiser, estimate = self._bind(batch, targets)
        residuals = self.run_sampler(self.diffusion, denoiser, noise, sampler, self.task.horizon)
        return estimate.unstandardise(residuals)

    def _bind(self, batch: Batch, targets: Horizon) -> tuple[Denoiser, LocationScale]:
        estimate = self.guess.estimate(batch)
        context, input_mask = self.shape.context, batch.wanted & ~targets
        errors = estimate.standardise(batch) * input_mask
        clean = torch.cat([batch.history[..., -context:], errors], dim=-1)
        known = torch.cat([batch.seen[..., -context:], input_mask], dim=-1)
        ahead = [estimate.inputs.mT]
        if self.interpolates_gaps:
            # The residual at the last step of history is zero.
            mask = nn.functional.pad(input_mask, [1, 0], value=True)
            ahead.append(interpolate_gaps(nn.functional.pad(errors, [1, 0]), mask)[..., 1:])
        parts = [clean, known, nn.functional.pad(torch.cat(ahead, dim=1), [context, 0])]
        return self.network.bind(clean, targets, torch.cat(parts, dim=1).mT), estimate
