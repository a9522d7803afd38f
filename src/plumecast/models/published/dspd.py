"""DSPD and CSPD: Biloš, Rasul, Schneider, Nevmyvaka and Günnemann, ICML 2023, arXiv 2211.02590.

The noise is a random function of time, defined at any stamps, and the whole horizon is drawn at
once. DSPD adds that noise in a chain, and CSPD in a variance-preserving SDE.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from plumecast.diffusion import (
    VP,
    Chain,
    Covariance,
    Denoiser,
    Diffusion,
    NoiseKind,
    Process,
    Sampler,
    noise_covariance,
)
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
from plumecast.models.registry import register
from plumecast.networks import (
    Convolution,
    GatedStack,
    StepEmbedding,
    add_shared,
    init_kaiming,
    init_zeros,
)

# Neighbouring steps then correlate by 0.50 and 0.61.
DEFAULT_LENGTH = {"gp": 1.2, "ou": 2.0, "white": 1.0}


@dataclass(frozen=True, kw_only=True)
class ProcessSettings(EncoderSettings):
    """`noise` is an Ornstein–Uhlenbeck or a Gaussian process, with its `length` in steps."""

    noise: NoiseKind = "ou"
    length: float | None = None
    steps: int = 1500
    cells: int | None = 4600

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes and budget."""
        overrides = {"steps": 1000, "scaling": "window", "noise": "gp", "prediction": "white_noise"}
        return cls(**{**PAPER_SIZES, **overrides, **changes})


@dataclass(frozen=True, kw_only=True)
class DSPD(ProcessSettings):
    """The chain has `diffusion_steps` steps, with β rising evenly from 0.0001 to `beta_end`."""

    diffusion_steps: int = 100
    beta_end: float = 0.2


@dataclass(frozen=True, kw_only=True)
class CSPD(ProcessSettings):
    """β rises from 0.1 to `beta_end`."""

    beta_end: float = 20.0


class SeriesCovariance(Covariance):
    """A factor for each series of each window, since each has its own time stamps."""

    def _group(self, x: Float[Tensor, "row slot step"]) -> Float[Tensor, "grid path step"]:
        windows = len(self.factor) // x.shape[1]
        return x.unflatten(0, (windows, -1)).transpose(1, 2).flatten(0, 1)

    def _ungroup(self, grouped: Float[Tensor, "grid path step"], like: Tensor) -> Tensor:
        return grouped.unflatten(0, (-1, like.shape[1])).transpose(1, 2).reshape(like.shape)


def build_grid_convolution(inputs: int, outputs: int, dilation: int = 1) -> Convolution:
    """3 × 3, with circular padding across series and zero padding along the horizon."""
    return Convolution(inputs, outputs, (-3, -2), dilation, circular=(-3,))


class TimedMixer(nn.Module):
    def __init__(self, channels: int, time_width: int, dilation: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Linear(channels, channels), nn.LeakyReLU(SLOPE)) for _ in range(2)
        )
        self.time = nn.Linear(time_width, channels)
        self.convolution = build_grid_convolution(channels, 2 * channels, dilation)

    def forward(
        self,
        x: Float[Tensor, "row slot step channel"],
        time: Float[Tensor, "window #slot step channel"],
    ) -> Float[Tensor, "row slot step twice"]:
        x = x + self.first(x)
        return self.convolution(x + self.second(add_shared(x, time)))


