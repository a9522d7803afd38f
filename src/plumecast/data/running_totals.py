"""Detects running totals, such as meter readings, and converts them to increments and back."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from plumecast.data.grid import DAY
from plumecast.data.panel import Panel
from plumecast.data.recent_values import get_series_values
from plumecast.data.resets import ResetRules, detect_reset_rules, label_periods, sort_periods

# A trend can rise for a while by chance. Fewer rises suffice if the series starts near zero.
MIN_RISES, MIN_RISES_FROM_ZERO = 30, 12
# "Near zero" is at most this many times the mean of the first few rises.
MAX_INITIAL_RISES, INITIAL_RISE_COUNT = 3, 6
MAX_METER_STEP = 45 * DAY


@dataclass(frozen=True)
class StepCounts:
    """How often each series rises and falls from one step to the next."""

    rises: Float[np.ndarray, " series"]
    falls: Float[np.ndarray, " series"]

    @classmethod
    def from_panel(cls, panel: Panel) -> StepCounts:
        def count_steps(compare: np.ufunc) -> Float[np.ndarray, " series"]:
            flags = np.zeros(len(panel.values), dtype=bool)
            compare(panel.values[1:], panel.values[:-1], out=flags[1:])
            flags[panel.offsets[:-1][panel.lengths > 0]] = False
            return panel.count_in_series(flags).astype(float)

        return cls(count_steps(np.greater), count_steps(np.less))


def detect_running_totals(panel: Panel, counts: StepCounts) -> Bool[np.ndarray, " series"]:
    is_total = (counts.falls == 0) & (counts.rises >= MIN_RISES_FROM_ZERO) & panel.grid.regular
    # Quarterly and yearly economic series often grow for decades, and then fall.
    is_coarse = panel.grid.kind == "date" and panel.grid.duration > MAX_METER_STEP
    for row in np.flatnonzero(is_total):
        values = get_series_values(panel, row)
        values = values[~np.isnan(values)]
        changes = np.diff(values)  # These include falls that a gap hides.
        first_rise = changes[changes > 0][:INITIAL_RISE_COUNT].mean()
        starts_near_zero = abs(values[0]) <= MAX_INITIAL_RISES * first_rise
        is_long = counts.rises[row] >= MIN_RISES and not is_coarse
        is_total[row] = changes.min() >= 0 and (starts_near_zero or is_long)
    return is_total


def to_increments(panel: Panel, is_total: Bool[np.ndarray, " series"], rules: ResetRules) -> Panel:
    """Difference the `is_total` series. A fall that `rules` do not explain becomes a gap."""
    if not is_total.any():
        return panel
    increments = np.diff(panel.values, prepend=np.nan)
    increments[panel.offsets[:-1][panel.lengths > 0]] = np.nan
    for row in np.flatnonzero(rules[:, 0]):
        labels = label_periods(panel, rules, np.array(row), np.arange(-1, panel.lengths[row]))
        cells = panel.offsets[row] + np.flatnonzero(np.diff(labels))
        increments[cells] = panel.values[cells]
    increments[increments < 0] = np.nan
    is_total_cell = np.repeat(is_total, panel.lengths)
    return replace(panel, values=np.where(is_total_cell, increments, panel.values))


def make_totals_monotone(
    paths: Float[np.ndarray, "sample series step"], panel: Panel, span: slice
) -> None:
    """Order the imputed positions `span` of each running total between its values, in place."""
    counts = StepCounts.from_panel(panel)
    rules = detect_reset_rules(panel, counts.rises, counts.falls)
    for row in np.flatnonzero(detect_running_totals(panel, counts) | (rules[:, 0] > 0)):
        values = panel.values[panel.offsets[row] : panel.offsets[row + 1]]
        labels = label_periods(panel, rules, np.array(row), np.arange(len(values)))
        periods = np.split(values, np.flatnonzero(np.diff(labels)) + 1)
        lower = np.concatenate([np.fmax.accumulate(period) for period in periods])[span]
        upper = np.concatenate([np.fmin.accumulate(period[::-1])[::-1] for period in periods])[span]
        paths[:, row] = sort_periods(np.fmin(np.fmax(paths[:, row], lower), upper), labels[span])


def sum_gap_increments(
    increments: Float[np.ndarray, "sample series step"], gaps: Float[np.ndarray, " series"]
) -> Float[np.ndarray, "sample series"]:
    """Estimate the sum over `gaps` unobserved steps by rescaling another path's sum.

    Its deviation grows as the square root of the length within a horizon. Beyond that it grows
    linearly, because the error of the level then dominates.
    """
    sums, ratio = increments.sum(axis=2), gaps / increments.shape[2]
    mean = sums.mean(axis=0)
    deviations = np.maximum(ratio, np.sqrt(ratio)) * (np.roll(sums, 1, axis=0) - mean)
    return (ratio * mean + deviations).clip(min=0)
