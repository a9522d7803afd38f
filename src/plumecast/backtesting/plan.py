"""A backtest's windows: the series that each one scores, and their values after its cutoff."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.data import Panel
from plumecast.data.masking import mask_excluded


def _create_empty() -> np.ndarray:
    return np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Window:
    """The steps after one cutoff. `span` is the median time of its first and of its last step.

    `series` have a value both up to the cutoff and in the window, which begins at their `starts`.
    `scored_indices` locates them among all the window's series, of which a shard has a subset.
    """

    cutoff: int
    refit: bool
    span: tuple[float, float]
    series: Int[np.ndarray, " scored"] = field(default_factory=_create_empty)
    scored_indices: Int[np.ndarray, " scored"] = field(default_factory=_create_empty)
    starts: Int[np.ndarray, " scored"] = field(default_factory=_create_empty)
    ticks: Int[np.ndarray, "scored step"] = field(default_factory=_create_empty)
    truth: Float[np.ndarray, "scored step"] = field(default_factory=_create_empty)


@dataclass(frozen=True)
class Plan:
    """`panel` has all series. It locates the windows and gives the truth; no model receives it.

    `counts` is the number of scored values.
    """

    panel: Panel
    horizon: int
    gap: int
    windows: list[Window]
    counts: Int[np.ndarray, "window series"]

    @cached_property
    def scored(self) -> Int[np.ndarray, " scored"]:
        """The series that any window scores."""
        return np.flatnonzero(self.counts.any(axis=0))

    @property
    def scored_indices(self) -> Int[np.ndarray, "window series"]:
        """Each series' index among those that a window scores, or -1."""
        return np.where(self.counts > 0, np.cumsum(self.counts > 0, axis=1) - 1, -1)

    @property
    def cutoffs(self) -> Int[np.ndarray, " window"]:
        return np.array([window.cutoff for window in self.windows])

    @property
    def leads(self) -> Int[np.ndarray, " step"]:
        return self.gap + 1 + np.arange(self.horizon)

    def split_by_fit(self) -> list[range]:
        """Return the indices of the windows that use each fit."""
        refits = [index for index, window in enumerate(self.windows) if window.refit]
        return [range(*ends) for ends in pairwise([*refits, len(self.windows)])]

    def find_disjoint_windows(self) -> list[int]:
        """Return the indices of non-overlapping windows, ending with the last."""
        indices, next_start = [], np.inf
        for index, window in reversed(list(enumerate(self.windows))):
            if window.span[1] < next_start:
                indices.append(index)
                next_start = window.span[0]
        return indices[::-1]

    def with_truth(self, scored_indices: Int[np.ndarray, "window series"]) -> Plan:
        """Return the plan with truth for the series whose `scored_indices` are not negative."""
        windows, values = [], mask_excluded(self.panel).values
        for window, window_indices in zip(self.windows, scored_indices, strict=True):
            series = np.flatnonzero(window_indices >= 0)
            starts = self.panel.find_position_after(window.cutoff)[series] + self.gap
            cells = series[:, None], starts[:, None] + np.arange(self.horizon)
            ticks = self.panel.get_ticks(*cells)
            truth = self.panel.gather(values, *cells)
            head = window.cutoff, window.refit, window.span
            windows.append(Window(*head, series, window_indices[series], starts, ticks, truth))
        return replace(self, windows=windows)


def build_label_frame(plan: Plan, windows: Sequence[Window]) -> pd.DataFrame:
    """Return unique_id, ds, cutoff and y for each window in order."""
    grid, sizes = plan.panel.grid, [window.truth.size for window in windows]
    series = np.repeat(np.concatenate([window.series for window in windows]), plan.horizon)
    return pd.DataFrame(
        {
            "unique_id": pd.Index(plan.panel.ids).take(series),
            "ds": grid.to_index(np.concatenate([window.ticks.ravel() for window in windows])),
            "cutoff": grid.to_index(np.repeat([window.cutoff for window in windows], sizes)),
            "y": np.concatenate([window.truth.ravel() for window in windows]),
        }
    )


def snap_row_ticks(frame: pd.DataFrame, panel: Panel) -> Int[np.ndarray, " row"]:
    """Round each row's time to the grid, so that jitter cannot move it across a cutoff."""
    grid = panel.grid
    ticks = grid.to_ticks(frame["ds"])
    if not grid.regular:
        return ticks
    phase = panel.phase[pd.Index(panel.ids).get_indexer(pd.Index(frame["unique_id"]))]
    return grid.steps_to_ticks(grid.locate(ticks, phase)[0], phase)
