"""TSDiff's implementation of the model interface."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from plumecast._support.progress import batches
from plumecast.diffusion import Chain, Diffusion, Randn, Sampler
from plumecast.errors import InputError
from plumecast.models.base import (
    HeldOut,
    Real,
    Refinement,
    Request,
    Supports,
    Synthetic,
    Task,
    Training,
)
from plumecast.models.parts import Batch, Feed
from plumecast.models.parts.batch import Shape, read_batch
from plumecast.models.parts.masking import Horizon
from plumecast.models.parts.model import Noise, Paths, SamplerChoice, WindowModel
from plumecast.models.parts.scaling import Scale
from plumecast.models.published.tsdiff.conditional import Conditional
from plumecast.models.published.tsdiff.settings import TSDiff
from plumecast.models.published.tsdiff.unconditional import Levels, Unconditional
from plumecast.models.published.tsdiff.windows import Window
from plumecast.models.random_streams import Draws
from plumecast.models.registry import register
from plumecast.training import Trainer

# The numbers of training windows that estimate the prior, the scales of synthetic series, and τ.
PRIOR_WINDOWS, SCALE_WINDOWS, STEP_WINDOWS = 8192, 512, 32
MAX_CONTEXT = 192


@register("tsdiff", TSDiff)
class TSDiffModel(WindowModel[TSDiff]):
    """Guides a model of entire windows towards the history; also refines and generates."""

    supports = Supports(
        groups=True, new_series=True, paper_sampler=True, refinement=True, synthesis=True, gaps=True
    )
    univariate = True
    #: The centre, spread and variable of some training windows, sampled for synthetic series.
    scales: Tensor
    first_step: Tensor

    def __init__(self, settings: TSDiff, task: Task) -> None:
        super().__init__(settings, task)
        s, self.lags = settings, settings.get_lags(task)
        self.channels, self.length = 1 + len(self.lags), self.shape.context + task.horizon
        self.diffusion = Diffusion(Chain.linear(s.diffusion_steps, 1e-4, s.beta_end), s.prediction)
        self.core = (
            Conditional(s, self.diffusion, self.shape, self.lags)
            if s.guidance == "conditional"
            else Unconditional(s, self.diffusion, self.channels, self.length)
        )
        self.register_buffer("scales", torch.zeros(0, 3, dtype=torch.float64))
        self.register_buffer("first_step", torch.tensor(0))

    @classmethod
    def for_gaps(cls, settings: TSDiff) -> TSDiff:
        if settings.guidance == "conditional":
            raise _build_conditional_error("fill gaps")
        return settings

    def usual_context(self) -> int:
        s, season = self.settings, self.main_season
        if s.guidance == "conditional" and s.hints:
            return s.context or min(max(season, 16), 48)
        # A week and a day, say, show how yesterday differed from the same day a week before.
        longer = [long + season for long in self.task.seasons[1:] if long + season <= MAX_CONTEXT]
        return s.context or min(max(4 * season, 2 * self.task.horizon, 16, *longer), MAX_CONTEXT)

    def reach(self) -> int:
        return max(self.settings.get_lags(self.task), default=0)

    @cached_property
    def shape(self) -> Shape:
        shape = super().shape
        if self.settings.guidance == "conditional":
            return shape
        lookback = self.task.context or shape.context + self.reach()
        return replace(shape, lookback=lookback, scaled_by=shape.context, calendar=(), seasons=None)

    @property
    def window_cells(self) -> int:
        return self.length

    @property
    def path_cells(self) -> int:
        return self.length * max(1, self.settings.channels // 16)

    def fit(self, data: Training, trainer: Trainer) -> HeldOut | None:
        self.first_step.fill_(int(data.panel.first.min()))
        return super().fit(data, trainer)

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        if isinstance(self.core, Conditional):
            first_stage, network = self.core.guess, self.core.network
            return first_stage.fit_with_denoiser(network, self.recipe, self.loss, feed, trainer)
        panel, indices = feed.training.layout.panel, feed.training.select_evenly(PRIOR_WINDOWS)
        batch = read_batch(panel, indices, self.shape, self.scaler, scored_from=0 * feed.stop)
        window = self._get_full_window(batch)
        # Interpolated gaps are smoother than data, so windows with many get a low weight.
        weights = window.known[:, 0].double().mean(-1) ** 8
        self.core.law.fit(window.values, weights)
        most_observed = weights.argsort(descending=True, stable=True)[:SCALE_WINDOWS]
        scales = np.hstack([batch.scale.centre[:, 0], batch.scale.spread[:, 0], indices.variables])
        self.scales = torch.as_tensor(scales, device=self.device)[most_observed]

        trainer.train("denoiser", self, self.recipe, *feed.losses(self.loss, self._horizon_loss))
        rows = most_observed[:STEP_WINDOWS]
        subset = Window(window.values[rows], window.known[rows])
        with torch.no_grad():
            return self.core.choose_typical_step(subset, trainer.random("typical step")[1])

    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        if isinstance(self.core, Conditional):
            return self.core.loss(batch, generator)
        window = self._get_full_window(batch)
        return self.diffusion.loss(self.core.bind(), window.values, generator, mask=window.known)

    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        solver = None if sampler == "paper" else self.settings.sampler
        if isinstance(self.core, Conditional):
            paths = self.core.forecast(batch, noise, solver or Sampler("ancestral"))
        else:
            past = self._get_history_window(batch.history, batch.seen)
            levels = self._get_levels(batch, noise)
            paths = self.core.guide(past, levels, self._make_randn(noise), solver)
        return paths[:, :1, -self.task.horizon :]

    def fill_horizon(self, batch: Batch, targets: Horizon, noise: Noise) -> Paths:
        core = self._require_unconditional("fill gaps")
        median_level = batch.future.new_full((len(batch), 1, 1), 0.5)
        window, solver = self._get_full_window(batch), self.settings.sampler
        paths = core.guide(window, median_level, self._make_randn(noise), solver)
        return paths[:, :1, -self.task.horizon :]

    def draw_paths(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        order = _draw_shuffle_keys(request).argsort(axis=0)
        return np.take_along_axis(super().draw_paths(request), order, axis=0)

    def refine(
        self, request: Request, paths: Float[np.ndarray, "sample series step"], method: Refinement
    ) -> Float[np.ndarray, "sample series step"]:
        return self.local_time.evaluate(request, partial(self._refine_paths, method=method), paths)

    def _refine_paths(
        self, request: Request, paths: Float[np.ndarray, "sample series step"], method: Refinement
    ) -> Float[np.ndarray, "sample series step"]:
        core = self._require_unconditional("refine")
        keys = np.broadcast_to(_draw_shuffle_keys(request), paths.shape)
        order = np.lexsort((keys, paths), axis=0)
        ranked = np.full((*paths.shape[:2], self.task.horizon), np.nan)
        ranked[..., : request.horizon] = np.take_along_axis(paths, order, axis=0)

        def refined(batch: Batch, noise: Noise) -> Float[Tensor, "row 1 horizon"]:
            chosen = ranked[_get_path_indices(noise)[:, None, None], batch.series]
            base = self.tensor(batch.scale.apply(chosen)).transpose(0, 1).flatten(0, 1)
            history = batch.history.where(batch.seen, torch.nan).repeat_interleave(noise.paths, 0)
            values = torch.cat([history, base], dim=-1)
            start = Window.from_values(values, ~values.isnan(), self.lags, self.length)
            levels, langevin = self._get_levels(batch, noise), method == "langevin"
            windows = core.refine(start, levels, self._make_randn(noise), langevin)
            return windows[:, :1, -self.task.horizon :]

        # Undoing the sort keeps the way in which the forecast's steps and series move together.
        return np.take_along_axis(
            self.generate_paths(request, refined), order.argsort(axis=0), axis=0
        )

    def synthesize(self, draws: Draws, length: int | None, real: Real | None) -> Synthetic:
        core, length = self._require_unconditional("generate"), length or self.length
        values = np.empty((len(draws.keys), length))
        variables = np.empty(len(values), dtype=np.int64)
        for series in batches(len(values), self._sampling_batch_size, "Generating"):
            noise = Noise(draws.select(series), 1, 0, 1)
            values[series], variables[series] = self._generate_series(core, noise, length)
        return Synthetic(values, variables, np.full(len(values), int(self.first_step)))

    def _generate_series(
        self, core: Unconditional, noise: Noise, length: int
    ) -> tuple[np.ndarray, ...]:
        """Sample an unguided window at a training window's scale, and extend it by forecasts."""
        solver, horizon = self.settings.sampler, self.task.horizon
        rows = (noise.uniform()[:, 0].double() * len(self.scales)).long()
        centre, spread, indices = self.scales[rows].cpu().numpy().T[..., None, None]
        variables = indices[..., 0].astype(np.int64)
        window = solver.sample(self.diffusion, core.bind(), self._make_randn(noise), paths=1)
        values = np.full((len(rows), 1, max(length, self.length) + horizon), np.nan)
        values[..., : self.length] = Scale(centre, spread).invert(window[:, :1].cpu().numpy())
        for end in range(self.length, length, horizon):
            recent = values[..., max(0, end - self.lookback) : end]
            context = recent[..., -self.shape.context :]
            scale = self.scaler.scale(context, recent[..., -1], variables)
            history = self.tensor(scale.apply(recent))
            past = self._get_history_window(history, torch.ones_like(history, dtype=torch.bool))
            median_level = history.new_full((len(history), 1, 1), 0.5)
            window = core.guide(past, median_level, self._make_randn(noise), solver)
            values[..., end : end + horizon] = scale.invert(window[:, :1, -horizon:].cpu().numpy())
        return values[:, 0, :length], variables[:, 0]

    def _require_unconditional(self, action: str) -> Unconditional:
        if isinstance(self.core, Conditional):
            raise _build_conditional_error(action)
        return self.core

    def _horizon_loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        """Score only the horizon, since a validation window's context may be training data."""
        assert isinstance(self.core, Unconditional)
        window = self._get_full_window(batch)
        mask = window.known & ~self._get_history_window(batch.history, batch.seen).known
        return self.diffusion.loss(self.core.bind(), window.values, generator, mask=mask)

    def _get_full_window(self, batch: Batch) -> Window:
        values = torch.cat([batch.history, batch.future], dim=-1)
        known = torch.cat([batch.seen, batch.wanted], dim=-1)
        return Window.from_values(values, known, self.lags, self.length)

    def _get_history_window(
        self, history: Float[Tensor, "window 1 time"], seen: Bool[Tensor, "window 1 time"]
    ) -> Window:
        return Window.from_history(history, seen, self.task.horizon, self.lags, self.length)

    def _make_randn(self, noise: Noise) -> Randn:
        return lambda: noise.normal(self.channels, self.length)[:, 0]

    def _get_levels(self, batch: Batch, noise: Noise) -> Levels:
        """κ = n / (N + 1) for path n of N."""
        levels = self.tensor((_get_path_indices(noise) + 1) / (noise.total + 1))
        return levels.repeat(len(batch))[:, None, None]


def _build_conditional_error(action: str) -> InputError:
    return InputError(f'TSDiff-Cond cannot {action}. Use guidance="quantile" or "mean_square".')


def _draw_shuffle_keys(request: Request) -> Float[np.ndarray, "sample series 1"]:
    """Return random sort keys. Ordered by κ, the paths of all series would be correlated."""
    draws = request.draws
    return draws.with_keys([f"{key} order" for key in draws.keys]).uniform(1).cpu().numpy()


def _get_path_indices(noise: Noise) -> np.ndarray:
    """Return the indices of these paths in their window. The last chunk may repeat one."""
    return np.minimum(noise.first + np.arange(noise.paths), noise.total - 1)
