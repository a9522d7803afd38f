"""Parses the user's events into the form that settings store."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast.data.validation import as_item_list
from plumecast.errors import InputError

# The name, first day and last day of each occurrence, with ISO dates.
Events = tuple[tuple[str, str, str], ...]
MAX_EVENT_NAMES, MAX_EVENT_DAYS = 500, 366
FORMAT_HINT = (
    "events must map each name to a list of dates or (start, end) pairs, or be a frame with the "
    "columns event, start and optionally end"
)


def parse_events(events: Any) -> Events:
    """Accept a mapping, a frame, or rows of (name, start) or (name, start, end)."""
    if isinstance(events, Mapping):
        rows = [
            (name, *as_item_list(span))
            for name, spans in events.items()
            for span in as_item_list(spans)
        ]
    elif hasattr(events, "columns"):
        if not {"event", "start"} <= set(events.columns):
            raise InputError(f"{FORMAT_HINT}: got the columns {list(events.columns)}.")
        columns = [name for name in ("event", "start", "end") if name in events.columns]
        rows = list(zip(*(events[name].to_numpy() for name in columns), strict=True))
    else:
        rows = [] if events is None else [tuple(as_item_list(row)) for row in as_item_list(events)]
    parsed = sorted({_parse_row(row) for row in rows})
    if (name_count := len({name for name, _, _ in parsed})) > MAX_EVENT_NAMES:
        raise InputError(
            f"events has {name_count:,} names, but the limit is {MAX_EVENT_NAMES}. Give all "
            "occurrences of an event the same name."
        )
    return tuple(parsed)


def get_event_days(events: Events) -> dict[str, Int[np.ndarray, " day"]]:
    spans: dict[str, list[Int[np.ndarray, " day"]]] = {}
    for name, *ends in events:
        first, last = np.array(ends, "datetime64[D]").view(np.int64)
        spans.setdefault(name, []).append(np.arange(first, last + 1))
    return {name: np.unique(np.concatenate(parts)) for name, parts in spans.items()}


def _parse_row(row: tuple[Any, ...]) -> tuple[str, str, str]:
    if len(row) not in (2, 3) or pd.isna(row[0]):
        raise InputError(f"{FORMAT_HINT}: got {row!r}.")
    name = str(row[0])
    start = _parse_date(name, row[1])
    end = start if pd.isna(row[-1]) else _parse_date(name, row[-1])
    if not 0 <= (end - start).days < MAX_EVENT_DAYS:
        raise InputError(
            f"Event {name!r} runs from {start} to {end}, but must last 1 to {MAX_EVENT_DAYS} days."
        )
    return name, start.isoformat(), end.isoformat()


def _parse_date(name: str, value: Any) -> date:
    # Only ISO text is accepted: in other formats, the order of day and month is ambiguous.
    is_date = isinstance(value, str | date | np.datetime64)
    parsed = pd.to_datetime(value, format="ISO8601", errors="coerce") if is_date else pd.NaT
    if not isinstance(parsed, pd.Timestamp):
        raise InputError(f"Event {name!r} has the invalid date {value!r}. Use YYYY-MM-DD.")
    return parsed.date()
