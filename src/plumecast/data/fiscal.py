"""Fiscal calendars of 52 or 53 weeks a year, such as the 4-4-5 calendar of retailers."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Bool, Int

Integers = Int[np.ndarray, "*shape"]
PATTERNS = (
    *(4 * quarter for quarter in ((4, 4, 5), (4, 5, 4), (5, 4, 4))),
    (4,) * 13,
    (13,) * 4,
    (12, 12, 12, 16),
    (16, 12, 12, 12),
)
# A year ends on the weekday nearest to a month's end, on its last such weekday, or on the next
# month's first. Each offset is the earliest such day, counted from the next month's first day.
END_OFFSETS = (-4, -7, 0)
# Where the dates fit several years, prefer those that turn near 1 February and 1 January.
MONTH_PREFERENCE = (1, 0, 9, 6, 3, 2, 4, 5, 7, 8, 10, 11)
MIN_DATE_COUNT = 5


@dataclass(frozen=True)
class FiscalCalendar:
    """Each year turns on the first `weekday` at least `offset` days after `month` begins.

    Weekdays and months count from 0. The last of the periods in `weeks` takes any 53rd week.
    """

    weeks: tuple[int, ...]
    month: int
    offset: int
    weekday: int

    @property
    def labels_ends(self) -> bool:
        """Whether a timestamp is the last day of its period, and not the first."""
        return self.offset in END_OFFSETS

    def steps_to_days(self, steps: Integers) -> Integers:
        years, periods = np.divmod(steps, len(self.weeks))
        return self._get_year_turns(years) + self._period_offsets[periods]

    def locate(self, days: Integers) -> tuple[Integers, Bool[np.ndarray, "*shape"]]:
        """Return the last step on or before each day, and whether it is on that day."""
        years = np.asarray(days, "datetime64[D]").astype("datetime64[Y]").view(np.int64) + 1
        for _ in range(2):
            years = years - (self._get_year_turns(years) > days)
        elapsed = days - self._get_year_turns(years)
        periods = np.searchsorted(self._period_offsets, elapsed, side="right") - 1
        return years * len(self.weeks) + periods, elapsed == self._period_offsets[periods]

    def __str__(self) -> str:
        pattern = self.weeks[:3] if len(self.weeks) == 12 else self.weeks
        weeks = pattern[0] if len(set(pattern)) == 1 else "-".join(map(str, pattern))
        return f"fiscal periods of {weeks} weeks"

    @property
    def _period_offsets(self) -> Integers:
        return 7 * np.cumsum([0, *self.weeks[:-1]])

    def _get_year_turns(self, years: Integers) -> Integers:
        months = np.asarray(12 * years + self.month, "datetime64[M]")
        earliest = months.astype("datetime64[D]").view(np.int64) + self.offset
        return earliest + (self.weekday - earliest - 3) % 7


def infer_fiscal_calendar(days: Int[np.ndarray, " day"]) -> FiscalCalendar | None:
    """Return the most common calendar that has all the sorted, distinct `days` since 1970."""
    gaps = np.diff(days)
    if len(days) < MIN_DATE_COUNT or (gaps % 7).any() or np.ptp(gaps) == 0:
        return None
    weekday, start_offsets = int(days[0] + 3) % 7, tuple(offset + 1 for offset in END_OFFSETS)
    # Weeks usually begin on Sunday or Monday.
    offsets = start_offsets + END_OFFSETS if weekday in (6, 0) else END_OFFSETS + start_offsets
    patterns = [weeks for weeks in PATTERNS if 7 * min(weeks) == gaps.min()]
    for month, offset, weeks in product(MONTH_PREFERENCE, offsets, patterns):
        calendar = FiscalCalendar(weeks, month, offset, weekday)
        # Equal periods with some absent are better described by a fixed step.
        if calendar.locate(days)[1].all() and (gaps % gaps.min()).any():
            return calendar
    return None
