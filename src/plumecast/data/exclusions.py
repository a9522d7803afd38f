"""The values that a user marks as not to be learned from, such as sales during a stock-out."""

import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from plumecast.data.covariates import as_label, as_numbers
from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_to_pandas

TIME_PATTERN = r"-?\d(?:[\d:TZ +-]|\.\d)*"
PERIOD_PATTERN = re.compile(
    rf"(?:(?P<id>.+)=)?(?:(?P<time>{TIME_PATTERN})"
    rf"|(?P<start>{TIME_PATTERN})?\.\.(?P<end>{TIME_PATTERN})?)"
)

Time = str | float | None


@dataclass(frozen=True)
class Period:
    """Inclusive times, as text or step numbers. None is an open end, or every series."""

    start: Time
    end: Time
    id: str | None = None

    def __str__(self) -> str:
        start, end = ("" if time is None else as_label(time) for time in (self.start, self.end))
        prefix = "" if self.id is None else f"{self.id}="
        return prefix + (start if start == end else f"{start}..{end}")


@dataclass(frozen=True)
class Exclusions:
    """Values are excluded where any of the flag `columns` is true, and within `periods`."""

    columns: tuple[str, ...] = ()
    periods: tuple[Period, ...] = ()

    @classmethod
    def parse(cls, exclude: Any) -> Exclusions:
        """Convert the argument `exclude` of `Forecaster.fit`."""
        if exclude is None or isinstance(exclude, Exclusions):
            return exclude or cls()
        if isinstance(exclude, str):
            if not (match := PERIOD_PATTERN.fullmatch(exclude)):
                return cls(columns=(exclude,))
            start, end = (match["time"] or match[name] for name in ("start", "end"))
            return cls(periods=(_create_period(start, end, match["id"]),))
        if isinstance(exclude, tuple) and len(exclude) == 2 and all(map(_is_time, exclude)):
            return cls(periods=(_create_period(*exclude),))
        if isinstance(frame := convert_to_pandas(exclude), pd.DataFrame):
            return cls(periods=_parse_frame(frame))
        if _is_time(exclude):
            return cls(periods=(_create_period(exclude, exclude),))
        if not pd.api.types.is_list_like(exclude) or isinstance(exclude, dict):
            raise InputError(
                "exclude takes the name of a flag column, a time, a (start, end) tuple, a frame "
                f"of periods, or a list of these: got {exclude!r}."
            )
        return cls().merge(*map(cls.parse, exclude))

    def __bool__(self) -> bool:
        return bool(self.columns or self.periods)

    def merge(self, *others: Exclusions) -> Exclusions:
        parts = (self, *others)
        return Exclusions(
            tuple(dict.fromkeys(name for part in parts for name in part.columns)),
            tuple(dict.fromkeys(period for part in parts for period in part.periods)),
        )

    def encode_flags(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Convert the flags to numbers, whose mean over a period is non-zero if any is true."""
        return frame.assign(**{name: as_numbers(name, frame[name]) for name in self.columns})

    def read_flags(self, frame: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows that a flag column excludes. An empty flag is false."""
        return np.any([np.abs(as_numbers(name, frame[name])) > 0 for name in self.columns], axis=0)


def _is_time(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(TIME_PATTERN, value))
    if isinstance(value, bool | np.bool_):
        return False
    return value is None or isinstance(value, Real | datetime.date | np.datetime64 | pd.Period)


def _parse_frame(frame: pd.DataFrame) -> tuple[Period, ...]:
    names = ["start", "end"] if {"start", "end"} <= set(frame.columns) else ["ds", "ds"]
    if names[0] not in frame:
        raise InputError(
            "The frame in exclude= needs the columns start and end, or ds, and optionally "
            f"unique_id. Its columns are: {', '.join(map(str, frame.columns[:20]))}."
        )
    ids = frame["unique_id"] if "unique_id" in frame else [None] * len(frame)
    return tuple(map(_create_period, frame[names[0]], frame[names[1]], ids, strict=True))


def _create_period(start: Any, end: Any, series_id: Any = None) -> Period:
    label = None if pd.isna(series_id) else as_label(series_id)
    period = Period(_normalize_time(start), _normalize_time(end), label)
    if period.start is None and period.end is None:
        raise InputError("A period in exclude= (--exclude) has neither a start nor an end.")
    return period


def _normalize_time(time: Any) -> Time:
    """Keep dates as text, since their precision sets the end: "2024-03" includes all of March."""
    if pd.isna(time):
        return None
    return float(time) if isinstance(time, Real) else str(time)
