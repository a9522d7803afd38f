"""Interpret numeric times: steps, years, digit strings, spreadsheet serials or Unix time."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from plumecast.errors import InputError
from plumecast.reading import dates
from plumecast.reading.options import ParseState
from plumecast.reading.time_columns import get_time_role

_DIGITS = {6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_EXCEL_EPOCH = 25569


def _parse_digits(values: np.ndarray, weeks: bool) -> pd.DatetimeIndex:
    """Parse 202401, 20240131 and so on, with NaT for invalid values."""
    codes, numbers = pd.factorize(values.astype("int64"))
    texts = pd.Index(numbers).astype(str)
    if weeks and len(texts[0]) == 6:
        return pd.to_datetime(texts + "1", format="%G%V%u", errors="coerce")[codes]
    texts = texts.where(texts.str.len() == len(texts[0]))
    return pd.to_datetime(texts, format=_DIGITS.get(len(texts[0]), "%Y"), errors="coerce")[codes]


def _format_numeric_dates(values: np.ndarray) -> list[str] | None:
    """Return `values` as date strings if all are like 2024.01, 01.2024 or 31012024."""
    integer, rest = np.divmod(values, 1)
    for scale, month_first in ((100, False), (10_000, True)):
        digits = np.rint(rest * scale)
        month, year = (integer, digits) if month_first else (digits, integer)
        fits = (month >= 1) & (month <= 12) & (year >= 1800) & (year <= 2100)
        # 1.2, 2.2 and so on are steps, though they could be months of 2000.
        if fits.all() and np.allclose(rest * scale, digits, 0, 1e-6) and (digits != 2000).any():
            return [f"{y:.0f}-{m:02.0f}" for y, m in zip(year, month, strict=True)]
    first, second, year = integer // 1e6, integer // 1e4 % 100, integer % 1e4
    low, high = np.minimum(first, second), np.maximum(first, second)
    if ((rest == 0) & (low >= 1) & (low <= 12) & (high <= 31) & (abs(year - 2000) <= 100)).all():
        return [f"{a:02.0f}/{b:02.0f}/{y:.0f}" for a, b, y in zip(first, second, year, strict=True)]
    return None


def _infer_time_unit(values: np.ndarray, name: str, state: ParseState) -> str:
    low, high, integer = values.min(), values.max(), bool((values % 1 == 0).all())
    if get_time_role(name) == "step" and low < 1e9:
        return "step"
    if integer and get_time_role(name) == "year" and low >= 1000 and high < 3000:
        return "year"
    ends = (
        re.fullmatch(r"(18|19|20)\d\d((\d\d){1,5}|[0-3]\d\d)", f"{end:.0f}") for end in (low, high)
    )
    if (
        integer
        and all(ends)
        and np.mean(_parse_digits(values, get_time_role(name) == "week").isna()) < 0.01
    ):
        return "digits"
    if (
        low >= 1e9
        or (high >= 1e9 and name != "ds")
        or (low >= 1e8 and get_time_role(name) != "step")
    ):
        return "s" if high < 1e11 else "ms" if high < 1e14 else "us" if high < 1e17 else "ns"
    # A frame's own numeric ds column holds step numbers.
    if not (state.is_typed and name == "ds"):
        if integer and low >= 1700 and high <= 2100:
            return "year"
        if low >= 20_000 and high <= 60_000:
            return "excel"
    return "step"


def parse_numeric_times(column: pd.Series, state: ParseState) -> pd.Index:
    options, name = state.options, str(column.name)
    values = column.to_numpy("float64", na_value=np.nan)

    def raise_if_any(rows: np.ndarray) -> None:
        if rows.any():
            raise InputError(
                f"{state.format_location(column, rows)}: {values[rows.argmax()]:.15g} "
                "is not a valid time. Correct it, or pass the unit with time_unit= (--time-unit)."
            )

    raise_if_any(~(abs(values) < 2**63))
    if (
        options.time_unit is None
        and get_time_role(name) != "step"
        and not (state.is_typed and name == "ds")
    ):
        codes, numbers = pd.factorize(values)
        if texts := _format_numeric_dates(numbers):
            state.notes.append(f"The times are numbers, read as dates such as {texts[0]}.")
            return pd.DatetimeIndex(
                dates.parse_timestamps(column, codes, pa.array(texts), state)[0]
            )
    if options.time_unit is None:
        options.time_unit = _infer_time_unit(values, name, state)
        meaning = {"year": "years", "digits": "dates", "excel": "spreadsheet dates", "step": None}
        if read_as := meaning.get(options.time_unit, "Unix time"):
            state.notes.append(
                f"The times are numbers, read as {read_as}. "
                "If they count steps, pass time_unit='step' (--time-unit)."
            )
    unit = options.time_unit
    if unit == "step":
        return pd.Index(column.to_numpy("int64") if (values % 1 == 0).all() else values)
    if unit in ("year", "digits"):
        times = _parse_digits(values, get_time_role(name) == "week")
        raise_if_any(times.isna() | (values % 1 != 0))
        return times
    if unit == "excel":
        micros = np.rint((values - _EXCEL_EPOCH) * 86400) * 1e6
    else:
        micros = np.rint(values * _MICROSECONDS[unit])
    raise_if_any(abs(micros) > 3e16)
    times = pd.DatetimeIndex(micros.astype("int64").view("datetime64[us]"))
    return times.tz_localize("UTC") if options.tz and unit != "excel" else times
