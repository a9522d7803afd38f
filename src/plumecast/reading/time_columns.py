"""Find the columns that hold the time, from their names and contents."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

from plumecast.errors import InputError
from plumecast.reading.columns import (
    UNNAMED_COLUMN,
    is_numeric,
    most_cells_match,
    normalize_name,
    sample_cells,
)
from plumecast.reading.dates import get_resolution
from plumecast.reading.months import SEASONS, get_month_number
from plumecast.reading.timezones import ABBREVIATION

# In order of preference.
_ROLES = {
    "date": r"ds|date|datetime|timestamp|ts|datum|fecha|dato|timeperiod|yearmonth|yyyymm(dd)?"
    r"|(unix|epoch)(time(stamp)?|s|ms|seconds)?",
    "year": "year|yr|yy|yyyy|jahr|année|annee|año|ano|anno|jaar|år|rok|vuosi",
    "step": "t|step|timestep|timeidx|timeindex|stepnumber|nth(hour|day|week|month)",
    "time": "time|period|zeit|uhrzeit|heure|hora|ora|tid|tijd|timeofday",
    "month": "month|mon|mnth|mo|mm|monat|mois|mes|mês|mese|maand|månad|måned|miesiąc|kuukausi",
    "quarter": "quarter|qtr|quartal|trimestre|kwartaal|kvartal",
    "week": "week|wk|isoweek|yearweek|weeknumber|kw|woche|semaine|semana|settimana|vecka|uge|uke",
    "day": "day|dy|dd|dayofmonth|dayofyear|doy|tag|jour|día|dia|giorno|dag",
    "hour": "hour|hr|hh|he|hourending|hourofday|stunde|uur|(settlement|trading)period",
    "minute": "minute",
}
YEAR = r"(?:FY ?)?(?:1[6-9]|2[01])\d\d"
_YEAR_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_DATE_DIGITS = rf"{_YEAR_MONTH}(0[1-9]|[12]\d|3[01])(([01]\d|2[0-4])([0-5]\d){{0,2}})?"
_TIME_WORD = re.compile(r"(?i)date|datum|time|month|period")


@lru_cache(maxsize=4096)
def get_time_role(name: str) -> str | None:
    """Return the part of a time that a column's `name` denotes, ignoring a unit in brackets."""
    name = normalize_name(re.sub(r"[(\[].*", "", name))
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), None)


def is_date(cell: str) -> bool:
    """Return whether `cell` is a date that is not also a plausible number."""
    if re.fullmatch(r"(0[1-9]|1[0-2])\.(19|20)\d\d", cell):
        return True
    return not re.fullmatch(r"\d+([.,]\d+)?\W*", cell) and get_resolution(cell) is not None


def _most_match(column: pd.Series, pattern: str) -> bool:
    return most_cells_match(column, re.compile(pattern, re.IGNORECASE).fullmatch)


def find_time_columns(table: pd.DataFrame, excluded: list[str]) -> list[str]:
    """Return the columns of the time from its largest part to its smallest, or [] if none."""
    if "ds" in table.columns:
        return ["ds"]
    available = [name for name in table.columns if name not in excluded]
    named = {get_time_role(name): name for name in reversed(available)}
    dated = [
        name
        for name in available
        if table[name].dtype.kind == "M"
        or (not is_numeric(table[name]) and most_cells_match(table[name], is_date))
    ]
    if len(dated) > 1:  # 18.00.00 has the format of a date.
        dated = [
            name
            for name in dated
            if get_time_role(name) != "time" or not _most_match(table[name], r"\d\d?\.\d\d\.\d\d")
        ]
    if dated and "year" in named and not most_cells_match(table[named["year"]], get_resolution):
        del named["year"]
    varying = [name for name in dated if len(set(sample_cells(table[name]))) > 1]
    ranked = [name for name in varying if get_time_role(name)] + varying
    ranked += [named[role] for role in ("date", "year") if role in named]
    ranked = ranked or _find_numeric_date_columns(table, available)
    ranked += dated + [named[role] for role in _ROLES if role in named]
    if not ranked:
        return []
    time, column = ranked[:1], table[ranked[0]]
    role = get_time_role(time[0])
    if column.dtype.kind != "M" and (
        (role == "year" and time[0] not in dated) or _most_match(column, YEAR)
    ):
        time += _find_parts_of_year(table, time[0], named, available)
        if get_time_role(time[-1]) != "day":
            return time
    elif time[0] not in dated and role != "date" and not _most_match(column, _DATE_DIGITS):
        return time
    elif "day" in named and {*map(get_resolution, sample_cells(column))} == {"month"}:
        time += [named["day"]] * _most_match(table[named["day"]], r"[0-3]?\d")
    others = [name for name in available if name not in time]
    if not any(re.search(r"[ T](?!0?0:00)\d\d?:\d\d", cell) for cell in sample_cells(column)):
        time += _find_time_of_day_columns(table, time, others)
    zones = [name for name in _get_next_columns(table, time)[:1] if name in others]
    return time + [name for name in zones if _is_zone_column(table[name], table[time[-1]])]


