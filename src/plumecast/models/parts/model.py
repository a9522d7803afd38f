"""The base of models that learn from windows: fitting and batched sampling, written once."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from plumecast._support.progress import batches
from plumecast.data import Panel, select_calendar_fields
from plumecast.data.grid import WEEK
from plumecast.diffusion import Denoiser, Diffusion, Sampler
from plumecast.models.base import HeldOut, Model, Request, SamplerChoice, Task, Training
from plumecast.models.parts.batch import Batch, Shape, read_batch
from plumecast.models.parts.calibration import Calibration
from plumecast.models.parts.data_loader import Feed
from plumecast.models.parts.layout import Layout, WindowIndices
from plumecast.models.parts.level_shifts import ShiftGuard
from plumecast.models.parts.local_time import LocalTime
from plumecast.models.parts.masking import Horizon
from plumecast.models.parts.scaling import Scaler
from plumecast.models.parts.settings import DiffusionSettings, WindowSettings
from plumecast.models.random_streams import Draws
from plumecast.training import Recipe, Trainer

# The number of cells in one forward pass in sampling. A CPU is fastest within its cache.
SAMPLING_BATCH_CELLS = {"cpu": 16_000, "cuda": 500_000}
SUMMARY_PATHS, SUMMARY_SERIES, SUMMARY_WINDOWS = 20, 64, 16
# Calibration forecasts one held-out window for this many in training, at about a tenth of its cost.
TRAINING_WINDOWS_PER_FORECAST, MAX_CALIBRATION_WINDOWS = 500, 256


@dataclass(frozen=True)
class Noise:
    """Random numbers for a batch. Row `w * paths + n` is path n of window w.

    Paths are sampled in chunks to bound memory. This chunk starts at path `first` of `total`.
    """

    draws: Draws
    slots: int
    first: int
    total: int

    @property
    def paths(self) -> int:
        return self.draws.samples

    def normal(self, *shape: int) -> Float[Tensor, "row slot *shape"]:
        return self._to_rows(self.draws.normal(*shape))

    def uniform(self, *shape: int) -> Float[Tensor, "row slot *shape"]:
        return self._to_rows(self.draws.uniform(*shape))

    def _to_rows(self, numbers: Tensor) -> Tensor:
        return rearrange(numbers, "n (w s) ... -> (w n) s ...", s=self.slots).contiguous()


Paths = Float[Tensor, "row slot horizon"]
Generate = Callable[[Batch, Noise], Float[Tensor, "row slot step"]]


class WindowModel[S: WindowSettings](Model[S]):
    """A subclass builds its networks and gives `loss` and `generate`, both on scaled batches.

    A window has `slots` series of one record, or just one if the model is `univariate`.
    """

    univariate: ClassVar[bool] = False
    imputes_by_windows = True
    uses_preprocessing = True

    def __init__(self, settings: S, task: Task) -> None:
        super().__init__(settings, task)
        count = len(task.variables)
        max_slots = 1 if self.univariate else count if task.schema.group else self.joint() or count
        self.slots = -(-count // -(-count // max_slots))
        self.scaler = Scaler(settings.scaling, count)
        self.shift_guard = ShiftGuard()
        self.calibration = Calibration(task, self.main_season)
        self.local_time = LocalTime(task, self.slots)

    @abstractmethod
    def loss(self, batch: Batch, generator: torch.Generator) -> Float[Tensor, ""]:
        """The training loss. It also selects the weights, on held-out windows."""

    @abstractmethod
    def generate(self, batch: Batch, noise: Noise, sampler: SamplerChoice) -> Paths:
        """`noise.paths` scaled futures of each window."""

    @classmethod
    def for_gaps(cls, settings: S) -> S:
        """With `supports.gaps`: the settings with which `impute` trains the model."""
        return settings

    def fill_horizon(self, batch: Batch, targets: Horizon, noise: Noise) -> Paths:
        """With `supports.gaps`: a draw of each window's `targets`, given its other future cells."""
        raise NotImplementedError

    def joint(self) -> int | None:
        """The maximum number of series in a window, if the data has no groups."""
        return self.settings.joint

    def usual_context(self) -> int:
        """The steps of history that the network reads, unless `context` is set."""
        return min(max(self.task.horizon, 2 * self.main_season, 16), 96)

    def reach(self) -> int:
        """How far the network looks back from the start of its context, as lags do."""
        return 0

    @property
    def main_season(self) -> int:
        """The task's main season in steps, or 1 if it has none."""
        return (*self.task.seasons, 1)[0]

    @property
    def window_cells(self) -> int:
        """The cost of training on one window, in values."""
        return self.slots * self.task.horizon

    @property
    def path_cells(self) -> int:
        """The values of one path that are in the network at once."""
        return self.window_cells

    @cached_property
    def shape(self) -> Shape:
        task, settings, schema = self.task, self.settings, self.task.schema
        context = task.context or self.usual_context()
        lookback, scaled_by, seasons = context + self.reach(), context, None
        if settings.hints:
            season = self.main_season
            lookback = max(lookback, min(7 * season, max(2 * season, 700)))
            scaled_by = max(context, 2 * season)
        lookback = task.context or lookback
        if settings.hints:
            seasons = tuple(season for season in task.seasons[:2] if season <= lookback)
        # With steps shorter than a week, the day of the year lets a network memorise dates.
        cycles = ("year",) if schema.grid.duration >= WEEK else ("hour", "day", "week")
        calendar = tuple(select_calendar_fields(schema.grid, cycles if settings.calendar else ()))
        columns = schema.known.width + schema.static.width
        return Shape(lookback, context, task.horizon, scaled_by, calendar, columns, seasons)

    @property
    def lookback(self) -> int:
        return self.shape.lookback

    @property
    def batch_size(self) -> int:
        batch, cells = self.settings.batch, self.settings.cells
        return batch if cells is None else min(batch, max(2, cells // self.window_cells))

    @property
    def recipe(self) -> Recipe:
        s = self.settings
        fraction = 1 if s.cells is None else s.cells / (self.batch_size * self.window_cells)
        steps = round(s.steps * min(1, max(fraction, 0.2)))
        return Recipe(steps, s.learning_rate, s.schedule, s.weight_decay, s.clip, s.average)

    def fit(self, data: Training, trainer: Trainer) -> HeldOut | None:
        feed = self.train_networks(self.local_time.fit(data), trainer)
        self.shift_guard.fit(feed)
        with torch.no_grad():
            held_out = self.eval().calibrate_forecasts(feed, trainer)
        return self.local_time.restore_held_out(data, held_out)

    @property
    def is_calibrated(self) -> bool:
        return self.settings.calibrate

    def calibrate_forecasts(self, feed: Feed, trainer: Trainer) -> HeldOut | None:
        """Fit the calibration, if the settings ask for it, and return the held-out forecasts."""
        count, calibrate = (
            min(SUMMARY_WINDOWS, -(-SUMMARY_SERIES // self.slots)),
            self.settings.calibrate,
        )
        if calibrate:
            self.calibration.fit_history(feed)
            count = max(count, self._count_calibration_windows(trainer))
        held_out = self._forecast_held_out(feed, count, trainer.seed)
        if held_out is None:
            return None
        if calibrate:
            held_out = self.calibration.fit_spread(feed, held_out)
        bounds = feed.data.bounds.select(held_out.series)
        return replace(
            held_out, paths=held_out.paths.clip(bounds.lower[:, None], bounds.upper[:, None])
        )

    def train_networks(self, data: Training, trainer: Trainer) -> Feed:
        feed = Feed(
            data, self.build_layout, self.shape, self.scaler, self.batch_size, self.settings.gaps
        )
        self.train_stages(feed, trainer)
        return feed

    def train_stages(self, feed: Feed, trainer: Trainer) -> None:
        """Override this to train in several stages, or to select weights by another loss."""
        trainer.train("denoiser", self, self.recipe, *feed.losses(self.loss))

    def sample(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        def sample_calibrated(local: Request) -> np.ndarray:
            layout = self.build_layout(local.panel)
            return self.calibration.sample(local, self.draw_paths, layout, self.lookback)

        return self.local_time.sample(request, sample_calibrated)

    def draw_paths(self, request: Request) -> Float[np.ndarray, "sample series step"]:
        """The network's paths before calibration, in a random order."""
        return self.generate_paths(
            request, lambda b, noise: self.generate(b, noise, request.sampler)
        )

    def estimate_working_bytes(self, request: Request) -> int:
        surplus = self.calibration.count_samples(request) - request.draws.samples
        surplus_bytes = 8 * surplus * len(request.panel) * request.horizon
        return self.slots * super().estimate_working_bytes(request) + surplus_bytes

    def generate_paths(
        self, request: Request, generate: Generate
    ) -> Float[np.ndarray, "sample series step"]:
        """Runs `generate` over the request's windows, and returns its rows in the data's units."""
        panel, draws = request.panel, request.draws
        indices, requested = self.build_layout(panel).cover_series(request.origins)
        anchors = requested.argmax(axis=1)
        # Slots that only provide context get separate random streams.
        keys = [
            [draws.keys[s] if is_requested else f"{draws.keys[row[anchor]]} beside {slot}"
             for slot, (s, is_requested) in enumerate(zip(row, flags, strict=True))]
            for row, flags, anchor in zip(indices.series, requested, anchors, strict=True)
        ]  # fmt: skip
        paths = np.empty((draws.samples, len(panel), request.horizon))
        size = self._sampling_batch_size // draws.samples
        for windows in batches(len(indices), size, "Sampling"):
            streams = draws.with_keys([key for window in windows for key in keys[window]])
            drawn = self._sample_windows(panel, indices[windows], streams, generate)
            mask = requested[windows]
            paths[:, indices.series[windows][mask]] = drawn[:, mask, : request.horizon]
        return paths

    def build_layout(self, panel: Panel) -> Layout:
        return Layout(panel, self.task.variables, self.slots)

    def get_path_batch_size(self, total: int) -> int:
        """The size of the equal chunks in which a window's `total` paths are sampled."""
        return -(-total // -(-total // self._sampling_batch_size))

    @property
    def _sampling_batch_size(self) -> int:
        cells = SAMPLING_BATCH_CELLS.get(self.device.type, SAMPLING_BATCH_CELLS["cpu"])
        return max(1, cells // self.path_cells)

    def _sample_windows(
        self, panel: Panel, indices: WindowIndices, draws: Draws, generate: Generate
    ) -> Float[np.ndarray, "sample window slot step"]:
        adjust = self.calibration.shifts.adjust_history
        batch = read_batch(panel, indices, self.shape, self.scaler, adjust_history=adjust)
        batch = self.shift_guard(batch)
        total, size = draws.samples, self.get_path_batch_size(draws.samples)
        part = Draws(draws.seed, draws.keys, size, draws.device)
        parts = [
            generate(batch, Noise(part, self.slots, first, total)).unflatten(0, (-1, size)).cpu()
            for first in range(0, total, size)
        ]
        return batch.scale.invert(torch.cat(parts, dim=1)[:, :total].transpose(0, 1).numpy())

    def _count_calibration_windows(self, trainer: Trainer) -> int:
        steps = self.recipe.steps if trainer.max_steps is None else trainer.max_steps
        if trainer.interrupted or trainer.max_seconds is not None:
            steps = int(trainer.log[-1]["step"] or 0) if trainer.log else 0
        return min(
            MAX_CALIBRATION_WINDOWS, steps * self.batch_size // TRAINING_WINDOWS_PER_FORECAST
        )

    def _forecast_held_out(self, feed: Feed, count: int, seed: int) -> HeldOut | None:
        indices = feed.held_out.select_evenly(count)
        if len(indices) == 0:
            return None
        parts, generate = [], lambda batch, noise: self.generate(batch, noise, "default")
        for windows in batches(len(indices), self._sampling_batch_size // SUMMARY_PATHS, "Scoring"):
            keys: Sequence[str] = [f"{w} {slot}" for w in windows for slot in range(self.slots)]
            draws = Draws(seed, keys, SUMMARY_PATHS, self.device)
            parts.append(self._sample_windows(feed.data.panel, indices[windows], draws, generate))
        unseen = indices.filled & (indices.origins >= np.maximum(feed.stop[indices.series], 1))
        unseen &= indices.origins < feed.data.panel.lengths[indices.series]
        paths = np.concatenate(parts, axis=1)[:, unseen]
        return HeldOut(indices.series[unseen], indices.origins[unseen], paths)


class DiffusionModel[S: DiffusionSettings](WindowModel[S]):
    """A window model that samples with `settings.sampler` or with `paper_sampler`."""

    paper_sampler = Sampler("ancestral")

    def run_sampler(
        self, diffusion: Diffusion, denoiser: Denoiser, noise: Noise, kind: str, *shape: int
    ) -> Float[Tensor, "row slot *shape"]:
        sampler = self.paper_sampler if kind == "paper" else self.settings.sampler
        return sampler.sample(diffusion, denoiser, lambda: noise.normal(*shape), paths=noise.paths)
