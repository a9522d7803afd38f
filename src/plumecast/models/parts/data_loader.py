"""Random training windows and fixed held-out ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from plumecast._support.sequences import compute_golden_sequence
from plumecast.data import Panel
from plumecast.errors import InputError
from plumecast.models.base import Training
from plumecast.models.parts.batch import Batch, Shape, read_batch
from plumecast.models.parts.layout import Layout, WindowIndices
from plumecast.models.parts.scaling import Scaler
from plumecast.training.loop import Loss

BatchLoss = Callable[[Batch, torch.Generator], Tensor]
Positions = Int[np.ndarray, " window"]
HELD_OUT_BATCHES = 12
# An update holds out a quarter of the new rows, or this many horizons, and trains on the others up
# to this many times as often as on old ones.
MIN_VALIDATION_HORIZONS, MAX_OVERSAMPLING = 4, 3


@dataclass(frozen=True)
class OriginSampler:
    """The cells at which a window's forecast may begin."""

    layout: Layout
    cells: Int[np.ndarray, " origin"]

    @classmethod
    def from_range(
        cls, layout: Layout, low: Int[np.ndarray, " series"], high: Int[np.ndarray, " series"]
    ) -> OriginSampler:
        """Take the observed cells from `low` to `high`; if there are none, all from `low` on."""
        panel = layout.panel
        position = np.arange(len(panel.values)) - np.repeat(panel.offsets[:-1], panel.lengths)
        allowed = ~np.isnan(panel.values) & (position >= np.repeat(low, panel.lengths))
        in_range = allowed & (position <= np.repeat(high, panel.lengths))
        return cls(layout, np.flatnonzero(in_range if in_range.any() else allowed))

    def oversample_from(self, step: int) -> OriginSampler:
        """Repeat the origins from grid step `step` on, until they are at most half of all."""
        panel = self.layout.panel
        series = np.searchsorted(panel.offsets, self.cells, side="right") - 1
        new = panel.first[series] + self.cells - panel.offsets[series] >= step
        repeats = np.clip((~new).sum() // max(1, new.sum()), 1, MAX_OVERSAMPLING)
        return OriginSampler(self.layout, self.cells.repeat(np.where(new, repeats, 1)))

    def sample(self, rng: np.random.Generator, count: int) -> WindowIndices:
        cells = self.cells[rng.integers(len(self.cells), size=count)]
        return self.layout.locate_windows(*self._locate_cells(cells))

    def select_evenly(self, count: int) -> WindowIndices:
        """Return up to `count` windows from a golden-ratio sequence, which covers all phases."""
        return self.layout.locate_windows(*self.select_cells(count))

    def select_cells(self, count: int) -> tuple[Positions, Positions]:
        """Return the series and the origins that determine the windows of `select_evenly`."""
        terms = np.arange(min(count, len(self.cells) * self.layout.slots))
        positions = (compute_golden_sequence(terms) * len(self.cells)).astype(np.int64)
        return self._locate_cells(self.cells[positions])

    def _locate_cells(self, cells: Positions) -> tuple[Positions, Positions]:
        offsets = self.layout.panel.offsets
        series = np.searchsorted(offsets, cells, side="right") - 1
        return series, cells - offsets[series]


class Feed:
    """Fits the scaler and serves batches. Training reads a copy without the held-out end."""

    def __init__(
        self,
        data: Training,
        build_layout: Callable[[Panel], Layout],
        shape: Shape,
        scaler: Scaler,
        size: int,
        gaps: float,
    ) -> None:
        self.data, self.shape, self.scaler, self.size, self.gaps = data, shape, scaler, size, gaps
        self.stop = stop = data.panel.lengths - _count_held_out_steps(data, shape.horizon)
        layout = build_layout(data.panel.cut(0, stop))
        if np.isnan(layout.panel.values).all():
            raise InputError("validation holds out every observed value. Pass a smaller one.")
        scaler.fit(layout.panel, layout.variables)
        # Most windows should have a context and a horizon, but short series must give some too.
        margin = stop // 4
        self.training = OriginSampler.from_range(
            layout,
            np.minimum(np.minimum(shape.context, margin), layout.panel.find_last_observed()),
            stop - np.minimum(shape.horizon, margin),
        )
        if data.first_fit:
            self.training = self.training.oversample_from(data.first_fit.end)
        self.held_out = OriginSampler.from_range(
            build_layout(data.panel), stop, np.maximum(stop, data.panel.lengths - shape.horizon)
        )

    def batch(self, rng: np.random.Generator) -> Batch:
        indices = self.training.sample(rng, self.size)
        return read_batch(
            self.training.layout.panel,
            indices,
            self.shape,
            self.scaler,
            scored_from=np.zeros_like(self.stop),
            hidden=self._draw_history_mask(rng, indices.series.shape) if self.gaps else None,
        )

    def read_held_out_batches(self) -> list[Batch]:
        """The same windows at every call. Only their held-out cells are `wanted`."""
        indices = self.held_out.select_evenly(HELD_OUT_BATCHES * self.size)
        parts = (indices[start : start + self.size] for start in range(0, len(indices), self.size))
        return [
            read_batch(self.data.panel, part, self.shape, self.scaler, scored_from=self.stop)
            for part in parts
        ]

    def losses(
        self, loss: BatchLoss, held_out_loss: BatchLoss | None = None
    ) -> tuple[Loss, Loss | None]:
        """The training and held-out losses that `Trainer.train` takes."""
        batches, validation_loss = self.read_held_out_batches(), held_out_loss or loss

        def training(rng: np.random.Generator, generator: torch.Generator) -> Tensor:
            return loss(self.batch(rng), generator)

        def held_out(rng: np.random.Generator, generator: torch.Generator) -> Tensor:
            # Few windows are evaluated repeatedly, with new noise.
            repeated = batches * (HELD_OUT_BATCHES // len(batches))
            return torch.stack([validation_loss(batch, generator) for batch in repeated]).mean()

        return training, held_out if batches else None

    def _draw_history_mask(
        self, rng: np.random.Generator, slots: tuple[int, ...]
    ) -> Bool[np.ndarray, "window slot lookback"]:
        """Mask everything before or after a random step in the fraction `gaps` of histories."""
        uniform, point = rng.random((2, *slots, 1))
        recent = np.arange(self.shape.lookback, 0, -1) <= self.shape.lookback**point
        return (uniform < self.gaps) & (recent == (uniform < self.gaps / 2))


def _count_held_out_steps(data: Training, horizon: int) -> Int[np.ndarray, " series"]:
    """Limit the held-out length in an update, since the default tenth could cover all new rows."""
    if data.first_fit is None or data.held_out_stated:
        return data.held_out
    new = data.panel.first + data.panel.lengths - data.first_fit.end
    return np.minimum(data.held_out, np.maximum(new // 4, MIN_VALIDATION_HORIZONS * horizon))
