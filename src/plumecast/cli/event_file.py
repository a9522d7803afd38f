"""Reads the file of `--events`."""

from typing import TYPE_CHECKING

from plumecast.cli.data_options import get_read_options
from plumecast.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def read_events(path: str) -> pd.DataFrame:
    """Return the columns event, start and end. Rows without a name column are all one event."""
    from plumecast.reading import read_columns

    table = read_columns(path, id=[])
    events = table.rename(columns=lambda name: name.strip().lower()).rename(columns={"ds": "start"})
    others = [name for name in events.columns if name not in ("start", "end")]
    if "event" not in others and len(others) > 1:
        raise InputError(
            f"{path} must have a date and the columns event and optionally end: got {others}."
        )
    if "event" not in others:
        events["event"] = events[others[0]] if others else "event"
    if "end" in events and len(ends := events[["end"]].dropna().reset_index(names="row")):
        ends = read_columns(ends, like=get_read_options(table), time="end", id=[])
        events["end"] = ends.set_index(ends["row"].astype(int))["ds"]
    return events
