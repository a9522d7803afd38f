"""Arranges the cells of a panel by calendar period: days with hourly slots, weeks or months."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from plumecast.data import Panel
from plumecast.data.grid import DAY, HOUR, MONTH, WEEK, Grid
from plumecast.models.plume.calendars.terms import Resolution

Rows = Int[np.ndarray, " row"]
YEAR = 12 * MONTH
# Series that end within this many steps of each other may always share a batch.
MIN_GROUP_STEPS = 64
# The days of the years 3 and 9997. Dates beyond them, with a margin, have no calendar.
FIRST_DAY, LAST_DAY = -718_000, 2_931_000


def get_resolution(grid: Grid) -> Resolution | None:
    if grid.kind != "date" or not grid.regular or grid.duration > 4 * MONTH:
        return None
    if grid.duration <= DAY:
        return "day"
    return "week" if grid.duration <= 2 * WEEK and not grid.monthly else "month"


def count_slots(grid: Grid) -> int:
    return 24 if grid.duration < DAY else 1


@dataclass(frozen=True)
class PeriodBatch:
    """The consecutive grid steps that cover the positions `starts` to `stops` of `series`.

    Period `i` holds the days from `edges[i + 1]` up to `edges[i + 2]`.
    """

    series: Rows
    positions: Int[np.ndarray, "row step"]
    is_inside: Bool[np.ndarray, "row step"]
    periods: Int[np.ndarray, " step"]
    slots: Int[np.ndarray, " step"]
    edges: Int[np.ndarray, " edge"]

    @classmethod
    def from_panel(cls, panel: Panel, series: Rows, starts: Rows, stops: Rows) -> PeriodBatch:
        """All of `series` must have the same phase."""
        grid, first, phase = panel.grid, panel.first[series], int(panel.phase[series[0]])
        steps = np.arange((first + starts).min(), (first + stops).max())
        if grid.duration <= DAY:
            days, time = np.divmod(grid.to_wall_clock(grid.steps_to_ticks(steps, phase)), DAY)
            edges = np.arange(days.min() - 1, days.max() + 3)
            periods, slots = days - edges[1], time // HOUR % count_slots(grid)
        else:
            edges = grid.get_period_starts(np.arange(steps[0] - 1, steps[-1] + 3), phase)
            periods, slots = steps - steps[0], np.zeros_like(steps)
        positions = steps - first[:, None]
        is_inside = (positions >= starts[:, None]) & (positions < stops[:, None])
        return cls(series, positions, is_inside, periods, slots, edges)

    @property
    def weekdays(self) -> Int[np.ndarray, " period"]:
        return (self.edges[1:-2] + 3) % 7

    @property
    def has_calendar(self) -> bool:
        return bool(self.edges[0] > FIRST_DAY and self.edges[-1] < LAST_DAY)

    def read(self, panel: Panel, array: np.ndarray) -> Float[np.ndarray, "row step ..."]:
        values = panel.gather(array, self.series[:, None], self.positions)
        values[~self.is_inside] = np.nan
        return values

    def average(
        self, values: Float[np.ndarray, "row step"], slot_count: int
    ) -> Float[np.ndarray, "row period slot"]:
        """Return the mean of the observed `values` in each slot of each period."""
        size = len(self.weekdays) * slot_count
        bins = self.periods * slot_count + self.slots % slot_count
        if np.array_equal(bins, np.arange(size)):
            return values.reshape(len(values), -1, slot_count)
        is_observed = ~np.isnan(values)
        bins = (bins + size * np.arange(len(values))[:, None])[is_observed]
        sums, counts = (
            np.bincount(bins, x, size * len(values)) for x in (values[is_observed], None)
        )
        return (sums / np.where(counts, counts, np.nan)).reshape(len(values), -1, slot_count)


def group_series(panel: Panel, series: Rows, starts: Rows, stops: Rows) -> list[Rows]:
    """Return indices into `series`, grouped by phase and by similar ranges of time."""
    lengths = stops - starts
    size = max(lengths.max(initial=1), MIN_GROUP_STEPS)
    ends = panel.first[series] + stops
    keys = np.stack([panel.phase[series], (ends.max(initial=-(2**62)) - ends) // size])
    _, groups = np.unique(keys, axis=1, return_inverse=True)
    order = np.lexsort((lengths, groups))
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return [part[lengths[part] > 0] for part in parts if lengths[part].any()]


def split_batches(
    panel: Panel, series: Rows, starts: Rows, stops: Rows, cell_limit: int
) -> Iterator[tuple[Rows, PeriodBatch]]:
    """Yield batches of about `cell_limit` cells that cover `series`, with indices into it."""
    for group in group_series(panel, series, starts, stops):
        while len(group):
            size = max(1, cell_limit // max(int((stops - starts)[group[-1]]), MIN_GROUP_STEPS))
            group, rows = group[:-size], group[-size:]
            batch = PeriodBatch.from_panel(panel, series[rows], starts[rows], stops[rows])
            if batch.has_calendar:
                yield rows, batch
