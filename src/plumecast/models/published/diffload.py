"""DiffLoad: Wang, Wen, Zhang, Sun and Wang, 2023, arXiv 2306.01001.

A short diffusion perturbs and restores the state between a recurrent encoder and decoder. The
decoder's scale is the data's uncertainty, and its variation over repeated passes the model's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from plumecast.diffusion import Chain, Diffusion, Prediction, Sampler
from plumecast.models.base import Request, Supports, Task
from plumecast.models.parts import Batch, Feed, WindowSettings
from plumecast.models.parts.correlation import ErrorCorrelation
from plumecast.models.parts.location_scale import Cells, masked_mean
from plumecast.models.parts.model import Noise, Paths, SamplerChoice, WindowModel
from plumecast.models.parts.settings import PAPER_WINDOWS
from plumecast.models.random_streams import Draws
from plumecast.models.registry import register
from plumecast.training import Trainer

Output = Literal["student", "cauchy", "gaussian"]
State = Float[Tensor, "row width"]
DEGREES = {"cauchy": 1, "student": 4}
PAPER_PASSES, MIN_SCALE, MAX_LAG = 100, 1e-3, 1400


@dataclass(frozen=True, kw_only=True)
class DiffLoad(WindowSettings):
    """Adds the output's distribution and the networks.

    Attributes
    ----------
    output
        "student" has four degrees of freedom. It resists outliers like the paper's "cauchy", but
        has a mean, and intervals that are not too wide.
    diffuse, diffusion_steps, prediction, diffusion_weight
        The diffusion of the state, and λ. Without it there is no model uncertainty.
    passes
        The passes behind a forecast. `sampler="paper"` makes 100.
    cycles
        At each step the decoder reads the values at the same point of this many latest seasons.
    width, layers, head
        Both GRUs, and a hidden layer over the decoder's state and inputs. None omits that layer.
    """

    output: Output = "student"
    diffuse: bool = True
    diffusion_steps: int = 5
    prediction: Prediction = "noise"
    diffusion_weight: float = 1.0
    passes: int = 20
    cycles: int = 7
    width: int = 32
    layers: int = 1
    head: int | None = 48
    correlated: bool = True
    steps: int = 1500
    learning_rate: float = 1e-2
    batch: int = 128
    weight_decay: float = 0.05

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The published sizes, and the budget for GEF."""
        network = {"output": "cauchy", "width": 64, "layers": 2, "head": None, "correlated": False}
        budget = {"steps": 10_200, "batch": 256, "learning_rate": 5e-4, "schedule": "constant"}
        rest = {"weight_decay": 0.0, "scaling": "global", "passes": PAPER_PASSES}
        return cls(**{**PAPER_WINDOWS, **network, **budget, **rest, **changes})


def compute_negative_log_likelihood(output: Output, error: Tensor, scale: Tensor) -> Tensor:
    """The negative log-density, without its constant."""
    squares = (error / scale).square()
    if output == "gaussian":
        return scale.log() + squares / 2
    return scale.log() + (DEGREES[output] + 1) / 2 * (squares / DEGREES[output]).log1p()


def transform_normal_score(output: Output, z: Tensor) -> Tensor:
    """The quantile of the output, at unit scale, that has the rank of standard normal z."""
    if output == "gaussian":
        return z
    tail = torch.special.ndtr(-z.abs().double())
    if output == "cauchy":
        return z.sign() / (math.pi * tail).tan().to(z)
    root = (4 * tail * (1 - tail)).sqrt()
    return z.sign() * 2 * ((root.acos() / 3).cos() / root - 1).clamp(min=0).sqrt().to(z)


def compute_model_uncertainty(output: Output, locations: Float[Tensor, "passes ..."]) -> Tensor:
    """Return the dispersion of `locations` over the passes."""
    if output != "cauchy":
        return locations.std(0, correction=0)
    low, high = locations.quantile(locations.new_tensor([0.45, 0.55]), dim=0)
    return high - low