class ProcessModel[S: ProcessSettings](DiffusionModel[S]):
    """The model whose subclasses set `process`, `embedding` and `paper_sampler`."""

    supports = Supports(known=True, static=True, irregular=True, groups=True, paper_sampler=True)
    process: Process
    embedding: StepEmbedding

    def __init__(self, settings: S, task: Task) -> None:
        super().__init__(settings, task)
        shape, channels, width = self.shape, settings.channels, settings.summary
        cell_inputs = shape.features if settings.hints else shape.columns
        self.irregular = not task.schema.grid.regular
        self.encoder = HistoryEncoder(
            settings, task, shape, self.slots, cell_inputs, extra=self.irregular
        )
        activation = nn.LeakyReLU(SLOPE)
        self.time = nn.Sequential(
            nn.Linear(2 * len(shape.calendar) + 1, width),
            activation,
            nn.Linear(width, width),
            activation,
        )
        self.input = nn.Sequential(init_kaiming(nn.Linear(1, channels)), activation)
        self.mixers = [TimedMixer(channels, width, 1 + n % 2) for n in range(settings.blocks)]
        self.stack = GatedStack(self.mixers, channels, width, self.encoder.width, activation)
        projection = build_grid_convolution(channels, channels)
        last = build_grid_convolution(channels, 1)
        init_zeros(last.linear)
        self.output = nn.Sequential(projection, activation, last)

    def usual_context(self) -> int:
        return self.settings.get_context(self.task)

    def reach(self) -> int:
        return max(self.settings.get_lags(self.task)) - 1

    @property
    def window_cells(self) -> int:
        return (self.slots + 1) * self.task.horizon

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        diffusion = self.diffusion(batch)
        return diffusion.loss(self._bind(batch), batch.future, generator, mask=batch.wanted)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        diffusion, denoiser = self.diffusion(batch), self._bind(batch)
        return self.run_sampler(diffusion, denoiser, noise, sampler, self.task.horizon)

    def diffusion(self, batch: Batch) -> Diffusion:
        """The forward process with the noise of these windows' time stamps."""
        kind, length = self.settings.noise, self.settings.length
        timestamps = batch.times[..., self.shape.context :]
        covariance = noise_covariance(
            kind, timestamps, DEFAULT_LENGTH[kind] if length is None else length
        )
        if covariance is not None and len(covariance.factor) > 1:
            covariance = SeriesCovariance(covariance.factor)
        return Diffusion(self.process, self.settings.prediction, covariance)

    def scale_step(self, t: Tensor) -> Tensor:
        """Map the diffusion time `t` to the step embedding's input."""
        return t

    def _bind(self, batch: Batch) -> Denoiser:
        context, horizon = self.shape.context, self.task.horizon
        lead_times = batch.times[..., context:, None] / horizon
        time = self.time(torch.cat([batch.calendar[:, :, context:], lead_times.asinh()], dim=-1))
        times = [mixer.time(time) for mixer in self.mixers]
        conditions = self.stack.project_condition(self._build_condition(batch))
        input_mask = batch.wanted[:, None]

        def denoiser(x: Float[Tensor, "row slot step"], t: Tensor) -> Tensor:
            x = (x.unflatten(0, (len(batch), -1)) * input_mask).flatten(0, 1)
            steps = self.stack.project_step(self.embedding(self.scale_step(t)))
            skips = self.stack(self.input(x[..., None]), steps, conditions, times)
            return self.output(skips)[..., 0]

        return denoiser

    def _build_condition(self, batch: Batch) -> Float[Tensor, "window slot horizon condition"]:
        context, horizon = self.shape.context, self.task.horizon
        # Lags count from the step after, so that the latest value is read too.
        lags = tuple(lag - 1 for lag in self.settings.get_lags(self.task))
        inputs, calendar = stack_lags(batch.history, lags, context), batch.calendar[:, 0, :context]
        if self.irregular:
            ages = batch.times[..., :context].mT[..., None].asinh()
            inputs, calendar = torch.cat([inputs, ages], dim=-1), torch.zeros_like(calendar)
        states, _ = self.encoder(inputs, calendar, batch.variables)
        # State j conditions step j. It has read only j values, so the last state is added to it.
        matching = torch.arange(-horizon, 0, device=states.device) % context
        cell_inputs = (batch.features if self.settings.hints else batch.columns)[:, :, context:]
        summary = states[:, matching] + states[:, -1:]
        condition = self.encoder.condition(summary, cell_inputs.transpose(1, 2), batch.variables)
        return condition.transpose(1, 2)


@register("dspd", DSPD)
class DSPDModel(ProcessModel[DSPD]):
    """Draws the whole horizon by a chain whose noise is correlated in time."""

    def __init__(self, settings: DSPD, task: Task) -> None:
        super().__init__(settings, task)
        self.process = Chain.linear(settings.diffusion_steps, 1e-4, settings.beta_end)
        self.paper_sampler = Sampler("ancestral_beta")
        exponent = -2 if settings.smooth_steps else 3.96
        self.embedding = StepEmbedding(settings.summary, exponent, settings.summary)


@register("cspd", CSPD)
class CSPDModel(ProcessModel[CSPD]):
    """Draws the whole horizon by an SDE whose noise is correlated in time."""

    def __init__(self, settings: CSPD, task: Task) -> None:
        super().__init__(settings, task)
        self.process = VP(0.1, settings.beta_end)
        self.paper_sampler = Sampler("rk4", 100)
        # High frequencies can encode integer steps, but not a continuum.
        self.embedding = StepEmbedding(settings.summary, -2, settings.summary)

    def scale_step(self, t: Tensor) -> Tensor:
        if not self.settings.smooth_steps:
            return 100 * t
        return 3 * (self.process.noise(t) / self.process.signal(t)).log()
