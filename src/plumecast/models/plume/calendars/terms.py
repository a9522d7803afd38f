"""Candidate calendar terms: sets of days, such as 14 February or the second day after Easter."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from plumecast.models.plume.calendars.named_days import (
    SUBSTITUTE_DAY,
    Days,
    get_holidays,
    get_movable_feasts,
    get_weekmask,
    get_year_range,
    to_days,
)
from plumecast.models.plume.events import Events, get_event_days

Resolution = Literal["day", "week", "month"]
# Significance levels. A family with many terms, each unlikely to matter, has a low one.
EVENT_LEVEL, HOLIDAY_LEVEL, COMMON_LEVEL, ADJACENT_LEVEL = 0.1, 5e-3, 4e-3, 5e-4
MONTHLY_LEVEL, RARE_LEVEL = 2e-4, 3e-5
# As 100 × month + day.
DATE_LEVELS = dict.fromkeys((102, 214, 501, 704, 1031, 1111, 1224, 1226, 1231), COMMON_LEVEL)
DATE_LEVELS |= dict.fromkeys((101, 1225), HOLIDAY_LEVEL)
# The days before and after each feast that have a term, and the offsets that commonly matter.
FEAST_WINDOWS = {"Easter": (52, 61), "Lunar New Year": (14, 21), "Orthodox Easter": (7, 7)}
DEFAULT_WINDOW = (7, 10)
COMMON_OFFSETS = {"Easter": (-2, -1, 0, 1, 39, 50), "Lunar New Year": (-1, 0, 1, 2)}
# The first and last day, relative to a feast, over which its effect on a period's total spreads.
SPREAD_WINDOWS = ((-2, 1), (0, 6), (-7, -1), (0, 14), (-14, -1), (-30, -1))
# A weekly timestamp is the first or the last day of its week, which shifts holidays by six days.
WEEK_LABEL_SHIFTS = (0, 6)
DAYS_PER_MONTH, DAYS_PER_YEAR = 30.436875, 365.2425
# At monthly resolution, the first terms are the logs of a period's length, of the previous and the
# next one's, since values are often dated at an end of their time, and of its working days.
LENGTH_TERM_COUNT, WORKING_DAYS_TERM = 4, 3


def expand_ranges(
    starts: Int[np.ndarray, " range"], stops: Int[np.ndarray, " range"]
) -> tuple[Int[np.ndarray, " entry"], Int[np.ndarray, " entry"]]:
    """Return the index of each entry's range, and the concatenated ranges."""
    ranges = np.repeat(np.arange(len(starts)), stops - starts)
    return ranges, (stops - np.cumsum(stops - starts))[ranges] + np.arange(len(ranges))


@dataclass(frozen=True)
class Terms:
    """`exposure` is the extent to which each term applies in each period, typically 0 or 1.

    `ids` do not depend on the range of periods. Public holidays with the same positive `pool`
    share a prior. `is_stated` marks the days of holidays and events that the user asked for.
    """

    exposure: sparse.csc_array
    ids: Int[np.ndarray, " term"]
    levels: Float[np.ndarray, " term"]
    pools: Int[np.ndarray, " term"]
    is_stated: Bool[np.ndarray, " term"]
    #: The time since the first period.
    years: Float[np.ndarray, " period"]

    def find_indices(self, ids: Int[np.ndarray, " query"]) -> Int[np.ndarray, " query"]:
        """Return the index of each of `ids`, or -1."""
        indices = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self.ids[indices] == ids, indices, -1)

    def expand(
        self, indices: Int[np.ndarray, " query"]
    ) -> tuple[Int[np.ndarray, " entry"], Int[np.ndarray, " entry"], Float[np.ndarray, " entry"]]:
        """Return the query, period and exposure of each nonzero entry of the terms `indices`."""
        # SciPy's indexing spends most of its time on validation.
        starts, stops = self.exposure.indptr[:-1][indices], self.exposure.indptr[1:][indices]
        queries, entries = expand_ranges(starts, stops)
        return queries, self.exposure.indices[entries], self.exposure.data[entries]