class StateDenoiser(nn.Module):
    """Each hidden layer adds a learned embedding of the step."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        hidden = 2 * width
        self.layers = nn.ModuleList(nn.Linear(size, hidden) for size in (width, hidden, hidden))
        self.steps = nn.Parameter(torch.rand(len(self.layers), steps, hidden))
        self.output = nn.Linear(hidden, width)

    def forward(self, x: State, k: Int[Tensor, " #row"]) -> State:
        for layer, step in zip(self.layers, self.steps[:, k - 1], strict=True):
            x = (layer(x) + step).relu()
        return self.output(x)


@register("diffload", DiffLoad)
class DiffLoadModel(WindowModel[DiffLoad]):
    """A recurrent forecaster that diffuses its state, to tell model from data uncertainty."""

    supports = Supports(
        known=True, past=True, static=True, groups=True, new_series=True, paper_sampler=True
    )
    univariate = True

    def __init__(self, settings: DiffLoad, task: Task) -> None:
        super().__init__(settings, task)
        s, features = settings, self.shape.features
        self.diffusion = Diffusion(Chain.sigmoid(s.diffusion_steps), s.prediction)
        encoder_width = features + task.schema.past.width + 2
        decoder_width = features + 2 * s.cycles + 1
        self.encoder = nn.GRU(encoder_width, s.width, s.layers, batch_first=True)
        self.denoiser = StateDenoiser(s.width, s.diffusion_steps) if s.diffuse else None
        self.decoder = nn.GRU(decoder_width, s.width, s.layers, batch_first=True)
        self.hidden = nn.Linear(s.width + decoder_width, s.head) if s.head else None
        self.output = nn.Linear(s.head or s.width, 2)
        self.correlation = ErrorCorrelation(1, task.horizon)

    def usual_context(self) -> int:
        return min(max(self.task.horizon, self.main_season, 16), 96)

    def reach(self) -> int:
        max_lag = max(MAX_LAG, self.main_season)
        return max(0, min(self.settings.cycles * self.main_season, max_lag) - self.usual_context())

    @property
    def window_cells(self) -> int:
        return self.shape.context + self.task.horizon

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        trainer.train("network", self, self.recipe, *feed.losses(self.loss, self._forecast_loss))
        if self.settings.correlated:
            self.correlation.fit(
                feed,
                trainer,
                lambda batch, g: torch.div(*self._compute_errors(batch, self.encode(batch), g)),
            )

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        state = self.encode(batch)
        loss = self._forecast_loss(batch, generator, state)
        if self.denoiser is None:
            return loss
        denoising_loss = self.diffusion.loss(self.denoiser, state, generator, mirrored=True)
        return loss + self.settings.diffusion_weight * denoising_loss

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        location, data, model = self.predict_parameters(batch, noise.draws, sampler).unbind(1)
        z = self.correlation(noise.normal(self.task.horizon)).unflatten(0, (len(batch), -1))
        unit = transform_normal_score(self.settings.output, z)
        return (location[:, None] + (data + model)[:, None] * unit).flatten(0, 1)

    def components(self, request: Request) -> dict[str, Float[np.ndarray, "series step"]]:
        """The location, and the two parts whose sum is the scale."""

        def parts(batch: Batch, noise: Noise) -> Tensor:
            # The components are returned as four paths. The fourth is zero, and measures the offset
            # that unscaling adds to the two scales.
            parameters = self.predict_parameters(batch, noise.draws, request.sampler)
            rows = nn.functional.pad(parameters, [0] * 5 + [1])
            return rows.roll(-noise.first, 1)[:, : noise.paths].flatten(0, 1)

        location, data, model, zero = self.local_time.evaluate(
            request.with_samples(4), lambda local: self.generate_paths(local, parts)
        )
        location = location.clip(request.bounds.lower[:, None], request.bounds.upper[:, None])
        factor = self.calibration.get_spread_factors(request).mean()
        data, model = factor * (np.stack([data, model]) - zero)
        split = {"location": location, "data_scale": data, "model_scale": model}
        # A Cauchy distribution has no mean, so its location is reported instead.
        return split | ({"mean": location} if self.settings.output == "cauchy" else {})

    def predict_parameters(
        self, batch: Batch, draws: Draws, sampler: SamplerChoice
    ) -> Float[Tensor, "window 3 slot horizon"]:
        """Return the location, data scale and model scale, independent of the number of paths."""
        passes = PAPER_PASSES if sampler == "paper" else self.settings.passes
        passes = passes if self.settings.diffuse else 1
        streams = Draws(draws.seed, [f"{key} passes" for key in draws.keys], passes, draws.device)
        state, inputs = self.encode(batch), self._build_decoder_inputs(batch)
        states = self.diffuse_and_denoise(
            state.repeat(passes, 1), lambda: streams.normal(state.shape[1]).flatten(0, 1)
        )
        chunks = states.split(len(batch) * max(1, self._sampling_batch_size // len(batch)))
        outputs = [
            self.decode(chunk, inputs.repeat(len(chunk) // len(batch), 1, 1)) for chunk in chunks
        ]
        location, scale = torch.cat(outputs, dim=1).unflatten(1, (passes, -1))
        model = compute_model_uncertainty(self.settings.output, location)
        return torch.stack([location.mean(0), scale.mean(0), model], dim=1)

    def encode(self, batch: Batch) -> State:
        context = self.shape.context
        values = torch.stack([batch.history, batch.seen], dim=-1)[:, :, -context:]
        inputs = torch.cat([values, batch.features[:, :, :context], batch.past], dim=-1)
        return self.encoder(inputs[:, 0])[1][-1]

    def diffuse_and_denoise(self, state: State, randn: Callable[[], State]) -> State:
        """Noise `state` to the chain's last step, where most signal remains, and denoise it."""
        if self.denoiser is None:
            return state
        end = torch.tensor([self.settings.diffusion_steps], device=state.device)
        noised = self.diffusion.diffuse(state, end, randn())
        return Sampler("ancestral").sample(self.diffusion, self.denoiser, randn, start=noised)

    def decode(
        self, state: State, inputs: Float[Tensor, "row horizon input"]
    ) -> Float[Tensor, "2 row slot horizon"]:
        """The location and the scale."""
        x, _ = self.decoder(inputs, state.repeat(self.settings.layers, 1, 1))
        if self.hidden:
            x = nn.functional.silu(self.hidden(torch.cat([x, inputs], dim=-1)))
        location, raw_scale = self.output(x).unbind(-1)
        return torch.stack([location, nn.functional.softplus(raw_scale) + MIN_SCALE])[:, :, None]

    def _build_decoder_inputs(self, batch: Batch) -> Float[Tensor, "window horizon input"]:
        lead = torch.arange(self.task.horizon, device=self.device)[:, None]
        cycle = torch.arange(1, self.settings.cycles + 1, device=self.device)
        earlier = self.lookback + lead % self.main_season - cycle * self.main_season
        lags = [
            part[:, 0, earlier.clamp(min=0)] * (earlier >= 0)
            for part in (batch.history, batch.seen)
        ]
        leads = (lead / self.task.horizon).expand(len(batch), -1, -1)
        return torch.cat([*lags, leads, batch.features[:, 0, self.shape.context :]], dim=-1)

    def _compute_errors(
        self, batch: Batch, state: State, generator: torch.Generator
    ) -> tuple[Cells, Cells]:
        """The errors of one pass, and their scales."""
        restored = self.diffuse_and_denoise(
            state, lambda: self.diffusion.draw_noise(state, generator)
        )
        location, scale = self.decode(restored, self._build_decoder_inputs(batch))
        return batch.future - location, scale

    def _forecast_loss(
        self, batch: Batch, generator: torch.Generator, state: State | None = None
    ) -> Float[Tensor, ""]:
        state = self.encode(batch) if state is None else state
        errors = self._compute_errors(batch, state, generator)
        return masked_mean(
            compute_negative_log_likelihood(self.settings.output, *errors), batch.wanted
        )
