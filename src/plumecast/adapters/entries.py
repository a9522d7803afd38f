"""Converts GluonTS data entries, which are plain dictionaries, to `Items`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.adapters.items import ITEM, Items, to_time_index
from plumecast.errors import InputError

ROLES = {
    "feat_dynamic_real": "known",
    "feat_dynamic_cat": "known",
    "past_feat_dynamic_real": "past",
    "past_feat_dynamic_cat": "past",
    "feat_static_real": "static",
    "feat_static_cat": "static",
}


@dataclass(frozen=True)
class Entry:
    name: str
    fields: Mapping[str, Any]

    @property
    def start(self) -> pd.Period:
        return self.fields["start"]

    @property
    def length(self) -> int:
        return np.shape(self.fields["target"])[-1]

    @property
    def target(self) -> Float[np.ndarray, "step variable"]:
        return np.atleast_2d(np.asarray(self.fields["target"], dtype=float)).T

    def get_features(self, field: str, steps: range) -> Float[np.ndarray, "step feature"]:
        if self.fields.get(field) is None:
            raise InputError(f"Entry {self.name!r} has no {field}. Add it, or train with ignore=.")
        values = np.asarray(self.fields[field], dtype=float)
        if ROLES[field] == "static":
            return np.broadcast_to(values.ravel(), (len(steps), values.size))
        values = np.atleast_2d(values)
        if values.shape[1] < steps.stop:
            raise InputError(
                f"{field} of entry {self.name!r} has {values.shape[1]:,} steps, but needs "
                f"{steps.stop:,}: the target's {self.length:,}, and the steps to forecast if it is "
                "known ahead. Extend it, or train with ignore=."
            )
        return values[:, steps.start : steps.stop].T


def build_history(entries: Sequence[Entry], fields: Sequence[str]) -> Items:
    rows = _build_rows(entries, fields, [range(entry.length) for entry in entries])
    return Items(rows, _concat_arrays(entries, "target", [entry.target for entry in entries]))


def build_future(entries: Sequence[Entry], fields: Sequence[str], steps: int) -> pd.DataFrame:
    known = [field for field in fields if ROLES[field] == "known"]
    return _build_rows(
        entries, known, [range(entry.length, entry.length + steps) for entry in entries]
    )


def get_field_name(column: str) -> str:
    return column.partition("[")[0]


def _build_rows(
    entries: Sequence[Entry], fields: Sequence[str], spans: Sequence[range]
) -> pd.DataFrame:
    freq, pairs = entries[0].start.freq, list(zip(entries, spans, strict=True))
    for entry in entries:
        if entry.start.freq != freq:
            raise InputError(
                f"Entry {entry.name!r} has frequency {entry.start.freqstr}, but the first has "
                f"{entries[0].start.freqstr}. Use a model for each frequency."
            )
    ordinals = [e.start.ordinal + freq.n * np.arange(s.start, s.stop) for e, s in pairs]
    names = np.array([entry.name for entry in entries], dtype=object)
    columns: dict[str, Any] = {
        ITEM: names.repeat([len(span) for span in spans]),
        "ds": to_time_index(pd.PeriodIndex.from_ordinals(np.concatenate(ordinals), freq=freq)),
    }
    for field in fields:
        features = _concat_arrays(
            entries, field, [entry.get_features(field, span) for entry, span in pairs]
        )
        for n, values in enumerate(features.T):
            columns[f"{field}[{n}]"] = pd.Categorical(values) if field.endswith("cat") else values
    return pd.DataFrame(columns)


def _concat_arrays(entries: Sequence[Entry], field: str, parts: Sequence[np.ndarray]) -> np.ndarray:
    for entry, part in zip(entries, parts, strict=True):
        if part.shape[1] != parts[0].shape[1]:
            raise InputError(
                f"{field} of entry {entry.name!r} has {part.shape[1]} dimensions, but that of the "
                f"first has {parts[0].shape[1]}. Give every entry the same."
            )
    return np.concatenate(parts)
