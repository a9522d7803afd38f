"""Windows of a panel, with accessors that mask everything after each window's origin."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data import Panel
from plumecast.data.bounds import Bounds

CELLS_PER_BATCH = 4096

PerWindow = Int[np.ndarray, " window"]
Positions = Int[np.ndarray, "window ..."]


class LevelShift(NamedTuple):
    """Values before `position` are read as gain × value + offset; the two around it become NaN."""

    position: float = -np.inf
    gain: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class WindowBatch:
    """Windows that are forecast from `origin`, with history from `history_start` to `history_end`.

    A non-empty history ends with an observed value; a gap after it lengthens the leads.
    `level_shifts` has one `LevelShift` row per window.
    """

    panel: Panel
    bounds: Bounds
    series: PerWindow
    origin: PerWindow
    history_end: PerWindow
    history_start: PerWindow
    level_shifts: Float[np.ndarray, "window 3"]

    @classmethod
    def from_panel(
        cls,
        panel: Panel,
        bounds: Bounds,
        series: PerWindow,
        origin: PerWindow,
        context_length: PerWindow | int,
        gap: PerWindow | int = 0,
    ) -> Self:
        """Expose `context_length` steps of history, ending `gap` or more before `origin`."""
        return cls._from_origins(panel, bounds.select(series), series, origin, context_length, gap)

    @classmethod
    def _from_origins(
        cls, panel: Panel, bounds: Bounds, series: PerWindow, origin: PerWindow,
        context_length: PerWindow | int, gap: PerWindow | int = 0,
    ) -> Self:  # fmt: skip
        history_end = panel.find_last_observed(origin - gap, series) + 1
        context_length = np.where(history_end > 0, context_length, 0)
        history_end = np.where(context_length > 0, history_end, origin)
        level_shifts = np.tile(LevelShift(), (len(series), 1))
        history_start = history_end - context_length
        return cls(panel, bounds, series, origin, history_end, history_start, level_shifts)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, chosen: np.ndarray) -> WindowBatch:
        parts = (self.series, self.origin, self.history_end, self.history_start, self.level_shifts)
        return WindowBatch(self.panel, self.bounds.select(chosen), *(x[chosen] for x in parts))

    def append(self, other: WindowBatch) -> WindowBatch:
        """Return these windows followed by `other`, which must be of the same panel."""
        names = ("series", "origin", "history_end", "history_start", "level_shifts")
        parts = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in names)
        return WindowBatch(self.panel, Bounds.concatenate([self.bounds, other.bounds]), *parts)

    @property
    def has_history(self) -> Bool[np.ndarray, " window"]:
        return self.history_end > self.history_start

    @property
    def starts(self) -> PerWindow:
        """The grid step of each window's first forecast step."""
        return self.panel.first[self.series] + self.origin

    def with_context(self, length: int) -> WindowBatch:
        """Return the same windows, with `length` steps of context where they have any history."""
        return replace(self, history_start=self.history_end - length * self.has_history)

    def shift_back(self, steps: int, context_length: int) -> WindowBatch:
        origin = np.maximum(self.origin - steps, 0)
        return self._from_origins(self.panel, self.bounds, self.series, origin, context_length)

    def read_values(self, position: Positions) -> Float[np.ndarray, "window ..."]:
        values = self._read(self.panel.values, position, self.history_end)
        if (has_shift := self.level_shifts[:, 0] >= 0).any():
            start, gain, offset = self.level_shifts[has_shift].T.reshape(
                3, -1, *[1] * (position.ndim - 1)
            )
            position, raw = position[has_shift], values[has_shift]
            adjusted = np.where(position < start - 1, gain * raw + offset, np.nan)
            values[has_shift] = np.where(position > start, raw, adjusted)
        return values

    def read_recent(self, length: int) -> Float[np.ndarray, "window length"]:
        return self.read_values(self.history_end[:, None] - np.arange(length, 0, -1))

    def read_known(
        self, position: Positions, horizon: int
    ) -> Float[np.ndarray, "window ... known"]:
        codes = self._read(self.panel.known, position, self.origin + horizon)
        return self.panel.schema.known.to_dense(codes)

    def read_past(self, position: Positions) -> Float[np.ndarray, "window ... past"]:
        codes = self._read(self.panel.past, position, self.history_end)
        return self.panel.schema.past.to_dense(codes)

    def read_truth(
        self, steps: Int[np.ndarray, "*#window step"]
    ) -> Float[np.ndarray, "window step"]:
        position = self.origin[:, None] + steps
        return self.panel.gather(self.panel.values, self.series[:, None], position)

    def _read(self, array: np.ndarray, position: Positions, stop: PerWindow) -> np.ndarray:
        column = (slice(None), *[None] * (position.ndim - 1))
        within = self.history_start[column], stop[column]
        return self.panel.gather(array, self.series[column], position, within)


def split_windows(windows: WindowBatch, step_count: int) -> list[PerWindow]:
    """Return the indices of batches of about `CELLS_PER_BATCH` forecast steps each."""
    size = max(1, CELLS_PER_BATCH // max(step_count, 4))
    return np.split(np.arange(len(windows)), range(size, len(windows), size))
