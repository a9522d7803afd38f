"""TimeDiff: Shen and Kwok, ICML 2023, arXiv 2306.05043.

Convolutions along time predict the whole clean future. They are conditioned on a pretrained linear
forecast, and on a learned map of the history that training blends with the true future.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from plumecast.diffusion import Chain, Denoiser, Diffusion, Prediction, Sampler, per_row
from plumecast.errors import InputError
from plumecast.models.base import Supports, Task
from plumecast.models.parts import PAPER, Batch, DiffusionSettings, Feed
from plumecast.models.parts.linear import LinearForecast, get_default_recent_steps
from plumecast.models.parts.location_scale import Cells, LocationScale, LocationScaleNetwork
from plumecast.models.parts.model import DiffusionModel, Noise, Paths, SamplerChoice
from plumecast.models.parts.scaling import LIMIT
from plumecast.models.registry import register
from plumecast.networks import Convolution, StepEmbedding, add_shared
from plumecast.training import Trainer

PAPER_SAMPLER = Sampler("dpm_solver", 20, spacing="even")
VALIDATION_SAMPLER = Sampler("dpm_solver", 6)


@dataclass(frozen=True, kw_only=True)
class TimeDiff(DiffusionSettings):
    """Adds the condition and the network.

    Attributes
    ----------
    mixup
        The fraction of training windows with future mixup. Below 1, an input flags those windows.
        At the paper's 1 the network copies the condition, and its intervals collapse.
    recent, linear_steps, linear_rate
        The history that the linear forecast reads, and its pretraining. By default it reads four
        horizons or seven seasons, up to 720 steps.
    guess_steps
        Updates of the location-scale network, whose residuals the denoiser models. None omits it.
    around_linear
        Whether the residuals are taken from the linear forecast. In the paper they are taken from
        the recent mean, and the linear forecast is only a condition.
    separate_maps, map_convolutions
        Whether each series has its own history map, and whether convolutions add to it.
    layers, channels, dilation, dropout
        The three stacks. Within each, the dilation grows by that factor a layer.
    residual
        Whether layers have skip connections instead of batch normalisation.
    """

    mixup: float = 0.125
    recent: int | None = None
    linear_steps: int = 600
    linear_rate: float = 2e-3
    guess_steps: int | None = 1500
    around_linear: bool = True
    separate_maps: bool = False
    map_convolutions: bool = False
    layers: tuple[int, int, int] = (2, 3, 3)
    channels: int = 48
    dilation: int = 3
    dropout: float = 0.0
    residual: bool = True
    diffusion_steps: int = 100
    prediction: Prediction = "data"
    steps: int = 1200
    learning_rate: float = 3e-3
    sampler: Sampler = field(default_factory=lambda: Sampler("dpm_solver", 8))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mixup > 1:
            raise InputError(f"mixup must be between 0 and 1: got {self.mixup}.")
        if self.batch < 2 and not self.residual:
            raise InputError(f"batch must be at least 2 with residual=False: got {self.batch}.")
        if min(self.layers) < 2:
            raise InputError(f"Each of the three layers must be at least 2: got {self.layers}.")

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The recipe for ETTh1, which goes with `Forecaster(context=1440)`."""
        condition = {"mixup": 1.0, "recent": 336, "separate_maps": True}
        start = {"guess_steps": None, "around_linear": False}
        network = {"layers": (5, 5, 10), "channels": 256, "dilation": 1, "dropout": 0.1}
        budget = {"linear_steps": 1100, "linear_rate": 1e-4, "steps": 11_000, "learning_rate": 1e-4}
        inputs = {"scaling": "global", "calendar": False, "prediction": "data"}
        rest = {"residual": False, "weight_decay": 0.0, "sampler": PAPER_SAMPLER}
        return cls(
            **{**PAPER, **condition, **start, **network, **budget, **inputs, **rest} | changes
        )


