"""Combine one or more time columns into timestamps or step numbers."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from plumecast.errors import InputError
from plumecast.reading import dates, timezones
from plumecast.reading.columns import factorize_columns, is_numeric, match_texts, rewrite_texts
from plumecast.reading.months import SEASONS
from plumecast.reading.numbers import DURATION, parse_durations
from plumecast.reading.numeric_times import parse_numeric_times
from plumecast.reading.options import ParseState
from plumecast.reading.time_columns import YEAR, get_time_role

_PERIOD_PREFIXES = {"quarter": "q", "month": "m", "week": "w", "day": "d"}
_HOUR_REWRITES = (
    (r"(?i)^(?:he|h|hour) ?", ""),
    (r"^(\d\d?)[ABab]\b", r"\1"),  # The two occurrences of a repeated hour
    ("^(\\d\\d?(?:[:.]\\d\\d){0,2})[ \xa0]?[-–][ \xa0]?[\\d:.]+$", r"\1"),
)
# The minutes per slot, by the number of slots in a day of 24 or 25 hours.
_SLOT_MINUTES = {25: 60, 48: 30, 50: 30, 96: 15, 100: 15, 288: 5, 300: 5}


def parse_time(table: pd.DataFrame, names: list[str], state: ParseState) -> pd.Series:
    """Return the columns `names` as datetimes in microseconds, or as step numbers."""
    column = table[names[0]]
    times: pd.Index
    if len(names) == 1 and column.dtype.kind == "M":
        times = pd.DatetimeIndex(column, copy=False)
    elif len(names) == 1 and is_numeric(column):
        times = parse_numeric_times(column, state)
    else:
        codes, parts = factorize_columns([table[name] for name in names])
        if len(names) == 1 and match_texts(parts[0], r"(-?\d+([.,]\d+)?(e\+?\d+)?)?").all():
            numbers = pd.to_numeric(pc.replace_substring(parts[0], ",", ".").to_pandas(), "coerce")
            values = pd.Series(numbers.to_numpy(float)[codes], column.index, name=column.name)
            times = parse_numeric_times(values, state)
        elif len(names) == 1 and match_texts(parts[0], DURATION)[codes].all():
            state.notes.append(f"Column {names[0]!r} has no dates, and is read as seconds.")
            seconds = parse_durations(parts[0])[codes]
            times = pd.Index(seconds if (seconds % 1).any() else seconds.astype("int64"))
        elif len(names) > 1 and _is_slot_of_day(names, parts):
            days = parse_time(table, names[:-1], state)
            times = _add_slots(days, _to_numbers(parts[-1])[codes], names[-1], state)
        else:
            texts = _join_time_parts(names, parts) if len(names) > 1 else parts[0]
            local_times, offsets = dates.parse_timestamps(column, codes, texts, state)
            times = pd.DatetimeIndex(local_times)
            if offsets is not None:
                times = timezones.apply_utc_offsets(local_times, offsets, state)
    if isinstance(times, pd.DatetimeIndex) and times.unit != "us":
        times = times.as_unit("us")
    return pd.Series(times, index=table.index, name=names[0], copy=False)


def _to_numbers(texts: pa.Array) -> np.ndarray:
    """Parse short integers, with NaN for other texts."""
    return pc.if_else(match_texts(texts, r"\d{1,6}"), texts, "nan").cast(pa.float64()).to_numpy()


def _get_modal_resolution(texts: pa.Array) -> str | None:
    sample = texts.take(np.arange(0, len(texts), len(texts) // 20 + 1)).to_pylist()
    resolutions = [dates.get_resolution(text) for text in sample]
    return max(dict.fromkeys(resolutions), key=resolutions.count)


def _is_slot_of_day(names: list[str], parts: list[pa.Array]) -> bool:
    """Return whether the last part numbers the intervals of a day, such as half hours 1 to 48."""
    numbers = _to_numbers(parts[-1])
    has_day = len(parts) == 4 or (len(parts) == 2 and _get_modal_resolution(parts[0]) == "day")
    is_complete = has_day and numbers.max() in _SLOT_MINUTES and numbers.min() == 1
    return is_complete and len(set(numbers)) == numbers.max()


def _add_slots(days: pd.Series, slots: np.ndarray, name: str, state: ParseState) -> pd.Index:
    minutes = _SLOT_MINUTES[int(slots.max())]
    if days.dtype.kind != "M":
        raise InputError(f"Column {name!r} needs a date before it in time= (--time).")
    if state.options.tz and days.dt.tz is None:
        days = timezones.localize_days(days, state.options.tz)
    elif slots.max() * minutes > 24 * 60 and days.dt.tz is None:
        raise InputError(
            f"Column {name!r} counts up to {slots.max():.0f}, as on the day that daylight saving "
            "time ends. Pass the data's zone with tz= (--tz)."
        )
    # Hours are read as written, whether or not a day has 25 of them.
    elapsed = (slots - (minutes < 60)) * minutes
    return pd.DatetimeIndex(days) + pd.to_timedelta(elapsed, unit="min")


def _join_time_parts(names: list[str], parts: list[pa.Array]) -> pa.Array:
    """Concatenate `parts` in a format of `parse_timestamps`.

    Each part refines the resolution reached so far, so its position and range identify it where
    its name does not.
    """
    parts = [rewrite_texts(part, [(r"^(\d+)\.0$|[ T]00:00:00$", r"\1")]) for part in parts]
    roles = [get_time_role(name) for name in names]
    if "year" in roles and _get_modal_resolution(parts[0]) in ("year", None):
        order = ["year", *_PERIOD_PREFIXES]
        count = sum(role in order for role in roles[:3])
        if set(roles[:count]) <= set(order):
            indices = sorted(range(count), key=lambda index: order.index(roles[index] or ""))
            indices += range(count, len(parts))
            names, parts = [names[i] for i in indices], [parts[i] for i in indices]
    if get_time_role(names[0]) == "year" and match_texts(parts[0], r"\d\d").any():
        years = parts[0].to_pylist()
        parts[0] = pa.array([re.sub(r"^\d\d$", _format_full_year, year) for year in years])

    text, resolution = parts[0], _get_modal_resolution(parts[0])
    if resolution == "day" and match_texts(text, r".*\d:\d\d.*").any():
        resolution = "second"
    for index, part in enumerate(parts[1:], 1):
        separator = " "
        if resolution is None:  # The year is yet to come, as in day, month, year.
            if match_texts(part, YEAR).any():
                resolution = "month" if index == 1 else "day"
        elif resolution == "year":
            parts[index] = part = _translate_period_labels(part)
            resolution = _infer_part_of_year(names, parts, index)
            has_day = resolution == "month" and index + 1 < len(parts)
            prefix = "" if has_day else _PERIOD_PREFIXES[resolution]
            part = rewrite_texts(part, [(r"^(\d+)$", prefix + r"\1")])
        elif resolution in ("month", "week", "quarter", "half"):
            if resolution == "month" and index == 1:
                text = _format_months(text)
            resolution, separator = "day", "-"
        elif resolution == "day":
            part, resolution = _format_hours(part)
            if resolution == "hour" and index + 1 == len(parts):
                part = rewrite_texts(part, [(r"^(\d\d?)$", r"\1:00")])
        elif match_texts(part, r"\d\d?").any():
            part, separator = pc.utf8_lpad(part, 2, "0"), ":"
        text = pc.binary_join_element_wise(text, part, separator)
    return text


def _format_full_year(match: re.Match[str]) -> str:
    return str(dates.expand_year(int(match[0])))


def _format_months(texts: pa.Array) -> pa.Array:
    """Put the year first in Jan 2024, 01/2024 and 2024M01, so that a day can follow."""
    rewrites = [(r"^(\pL+|\d\d?)[-/., ]+(\d{4})$", r"\2-\1"), (r"^(\d{4})[Mm](\d)", r"\1-\2")]
    return rewrite_texts(texts, rewrites)


def _translate_period_labels(part: pa.Array) -> pa.Array:
    """Convert 1st quarter, Roman numerals and three-month seasons to q1 or m1."""
    labels = {season: f"m{number}" for number, season in enumerate(SEASONS, 1)}
    if not match_texts(part, "V.*|I?X.*").any():
        labels |= {"I": "q1", "II": "q2", "III": "q3", "IV": "q4"}
    part = pa.array([labels.get(text, text) for text in part.to_pylist()], pa.string())
    return rewrite_texts(part, [(r"(?i)^([1-4])(?:st|nd|rd|th|\.) ?quart\w+$", r"q\1")])


def _infer_part_of_year(names: list[str], parts: list[pa.Array], index: int) -> str:
    """Return whether `parts[index]`, which follows a year, is a quarter, month, week or day."""
    role, numbers = get_time_role(names[index]), _to_numbers(parts[index])
    if np.isnan(numbers).all():
        return "week" if match_texts(parts[index], r"w\d+").any() else "month"
    if role in _PERIOD_PREFIXES:
        return role
    maximum, is_last = np.nanmax(numbers), index + 1 == len(parts)
    if maximum > 53:
        return "day"
    if maximum >= 52:
        return "week"
    if maximum == 4 and is_last and len(pc.unique(parts[0])) > 1:
        return "quarter"
    if maximum == 12 or (maximum < 12 and (maximum > 4 or not is_last)):
        return "month"
    raise InputError(
        f"Column {names[index]!r} follows a year and counts up to {maximum:.0f}, so its unit is "
        "ambiguous. Rename it to 'quarter', 'month', 'week' or 'day'."
    )


def _format_hours(part: pa.Array) -> tuple[pa.Array, str]:
    """Normalize 1800, 180000, HE18 and 18 - 19. Also return the resolution reached."""
    part = rewrite_texts(part, _HOUR_REWRITES)
    if match_texts(part, r"\d{5,6}").any():
        rewrite = (r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
        return rewrite_texts(pc.utf8_lpad(part, 6, "0"), [rewrite]), "second"
    if match_texts(part, r"\d{3,4}").any():
        return rewrite_texts(pc.utf8_lpad(part, 4, "0"), [(r"(\d\d)$", r":\1")]), "minute"
    return part, "hour"
