"""Reads one shard into the panel rows that reading the complete data would give."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from plumecast.data import Panel, Schema, to_panel
from plumecast.data.covariates import as_label
from plumecast.errors import InputError
from plumecast.models import Settings, find_entry
from plumecast.scale.cluster import Workers
from plumecast.scale.shards import Shards, factorize_labels


@dataclass(frozen=True)
class ShardReader:
    """Adds to every shard the rows of a few *anchor* series, such as the one that ends last.

    All shards then agree on where the history ends, and up to when absent rows are zeros.
    `variables` are the anchors', by id. `dependencies` are pairs of units: a shard that has the
    first also reads the second.
    """

    shards: Shards
    schema: Schema
    anchors: pd.DataFrame
    variables: dict[str, str]
    dependencies: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_shards(
        cls, shards: Shards, sample: Panel, units: Sequence[str], workers: Workers
    ) -> ShardReader:
        anchors = shards.read_units(units, workers)
        ids = set(map(str, anchors["unique_id"].unique()))
        pairs = zip(sample.names, sample.variables.tolist(), strict=True)
        return cls(
            shards, sample.schema, anchors, {id: variable for id, variable in pairs if id in ids}
        )

    @property
    def latest_id(self) -> Any:
        """The id of the series with the last value."""
        observed = self.anchors[self.anchors["y"].notna()]
        return observed["unique_id"].iloc[int(observed["ds"].argmax())]

    def with_dependencies(self, id_pairs: Iterable[tuple[str, str]]) -> ShardReader:
        """Add the result of `Model.get_series_dependencies`."""
        pairs = {
            pair
            for dependent, required in id_pairs
            for pair in product(_list_unit_labels(dependent), _list_unit_labels(required))
        }
        return replace(self, dependencies=tuple(sorted(pairs)))

    def find_required_units(self, shard: int) -> list[str]:
        """Return the units besides the anchors that the series of `shard` depend on."""
        if not self.dependencies:
            return []
        dependent, required = (pd.Series(units) for units in zip(*self.dependencies, strict=True))
        anchor_units = factorize_labels(self.anchors[self.shards.unit])[1]
        is_read = dependent.isin(anchor_units) | (self.shards.find_shards(dependent) == shard)
        return sorted({*required[is_read]} - {*anchor_units})

    def read_frame(self, shard: int) -> pd.DataFrame:
        return self.shards.read(shard, self.anchors, self.find_required_units(shard))

    def to_panel(self, frame: pd.DataFrame) -> Panel:
        # As "data", it skips the checks on a complete history. The sample has passed those.
        panel = to_panel(frame, self.schema, "data")
        pairs = zip(panel.names, panel.variables.tolist(), strict=True)
        if any(self.variables.get(name, variable) != variable for name, variable in pairs):
            raise InputError(
                f"The records of {self.schema.group!r} name their series in different ways. Make "
                'every id of the record and the variable, as in "patient7/pulse".'
            )
        return panel

    def mask_owned(
        self, shard: int, ids: Shaped[np.ndarray, " series"]
    ) -> Bool[np.ndarray, " series"]:
        """False for the anchors and dependencies that belong to another shard."""
        foreign = self.anchors[self.shards.find_shards(self.anchors[self.shards.unit]) != shard]
        is_foreign = pd.Index(ids).isin(foreign["unique_id"].unique())
        if required := self.find_required_units(shard):
            labels = pd.Series(list(map(as_label, ids)))
            is_foreign |= labels.isin(required).to_numpy() & (
                self.shards.find_shards(labels) != shard
            )
        return ~is_foreign


def _list_unit_labels(id: str) -> set[str]:
    """The id "7.0" has the unit label "7" in a column of floats, and "7.0" in one of strings."""
    try:
        return {id, as_label(float(id))}
    except ValueError:
        return {id}


def require_shardable(settings: Settings, group: str | None, aggregate: str | None = None) -> None:
    """Raise `InputError` if the results would depend on the division into shards."""
    entry = find_entry(settings)
    if not (entry.model.supports.new_series or group):
        raise InputError(
            f"Model {entry.name} learns each series by name and draws them together, so it cannot "
            "be split by series. Use plume, or name independent records with group= (--group). "
            "Its backtest on one frame or file can still use a cluster."
        )
    if aggregate:
        raise InputError(
            "Partitioned data cannot be aggregated, since which periods are complete depends on "
            "all rows. Combine the rows when writing the files, and fit without aggregate=."
        )
