"""TimeGrad: Rasul, Seward, Schuster and Vollgraf, ICML 2021, arXiv 2101.12072.

A recurrent network summarises the past. A diffusion model draws the next value of all series from
that summary, and the draw is fed back, one time step after another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.diffusion import Chain, Denoiser, Diffusion
from plumecast.models.base import Supports, Task
from plumecast.models.parts import Batch
from plumecast.models.parts.encoder import (
    PAPER_SIZES,
    SLOPE,
    EncoderSettings,
    HistoryEncoder,
    stack_lags,
)
from plumecast.models.parts.model import DiffusionModel, Noise, Paths, SamplerChoice
from plumecast.models.parts.scaling import LIMIT
from plumecast.models.registry import register
from plumecast.networks import (
    Convolution,
    GatedStack,
    StepEmbedding,
    cache_by_time,
    init_kaiming,
    init_zeros,
)

STEP_WIDTH = 64


@dataclass(frozen=True, kw_only=True)
class TimeGrad(EncoderSettings):
    """The chain has `diffusion_steps` steps, with β rising evenly from 0.0001 to `beta_end`."""

    diffusion_steps: int = 100
    beta_end: float = 0.1

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes and budget."""
        return cls(**{**PAPER_SIZES, "steps": 2000, **changes})


class VectorDenoiser(nn.Module):
    """Convolves circularly across the series of one time step."""

    def __init__(self, channels: int, blocks: int, condition: int) -> None:
        super().__init__()

        def convolution(outputs: int, dilation: int = 1) -> Convolution:
            return Convolution(channels, outputs, dilation=dilation, circular=(-2,))

        activation = nn.LeakyReLU(SLOPE)
        self.input = nn.Sequential(init_kaiming(nn.Linear(1, channels)), activation)
        mixers = [convolution(2 * channels, 1 + block % 2) for block in range(blocks)]
        self.stack = GatedStack(mixers, channels, STEP_WIDTH, condition, activation)
        projection, last = convolution(channels), convolution(1)
        init_kaiming(projection.linear)
        init_zeros(last.linear)
        self.output = nn.Sequential(projection, activation, last)

    def forward(
        self, x: Float[Tensor, "row slot"], steps: Sequence[Tensor], conditions: Sequence[Tensor]
    ) -> Float[Tensor, "row slot"]:
        return self.output(self.stack(self.input(x[..., None]), steps, conditions))[..., 0]


