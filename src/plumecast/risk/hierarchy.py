"""`Hierarchy`: coherent forecasts at several levels of aggregation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_frame
from plumecast.reading.lookup_tables import to_texts
from plumecast.reading.options import format_values
from plumecast.risk.aggregation import sum_series
from plumecast.risk.arguments import Levels
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.groups import TOTAL_ID, Groups
from plumecast.risk.periods import select_coverage
from plumecast.risk.tables import build_summary_frame

BOTTOM_LEVEL = "series"


@dataclass(frozen=True, repr=False, eq=False)
class Hierarchy[F: ForecastData](Mapping[str, F]):
    """A `Forecast` for each level, by name: "total", "region", "region/brand" and last "series".

    Each path of every level is the sum of the same path of `bottom`.
    """

    forecasts: dict[str, F]
    key_names: list[Any]

    @property
    def bottom(self) -> F:
        """The forecast of the individual series."""
        return self.forecasts[BOTTOM_LEVEL]

    def to_frame(self, level: Levels = None, quantiles: Levels = None) -> Any:
        """Return one table of all levels: `level`, the keys, then as `Forecast.to_frame`.

        A key is empty in the rows that sum over it. Ids are text, and unique within a level.
        """
        frames = [build_summary_frame(forecast, level, quantiles) for forecast in self.values()]
        summary = pd.concat(
            [frame.drop(columns="unique_id") for frame in frames], ignore_index=True
        )
        labels = pd.concat(map(self._build_labels, self), ignore_index=True)
        labels = labels.take(np.arange(len(labels)).repeat(self.bottom.ticks.shape[1]))
        table = pd.concat([labels.reset_index(drop=True), summary], axis=1)
        return convert_frame(table, self.bottom.kind)

    def __getitem__(self, name: str) -> F:
        if name not in self.forecasts:
            raise KeyError(f"There is no level {name!r}. The levels are {format_values(self)}.")
        return self.forecasts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.forecasts)

    def __len__(self) -> int:
        return len(self.forecasts)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(forecast.ids):,}" for name, forecast in self.items())
        return f"Hierarchy({sizes})"

    def _build_labels(self, level_name: str) -> pd.DataFrame:
        forecast = self.forecasts[level_name]
        columns: dict[str, Any] = {"level": level_name}
        for name in self.key_names:
            texts = to_texts(forecast.keys[name]) if name in forecast.keys else ""
            column = pd.Series(texts, range(len(forecast.ids)), dtype="str")
            columns["level_key" if name == "level" else str(name)] = column.mask(column == "")
        return pd.DataFrame(columns | {"unique_id": to_texts(pd.Series(forecast.ids))})


def parse_hierarchy_levels(levels: Any) -> list[list[Any]]:
    """Return the key columns of each level."""
    levels = [] if levels is None else as_item_list(levels)
    return [list(dict.fromkeys(as_item_list(level))) for level in levels]


def build_hierarchy[F: ForecastData](bottom: F, levels: Sequence[list[Any]]) -> Hierarchy[F]:
    # A weighted or summed forecast has no other components, and a copy would lose its derivation.
    if len(coverage := select_coverage(bottom)) < len(bottom.components):
        bottom = bottom.replace_fields(components=coverage)
    named: dict[str, list[Any]] = {TOTAL_ID: []}
    for by in levels:
        if by and "unique_id" not in by:
            name = "/".join(map(str, by))
            if name in (TOTAL_ID, BOTTOM_LEVEL):
                raise InputError(
                    f"The level {name!r} is always included. Rename the key column {name!r}."
                )
            named[name] = by
    groups = [Groups.from_keys(bottom, by) for by in named.values()]
    forecasts = dict(zip(named, sum_series(bottom, groups), strict=True))
    key_names = list(dict.fromkeys(name for by in named.values() for name in by))
    return Hierarchy(forecasts | {BOTTOM_LEVEL: bottom}, key_names)
