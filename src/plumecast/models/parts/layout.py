"""The assignment of a record's series to window slots, aligned by time."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from plumecast.data import Panel


@dataclass(frozen=True)
class WindowIndices:
    """The location of windows: each slot's series, and the position of its first forecast step.

    A slot whose series is not in the panel has `filled` false. `variables` index the task's, with
    -1 for a new one. `anchors` are the slots whose series determined the windows' origins.
    """

    series: Int[np.ndarray, "window slot"]
    origins: Int[np.ndarray, "window slot"]
    filled: Bool[np.ndarray, "window slot"]
    variables: Int[np.ndarray, "window slot"]
    anchors: Int[np.ndarray, " window"]

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, windows: Int[np.ndarray, " chosen"] | slice) -> WindowIndices:
        return WindowIndices(*(getattr(self, field.name)[windows] for field in fields(self)))


class Layout:
    """Gives each variable a slot in a block of `slots` neighbours; the last block may overlap.

    A window shows one block of one record. With one slot, every series stands alone.
    """

    def __init__(self, panel: Panel, variables: tuple[str, ...], slots: int) -> None:
        self.panel, self.slots, self._count = panel, slots, len(variables)
        names = np.array(variables)
        nearest = np.searchsorted(names, panel.variables).clip(max=len(names) - 1)
        self.variables = np.where(names[nearest] == panel.variables, nearest, -1)
        self._records = np.unique(panel.records, return_inverse=True)[1]
        keys = self._records * self._count + self.variables
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def locate_windows(
        self, series: Int[np.ndarray, " window"], origins: Int[np.ndarray, " window"]
    ) -> WindowIndices:
        """Return the windows whose origins are at the times of `origins` in `series`."""
        members, filled, variables, anchors = self._find_members(series)
        panel = self.panel
        if panel.row_ticks is None:
            aligned = (origins + panel.first[series])[:, None] - panel.first[members]
        else:
            ranks, keys = self._stamp_ranks
            rank = ranks[panel.offsets[series] + origins]
            aligned = np.searchsorted(keys, members * len(ranks) + rank[:, None])
            aligned -= panel.offsets[members]
        return WindowIndices(members, aligned, filled, variables, anchors)

    def cover_series(
        self, origins: Int[np.ndarray, " series"]
    ) -> tuple[WindowIndices, Bool[np.ndarray, "window slot"]]:
        """Return windows that forecast each series from its origin, and a mask of those slots.

        On a regular grid, series that end at different times need a window for each end.
        """
        regular = self.panel.grid.regular
        block = np.arange(len(origins)) if self.slots == 1 else self.variables // self.slots
        end = (self.panel.first + origins) * regular
        _, series, window = np.unique(
            np.stack([self._records, block, end], axis=1),
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        if regular:
            indices = self.locate_windows(series, origins[series])
        else:
            members, *rest = self._find_members(series)
            indices = WindowIndices(members, origins[members], *rest)
        own = window.ravel()[indices.series] == np.arange(len(indices))[:, None]
        return indices, own & indices.filled

    def _find_members(self, series: Int[np.ndarray, " window"]) -> tuple[np.ndarray, ...]:
        own = self.variables[series]
        if self.slots == 1:
            return series[:, None], np.full((len(series), 1), True), own[:, None], 0 * series
        first = np.minimum(own // self.slots * self.slots, self._count - self.slots)
        variables = first[:, None] + np.arange(self.slots)
        keys = self._records[series, None] * self._count + variables
        found = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        filled = self._keys[found] == keys
        return np.where(filled, self._order[found], series[:, None]), filled, variables, own - first

    @cached_property
    def _stamp_ranks(self) -> tuple[Int[np.ndarray, " cell"], Int[np.ndarray, " cell"]]:
        """Each cell's rank in time, and keys that let one search locate a time in any series."""
        assert self.panel.row_ticks is not None
        ranks = np.unique(self.panel.row_ticks, return_inverse=True)[1]
        series = np.repeat(np.arange(len(self.panel)), self.panel.lengths)
        return ranks, series * len(ranks) + ranks
