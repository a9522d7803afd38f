"""Totals that restart with each calendar period, such as year-to-date sales."""

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data.grid import DAY, WEEK
from plumecast.data.panel import Panel

# A period's length and offset: in months up to 12, and otherwise in ticks. Length 0 never resets.
ResetRules = Int[np.ndarray, "series 2"]
MAX_MONTHS = 12
PERIOD_LENGTHS = (MAX_MONTHS, 3, 1, WEEK, DAY)
MIN_RISES, MIN_RISES_PER_FALL = 12, 2
# A period's first value is typically at most this many mean increments, and this fraction of the
# previous period's total.
MAX_INITIAL_INCREMENTS, MAX_INITIAL_FRACTION = 3, 0.35
# The total of a period with few events can be below the first value of the next.
MIN_FALLING_FRACTION = 0.75


def detect_reset_rules(
    panel: Panel, rises: Float[np.ndarray, " series"], falls: Float[np.ndarray, " series"]
) -> ResetRules:
    """Find the series that fall only when a period begins, and then to about one increment."""
    rules = np.zeros((len(panel), 2), np.int64)
    if panel.grid.kind != "date" or not panel.grid.regular:
        return rules
    for row in np.flatnonzero(
        (falls > 0) & (rises >= np.maximum(MIN_RISES, MIN_RISES_PER_FALL * falls))
    ):
        values = panel.values[panel.offsets[row] : panel.offsets[row + 1]]
        adjacent = np.flatnonzero(values[1:] < values[:-1]) + 1
        fraction = values[adjacent].sum() / max(values[adjacent - 1].sum(), 1e-300)
        if fraction <= MAX_INITIAL_FRACTION and np.nanmin(values) >= 0:
            rules[row] = _find_rule(panel, row, values, adjacent, fraction)
    return rules


def label_periods(
    panel: Panel,
    rules: ResetRules,
    series: Int[np.ndarray, "*#shape"],
    positions: Int[np.ndarray, "*#shape"],
) -> Int[np.ndarray, "*shape"]:
    """Number the period of each position, which may lie outside its series."""
    if not rules.any():
        return 0 * (series + positions)
    ticks = panel.grid.to_wall_clock(panel.get_ticks(series, positions))
    return label_ticks(ticks, rules[series, 0], rules[series, 1])


def label_ticks(
    ticks: Int[np.ndarray, "*shape"], length: np.ndarray | int, offset: np.ndarray | int
) -> Int[np.ndarray, "*shape"]:
    """Number the period of each local time in `ticks`. Without a rule the number is 0."""
    return (_convert_ticks(ticks, length) - offset) // np.maximum(length, 1) * (length > 0)


def accumulate_periods(
    increments: Float[np.ndarray, "*sample series step"], is_reset: Bool[np.ndarray, "series step"]
) -> Float[np.ndarray, "*sample series step"]:
    """Return cumulative sums that restart at each `is_reset` step."""
    if not is_reset.any():
        return increments.cumsum(axis=-1)
    totals = increments.copy()
    for step in range(1, totals.shape[-1]):
        totals[..., step] += totals[..., step - 1] * ~is_reset[:, step]
    return totals


def sort_periods(
    paths: Float[np.ndarray, "*row step"], labels: Int[np.ndarray, "*#row step"]
) -> Float[np.ndarray, "*row step"]:
    """Sort the steps of each period, whose `labels` rise with time."""
    order = np.lexsort((paths, np.broadcast_to(labels, paths.shape)))
    return np.take_along_axis(paths, order, axis=-1)


def _convert_ticks(ticks: np.ndarray, length: np.ndarray | int) -> np.ndarray:
    months = ticks.astype("datetime64[us]").astype("datetime64[M]").view(np.int64)
    return np.where(length <= MAX_MONTHS, months, ticks)


def _find_rule(
    panel: Panel,
    row: np.integer,
    values: Float[np.ndarray, " step"],
    fall_positions: Int[np.ndarray, " fall"],
    initial_fraction: float,
) -> tuple[int, int]:
    ticks = panel.grid.to_wall_clock(panel.get_ticks(np.array(row), np.arange(len(values))))
    observed = np.flatnonzero(~np.isnan(values))
    is_fall, is_adjacent = np.diff(values[observed]) < 0, np.diff(observed) == 1
    for length in PERIOD_LENGTHS:
        offset = int(_convert_ticks(ticks[fall_positions], length)[0] % length)
        # One fall may be a meter's replacement, unless it begins a calendar period.
        if len(fall_positions) == 1 and (offset or length == WEEK):
            continue
        labels = label_ticks(ticks, length, offset)
        is_start = np.diff(labels[observed]) != 0
        if (is_fall & ~is_start).any():
            continue
        is_expected = is_start & is_adjacent & (values[observed[:-1]] > 0)
        step_count = np.bincount(labels - labels[0]).max()
        if (
            is_fall[is_expected].mean() >= MIN_FALLING_FRACTION
            and initial_fraction * step_count <= MAX_INITIAL_INCREMENTS
        ):
            return length, offset
    return 0, 0