class Autoregressive[S: EncoderSettings](DiffusionModel[S]):
    """The model without its forward process: a subclass sets the two attributes below."""

    supports = Supports(known=True, static=True, groups=True, paper_sampler=True)
    diffusion: Diffusion
    #: Maps the diffusion's time to `STEP_WIDTH` numbers.
    embedding: nn.Module

    def __init__(self, settings: S, task: Task) -> None:
        super().__init__(settings, task)
        shape, self.lags = self.shape, settings.get_lags(task)
        self.cell_lags = (1, 2, 3) if settings.hints else ()
        cell_inputs = (
            shape.features + shape.hints + 2 * len(self.cell_lags) if shape.hints else shape.columns
        )
        self.encoder = HistoryEncoder(settings, task, shape, self.slots, cell_inputs)
        self.denoiser = VectorDenoiser(settings.channels, settings.blocks, self.encoder.width)
        # Within the context, hints would leak the targets.
        self.trained_steps = task.horizon + (0 if settings.hints else shape.context)

    def usual_context(self) -> int:
        return self.settings.get_context(self.task)

    def reach(self) -> int:
        return max(self.settings.get_lags(self.task))

    @property
    def window_cells(self) -> int:
        return (self.slots + 1) * self.trained_steps

    @property
    def path_cells(self) -> int:
        # Each path also keeps its own copy of the history, for the lags.
        return self.slots * (1 + (self.lookback + self.task.horizon) // 500)

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        steps, trained = batch.times.shape[-1], self.trained_steps
        values = torch.cat([batch.history, batch.future], dim=-1)
        seen = torch.cat([batch.seen, batch.wanted], dim=-1)
        summary, _ = self.encoder(
            stack_lags(values, self.lags, steps), batch.calendar[:, 0], batch.variables
        )
        cell_inputs = self._append_lags(self._get_fixed_inputs(batch)[:, -trained:], values, seen)
        condition = self.encoder.condition(summary[:, -trained:], cell_inputs, batch.variables)
        x0, mask = (part[..., -trained:].mT.flatten(0, 1) for part in (values, seen))
        denoiser = self.bind(condition.flatten(0, 1), mask, self._project_step)
        return self.diffusion.loss(denoiser, x0, generator, mask=mask)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        context, lookback, horizon = self.shape.context, self.lookback, self.task.horizon
        calendar, fixed = batch.calendar[:, 0], self._get_fixed_inputs(batch)
        past = stack_lags(batch.history, self.lags, context)
        _, hidden = self.encoder(past, calendar[:, :context], batch.variables)
        hidden = self.encoder.recurrent.branch(hidden, noise.paths)

        def repeat_per_path(tensor: Tensor) -> Tensor:
            return tensor.repeat_interleave(noise.paths, dim=0)

        values = repeat_per_path(torch.cat([batch.history, torch.zeros_like(batch.future)], dim=-1))
        seen = repeat_per_path(torch.cat([batch.seen, batch.wanted], dim=-1))
        variables = repeat_per_path(batch.variables)
        project_step = cache_by_time(self._project_step)
        for lead in range(horizon):
            now, step = lookback + lead, slice(context + lead, context + lead + 1)
            prefix = values[..., : now + 1]
            summary, hidden = self.encoder(
                stack_lags(prefix, self.lags, 1),
                repeat_per_path(calendar[:, step]),
                variables,
                hidden,
            )
            cell_inputs = self._append_lags(
                repeat_per_path(fixed[:, step]), prefix, seen[..., : now + 1]
            )
            condition = self.encoder.condition(summary, cell_inputs, variables)[:, 0]
            denoiser = self.bind(condition, seen[..., now], project_step)
            drawn = self.run_sampler(self.diffusion, denoiser, noise, sampler)
            values[..., now] = drawn.clamp(-LIMIT, LIMIT) * seen[..., now]
        return values[..., lookback:]

    def bind(
        self,
        condition: Float[Tensor, "row slot condition"],
        exists: Bool[Tensor, "row slot"],
        project_step: Callable[[Tensor], Sequence[Tensor]],
    ) -> Denoiser:
        conditions, input_mask = self.denoiser.stack.project_condition(condition), exists.float()
        return lambda x, t: self.denoiser(x * input_mask, project_step(t), conditions)

    def _project_step(self, t: Tensor) -> Sequence[Tensor]:
        return self.denoiser.stack.project_step(self.embedding(t))

    def _get_fixed_inputs(self, batch: Batch) -> Float[Tensor, "window step slot input"]:
        """Return the cell inputs that no sample changes, including the previous step's hints."""
        if not self.settings.hints:
            return batch.columns.transpose(1, 2)
        return torch.cat([batch.features, batch.hints.roll(1, dims=2)], dim=-1).transpose(1, 2)

    def _append_lags(
        self, fixed: Tensor, values: Tensor, seen: Tensor
    ) -> Float[Tensor, "row step slot own"]:
        if not self.cell_lags:
            return fixed
        lags = (stack_lags(part, self.cell_lags, fixed.shape[1]) for part in (values, seen))
        return torch.cat([fixed, *lags], dim=-1)


@register("timegrad", TimeGrad)
class TimeGradModel(Autoregressive[TimeGrad]):
    """Draws one step at a time, by a diffusion chain conditioned on a recurrent network."""

    def __init__(self, settings: TimeGrad, task: Task) -> None:
        super().__init__(settings, task)
        chain = Chain.linear(settings.diffusion_steps, 1e-4, settings.beta_end)
        self.diffusion = Diffusion(chain, settings.prediction)
        self.embedding = StepEmbedding(16, -2 if settings.smooth_steps else 3.75, STEP_WIDTH)
