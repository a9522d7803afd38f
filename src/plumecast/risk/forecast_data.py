"""The arrays of a forecast, on which the other modules of this package operate."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from plumecast.data import Grid, Panel
from plumecast.data.panel import Absent, Aggregate
from plumecast.reading.frame_types import PANDAS, FrameType
from plumecast.risk.arguments import find_rows
from plumecast.risk.known_values import KnownValues
from plumecast.risk.path_source import Paths, PathsField, PathSource

HISTORY_HORIZONS = 4
MIN_HISTORY_STEPS = 36
# Values in a batch of paths: 8 MB, so that intermediate arrays stay in the cache.
PATH_BATCH_SIZE = 2**20


@dataclass(frozen=True)
class ActualsOptions:
    """The options that converted the history's rows to values, applied to actuals too."""

    absent: Absent | None = None
    aggregate: Aggregate | None = None
    freq: str | int | None = None
    read_options: dict[str, Any] = field(default_factory=dict)

    @property
    def actuals_read_options(self) -> dict[str, Any]:
        """The arguments of `read` without `keep`, since actuals need only the target."""
        return {name: value for name, value in self.read_options.items() if name != "keep"}


@dataclass(frozen=True, repr=False, eq=False)
class ForecastData:
    """The fields of `Forecast`, without its operations."""

    name: str
    paths: Paths
    ids: Shaped[np.ndarray, " series"]
    grid: Grid
    ticks: Int[np.ndarray, "series step"]
    keys: pd.DataFrame
    recent: Float[np.ndarray, "series history"]
    recent_ticks: Int[np.ndarray, "series history"]
    kind: FrameType = PANDAS
    components: dict[str, Float[np.ndarray, "series step"]] = field(default_factory=dict)
    rules: ActualsOptions = field(default_factory=ActualsOptions)
    known: KnownValues | None = None

    if not TYPE_CHECKING:  # A type checker would treat the descriptor as a default value.
        paths = PathsField()

    @classmethod
    def from_panel(
        cls,
        name: str,
        paths: Paths | PathSource,
        panel: Panel,
        history: Panel,
        kind: FrameType,
        components: dict[str, Float[np.ndarray, "series step"]],
        read_options: dict[str, Any] | None = None,
    ) -> Self:
        """Build the forecast of the last steps of `panel`."""
        schema, steps, rows = panel.schema, paths.shape[2], np.arange(len(panel))[:, None]
        history_steps = min(max(HISTORY_HORIZONS * steps, MIN_HISTORY_STEPS), history.lengths.max())
        positions = history.lengths[:, None] - np.arange(history_steps, 0, -1)
        return cls(
            name,
            cast(Paths, paths),
            panel.ids,
            panel.grid,
            panel.get_ticks(rows, panel.lengths[:, None] - np.arange(steps, 0, -1)),
            panel.keys.reset_index(drop=True),
            history.gather(history.values, rows, positions),
            history.get_ticks(rows, positions),
            kind,
            components,
            ActualsOptions(schema.absent, schema.aggregate, schema.freq, read_options or {}),
            KnownValues.from_panels(history, history_steps, panel, steps)
            if schema.known.names
            else None,
        )

    @cached_property
    def times(self) -> Shaped[np.ndarray, "series step"]:
        """Dates, time-zone-aware Timestamps or step numbers, as in the data."""
        return self.grid.to_index(self.ticks.ravel()).to_numpy().reshape(self.ticks.shape)

    def rows(self, ids: Any) -> Int[np.ndarray, " chosen"]:
        """Return the row indices of one id or several."""
        return find_rows(ids, self.ids)

    def paths_of(self, rows: Int[np.ndarray, " chosen"]) -> Paths:
        """Return a copy of `paths[:, rows]` without sampling any other series."""
        source = self._source
        return source.sample(rows) if isinstance(source, PathSource) else source[:, rows]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of `paths`, without sampling them."""
        samples, series, steps = self._source.shape
        return samples, series, steps

    def replace_fields(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, but without sampling lazy paths."""
        return replace(self, **{"paths": self._source, **changes})

    def iter_path_batches(
        self, rows: Int[np.ndarray, " selected"] | None = None
    ) -> Iterator[tuple[Int[np.ndarray, " batch"], Paths]]:
        """Yield the indices and paths of a few series at a time, of `rows` or else of all."""
        source, (samples, series, steps) = self._source, self.shape
        selected = np.arange(series) if rows is None else rows
        if isinstance(source, PathSource):
            start = 0
            for paths in source.iter_batches(selected):
                yield selected[start : start + paths.shape[1]], paths
                start += paths.shape[1]
            return
        size = max(1, PATH_BATCH_SIZE // (samples * steps))
        for start in range(0, len(selected), size):
            batch = selected[start : start + size]
            yield batch, source[:, start : start + size] if rows is None else source[:, batch]

    @property
    def _source(self) -> Paths | PathSource:
        return vars(self)["_paths"]
