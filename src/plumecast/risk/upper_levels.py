"""Finds the series of a bottom forecast that each series of an upper forecast sums."""

from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast._support.user_warnings import warn_user
from plumecast.errors import InputError
from plumecast.reading.lookup_tables import to_texts
from plumecast.reading.options import format_values
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.groups import TOTAL_ID, Groups
from plumecast.risk.selection import describe_extent

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The relative difference from which an upper history is not the sum of the bottom ones.
MAX_HISTORY_DIFFERENCE = 0.05
# Ids such as north/acme are compared with combinations of up to this many key columns.
MAX_INFERRED_COLUMNS = 3


@dataclass(frozen=True)
class UpperLevel:
    """`matrix` [upper series, bottom series] has a 1 for each member of each upper series."""

    forecast: ForecastData
    groups: Groups
    matrix: csr_array

    @classmethod
    def from_forecasts(
        cls, bottom: ForecastData, upper: ForecastData, by: list[Any] | None
    ) -> UpperLevel:
        """Match `upper` to the groups of `bottom` by the key columns `by`, inferred if None."""
        groups = _infer_groups(bottom, upper) if by is None else Groups.from_keys(bottom, by)
        indices = _find_groups(bottom, upper, groups)
        if (indices < 0).any() or len(set(indices)) < len(indices):
            row = (pd.Index(indices).duplicated() | (indices < 0)).argmax()
            raise InputError(
                f"Series {str(upper.ids[row])!r} of upper matches no group of its own by "
                f"{format_values(groups.by) or 'no column'}. The groups of bottom are "
                f"{format_values(map(str, groups.ids), 5)}. Use the same ids."
            )
        if upper.ticks.shape[1] != bottom.ticks.shape[1] or (upper.ticks != bottom.ticks[0]).any():
            row = (upper.ticks[:, 0] != bottom.ticks[0, 0]).argmax()
            raise InputError(
                f"{describe_extent(upper, row)} ({upper.grid}) in upper. "
                f"{describe_extent(bottom, 0)} ({bottom.grid}) in bottom. Give both the same "
                "times, with between or aggregate(freq=)."
            )
        level = cls(upper, groups, groups.build_summing_matrix()[indices])
        is_assumed_total = by is None and not groups.by and str(upper.ids[0]) != TOTAL_ID
        level._compare_histories(bottom, is_assumed_total)
        return level

    def _compare_histories(self, bottom: ForecastData, is_assumed_total: bool) -> None:
        upper = self.forecast
        steps = min(upper.recent.shape[1], bottom.recent.shape[1])
        if steps == 0:
            return
        is_aligned = bottom.recent_ticks[:, -steps:] == upper.recent_ticks[0, -steps:]
        sums = self.matrix @ np.where(is_aligned, bottom.recent[:, -steps:], np.nan)
        recent = np.where(np.isnan(sums), np.nan, upper.recent[:, -steps:])
        difference = np.nansum(np.abs(recent - sums), axis=1)
        differs = difference > MAX_HISTORY_DIFFERENCE * np.nansum(np.abs(recent), axis=1)
        if not differs.any():
            return
        row = differs.argmax()
        step = np.nanargmax(np.abs(recent[row] - sums[row]))
        message = (
            f"Series {str(upper.ids[row])!r} of upper is {recent[row, step]:g} at "
            f"{upper.grid.format_tick(upper.recent_ticks[row, step - steps])}, but its series in "
            f"bottom sum to {sums[row, step]:g}."
        )
        if is_assumed_total:
            raise InputError(f"{message} Its id matches no key of bottom. Name its level with by=.")
        warn_user(f"{message} Check the units, and that bottom has all of its series.")


def _find_groups(
    bottom: ForecastData, upper: ForecastData, groups: Groups
) -> Int[np.ndarray, " upper"]:
    """Return the group of each upper series, or -1."""
    if not groups.by:
        return np.zeros(len(upper.ids), dtype=np.int64)
    if not set(groups.by) <= set(upper.keys.columns):
        return _to_index(groups.ids).get_indexer(_to_index(upper.ids))
    group_labels, upper_labels = (
        pd.MultiIndex.from_arrays([to_texts(keys[name]) for name in groups.by])
        for keys in (bottom.keys.take(groups.first_rows), upper.keys)
    )
    return group_labels.get_indexer(upper_labels)


def _infer_groups(bottom: ForecastData, upper: ForecastData) -> Groups:
    """Match on the ids of `upper`, else on its key columns. Otherwise one series is the total."""
    ids = _to_index(upper.ids)
    keys = {
        name: values
        for name, column in bottom.keys.items()
        if column.dtype.kind != "f" and "" not in (values := set(to_texts(column)))
    }
    candidates = [[name] for name in keys if set(ids) <= keys[name]]
    parts = ids.str.split("/", expand=True)
    if not candidates and 1 < parts.nlevels <= MAX_INFERRED_COLUMNS:
        values_by_part = [set(parts.get_level_values(n)) for n in range(parts.nlevels)]
        candidates = [
            list(names)
            for names in permutations(keys, parts.nlevels)
            if all(part <= keys[name] for part, name in zip(values_by_part, names, strict=True))
        ]
    shared = [name for name in keys if name in upper.keys and len(keys[name]) > 1]
    # The upper forecast's own key columns tell a store 1 from a brand 1.
    candidates = [by for by in candidates if set(by) <= set(shared)] or candidates
    if not candidates and shared and not upper.keys.duplicated(shared).any():
        candidates = [shared]
    matches = [Groups.from_keys(bottom, by) for by in candidates]
    matches = [groups for groups in matches if len(groups.ids) == len(ids)] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        names = format_values("/".join(map(str, groups.by)) for groups in matches)
        raise InputError(f"The ids of upper match each of the keys {names}. Name one with by=.")
    if len(ids) == 1:
        return Groups.from_keys(bottom, [])
    known = max(keys.values(), key=lambda values: len(values & set(ids)), default=set())
    raise InputError(
        f"Series {ids[int(ids.isin(known).argmin())]!r} of upper matches no key of bottom. Its key "
        f"columns are: {format_values(keys) or 'none'}. Give one forecast for each level, or add "
        "keys with mapping= (--mapping)."
    )


def _to_index(ids: np.ndarray) -> pd.Index:
    return pd.Index(to_texts(pd.Series(ids)))
