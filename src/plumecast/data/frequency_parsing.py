"""Parses the `freq` argument, given as a pandas frequency string."""

import re
from dataclasses import replace

import pandas as pd
from pandas.tseries import offsets

from plumecast.data.grid import DAY, LAST_DAY, WEEK, WORKDAYS, Grid
from plumecast.errors import InputError

MONTH_COUNTS = {"Month": 1, "Quarter": 3, "Year": 12}
# Aliases that pandas 3 removed but that are still in common use.
OLD_ALIASES = {"S": "s", "T": "min", "H": "h", "d": "D", "w": "W", "A": "YE"} | {
    name: f"{name}E" for name in ("M", "BM", "SM", "Q", "BQ", "Y", "BY")
}


def parse_freq(freq: str | int) -> offsets.BaseOffset:
    text = re.sub("[A-Za-z]+", lambda name: OLD_ALIASES.get(name[0], name[0]), str(freq), count=1)
    try:
        offset = pd.tseries.frequencies.to_offset(text)
    except ValueError:
        offset = None
    if offset is None or offset.n < 1:
        raise InputError(f"freq={freq!r} is unknown. Use one such as 15min, h, D, B, W, MS or QS.")
    return offset


def apply_freq(unsized: Grid, freq: str | int) -> Grid:
    if unsized.kind != "date":
        if not str(freq).isdecimal() or int(freq) < 1:
            raise InputError(f"Times are step numbers, so freq must be an integer: got {freq}.")
        return replace(unsized, size=int(unsized.to_ticks([int(freq)])[0]))
    offset = parse_freq(freq)
    period = re.fullmatch("(B|Business)?(Month|Quarter|Year)(Begin|End)", type(offset).__name__)
    if period:
        grid = replace(unsized, size=MONTH_COUNTS[period[2]] * offset.n, monthly=True)
        day = LAST_DAY if period[3] == "End" else 0
        return replace(grid, month_days=(day,), weekdays=WORKDAYS) if period[1] else grid
    if isinstance(offset, offsets.SemiMonthBegin | offsets.SemiMonthEnd) and offset.n == 1:
        edge = LAST_DAY if isinstance(offset, offsets.SemiMonthEnd) else 0
        days = sorted([edge, offset.kwds["day_of_month"] - 1])
        return replace(unsized, size=1, monthly=True, month_days=tuple(days))
    if type(offset) is offsets.BusinessDay and offset.n == 1:
        return replace(unsized, size=DAY, open_slots=(0, 1, 2, 3, 4))
    if isinstance(offset, offsets.Week):
        return replace(unsized, size=WEEK * offset.n)
    if isinstance(offset, offsets.Tick | offsets.Day) and offset.nanos >= 1000:
        return replace(unsized, size=offset.nanos // 1000)
    raise InputError(f"freq={freq!r} is not supported. Omit it to infer it from the times.")