def _get_next_columns(table: pd.DataFrame, names: list[str]) -> list[str]:
    return list(table.columns[table.columns.get_indexer(pd.Index(names))[-1] + 1 :])


def _is_zone_column(column: pd.Series, times: pd.Series) -> bool:
    return bool(
        re.search(r"(?i)tz|time.?zone", str(column.name))
        and _most_match(column, ABBREVIATION)
        and _most_match(times, r".*\d:\d\d")
    )


def _find_numeric_date_columns(table: pd.DataFrame, names: list[str]) -> list[str]:
    """Find columns of numbers such as 2024013118, or a leading year followed by its parts."""
    found = []
    for index, name in enumerate(names):
        is_named = _TIME_WORD.search(name)
        if not (index < 3 or is_named):
            continue
        column = table[name]
        patterns = [_DATE_DIGITS]
        if is_named or (index == 0 and UNNAMED_COLUMN.fullmatch(name)):
            patterns += [_YEAR_MONTH, r"1\d{9}(\d{3}){0,3}"]
        cells = sample_cells(column)
        pattern = re.compile("|".join(patterns))
        matched = [cell for cell in cells if pattern.fullmatch(cell)]
        # Annual summaries and notes may be among the dates.
        others = [cell for cell in cells if cell.isdecimal() and not re.fullmatch(YEAR, cell)]
        has_dates = len(set(matched)) > 1 and len(matched) > max(0.9 * len(others), len(cells) / 2)
        if has_dates or (_most_match(column, YEAR) and _has_part_of_year(table, name, names)):
            found.append(name)
    return found


def _has_part_of_year(table: pd.DataFrame, year: str, available: list[str]) -> bool:
    """Return whether `year` is followed by its months. Raises if the names leave that in doubt."""
    for name in _get_next_columns(table, [year])[:1]:
        if name not in available:
            return False
        if most_cells_match(table[name], _is_period_label):
            return True
        if _is_cyclic_counter(table[name], 366) and table[year].duplicated().mean() > 0.5:
            if UNNAMED_COLUMN.fullmatch(name) or get_time_role(name) in ("month", "time", "week"):
                return True
            raise InputError(
                f"Columns {year!r} and {name!r} may be a year and its periods. If so, pass "
                f"time=[{year!r}, {name!r}] (--time); otherwise pass the time column."
            )
    return _starts_daily_parts(table, year)


def _starts_daily_parts(table: pd.DataFrame, year: str) -> bool:
    return len(_find_unnamed_parts(table, year)) > 1


def _to_integers(column: pd.Series) -> np.ndarray:
    head = column.iloc[:100_000].astype(object)
    return pd.to_numeric(head, errors="coerce").dropna().to_numpy(float)


def _is_cyclic_counter(column: pd.Series, maximum: int) -> bool:
    values = _to_integers(column)
    steps = np.diff(values[np.isfinite(values)])
    steps = steps[steps != 0]
    return bool(len(steps) and values.max() <= maximum and np.mean(abs(steps) == 1) > 0.6)