@dataclass(frozen=True)
class Calendar:
    """The terms of one model. They depend on the length of a period, not on the data."""

    resolution: Resolution
    country: str | None
    events: Events
    mean_length: float

    def build_terms(self, outer_edges: Int[np.ndarray, " edge"]) -> Terms:
        """Return the terms of the periods between the days `outer_edges`, but the outermost two."""
        edges = outer_edges[1:-1]
        # The margin covers offsets across the turn of a year, and holidays not yet in the history.
        years = get_year_range(int(edges[0]), int(edges[-1]), margin=1)
        # Entire decades let batches with different ranges share a cached table.
        decades = range(max(years.start // 10 * 10, 1), min(-(-years.stop // 10) * 10, 9999))
        first_day, terms = _build_day_terms(self, decades)
        days = np.arange(edges[0], edges[-1]) - first_day
        shape = len(edges) - 1, terms.exposure.shape[0]
        periods = sparse.csr_array((np.ones(len(days)), days, edges - edges[0]), shape)
        exposure = sparse.csc_array(periods @ terms.exposure)
        if self.resolution == "month":
            lengths = [np.diff(outer_edges)[n : n + shape[0]] for n in (1, 0, 2)]
            working_days = np.maximum(exposure[:, [WORKING_DAYS_TERM]].toarray()[:, 0], 1)
            lengths.append(working_days / np.mean(get_weekmask(self.country)))
            logs = np.log(np.stack(lengths, axis=1) / self.mean_length)
            parts = [logs, exposure[:, LENGTH_TERM_COUNT:]]
            exposure = sparse.hstack(parts, format="csc")
        return replace(terms, exposure=exposure, years=(edges[:-1] - edges[0]) / DAYS_PER_YEAR)


class _TermBuilder:
    def __init__(self, years: range) -> None:
        self.first_day, end_day = to_days(
            f"{year:04}-01-01" for year in (years.start, years.stop)
        ).tolist()
        self.days = np.arange(self.first_day, end_day)
        self._entries: list[tuple[np.ndarray, ...]] = []

    def add(
        self,
        family: str,
        days: np.ndarray,
        keys: np.ndarray | int,
        level: np.ndarray | float,
        weight: float = 1.0,
        pool: int = 0,
        is_stated: np.ndarray | bool = False,
    ) -> None:
        """Add a term for each distinct key, which applies on the `days` that have that key."""
        ids = (zlib.crc32(family.encode()) << 16) + np.asarray(keys, np.int64)
        fields = np.broadcast_arrays(days - self.first_day, ids, weight, level, pool, is_stated)
        inside = (fields[0] >= 0) & (fields[0] < len(self.days))
        self._entries.append(tuple(field[inside] for field in fields))

    def add_offsets(
        self,
        family: str,
        anchors: Days,
        offsets: Iterable[int],
        levels: dict[int, float],
        default_level: float,
    ) -> None:
        shifts = np.array(list(offsets))
        level = np.array([levels.get(shift, default_level) for shift in shifts.tolist()])
        self.add(family, anchors[:, None] + shifts, shifts, level)

    def add_windows(self, family: str, anchors: Days, level: float) -> None:
        for key, (first, last) in enumerate(SPREAD_WINDOWS):
            days = anchors[:, None] + np.arange(first, last + 1)
            self.add(f"{family} window", days, key, level, 1 / days.shape[1])

    def build(self) -> Terms:
        rows, ids, weights, *attributes = map(np.concatenate, zip(*self._entries, strict=True))
        ids, first, columns = np.unique(ids, return_index=True, return_inverse=True)
        exposure = sparse.csc_array((weights, (rows, columns)), (len(self.days), len(ids)))
        levels, pools, is_stated = (attribute[first] for attribute in attributes)
        years = (self.days - self.first_day) / DAYS_PER_YEAR
        return Terms(exposure, ids, levels, pools, is_stated, years)


@lru_cache(maxsize=32)
def _build_day_terms(calendar: Calendar, years: range) -> tuple[int, Terms]:
    builder, resolution = _TermBuilder(years), calendar.resolution
    weekmask = np.array(get_weekmask(calendar.country))
    holidays = get_holidays(calendar.country, years) if calendar.country else {}
    if resolution == "month":
        _add_day_counts(builder, weekmask, holidays)
    else:
        _add_dates(builder, resolution, weekmask)
    for name, days in get_movable_feasts(years).items():
        _add_feast(builder, resolution, name, days)
    for name, days in holidays.items():
        _add_holiday(builder, resolution, name, days, weekmask)
    for name, days in get_event_days(calendar.events).items():
        _add_event(builder, resolution, name, days)
    return builder.first_day, builder.build()


def _get_weekdays(days: Days) -> Days:
    return (days + 3) % 7


def _split_runs(days: Days) -> tuple[Days, Days]:
    """Return the first and last day of each run of consecutive days."""
    return days[~np.isin(days - 1, days)], days[~np.isin(days + 1, days)]


def _add_day_counts(
    builder: _TermBuilder, weekmask: Bool[np.ndarray, " 7"], holidays: dict[str, Days]
) -> None:
    days, weekdays = builder.days, _get_weekdays(builder.days)
    # The empty name sorts first. `build_terms` fills in these exposures.
    builder.add("", days[:WORKING_DAYS_TERM], np.arange(WORKING_DAYS_TERM), RARE_LEVEL)
    is_working = weekmask[weekdays] & ~np.isin(days, np.concatenate([days[:0], *holidays.values()]))
    builder.add("", days[is_working], WORKING_DAYS_TERM, RARE_LEVEL)
    # Each count is a contrast, so that it is independent of the period's length.
    masks = [is_working, *(weekdays == weekday for weekday in range(7))]
    fractions = [weekmask.mean(), *[1 / 7] * 7]
    for key, (mask, fraction) in enumerate(zip(masks, fractions, strict=True)):
        level = MONTHLY_LEVEL if key else HOLIDAY_LEVEL
        builder.add("day count", days[mask], key, level, 1 / DAYS_PER_MONTH)
        builder.add("day count", days, key, level, -fraction / DAYS_PER_MONTH)


def _add_dates(
    builder: _TermBuilder, resolution: Resolution, weekmask: Bool[np.ndarray, " 7"]
) -> None:
    days, weekday = builder.days, _get_weekdays(builder.days)
    months = days.view("datetime64[D]").astype("datetime64[M]")
    start, end = (
        (months + np.timedelta64(n, "M")).astype("datetime64[D]").view(np.int64) for n in (0, 1)
    )
    month, day, days_left = months.view(np.int64) % 12 + 1, days - start + 1, end - days
    date = 100 * month + day
    level = np.select([date == key for key in DATE_LEVELS], list(DATE_LEVELS.values()), RARE_LEVEL)
    builder.add("date", days, date, level)
    # Days are counted from the start of the month, and its last three also from the end.
    for key, mask in ((day, day < 31), (-days_left, days_left <= 3)):
        level = np.where(np.isin(key, (1, 15, -1)), COMMON_LEVEL, MONTHLY_LEVEL)
        builder.add("day of month", days[mask], key[mask], level[mask])
        in_quarter = mask & (np.abs(key) <= 3) & (month % 3 == (key > 0))
        builder.add("day of quarter", days[in_quarter], key[in_quarter], MONTHLY_LEVEL)
        for roll in ("backward", "forward") if resolution == "day" else ():
            rolled = np.busday_offset(days[mask].view("datetime64[D]"), 0, roll, weekmask)
            builder.add(f"day of month, {roll}", rolled.view(np.int64), key[mask], level[mask] / 2)

    thanksgiving = days[(month == 11) & (weekday == 3) & ((day - 1) // 7 == 3)]
    levels = dict.fromkeys((0, 1), COMMON_LEVEL)
    builder.add_offsets("Thanksgiving", thanksgiving, range(-3, 8), levels, RARE_LEVEL)
    if resolution == "week":
        # A week holds every weekday, so dates already describe the nth weekday of a month.
        thursdays = days[weekday == 3]
        years = thursdays.view("datetime64[D]").astype("datetime64[Y]").astype("datetime64[D]")
        week_number = (thursdays - years.view(np.int64)) // 7
        builder.add("week number", thursdays + 3, week_number, MONTHLY_LEVEL / 2)
        return
    for rank, mask in (((day - 1) // 7, day <= 28), (np.full(len(days), 4), days_left <= 7)):
        key = (rank * 7 + weekday)[mask]
        builder.add("nth weekday", days[mask], key, MONTHLY_LEVEL / 2)
        builder.add("nth weekday of year", days[mask], key + 35 * month[mask], RARE_LEVEL)
    working_day = np.busday_count(start.view("datetime64[D]"), days.view("datetime64[D]"), weekmask)
    mask = weekmask[weekday] & (working_day > 0) & (working_day < 10)
    builder.add("working day of month", days[mask], working_day[mask], MONTHLY_LEVEL / 2)


def _add_feast(builder: _TermBuilder, resolution: Resolution, name: str, days: Days) -> None:
    is_common = name in COMMON_OFFSETS
    if resolution == "month":
        level = COMMON_LEVEL if is_common else MONTHLY_LEVEL
        builder.add(name, days, 0, 1.5 * level)
        builder.add_windows(name, days, level)
        return
    before, after = FEAST_WINDOWS.get(name, DEFAULT_WINDOW)
    levels = {0: MONTHLY_LEVEL} | dict.fromkeys(COMMON_OFFSETS.get(name, ()), COMMON_LEVEL)
    builder.add_offsets(name, days, range(-before, after + 1), levels, RARE_LEVEL)
    if resolution == "week":
        for shift in WEEK_LABEL_SHIFTS:
            builder.add_windows(f"{name} {shift}", days + shift, RARE_LEVEL / 2)


def _add_holiday(
    builder: _TermBuilder,
    resolution: Resolution,
    name: str,
    days: Days,
    weekmask: Bool[np.ndarray, " 7"],
) -> None:
    family, (starts, _) = f"holiday {name}", _split_runs(days)
    if resolution == "day":
        builder.add(family, days, 0, HOLIDAY_LEVEL, pool=1, is_stated=True)
    elif resolution == "week":
        for pool, shift in enumerate(WEEK_LABEL_SHIFTS, 1):
            days_off = days[weekmask[_get_weekdays(days)]]
            builder.add(family, days_off + shift, shift, HOLIDAY_LEVEL, pool=pool, is_stated=True)
    if name == SUBSTITUTE_DAY:
        return
    if resolution == "month":
        builder.add(family, starts, 0, HOLIDAY_LEVEL)
        builder.add_windows(family, starts, COMMON_LEVEL)
        return
    common = (-2, -1, 0, 1, 2) if resolution == "day" else (-7, -1, 0, 1, 6, 7)
    levels = dict.fromkeys(common, ADJACENT_LEVEL) | {0: COMMON_LEVEL}
    builder.add_offsets(f"{family} start", starts, range(-7, 14), levels, 2 * RARE_LEVEL)


def _add_event(builder: _TermBuilder, resolution: Resolution, name: str, days: Days) -> None:
    family, (starts, ends) = f"event {name}", _split_runs(days)
    for shift in WEEK_LABEL_SHIFTS if resolution == "week" else (0,):
        builder.add(family, days + shift, shift, EVENT_LEVEL / (1 + shift), is_stated=True)
    if resolution != "month":
        levels = dict.fromkeys((-1, 0, 1), COMMON_LEVEL)
        builder.add_offsets(f"{family} start", starts, range(-7, 3), levels, MONTHLY_LEVEL)
        builder.add_offsets(f"{family} end", ends, range(1, 8), levels, MONTHLY_LEVEL)
