"""Turns a backtest of series into one of their sums over key columns, for `by=`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.backtesting.plan import Plan, Window
from plumecast.data import Panel, Schema
from plumecast.errors import InputError
from plumecast.reading.options import format_values
from plumecast.risk.groups import Groups


@dataclass(frozen=True)
class GroupSums:
    """`plan` has a series for each group.

    In a window, a sum takes the members that are scored and observed, in paths and truth alike.
    """

    groups: Groups
    plan: Plan

    @classmethod
    def from_plan(cls, plan: Plan, groups: Groups) -> GroupSums:
        truths = [_sum_observed(groups, window, window.truth[None])[0] for window in plan.windows]
        counts = np.zeros((len(truths), len(groups.ids)), dtype=plan.counts.dtype)
        for row, window, truth in zip(counts, plan.windows, truths, strict=True):
            is_observed = _sum_observed(groups, window, np.ones((1, *window.truth.shape)))[0] > 0
            truth[~is_observed] = np.nan
            row[np.unique(groups.indices[window.series])] = is_observed.sum(axis=1)
        summed = replace(plan, panel=_sum_panel(plan.panel, groups), counts=counts)
        windows = summed.with_truth(summed.scored_indices).windows
        windows = [replace(each, truth=truth) for each, truth in zip(windows, truths, strict=True)]
        return cls(groups, replace(summed, windows=windows))

    def sum_paths(
        self, window: Window, paths: Float[np.ndarray, "sample scored step"]
    ) -> Float[np.ndarray, "sample group step"]:
        """`window` is that of the members. A step without any truth sums all of them."""
        return _sum_observed(self.groups, window, paths, keep_unobserved=True)


def find_groups(frame: pd.DataFrame, panel: Panel, by: list[Any]) -> Groups:
    """Raise `InputError` unless the columns `by` define groups whose series share their times."""
    for name in by:
        if name not in panel.keys:
            values = frame.dropna(subset=name).groupby("unique_id", observed=True)[name].unique()
            if values.empty:
                raise InputError(f"by names column {name!r}, which has no values.")
            series = values.map(len).idxmax()
            raise InputError(
                f"by names column {name!r}, which changes within series {str(series)!r}: "
                f"{format_values(list(values[series]))}. Name a column that is constant in each."
            )
    if not panel.grid.regular:
        raise InputError("by needs regular times, so that series can be added. Pass freq=.")
    groups = Groups.from_keys(panel, by)
    first_members = groups.first_rows[groups.indices]
    for row in np.flatnonzero(panel.phase != panel.phase[first_members])[:1]:
        raise InputError(
            f"by={by!r} would add series {panel.names[first_members[row]]!r} and "
            f"{panel.names[row]!r}, whose times differ. Align them with freq= and aggregate=."
        )
    return groups


def _sum_observed(
    groups: Groups, window: Window, values: np.ndarray, keep_unobserved: bool = False
) -> Float[np.ndarray, "sample group step"]:
    labels, indices = np.unique(groups.indices[window.series], return_inverse=True)
    matrix = groups.build_summing_matrix()[labels][:, window.series]
    is_summed = ~np.isnan(window.truth)
    if keep_unobserved:
        is_summed |= (matrix @ is_summed == 0)[indices]
    return np.array([matrix @ np.where(is_summed, sample, 0) for sample in values])


def _sum_panel(panel: Panel, groups: Groups) -> Panel:
    """Return the sums of the observed values at each time, and NaN where there are none."""
    spans = pd.DataFrame({"start": panel.first, "stop": panel.first + panel.lengths})
    first = spans["start"].groupby(groups.indices).min().to_numpy()
    offsets = np.append(0, np.cumsum(spans["stop"].groupby(groups.indices).max() - first))
    shift = (offsets[:-1] - first)[groups.indices] + panel.first - panel.offsets[:-1]
    is_observed = ~np.isnan(panel.values)
    cells = (np.arange(len(panel.values)) + np.repeat(shift, panel.lengths))[is_observed]
    values = np.bincount(cells, panel.values[is_observed], offsets[-1])
    values[np.bincount(cells, minlength=offsets[-1]) == 0] = np.nan
    names, no_columns = groups.ids.astype(str), np.zeros((len(values), 0), np.float32)
    return Panel(
        Schema(panel.grid, freq=panel.schema.freq), groups.ids, np.full(len(names), ""), names,
        groups.select_keys(panel.keys), offsets, first, panel.phase[groups.first_rows], values,
        no_columns, no_columns, np.zeros((len(names), 0), np.float32),
    )  # fmt: skip
