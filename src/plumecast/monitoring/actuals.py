"""The actual values, looked up by series and time, and the state of each series' feed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from plumecast.data import CORE, Panel, Schema, to_panel
from plumecast.data.covariates import as_label
from plumecast.data.frames import require_columns
from plumecast.errors import InputError
from plumecast.monitoring.archive import Header
from plumecast.reading.frames import to_long_frame

# A series is frozen if its final run of one value is this many times as long as any earlier run.
FROZEN_RUN_RATIO = 3
MIN_FROZEN_RUN, MIN_VALUES_BEFORE_RUN, FROZEN_SPAN = 4, 20, 1000


@dataclass(frozen=True)
class Actuals:
    """`panel` has no value after the time of the check."""

    panel: Panel

    @classmethod
    def from_frame(cls, data: Any, header: Header, now: int | None) -> Self:
        """Read `data` as the history of the archived forecasts was read."""
        options = header.actuals_options
        frame = to_long_frame(data, [], options.actuals_read_options)
        require_columns(frame, CORE, "frame of actuals")
        # An actual on a normally closed day is valid.
        grid = replace(header.grid, open_slots=())
        schema = Schema(grid, absent=options.absent, aggregate=options.aggregate, freq=options.freq)
        panel = to_panel(frame[list(CORE)], schema, "frame of actuals")
        if now is not None:
            panel = panel.cut(0, panel.count_until(now))
        if np.isnan(panel.values).all():
            until = "" if now is None else f" up to now={grid.format_short_tick(now)}"
            raise InputError(f"Column 'y' of the actuals has no values{until}.")
        return cls(panel)

    @cached_property
    def ids(self) -> pd.Index:
        return pd.Index([as_label(name) for name in self.panel.ids])

    @cached_property
    def last_ticks(self) -> Int[np.ndarray, " series"]:
        """The time of each series' last value, or the earliest of those if it has none."""
        positions = self.panel.find_last_observed()
        ticks = self.panel.get_ticks(np.arange(len(self.panel)), positions)
        return np.where(positions >= 0, ticks, ticks[positions >= 0].min())

    def get_values(
        self, ids: pd.Series, ticks: Int[np.ndarray, " row"]
    ) -> Float[np.ndarray, " row"]:
        """Return the value of each of `ids` at its tick, or NaN."""
        series, values = self.ids.get_indexer(pd.Index(ids)), np.full(len(ids), np.nan)
        values[series >= 0] = self._gather(series[series >= 0], ticks[series >= 0])
        return values

    def find_frozen(self, max_delay: int) -> Bool[np.ndarray, " series"]:
        """Mask the series that end in an unprecedented run of one value, over `max_delay` long."""
        is_frozen = np.zeros(len(self.panel), dtype=bool)
        for row, values in enumerate(np.split(self.panel.values, self.panel.offsets[1:-1])):
            values = values[~np.isnan(values)][-FROZEN_SPAN - max_delay :]
            runs = np.diff(np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan)))
            if runs[:-1].sum() >= MIN_VALUES_BEFORE_RUN:
                longest = max(max_delay + 1, MIN_FROZEN_RUN, FROZEN_RUN_RATIO * runs[:-1].max())
                is_frozen[row] = runs[-1] > longest
        return is_frozen

    @cached_property
    def _cell_index(self) -> pd.MultiIndex:
        series = np.repeat(np.arange(len(self.panel)), self.panel.lengths)
        return pd.MultiIndex.from_arrays([series, np.asarray(self.panel.row_ticks)])

    def _gather(
        self, series: Int[np.ndarray, " row"], ticks: Int[np.ndarray, " row"]
    ) -> Float[np.ndarray, " row"]:
        panel, grid = self.panel, self.panel.grid
        if not grid.regular:
            cells = self._cell_index.get_indexer(pd.MultiIndex.from_arrays([series, ticks]))
            return np.where(cells >= 0, panel.values[cells], np.nan)
        steps, on_grid = grid.locate(ticks, panel.phase[series])
        if not on_grid.all():
            row = on_grid.argmin()
            raise InputError(
                f"Series {self.ids[series[row]]!r} is forecast at "
                f"{grid.format_short_tick(ticks[row])}, "
                f"between the times in column 'ds' of the actuals ({grid}). Use the same periods "
                "and labels as in the history."
            )
        return panel.gather(panel.values, series, steps - panel.first[series])