class Stack(nn.Module):
    """Convolutions along time, with normalisation, leaky ReLU and dropout between them."""

    def __init__(
        self, settings: TimeDiff, inputs: int, width: int, outputs: int, depth: int
    ) -> None:
        super().__init__()
        sizes = [inputs, *[width] * (depth - 1), outputs]
        self.first, *later = (
            Convolution(sizes[n], sizes[n + 1], dilation=settings.dilation**n) for n in range(depth)
        )
        for convolution in (self.first, *later):
            nn.init.orthogonal_(convolution.linear.weight)
        self.later, self.residual = nn.ModuleList(later), settings.residual
        norm = nn.Identity if settings.residual else nn.BatchNorm1d
        self.between = nn.ModuleList(
            nn.Sequential(norm(width), nn.LeakyReLU(0.1), nn.Dropout(settings.dropout))
            for _ in later
        )

    def forward(
        self,
        x: Float[Tensor, "row step input"],
        shared: Float[Tensor, "window #step width"] | None = None,
    ) -> Float[Tensor, "row step output"]:
        """`shared` is the first convolution's result on further channels, which paths share."""
        x = self.first(x) if shared is None else add_shared(self.first(x), shared)
        for between, convolution in zip(self.between, self.later, strict=True):
            y = convolution(between(x.flatten(0, 1)).view_as(x))
            x = x + y if self.residual and y.shape == x.shape else y
        return x


class HistoryMap(nn.Module):
    """G, which starts as the mean of the history."""

    def __init__(self, settings: TimeDiff, slots: int, context: int, horizon: int) -> None:
        super().__init__()
        maps = slots if settings.separate_maps else 1
        self.weight = nn.Parameter(torch.full((maps, context, horizon), 1 / context))
        self.bias = nn.Parameter(torch.zeros(maps, horizon))
        self.stack = None
        if settings.map_convolutions:
            self.stack = Stack(settings, slots, 64, horizon, 5)
            self.along_time = nn.Linear(context, slots)

    def forward(self, history: Float[Tensor, "window slot context"]) -> Cells:
        mapped = torch.einsum("wsc,sch->wsh", history, self.weight) + self.bias
        if self.stack is None:
            return mapped
        return mapped + self.along_time(self.stack(history.mT).mT).mT


def apply_future_mixup(
    mapped: Cells,
    future: Cells,
    mixed: Bool[Tensor, "window slot horizon"],
    generator: torch.Generator,
) -> Cells:
    """Where `mixed`, a blend with the true future, by a fresh uniform weight for each entry."""
    weight = torch.rand(future.shape, generator=generator).to(future.device)
    return mapped.lerp(future, weight * mixed)


