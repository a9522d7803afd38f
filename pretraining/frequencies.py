"""Frequency classes, and the calendar of a batch of windows."""

from dataclasses import dataclass, fields
from functools import cache

import numpy as np
import torch
from torch import Tensor

from plumecast.pretrained.calendars import KEY_COUNT, get_calendar_keys
from pretraining.random_rows import RandomRows

# The short period, the long period or 0, and a typical horizon, all in steps.
# "none" has no season, and "custom" gets a random one.
FREQUENCIES = {
    "Y": (1, 0, 6), "Q": (4, 0, 8), "M": (12, 0, 15), "W": (52.1775, 0, 12),
    "none": (1, 0, 24), "custom": (1, 0, 24), "B": (5, 260, 20), "D": (7, 364, 24),
    "6h": (4, 28, 20), "2h": (12, 84, 30), "h": (24, 168, 44), "30min": (48, 336, 72),
    "15min": (96, 672, 96), "10min": (144, 1008, 120), "5min": (288, 2016, 72),
}  # fmt: skip
CLASS_INDEX = {name: index for index, name in enumerate(FREQUENCIES)}
# The Gregorian calendar repeats after this many days.
CALENDAR_CYCLE = 146_097


@cache
def get_tables(device: torch.device) -> tuple[Tensor, Tensor]:
    """`FREQUENCIES` as [class, 3], and the calendar keys of each day as [key, day]."""
    keys = get_calendar_keys(np.arange(CALENDAR_CYCLE)).astype(np.int16)
    return torch.tensor(list(FREQUENCIES.values()), device=device), torch.tensor(
        keys, device=device
    )


@dataclass(frozen=True)
class Calendar:
    """Columns [row, 1], and [row, step] from `time` on. `keys` are [row, key, step]."""

    frequency_class: Tensor
    period: Tensor
    long_period: Tensor
    horizon: Tensor
    # The slowest season that a window shows: the year for daily data, else `period`.
    cycle: Tensor
    time: Tensor
    day: Tensor
    keys: Tensor
    is_holiday: Tensor

    @classmethod
    def generate(cls, rows: RandomRows, frequency_class: Tensor, first_day: Tensor) -> "Calendar":
        """`first_day` counts days from 1970, or business days for class B."""
        table, key_table = get_tables(frequency_class.device)
        period, long_period, horizon = table[frequency_class[:, 0]].split(1, 1)
        is_custom = frequency_class == CLASS_INDEX["custom"]
        custom = torch.where(
            rows.bernoulli(0.1), 1440, rows.log_uniform(2, rows.shape[1] / 3).round()
        )
        period = torch.where(is_custom, custom, period)
        multiple = rows.log_uniform(2, 13).round() * rows.bernoulli(0.3)
        long_period = torch.where(is_custom, custom * multiple, long_period)
        horizon = torch.where(is_custom, (custom * rows.log_uniform(0.5, 3)).clamp(8, 100), horizon)

        is_business, is_daily = (frequency_class == CLASS_INDEX[name] for name in "BD")
        cycle = torch.where(is_daily, 365.25, torch.where(is_business, 260.9, period))
        time = rows.steps + (rows.uniform() * cycle).floor()
        is_subdaily = frequency_class > CLASS_INDEX["D"]
        day = first_day + torch.where(is_subdaily, time / cycle, rows.steps).long()
        # Business day 0 is Monday, 5 January 1970.
        day = torch.where(is_business, day // 5 * 7 + day % 5 + 4, day) % CALENDAR_CYCLE
        keys = key_table[:, day].transpose(0, 1)

        day_index = (day - day[:, :1]).clamp(0, rows.shape[1] - 1)
        density = rows.log_uniform(0.002, 0.03) * rows.bernoulli(0.5)
        holidays = rows.lookup(day_index, rows.shape[1], density)
        holidays = holidays + _lookup_annual(rows, keys, rows.log_uniform(0.004, 0.025))
        is_holiday = (holidays != 0) & (frequency_class >= CLASS_INDEX["B"])
        return cls(
            frequency_class, period, long_period, horizon, cycle, time, day, keys, is_holiday
        )

    def select(self, rows: slice) -> "Calendar":
        return Calendar(*(getattr(self, field.name)[rows] for field in fields(self)))

    def is_class(self, first: str, last: str | None = None) -> Tensor:
        """Whether each row's class lies between these two, in the order of `FREQUENCIES`."""
        index = self.frequency_class
        return (index >= CLASS_INDEX[first]) & (index <= CLASS_INDEX[last or first])

    def lookup_annual(self, rows: RandomRows, density: Tensor) -> Tensor:
        """Normal values on some fixed dates and movable feasts of each year, and zero elsewhere."""
        return _lookup_annual(rows, self.keys, density)

    @property
    def is_subdaily(self) -> Tensor:
        return self.is_class("6h", "5min")

    @property
    def has_days(self) -> Tensor:
        return self.is_class("B", "5min")

    @property
    def phase(self) -> Tensor:
        return self.time / self.cycle

    @property
    def weekday(self) -> Tensor:
        return (self.day + 3) % 7


def _lookup_annual(rows: RandomRows, keys: Tensor, density: Tensor) -> Tensor:
    total = rows.lookup(keys[:, 1].long(), KEY_COUNT, density)
    for key in keys[:, 2:].unbind(1):
        fraction = rows.uniform() * rows.bernoulli(0.5)
        total = total + rows.lookup(key.long(), KEY_COUNT, density * fraction) * (key > 0)
    return total
