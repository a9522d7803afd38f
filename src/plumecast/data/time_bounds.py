"""Parses the inclusive start or end of a span of time."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from plumecast.errors import InputError


def parse_time_bound(name: str, bound: Any) -> pd.Timestamp:
    """Parse `bound`. A date, month or year gives its last instant unless `name` is "start"."""
    message = f"{name} must be a time such as 2024-03-31 or 2024-03-31 18:00: got {bound!r}."
    if isinstance(bound, np.datetime64) or type(bound) is datetime.date:
        bound = str(bound)
    if not isinstance(bound, str | datetime.datetime | pd.Period):
        raise InputError(message)
    try:
        if isinstance(bound, str):
            text, bound = bound.strip(), pd.to_datetime(bound.strip(), format="ISO8601")
            bound = pd.Period(text) if len(text) <= len("2024-03-31") else bound
        if isinstance(bound, pd.Period):
            bound = bound.start_time if name == "start" else bound.end_time
    except ValueError as error:
        raise InputError(message) from error
    if bound is pd.NaT:
        raise InputError(message)
    return pd.Timestamp(bound)
