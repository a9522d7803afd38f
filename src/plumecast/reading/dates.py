"""Parse dates and times of day from text. Ambiguous formats are resolved per column."""

import calendar
import datetime as dt
import re
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plumecast.errors import InputError
from plumecast.reading.columns import match_texts, rewrite_texts
from plumecast.reading.months import get_month_number
from plumecast.reading.options import ParseState
from plumecast.reading.timezones import ABBREVIATION, get_utc_offset, is_transition_night

Fields = dict[str, int]

_PLACEHOLDERS = {
    "Y": r"(?P<year>[12]\d{3})",
    "Z": r"(?P<year>[12]\d{3}|\d\d)",
    "M": r"(?P<month>\d\d?)",
    "N": r"(?P<name>[a-zà-ÿ]{3,10})",
    "D": r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?",
    "Q": r"(?:(?:[qkt]|qtr|quarter) ?0?(?P<quarter>[1-4])|[hs](?P<half>[12]))",
    "_": r"[-/., ]+",
    "~": r"[-/., ]*",
}
_FORMATS = [
    re.compile("".join(_PLACEHOLDERS.get(letter, letter) for letter in form), re.IGNORECASE)
    for form in (
        "Y_M_D",
        r"Y(?=\d{4}$)MD",
        r"(?P<first>\d\d?)_(?P<second>\d\d?)_Z",
        "Y_N_D",
        "D~(?:de )?N~(?:de )?Z",
        "N_D_Z",
        "Y~N",
        "N~(?:de )?Y",
        r"N(?: ?[-–] ?| to )(?P<last>[a-z]{3,9})~Y",
        r"N ?['’](?P<year>\d\d)",
        r"N[-./ ]+(?P<trailing>\d\d)",
        r"(?P<leading>\d\d?)[-./ ]+N",
        "Y(?:_|~mm?)M",
        "M_Y",
        "Y~Q",
        "Q~Z",
        r"(?P<quarter>[1-4])(?:st|nd|rd|th|\.)? ?(?:q|qtr|quarter|quartal|kvartal)~Z",
        r"Y~[wuv](?P<week>\d\d?)(?:-?(?P<weekday>[1-7]))?",
        r"(?:w|kw|wk|week) ?(?P<week>\d\d?)_Y",
        r"Y(?:~d|-(?=\d{3}$))(?P<ordinal>\d{1,3})",
        r"Ym(?P<month>\d\d)d(?P<day>\d\d)",
        r"Y年M月(?:D日)?",
        "(?:fy ?)?Y",
    )
]
_TIME_OF_DAY = re.compile(
    r"(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?)?"
    rf" ?(?P<meridiem>[ap]\.?m\.?|uhr)? ?(?:\(?(?P<zone>{ABBREVIATION})\)?)?"
    r" ?(?:(?P<sign>[+-])(?P<hours>[01]?\d|2[0-4]):?(?P<minutes>[0-5]\d)?(?: ?[(\[].*| [a-z]+)?)?",
    re.IGNORECASE,
)
# Applied in order, with syntax that both `re` and Arrow accept.
_REWRITES = (
    ("[\xa0\u202f\n]", " "),
    # An interval is reduced to its start.
    (r"^(.*\d{4}.*?|.*\d:\d\d.*?)(?: +(?:-|to|bis) +| ?– ?|/\d{4}-\d\d-).*\d.*$", r"\1"),
    # Mon Jan 15 10:00:00 EST 2024
    (r"^(\w+ \w+ +\d\d?)( \d\d:\d\d.*) (\d{4})$", r"\1 \3\2"),
    # 20240115T100000
    (r"^(\d{8})T(\d\d)(\d\d)(\d\d)?", r"\1T\2:\3:\4"),
    # 2024-01-15T10, and the remainder of 20240115T1000
    (r"^(\d{4}-\d\d-\d\d[T ]\d\d)(Z?)$|:(Z?)$", r"\1\2\3"),
    (r"^(\d{4}-\d\d-\d\d[T ]\d\d)(Z?)$", r"\1:00\2"),
    # A provisional period, a footnote reference or the mark of a repeated hour
    (r" ?(?:\*+|\([pre\d]\)|\[[\w ]+\]| DST)$", ""),
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|mo|di|mi|do|fr|sa|so|[a-z]+tag|mittwoch"
# A time of day needs minutes, am or pm, so that a day or year is never parsed as an hour.
_TIMESTAMP = (
    rf"(?is)^(?:(?:{_WEEKDAY})[., ]+)?(?P<date>.*?)(?:(?:t|,? +(?:at )?|_)"
    r"(?P<time>\d\d?(?:[:h]\d\d[^;|\t]*|\.\d\d(?:\.\d\d)?| ?[ap]\.?m\.?)))?$"
)
_LAST_TWO_DIGIT_YEAR = 2040
MAX_TIMESTAMP_LENGTH = 90


def _parse_fields(date: str) -> Fields | None:
    for form in _FORMATS if len(date) <= MAX_TIMESTAMP_LENGTH else ():
        if match := form.fullmatch(date):
            texts = match.groupdict()
            name, last_name = texts.pop("name", None), texts.pop("last", None)
            fields = {key: int(text) for key, text in texts.items() if text}
            if name is None:
                return fields
            month, last_month = get_month_number(name), get_month_number(last_name or name)
            if month and last_month:
                if last_month < month:  # Nov-Jan 2024 starts in 2023.
                    fields["year"] -= 1
                return fields | {"month": month}
    return None


@lru_cache(maxsize=4096)
def get_resolution(cell: str) -> str | None:
    """Return "year", "half", "quarter", "month", "week" or "day"; None if `cell` is no date.

    Only the format counts: 30 February is a day.
    """
    if len(cell) > MAX_TIMESTAMP_LENGTH:
        return None
    for pattern, replacement in _REWRITES:
        cell = re.sub(pattern, replacement, cell)
    match = re.match(_TIMESTAMP, cell)
    fields = match and _parse_fields(match["date"])
    if not fields:
        return None
    if fields.keys() & {"day", "first", "ordinal", "weekday"}:
        return "day"
    return next(unit for unit in ("week", "month", "quarter", "half", "year") if unit in fields)


def expand_year(year: int) -> int:
    """Convert a two-digit year to four digits."""
    if year >= 100:
        return year
    return year + (2000 if year + 2000 <= _LAST_TWO_DIGIT_YEAR else 1900)


def _build_date(fields: Fields | None, order: str) -> dt.date | None:
    """Return the first day of the period. `order` applies to dates made of three numbers."""
    if fields is None:
        return None
    if "first" in fields:
        names = {"d": "day", "m": "month", "y": "year"}
        numbers = (fields["first"], fields["second"], fields["year"])
        fields = {names[letter]: number for letter, number in zip(order, numbers, strict=True)}
    year = expand_year(fields.get("year", fields.get("leading", fields.get("trailing", 0))))
    month = fields.get("month", 3 * fields.get("quarter", 2 * fields.get("half", 1) - 1) - 2)
    try:
        if "week" in fields:
            return dt.date.fromisocalendar(year, fields["week"], fields.get("weekday", 1))
        if not 1 <= (ordinal := fields.get("ordinal", 1)) <= 365 + calendar.isleap(year):
            return None
        return dt.date(year, month, fields.get("day", 1)) + dt.timedelta(ordinal - 1)
    except ValueError, OverflowError:
        return None


def _compute_gap_ratio(days: np.ndarray) -> float:
    """Return the longest gap between distinct `days` divided by the shortest."""
    gaps = np.diff(np.unique(days)).astype(float)
    return float(gaps.max() / gaps.min()) if len(gaps) else 1.0


def _require_year(dates: list[str], fields: list[Fields | None]) -> None:
    """Raise unless the number in dates such as 22-Jan and Jan-22 is a year rather than a day."""
    partial = {
        date: parts
        for date, parts in zip(dates, fields, strict=True)
        if parts and "year" not in parts
    }
    months = np.array([parts["month"] for parts in partial.values()])
    numbers = np.array([parts.get("leading", parts.get("trailing")) for parts in partial.values()])
    if not partial or numbers.min() == 0 or numbers.max() > 31:
        return
    date, parts = next(iter(partial.items()))
    if len(set(months)) > 1:
        # Years give consecutive months or quarters, and days give few gaps within a month.
        as_years = _compute_gap_ratio(12 * numbers + months)
        as_days = _compute_gap_ratio(31 * months + numbers)
        is_year = (numbers != 1).any() and (as_years <= 3 or 2 * as_years < as_days)
        is_year = is_year and np.median(np.diff(np.unique(12 * numbers + months))) <= 6
    else:
        is_year = "trailing" in parts
    if not is_year:
        raise InputError(
            f"Dates such as {date!r} may be a day and month without a year. "
            "Save the time column with four-digit years."
        )


def _parse_days(dates: list[str], name: str, state: ParseState) -> tuple[np.ndarray, np.ndarray]:
    """Return each date's day or NaT, and a mask of those whose day and month are ambiguous."""
    unambiguous = np.zeros(len(dates), bool)
    pairs = [re.fullmatch(r"(?:FY ?)?(\d{4})[-/](\d\d?|\d{4})", date) for date in dates]
    if all(pairs) and (numbers := [(int(pair[1]), int(pair[2])) for pair in pairs if pair]):
        is_week = np.mean([12 < number <= 53 for _, number in numbers]) > 0.3
        if len(dates) > 1 and all((number - year) % 100 == 1 for year, number in numbers):
            dates = [str(year) for year, _ in numbers]  # Financial years: 2010-11, 2011-12
        elif is_week or re.search(r"(?i)week|woche|\bkw\b", name):
            dates = [f"{year}-W{number}" for year, number in numbers]
    fields = [_parse_fields(date) for date in dates]
    if any(parts and len(parts) > 1 for parts in fields):  # A bare year among finer dates
        fields = [parts if parts and len(parts) > 1 else None for parts in fields]
    _require_year(dates, fields)

    def build_dates(order: str) -> np.ndarray:
        return np.array([_build_date(parts, order) for parts in fields], "datetime64[D]")

    if not any(parts and "first" in parts for parts in fields):
        return build_dates("ymd"), unambiguous
    options = state.options
    by_day, by_month, by_year = map(build_dates, ("dmy", "mdy", "ymd"))
    error_counts = np.isnat(by_day).sum(), np.isnat(by_month).sum()
    gap_ratios = [
        np.inf if np.isnat(days).any() else _compute_gap_ratio(days)
        for days in (by_day, by_month, by_year)
    ]
    # 24-01-29, 24-01-30, ... could be years too, but annual data starts or ends a month.
    leading = {parts["first"] for parts in fields if parts and "first" in parts}
    is_one_month = len(dates) > 2 and len(leading) == 1 and 12 < min(leading) < 30
    is_one_month = is_one_month and options.dayfirst is None and "-" in dates[0]
    if gap_ratios[2] < 6 and (min(gap_ratios[:2]) > 20 or is_one_month):
        state.warn(f"Dates such as {dates[0]!r} are read with the year first.")
        return by_year, unambiguous
    if error_counts[0] != error_counts[1] and (options.dayfirst is None or min(error_counts) == 0):
        if options.dayfirst == (error_counts[0] > error_counts[1]):
            state.warn(f"The dates do not fit dayfirst={options.dayfirst}, which is ignored.")
        options.dayfirst = bool(error_counts[0] < error_counts[1])
    if options.dayfirst is None and min(gap_ratios[:2]) < 1.2 and max(gap_ratios[:2]) > 20:
        options.dayfirst = gap_ratios[0] < gap_ratios[1]
        state.notes.append(
            "The dates fit both day first and month first, and are evenly spaced only with the "
            f"{'day' if options.dayfirst else 'month'} first. Otherwise pass "
            f"dayfirst={not options.dayfirst} (--{'no-' * options.dayfirst}dayfirst)."
        )
    if options.dayfirst is None:
        return by_day, (by_day != by_month) & ~np.isnat(by_day)
    return by_day if options.dayfirst else by_month, unambiguous


def _parse_times_of_day(texts: list[str], tz: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return seconds since midnight (NaN if invalid) and UTC offsets in seconds (NaN if absent)."""
    seconds, offsets = np.full((2, len(texts)), np.nan)
    matches = [_TIME_OF_DAY.fullmatch(text or "0") for text in texts]
    zones = {match["zone"].upper() for match in matches if match and match["zone"]}
    zone_offsets = {zone: get_utc_offset(zone, zones - {zone}, tz) for zone in zones}
    for index, match in enumerate(matches):
        if not match:
            continue
        hour, minute, second, hours, minutes = (
            float((match[name] or "0").replace(",", "."))
            for name in ("hour", "minute", "second", "hours", "minutes")
        )
        if (meridiem := (match["meridiem"] or " ")[0].lower()) in "ap" and hour <= 12:
            hour = hour % 12 + 12 * (meridiem == "p")
        if minute < 60 and second < 61 and 3600 * hour + 60 * minute + second <= 86400:
            seconds[index] = 3600 * hour + 60 * minute + second
        if match["sign"]:
            offsets[index] = (3600 * hours + 60 * minutes) * (-1 if match["sign"] == "-" else 1)
        elif match["zone"]:
            offsets[index] = zone_offsets[match["zone"].upper()]
    # In 00:00-01:00, 01:00-02:00, ... the apparent offset is the end of an interval.
    if len(np.unique(offsets)) > 2 and len(np.unique((seconds + offsets) % 86400)) == 1:
        offsets[:] = np.nan
    seconds[abs(offsets) > 14 * 3600] = np.nan
    return seconds, offsets


def parse_timestamps(
    column: pd.Series, codes: np.ndarray, texts: pa.Array, state: ParseState
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's local time and, if `texts` have them, its UTC offset in seconds."""

    def raise_if_any(mask: np.ndarray, problem: str) -> None:
        if (rows := mask[codes]).any():
            text = texts[int(codes[rows.argmax()])].as_py()
            raise InputError(f"{state.format_location(column, rows)}: {text[:60]!r} {problem}")

    filled = ~match_texts(texts, "")
    normalized = texts.filter(filled)
    if not match_texts(normalized, r"[\d./-]{8,10}([ T]\d\d?:\d\d(:\d\d)?(Z|\+\d\d:\d\d)?)?").all():
        normalized = rewrite_texts(normalized, _REWRITES)
    parts = pc.extract_regex(normalized, _TIMESTAMP)
    dates, times = (parts.field(name).dictionary_encode() for name in ("date", "time"))
    days, ambiguous = _parse_days(dates.dictionary.to_pylist(), str(column.name), state)
    seconds, offsets = _parse_times_of_day(times.dictionary.to_pylist(), state.options.tz)

    def expand_to_texts(values: np.ndarray, part: pa.DictionaryArray, fill: object) -> np.ndarray:
        result = np.full(len(texts), fill, values.dtype)
        result[filled] = values[part.indices.to_numpy()]
        return result

    microseconds = np.rint(expand_to_texts(seconds, times, np.nan) * 1e6)
    local_times = expand_to_texts(days, dates, "NaT") + microseconds.astype("timedelta64[us]")
    raise_if_any(
        np.isnat(local_times),
        "is not a valid date or time. Correct it, or pass the time column with time= (--time).",
    )
    raise_if_any(
        expand_to_texts(ambiguous, dates, False),
        "and all other dates fit both day first and month first. "
        "Pass dayfirst=True (--dayfirst) or dayfirst=False (--no-dayfirst).",
    )
    if np.isnan(offsets).all():
        return local_times[codes], None
    offsets = expand_to_texts(offsets, times, np.nan)
    # Some exports name the zone only around a transition, which row order resolves as well.
    has_offset = ~np.isnan(offsets)
    if (filled & ~has_offset).any() and is_transition_night(
        pd.Series(local_times[has_offset])
    ).all():
        return local_times[codes], None
    raise_if_any(
        np.isnan(offsets), "has no UTC offset, unlike other times. Give all of them one, or none."
    )
    return local_times[codes], offsets[codes]