class Network(nn.Module):
    """The modules that the last stage trains."""

    def __init__(
        self, settings: TimeDiff, slots: int, condition: int, history_map: HistoryMap
    ) -> None:
        super().__init__()
        width, depths = settings.channels, settings.layers
        self.history_map = history_map
        self.step = nn.Sequential(
            StepEmbedding(-(-width // 2), -2 if settings.smooth_steps else 4, width),
            nn.SiLU(),
            nn.Linear(width, width),
        )
        self.condition = Convolution(condition, width)
        self.input = Stack(settings, slots, width, width, depths[0])
        self.middle = Stack(settings, width, width, width, depths[1])
        self.output = Stack(settings, width, width, slots, depths[2])

    def forward(
        self, x: Float[Tensor, "row slot horizon"], t: Tensor, condition: Tensor
    ) -> Float[Tensor, "row slot horizon"]:
        return self.output(self.middle(self.input(x.mT), self.step(t)[:, None]), condition).mT


@register("timediff", TimeDiff)
class TimeDiffModel(DiffusionModel[TimeDiff]):
    """Denoises the whole horizon by convolutions, beside a pretrained linear forecast."""

    supports = Supports(known=True, static=True, groups=True, paper_sampler=True)
    paper_sampler = PAPER_SAMPLER

    def __init__(self, settings: TimeDiff, task: Task) -> None:
        super().__init__(settings, task)
        shape, slots = self.shape, self.slots
        self.diffusion = Diffusion(Chain.cosine(settings.diffusion_steps), settings.prediction)
        recent, variables = min(self._get_recent_steps(), shape.lookback), len(task.variables)
        self.linear = LinearForecast(recent, task.horizon, variables)
        self.guess = LocationScaleNetwork(shape, variables, settings.guess_steps)
        condition = slots * (2 + self.guess.outputs) + 1
        history_map = HistoryMap(settings, slots, shape.context, task.horizon)
        self.network = Network(settings, slots, condition, history_map)
        if self.guess.enabled:
            for parameter in self.network.output.later[-1].parameters():
                nn.init.zeros_(parameter)

    def usual_context(self) -> int:
        # With mixup=1 the network copies the history map's output, so that map alone may have to
        # produce the forecast.
        map_only = self.settings.mixup == 1 and not self.settings.around_linear
        return self._get_recent_steps() if map_only else super().usual_context()

    def reach(self) -> int:
        return max(0, self._get_recent_steps() - self.usual_context())

    @property
    def window_cells(self) -> int:
        # Series are channels, so each adds little to the cost.
        return self.task.horizon * (4 + self.slots // 3)

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        settings = self.settings
        recipe = replace(
            self.recipe, steps=settings.linear_steps, learning_rate=settings.linear_rate
        )
        self.linear.fit(feed, trainer, recipe, settings.batch, share=0.15)
        self.guess.fit(feed, trainer, 0.25, lambda batch: self._compute_baselines(batch)[0])
        losses = feed.losses(self.loss, self._forecast_loss)
        share = 0.6 if self.guess.enabled else 0.85
        trainer.train("denoiser", self.network, self.recipe, *losses, share=share)

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        denoiser, estimate = self.bind(batch, generator)
        errors = estimate.standardise(batch)
        return self.diffusion.loss(denoiser, errors, generator, mask=batch.wanted, mirrored=True)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        denoiser, estimate = self.bind(batch)
        errors = self.run_sampler(self.diffusion, denoiser, noise, sampler, self.task.horizon)
        return estimate.unstandardise(errors.clamp(-LIMIT, LIMIT))

    def bind(
        self, batch: Batch, mixing: torch.Generator | None = None
    ) -> tuple[Denoiser, LocationScale]:
        """Return the denoiser for `batch`. It reads the future only if `mixing` is a generator."""
        level = batch.level(self.linear.recent)
        start, linear = self._compute_baselines(batch)
        estimate = self.guess.estimate(batch, start)
        mapped = self.network.history_map(batch.centre_history(level)[..., -self.shape.context :])
        mixup_flag = torch.zeros_like(mapped[:, :1])
        if mixing is not None:
            uniform = torch.rand(len(batch), 1, 1, generator=mixing).to(mixup_flag)
            is_mixed = uniform < self.settings.mixup
            mapped = apply_future_mixup(
                mapped, estimate.standardise(batch), is_mixed & batch.wanted, mixing
            )
            mixup_flag = mixup_flag + is_mixed * (self.settings.mixup < 1)
        channels = torch.cat([mapped, linear - level, mixup_flag, estimate.inputs.mT], dim=1)
        condition, input_mask = self.network.condition(channels.mT), batch.wanted[:, None]
        process = self.diffusion.process

        def denoiser(x: Float[Tensor, "row slot horizon"], t: Tensor) -> Tensor:
            masked = (x.unflatten(0, (len(batch), -1)) * input_mask).flatten(0, 1)
            output = self.network(masked, t, condition)
            if self.guess.enabled and self.diffusion.prediction == "data":
                # An output of zero is then exact for standard normal errors.
                return per_row(process.signal(t), x) * x + per_row(process.noise(t), x) * output
            return output

        return denoiser, estimate

    @torch.no_grad()
    def _compute_baselines(self, batch: Batch) -> tuple[Cells, Cells]:
        """Return the baseline of the residuals, and the linear forecast z_ar."""
        linear = self.linear(batch)
        if self.settings.around_linear:
            return linear, linear
        return batch.level(self.linear.recent).expand_as(linear), linear

    def _get_recent_steps(self) -> int:
        return self.settings.recent or get_default_recent_steps(self.task)

    def _forecast_loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        """The fair CRPS of two sampled paths. A loss with mixup would reward target leakage.

        With mixup=1 it is their squared error, as in the paper. Paths then lose their spread as
        they improve, so the CRPS would select an undertrained network.
        """
        denoiser, estimate = self.bind(batch)
        like = batch.future.repeat(2, 1, 1)
        errors = VALIDATION_SAMPLER.sample(
            self.diffusion, denoiser, lambda: self.diffusion.draw_noise(like, generator)
        )
        paths = estimate.unstandardise(errors).unflatten(0, (-1, 2)).transpose(0, 1)
        deviations = (paths - batch.future) * batch.wanted
        if self.settings.mixup == 1:
            return deviations.square().mean()
        # Totals count too: cell by cell, an untrained denoiser's independent noise scores well.
        totals = (deviations.sum(dim) / deviations.shape[dim] ** 0.5 for dim in (-1, -2))
        scores = [(a.abs() + b.abs() - (a - b).abs()).mean() / 2 for a, b in (deviations, *totals)]
        return torch.stack(scores).mean()
