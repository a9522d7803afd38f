"""The panel: all series concatenated in flat arrays, so unequal lengths need no padding."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from plumecast.data.covariates import Columns
from plumecast.data.exclusions import Exclusions
from plumecast.data.grid import Grid

Absent = Literal["missing", "zero"]
Aggregate = Literal["sum", "mean", "min", "max", "last"]
CELL_BATCH_SIZE = 2**16
# From this mean length on, copying series by series is faster than indexing each cell.
MIN_SLICED_LENGTH = 128


@dataclass(frozen=True)
class Schema:
    """The rules that convert frames to panels, inferred once from the training data."""

    grid: Grid
    known: Columns = field(default_factory=Columns)
    past: Columns = field(default_factory=Columns)
    static: Columns = field(default_factory=Columns)
    group: str | None = None
    absent: Absent | None = None
    aggregate: Aggregate | None = None
    freq: str | int | None = None
    exclusions: Exclusions = field(default_factory=Exclusions)

    @property
    def timed(self) -> list[str]:
        """The names of the columns that have a value at each step."""
        return [*self.known.names, *self.past.names]


@dataclass(frozen=True)
class Windows:
    """Slices of series with densely encoded columns. Missing or out of range is NaN."""

    values: Float[np.ndarray, "*window step"]
    known: Float[np.ndarray, "*window step known"]
    past: Float[np.ndarray, "*window step past"]
    static: Float[np.ndarray, "*window static"]


@dataclass(frozen=True)
class Panel:
    """Series `i` fills cells `offsets[i]` to `offsets[i + 1]`; a *position* counts from its start.

    On a regular grid there is a cell for every step, from step `first[i]` on. On an irregular one
    there is a cell for every row, at `row_ticks`. Series of one *record* may depend on each other;
    its *variable* is what a series measures. Without groups there is one record, and each series is
    its own variable. `keys` holds the columns that are constant within every series. `has_row`, on
    a grid with closed times and until the panel is cut, tells an absent row from an empty one.
    `is_flagged` marks the cells that a flag column excludes; see `mask_excluded`.
    """

    schema: Schema
    ids: Shaped[np.ndarray, " series"]
    records: Shaped[np.ndarray, " series"]
    variables: Shaped[np.ndarray, " series"]
    keys: pd.DataFrame
    offsets: Int[np.ndarray, " series_and_end"]
    first: Int[np.ndarray, " series"]
    phase: Int[np.ndarray, " series"]
    values: Float[np.ndarray, " cell"]
    known: Float[np.ndarray, "cell known"]
    past: Float[np.ndarray, "cell past"]
    static: Float[np.ndarray, "series static"]
    row_ticks: Int[np.ndarray, " cell"] | None = None
    has_row: Bool[np.ndarray, " cell"] | None = None
    is_flagged: Bool[np.ndarray, " cell"] | None = None

    @classmethod
    def empty(cls, schema: Schema) -> Panel:
        """Return a panel of one series without cells, from which models derive input sizes."""
        name, zero = np.array([""]), np.zeros(1, dtype=np.int64)
        known, past, static = (
            np.zeros((rows, len(role.columns)), dtype=np.float32)
            for rows, role in ((0, schema.known), (0, schema.past), (1, schema.static))
        )
        keys, offsets = pd.DataFrame(index=[0]), np.zeros(2, dtype=np.int64)
        return cls(
            schema, name, name, name, keys, offsets, zero, zero, np.zeros(0), known, past, static
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def grid(self) -> Grid:
        return self.schema.grid

    @cached_property
    def lengths(self) -> Int[np.ndarray, " series"]:
        return np.diff(self.offsets)

    @cached_property
    def names(self) -> list[str]:
        """The ids as text."""
        return [str(name) for name in self.ids]

    def get_cell_indices(
        self, series: Int[np.ndarray, "*#shape"], position: Int[np.ndarray, "*#shape"]
    ) -> tuple[Int[np.ndarray, "*shape"], Bool[np.ndarray, "*shape"]]:
        """Return the flat indices of `position` (0 if out of range) and an in-range mask."""
        inside = (position >= 0) & (position < self.lengths[series])
        return (self.offsets[series] + position) * inside, inside

    def gather(
        self,
        array: Float[np.ndarray, "cell *rest"],
        series: Int[np.ndarray, "*#shape"],
        position: Int[np.ndarray, "*#shape"],
        within: tuple[Int[np.ndarray, "*#shape"], Int[np.ndarray, "*#shape"]] | None = None,
    ) -> Float[np.ndarray, "..."]:
        """Return entries of a per-cell `array`, NaN outside the series or the range `within`."""
        cells, stop = self.offsets[series] + position, self.lengths[series]
        start: np.ndarray | int = 0
        if array.size == 0:
            return np.full((*cells.shape, *array.shape[1:]), np.nan, dtype=array.dtype)
        if within is not None:
            start, stop = np.maximum(start, within[0]), np.minimum(stop, within[1])
        gathered = array.take(cells, axis=0, mode="clip")
        gathered[(position < start) | (position >= stop)] = np.nan
        return gathered

    def read_steps(
        self,
        series: Int[np.ndarray, " row"],
        origins: Int[np.ndarray, " row"],
        start: int,
        stop: int,
    ) -> Float[np.ndarray, "row step"]:
        """Return the values from `start` to `stop` steps after each of `origins`."""
        return self.gather(self.values, series[:, None], origins[:, None] + np.arange(start, stop))

    def get_windows(
        self, series: Int[np.ndarray, "*#window"], start: Int[np.ndarray, "*#window"], length: int
    ) -> Windows:
        """Return `length` cells from each `start`. The caller masks what must stay unseen."""
        series, start = np.broadcast_arrays(series, start)
        rows, position = series[..., None], start[..., None] + np.arange(length)
        return Windows(
            self.gather(self.values, rows, position),
            self.schema.known.to_dense(self.gather(self.known, rows, position)),
            self.schema.past.to_dense(self.gather(self.past, rows, position)),
            self.schema.static.to_dense(self.static[series]),
        )

    def get_ticks(
        self, series: Int[np.ndarray, "*#shape"], position: Int[np.ndarray, "*#shape"]
    ) -> Int[np.ndarray, "*shape"]:
        """Return the tick of each `position`, extrapolated by the grid's step outside a series."""
        if self.row_ticks is None:
            return self.grid.steps_to_ticks(self.first[series] + position, self.phase[series])
        nearest = np.clip(position, 0, self.lengths[series] - 1)
        # A series without cells extrapolates from the previous series' last cell.
        cell = np.maximum(self.offsets[series] + nearest, 0)
        return self.row_ticks[cell] + (position - nearest) * self.grid.size

    def count_until(
        self,
        tick: Int[np.ndarray, "*#series"] | int,
        series: Int[np.ndarray, " series"] | None = None,
    ) -> Int[np.ndarray, " series"]:
        """Return the number of each series' cells at or before `tick`."""
        series = np.arange(len(self)) if series is None else series
        low, high = np.zeros_like(series), self.lengths[series]
        while (low < high).any():
            middle = (low + high) // 2
            is_before = (self.get_ticks(series, middle) <= tick) & (low < high)
            low, high = np.where(is_before, middle + 1, low), np.where(is_before, high, middle)
        return low

    def find_position_after(self, tick: int) -> Int[np.ndarray, " series"]:
        """Return the position of the first step after `tick`, even if outside the series."""
        if self.row_ticks is not None:
            return self.count_until(tick)
        step = self.grid.locate(np.full(len(self), tick), self.phase)[0]
        return step + (self.grid.steps_to_ticks(step, self.phase) <= tick) - self.first

    def find_last_observed(
        self,
        before: Int[np.ndarray, "*shape"] | None = None,
        series: Int[np.ndarray, "*shape"] | None = None,
    ) -> Int[np.ndarray, "*shape"]:
        """Return the position of each series' last value (before `before`, if given), or -1."""
        series = np.arange(len(self)) if series is None else series
        stop = self.lengths[series]
        stop = self.offsets[series] + (stop if before is None else np.clip(before, 0, stop))
        begins, ends = self._observed_runs
        latest = np.minimum(ends[np.searchsorted(begins, stop) - 1], stop) - 1
        return np.maximum(latest - self.offsets[series], -1)

    @cached_property
    def _observed_runs(self) -> Int[np.ndarray, "2 run"]:
        edges = np.flatnonzero(np.diff(~np.isnan(self.values), prepend=False, append=False))
        return np.append([-1, 0], edges).reshape(-1, 2).T.copy()

    def any_in_series(self, flags: Bool[np.ndarray, " cell"]) -> Bool[np.ndarray, " series"]:
        result = self.lengths > 0
        result[result] = np.logical_or.reduceat(flags, self.offsets[:-1][result])
        return result

    def count_in_series(self, flags: Bool[np.ndarray, " cell"]) -> Int[np.ndarray, " series"]:
        # `np.add.reduceat` would first convert all of `flags` to integers.
        counts = [np.count_nonzero(flags[a:b]) for a, b in pairwise(self.offsets.tolist())]
        return np.array(counts, dtype=np.int64)

    def cut(
        self,
        start: Int[np.ndarray, " selected"] | int,
        stop: Int[np.ndarray, " selected"],
        series: Int[np.ndarray, " selected"] | None = None,
    ) -> Panel:
        """Copy positions `start` to `stop` of `series`, padded with NaN where out of range."""
        series = np.arange(len(self)) if series is None else series
        lengths = np.maximum(stop - start, 0)
        offsets = np.append(0, np.cumsum(lengths))
        starts = np.broadcast_to(start, lengths.shape)
        values, known, past = (
            self._cut_array(array, series, starts, offsets)
            for array in (self.values, self.known, self.past)
        )
        row_ticks = is_flagged = None
        if self.row_ticks is not None:
            row_ticks = np.empty(offsets[-1], np.int64)
            for batch, rows, position in _iter_cell_batches(series, starts, offsets):
                row_ticks[batch] = self.get_ticks(rows, position)
        if self.is_flagged is not None and self.is_flagged.any():
            is_flagged = np.empty(offsets[-1], bool)
            for batch, rows, position in _iter_cell_batches(series, starts, offsets):
                cells, inside = self.get_cell_indices(rows, position)
                is_flagged[batch] = self.is_flagged[cells] & inside
        return replace(
            self,
            ids=self.ids[series],
            records=self.records[series],
            variables=self.variables[series],
            keys=self.keys.take(series),
            offsets=offsets,
            first=self.first[series] + start,
            phase=self.phase[series],
            values=values,
            known=known,
            past=past,
            static=self.static[series],
            row_ticks=row_ticks,
            has_row=None,
            is_flagged=is_flagged,
        )

    def _cut_array(
        self,
        array: Float[np.ndarray, "cell *rest"],
        series: Int[np.ndarray, " selected"],
        starts: Int[np.ndarray, " selected"],
        offsets: Int[np.ndarray, " selected_and_end"],
    ) -> Float[np.ndarray, "selected_cell *rest"]:
        result = np.empty((offsets[-1], *array.shape[1:]), array.dtype)
        if result.size == 0:
            return result
        if len(result) < MIN_SLICED_LENGTH * len(series):
            for batch, rows, position in _iter_cell_batches(series, starts, offsets):
                result[batch] = self.gather(array, rows, position)
            return result
        result.fill(np.nan)
        low = np.maximum(starts, 0)
        counts = np.maximum(np.minimum(starts + np.diff(offsets), self.lengths[series]) - low, 0)
        slices = np.column_stack([self.offsets[series] + low, offsets[:-1] + low - starts, counts])
        for source, target, count in slices.tolist():
            result[target : target + count] = array[source : source + count]
        return result

    def select(self, series: Int[np.ndarray, " selected"]) -> Panel:
        return self.cut(0, self.lengths[series], series)

    def get_history(self) -> Panel:
        lengths = self.get_history_lengths()
        return self if np.array_equal(lengths, self.lengths) else self.cut(0, lengths)

    def get_history_lengths(self) -> Int[np.ndarray, " series"]:
        """Count the cells up to the last value of any series. Later rows are the future."""
        latest = self.find_last_observed()
        observed = np.flatnonzero(latest >= 0)
        if len(observed) == 0 or np.array_equal(latest + 1, self.lengths):
            return self.lengths
        return self.count_until(int(self.get_ticks(observed, latest[observed]).max()))


def _iter_cell_batches(
    series: Int[np.ndarray, " selected"],
    starts: Int[np.ndarray, " selected"],
    offsets: Int[np.ndarray, " selected_and_end"],
) -> Iterator[tuple[slice, Int[np.ndarray, " cell"], Int[np.ndarray, " cell"]]]:
    """Yield batches of a cut's cells, with the series and position that each is copied from.

    All indices at once would take several times the memory of the values.
    """
    shift = offsets[:-1] - starts
    for low in range(0, offsets[-1], CELL_BATCH_SIZE):
        high = min(low + CELL_BATCH_SIZE, offsets[-1])
        first, last = np.searchsorted(offsets, low, "right") - 1, np.searchsorted(offsets, high)
        counts = np.diff(offsets[first : last + 1].clip(low, high))
        position = np.arange(low, high) - np.repeat(shift[first:last], counts)
        yield slice(low, high), np.repeat(series[first:last], counts), position
