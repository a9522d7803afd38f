"""The time grid: a two-way map between timestamps and integer step numbers.

Times are stored as integer ticks: microseconds since 1970 (UTC if the data has a time zone),
millionths of a fractional step number, or integer step numbers unchanged. A series' *phase* is the
offset of its timestamps within the step, so weeks may end on any day and months on any date.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from plumecast.data.fiscal import FiscalCalendar
from plumecast.errors import InputError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = DAY * 146_097 // 4_800
FIRST_MONDAY = 4 * DAY
TICKS_PER_UNIT = 1_000_000
# The fraction of a step by which a timestamp may deviate from the grid.
JITTER = 0.1
LAST_DAY = 30
WORKDAYS = "1111100"
UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}

Ticks = Int[np.ndarray, "*shape"]


@dataclass(frozen=True)
class Grid:
    """Steps of `size` ticks, or of `size` months.

    `open_slots` lists the steps of a week that exist, counted from Monday, for trading days and
    business hours. `month_days` lists the days of a month, counted from 0, and `weekdays` (a NumPy
    week mask) rolls each to the next such weekday in the month. With `by_wall_clock`, steps keep
    their local time across daylight-saving changes. If irregular, `size` is the typical gap.
    A `fiscal` grid counts as monthly, but takes its dates from that calendar.
    """

    kind: Literal["date", "whole", "real"]
    size: int = 1
    monthly: bool = False
    tz: str | None = None
    open_slots: tuple[int, ...] = ()
    regular: bool = True
    by_wall_clock: bool = False
    usual_phase: int = 0
    month_days: tuple[int, ...] = ()
    weekdays: str = ""
    fiscal: FiscalCalendar | None = None

    @property
    def duration(self) -> int:
        """The mean length of a step, in ticks."""
        if self.fiscal:
            return 12 * MONTH // len(self.fiscal.weeks)
        return self.size * MONTH // self._per_month if self.monthly else self.size

    def to_ticks(self, times: object, series: Int[np.ndarray, " time"] | None = None) -> Ticks:
        """Convert `times` to ticks. Times without a time zone are interpreted in the grid's.

        In a repeated daylight-saving hour, a series' second occurrence of a time is the later one.
        """
        index = pd.Index(times, copy=False)  # type: ignore[call-overload]
        if (self.kind == "date") == pd.api.types.is_numeric_dtype(index):
            expected = "dates" if self.kind == "date" else "step numbers"
            raise InputError(f"Times must be {expected}, as in the training data: got {index[0]}.")
        if self.kind != "date":
            return self._numbers_to_ticks(index)
        try:
            dates = pd.DatetimeIndex(index, copy=False)
            if dates.tz is None and self.tz is not None:
                repeated = pd.DataFrame({"series": series, "time": dates}).duplicated().to_numpy()
                dates = dates.tz_localize(self.tz, ambiguous=~repeated)
        except Exception as error:  # pandas 2 raises pytz's own classes at clock changes
            raise InputError(f"Cannot read the times: {error}") from error
        if dates.tz is not None and self.tz is None:
            raise InputError(
                "These times have a time zone but the training data had none. Remove the zone."
            )
        dates = dates if dates.tz is None else dates.tz_convert(None)
        return dates.to_numpy().astype("datetime64[us]", copy=False).view(np.int64)

    def to_index(self, ticks: Int[np.ndarray, " time"]) -> pd.Index:
        """Convert `ticks` to dates or step numbers, as in the data."""
        if self.kind != "date":
            return pd.Index(ticks / TICKS_PER_UNIT if self.kind == "real" else ticks)
        dates = pd.DatetimeIndex(ticks.view("datetime64[us]"))
        return dates.tz_localize("UTC").tz_convert(self.tz) if self.tz else dates

    def format_tick(self, tick: int) -> str:
        return str(self.to_index(np.array([tick], dtype=np.int64))[0])

    def format_short_tick(self, tick: int) -> str:
        """Like `format_tick`, without the time of day if it is midnight."""
        return self.format_tick(tick).removesuffix(" 00:00:00")

    def to_wall_clock(self, ticks: Ticks) -> Ticks:
        """Convert UTC `ticks` to local time."""
        if self.tz is None:
            return ticks
        dates = pd.DatetimeIndex(self.to_index(ticks.ravel())).tz_localize(None)
        return dates.to_numpy().view(np.int64).reshape(ticks.shape)

    def get_phase(self, ticks: Ticks) -> Ticks:
        """Return the offset of each tick within its step."""
        clock = self._to_grid_clock(ticks)
        if self.fiscal:
            return clock % DAY
        if not self.monthly:
            return (clock - FIRST_MONDAY * (self.kind == "date")) % self.size
        day = 0 if self.month_days else day_of_month(clock)
        return (_ticks_to_month(clock) % self.size * 31 + day) * DAY + clock % DAY

    def locate(self, ticks: Ticks, phase: Ticks) -> tuple[Ticks, Bool[np.ndarray, "*shape"]]:
        """Return the step of each tick, and whether the tick is on the grid."""
        clock = self._to_grid_clock(ticks)
        if self.fiscal:
            return self.fiscal.locate(clock // DAY)
        if self.monthly:
            step, remainder = np.divmod(_ticks_to_month(clock) - phase // (31 * DAY), self.size)
            if self._per_month == 1:
                return step, remainder == 0
            days, day = np.array(self.month_days), day_of_month(clock)
            rank = np.searchsorted(days, day, side="right") - 1
            return step * len(days) + rank, (days[rank] == day) | (day == LAST_DAY)
        shifted = clock - phase
        shifted += self.size // 2 - FIRST_MONDAY * (self.kind == "date")
        step = shifted // self.size  # Vectorized, unlike `np.divmod`.
        remainder = shifted - step * self.size - self.size // 2
        # A holiday moves a weekly timestamp by a day.
        tolerance = DAY + HOUR if self.kind == "date" and self.size % WEEK == 0 else 0
        on_grid = np.abs(remainder) <= max(tolerance, JITTER * self.size) * (self.kind != "whole")
        if self.open_slots:
            week, slot = np.divmod(step, WEEK // self.size)
            slots = np.array(self.open_slots)
            rank = np.asarray(np.searchsorted(slots, slot, side="right") - 1)
            step, on_grid = week * len(slots) + rank, on_grid & (slots[rank] == slot)
        return step, on_grid

    def steps_to_ticks(self, step: Ticks, phase: Ticks | int) -> Ticks:
        """Return the tick of each `step` at the offset `phase`."""
        if self.fiscal:
            clock = np.asarray(self.fiscal.steps_to_days(step) * DAY + phase)
        elif self.monthly:
            step, rank = step // self._per_month, step % self._per_month
            month = step * self.size + phase // (31 * DAY)
            day, time = np.asarray(phase) // DAY % 31, phase % DAY
            if self.month_days:
                day = np.asarray(np.take(self.month_days, rank))
            last_day = _month_to_ticks(month + 1) // DAY - 1
            date = np.minimum(_month_to_ticks(month) // DAY + day, last_day)
            if self.weekdays:
                date = np.busday_offset(
                    date.view("datetime64[D]"), 0, "modifiedfollowing", self.weekdays
                ).view(np.int64)
            clock = np.asarray(date * DAY + time)
        else:
            if self.open_slots:
                week, rank = np.divmod(step, len(self.open_slots))
                step = week * (WEEK // self.size) + np.array(self.open_slots)[rank]
            clock = step * self.size + phase + FIRST_MONDAY * (self.kind == "date")
        if not self.by_wall_clock:
            return clock
        dates = pd.DatetimeIndex(clock.ravel().view("datetime64[us]")).tz_localize(
            self.tz, ambiguous=np.ones(clock.size, dtype=bool), nonexistent="shift_forward"
        )
        return self.to_ticks(dates).reshape(clock.shape)

    def get_period_starts(self, step: Ticks, phase: int) -> Ticks:
        """Return the first day, since 1970, of the period that each `step` stands for."""
        labels_ends = self.fiscal.labels_ends if self.fiscal else LAST_DAY in self.month_days
        if self.monthly and not self.fiscal and self._per_month == 1:
            labels_ends |= phase // DAY % 31 == LAST_DAY
            month = step * self.size + phase // (31 * DAY) - (self.size - 1) * labels_ends
            return _month_to_ticks(month) // DAY
        clock = self.to_wall_clock(self.steps_to_ticks(step - labels_ends, phase))
        return clock // DAY + labels_ends

    def get_cycle_lengths(self) -> dict[str, int]:
        """Return the steps per day, week and year, where that is an integer above 1."""
        if self.kind != "date" or not self.regular:
            return {}
        if self.monthly:
            year = len(self.fiscal.weeks) if self.fiscal else 12 / self.size * self._per_month
            counts = {"year": year}
        else:
            week = len(self.open_slots) or WEEK / self.size
            per_day = set(Counter(slot * self.size // DAY for slot in self.open_slots).values())
            day = per_day.pop() if len(per_day) == 1 else 0 if per_day else week / 7
            # A year of 52 weeks keeps weekdays aligned.
            counts = {"day": day, "week": week, "year": 52 * week}
        return {name: int(count) for name, count in counts.items() if count > 1 and count % 1 == 0}

    def __str__(self) -> str:
        if not self.regular:
            return "irregular"
        if self.kind != "date":
            return f"steps of {self.format_tick(self.size)}"
        units = {"year": 12, "quarter": 3, "month": 1} if self.monthly else UNITS
        name = next((name for name, size in units.items() if self.size % size == 0), "second")
        count = self.size / units[name]
        text = f"every {name}" if count == 1 else f"every {count:g} {name}s"
        if self.open_slots:
            text += f", {len(self.open_slots)} a week"
        if self.fiscal:
            text = str(self.fiscal)
        if self._per_month > 1:
            text = f"{self._per_month} times a month"
        return f"{text} ({self.tz})" if self.tz else text

    @property
    def _per_month(self) -> int:
        return len(self.month_days) or 1

    def _numbers_to_ticks(self, index: pd.Index) -> Ticks:
        if self.kind == "whole" and pd.api.types.is_integer_dtype(index):
            return index.to_numpy(np.int64)
        numbers = index.to_numpy(np.float64) * (TICKS_PER_UNIT if self.kind == "real" else 1)
        invalid = ~(np.abs(numbers) < 2**62)
        if self.kind == "whole":
            invalid |= numbers != np.rint(numbers)
        if invalid.any():
            raise InputError(f"Time {index[invalid][0]} is not a valid step number. Correct it.")
        return np.rint(numbers).astype(np.int64)

    def _to_grid_clock(self, ticks: Ticks) -> Ticks:
        return self.to_wall_clock(ticks) if self.by_wall_clock else ticks


def day_of_month(clock: Ticks) -> Ticks:
    """Counted from 0, with `LAST_DAY` for the last of any month."""
    month = _ticks_to_month(clock)
    at_end = clock + DAY >= _month_to_ticks(month + 1)
    return np.where(at_end, LAST_DAY, (clock - _month_to_ticks(month)) // DAY)


def _ticks_to_month(clock: Ticks) -> Ticks:
    return clock.view("datetime64[us]").astype("datetime64[M]").view(np.int64)


def _month_to_ticks(month: Ticks) -> Ticks:
    return month.view("datetime64[M]").astype("datetime64[us]").view(np.int64)