def _find_unnamed_parts(table: pd.DataFrame, year: str) -> list[str]:
    """Take the unnamed month, day, hour and minute after `year` until the times are distinct."""
    parts: list[str] = []
    for name, maximum in zip(_get_next_columns(table, [year]), (366, 31, 24, 59), strict=False):
        values = _to_integers(table[name])
        if not UNNAMED_COLUMN.fullmatch(name) or not table.duplicated([year, *parts]).any():
            break
        if (
            2 * len(values) < min(len(table), 100_000)
            or not np.isin(values, range(maximum + 1)).all()
        ):
            break
        if parts and table.duplicated([year, *parts]).mean() < 0.3:
            break
        parts.append(name)
    return parts


def _find_parts_of_year(
    table: pd.DataFrame, year: str, named: dict[str | None, str], available: list[str]
) -> list[str]:
    for roles in (("month", "day"), ("month",), ("week",), ("quarter",), ("day",), ("time",)):
        columns = [named[role] for role in roles if named.get(role, year) != year]
        if len(columns) == len(roles) and most_cells_match(table[columns[-1]], _is_period):
            return columns
    is_label = _is_period_label if get_time_role(year) in ("year", None) else get_month_number
    labels = [name for name in available if most_cells_match(table[name], is_label)]
    return labels[:1] or [name for name in _find_unnamed_parts(table, year) if name in available]


def _is_period_label(cell: str) -> bool:
    label = r"(?i)[qmw]\d\d?|(quarter|qtr) ?[1-4]|[1-4](st|nd|rd|th|\.) ?quart(er|al)"
    return bool(re.fullmatch(label, cell) or get_month_number(cell) or cell in SEASONS)


def _is_period(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{1,3}|I{1,3}|IV", cell)) or _is_period_label(cell)


def is_time_of_day(cell: str) -> bool:
    if hours := re.fullmatch(r"(\d\d?)\s?[-–]\s?(\d\d?)", cell):  # 00 - 01, but not ages 15-19
        return int(hours[1]) < 24 and (int(hours[2]) - int(hours[1])) % 24 == 1
    return bool(re.match(r"(?i)\d\d?([:h]\d\d|\.\d\d\.\d\d$| ?[ap]m\b)", cell))


def _find_time_of_day_columns(table: pd.DataFrame, day: list[str], others: list[str]) -> list[str]:
    adjacent = _get_next_columns(table, day)[:1]
    for name in others:
        is_named = get_time_role(name) in ("time", "hour")
        if not (is_named or (name in adjacent and not is_numeric(table[name]))):
            continue
        is_time = most_cells_match(table[name], is_time_of_day)
        if is_time and is_named and normalize_name(name) != "period":
            return [name]
        is_hour = is_named and _most_match(table[name], r"(he?)?\d{1,6}|\d\d?\.[0-5]\d")
        if (is_time or is_hour) and table.duplicated(day).any():
            minutes = [other for other in others if get_time_role(other) == "minute"]
            following = _get_next_columns(table, [name])[:1]
            minutes += [other for other in following if other.lower() in ("mm", "mn", "mi", "min")]
            return [name, *minutes[:is_hour]]
    return []


def find_counter_column(table: pd.DataFrame, excluded: list[str]) -> list[str]:
    """Return the first column if it increases by one, is unnamed, or is regular Unix time."""
    name = table.columns[0]
    values = pd.to_numeric(table[name].astype(object), errors="coerce").dropna().to_numpy(float)
    steps = np.diff(values[np.isfinite(values)])
    if len(steps) and (steps == -1).all() and _most_match(table[name], YEAR):
        steps = -steps
    if name in excluded or table.shape[1] == 1 or 2 * len(steps) < len(table) or (steps <= 0).any():
        return []
    is_unix = values[0] > 1e9 and np.median(steps) == steps.min() and steps.min() % 60 == 0
    return [name] if (steps == 1).all() or UNNAMED_COLUMN.fullmatch(name) or is_unix else []
