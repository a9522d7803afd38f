"""Computes the cutoffs, and keeps those that have values to score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from plumecast._support.user_warnings import warn_user
from plumecast.backtesting.plan import Plan, Window
from plumecast.data import Panel
from plumecast.data.masking import mask_excluded
from plumecast.data.validation import as_item_list, require_count, require_memory
from plumecast.errors import InputError

DEFAULT_TEST_FRACTION = 0.2
MAX_DEFAULT_WINDOWS = 20
MIN_HISTORY_STEPS = 2
BYTES_PER_SCORED_STEP = 100


@dataclass(frozen=True)
class CutoffCounts:
    """Whether a series has a value up to each cutoff, its count after, and the windows' spans."""

    started: Bool[np.ndarray, "cutoff series"]
    counts: Int[np.ndarray, "cutoff series"]
    spans: Float[np.ndarray, "cutoff 2"]


@dataclass(frozen=True)
class Schedule:
    """The candidate cutoffs, whether they are `explicit` origins, and the refit interval."""

    horizon: int
    gap: int
    cutoffs: list[int]
    explicit: bool
    refit_every: int

    @classmethod
    def from_panel(
        cls,
        panel: Panel,
        horizon: int,
        *,
        windows: int | None,
        step: int | None,
        origins: Any,
        gap: int,
        refit: bool | int,
    ) -> Schedule:
        """`panel` needs only the series that have the first and the last value."""
        gap = require_count("gap", gap, minimum=0)
        is_boolean = isinstance(refit, bool | np.bool_)
        refit_every = int(refit) if is_boolean else require_count("refit", refit, 0)
        if origins is None:
            cutoffs = _compute_rolling_cutoffs(panel, horizon, windows, step, gap)
        elif windows is not None or step is not None:
            raise InputError("Give either origins, or windows and step.")
        else:
            cutoffs = _parse_origins(panel, origins)
        return cls(horizon, gap, cutoffs.tolist(), origins is not None, refit_every)

    def count_values(self, panel: Panel) -> CutoffCounts:
        require_memory(
            BYTES_PER_SCORED_STEP * len(self.cutoffs) * len(panel) * self.horizon,
            f"{len(self.cutoffs):,} windows of {len(panel):,} series and {self.horizon:,} steps",
            "Ask for fewer windows.",
        )
        panel = mask_excluded(panel)
        rows, shape = np.arange(len(panel))[:, None], (len(self.cutoffs), len(panel))
        started, counts = np.empty(shape, dtype=bool), np.empty(shape, dtype=np.int64)
        spans = np.full((len(self.cutoffs), 2), np.nan)
        for index, cutoff in enumerate(self.cutoffs):
            started[index] = panel.find_last_observed(panel.count_until(cutoff)) >= 0
            start = panel.find_position_after(cutoff) + self.gap
            position = start[:, None] + np.arange(self.horizon)
            truth = panel.gather(panel.values, rows, position)
            counts[index] = (~np.isnan(truth)).sum(axis=1) * started[index]
            if (scored := counts[index] > 0).any():
                ends = panel.get_ticks(rows[scored], position[scored][:, [0, -1]])
                spans[index] = np.median(ends, axis=0)
        return CutoffCounts(started, counts, spans)

    def build_plan(self, panel: Panel, cutoff_counts: CutoffCounts, new_series: bool) -> Plan:
        """Return the plan of the windows that have values to score, without their truth.

        Without `new_series`, only variables that had values at the latest fit are scored.
        """
        kept: list[Window] = []
        counts, trained = [], np.ones(len(panel), dtype=bool)
        for index, cutoff in enumerate(self.cutoffs):
            refits = not kept or (self.refit_every > 0 and len(kept) % self.refit_every == 0)
            if refits and not new_series:
                trained = np.isin(panel.variables, panel.variables[cutoff_counts.started[index]])
            if (window_counts := cutoff_counts.counts[index] * trained).any():
                kept.append(Window(cutoff, refits, tuple(cutoff_counts.spans[index])))
                counts.append(window_counts)
            elif self.explicit or (not kept and cutoff == self.cutoffs[-1]):
                raise InputError(
                    f"No series has values both up to origin {panel.grid.format_tick(cutoff)} and "
                    f"in the {self.horizon} steps to score after it. Choose other origins."
                )
        if empty_count := len(self.cutoffs) - len(kept):
            warn_user(
                f"Dropped {empty_count} of the {len(self.cutoffs)} windows: no values to score."
            )
        plan = Plan(panel, self.horizon, self.gap, kept, np.array(counts))
        if 2 * len(plan.scored) < len(panel):
            warn_user(
                f"Only {len(plan.scored):,} of the {len(panel):,} series have values in the "
                "windows. To score the others, pass origins= (--origins)."
            )
        return plan


def _compute_rolling_cutoffs(
    panel: Panel, horizon: int, windows: int | None, step: int | None, gap: int
) -> Int[np.ndarray, " window"]:
    """Count back from the last value, in the steps of the series that has it."""
    step = horizon if step is None else require_count("step", step)
    last = panel.find_last_observed()
    non_empty = np.flatnonzero(last >= 0)
    latest_series = non_empty[
        np.lexsort((last[non_empty], panel.get_ticks(non_empty, last[non_empty])))[-1:]
    ]
    first_value = panel.get_ticks(non_empty, _find_first_observed(panel, non_empty)).min()
    span = int(
        last[latest_series[0]]
        + 1
        - panel.find_position_after(int(first_value) - 1)[latest_series[0]]
    )

    max_windows = (span - MIN_HISTORY_STEPS - gap - horizon) // step + 1
    if windows is None:
        default_count = (int(DEFAULT_TEST_FRACTION * span) - gap - horizon) // step + 1
        windows = min(max(default_count, 1), MAX_DEFAULT_WINDOWS)
    if require_count("windows", windows) > max_windows:
        remedy = (
            f"Use at most {max_windows:,} windows" if max_windows > 0 else "Shorten the horizon"
        )
        raise InputError(
            f"The windows would take {gap + horizon + (windows - 1) * step:,} of the data's "
            f"{span:,} steps, leaving too few to train on. {remedy}."
        )
    return panel.get_ticks(
        latest_series, last[latest_series] - gap - horizon - step * np.arange(windows)[::-1]
    )


def _find_first_observed(
    panel: Panel, series: Int[np.ndarray, " selected"]
) -> Int[np.ndarray, " selected"]:
    observed = np.flatnonzero(~np.isnan(panel.values))
    return observed[np.searchsorted(observed, panel.offsets[series])] - panel.offsets[series]


def _parse_origins(panel: Panel, origins: Any) -> Int[np.ndarray, " window"]:
    times = as_item_list(origins)
    if not times or pd.isna(times).any():
        raise InputError(f"origins must be one time or more: got {origins!r}.")
    return np.unique([panel.grid.to_ticks([time])[0] for time in times])
