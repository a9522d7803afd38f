"""Calendar features of grid steps, in local time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from plumecast.data.grid import DAY, FIRST_MONDAY, HOUR, MONTH, WEEK, Grid

PERIODS = {"hour": HOUR, "day": DAY, "week": WEEK, "month": MONTH, "year": 12 * MONTH}
NUMPY_UNITS: dict[str, Literal["M", "Y"]] = {"month": "M", "year": "Y"}


def select_calendar_fields(grid: Grid, candidates: Sequence[str] = tuple(PERIODS)) -> list[str]:
    """Return the calendar cycles in `candidates` that are longer than one step of `grid`."""
    return [name for name in candidates if grid.kind == "date" and PERIODS[name] > grid.duration]


def get_cycle_position(clock: Int[np.ndarray, "*shape"], field: str) -> Float[np.ndarray, "*shape"]:
    """Return the elapsed fraction of the cycle `field` at each local time."""
    if field not in NUMPY_UNITS:
        return (clock - FIRST_MONDAY) % PERIODS[field] / PERIODS[field]
    timestamp = clock.view("datetime64[us]")
    start = timestamp.astype(f"datetime64[{NUMPY_UNITS[field]}]")
    end = start + np.timedelta64(1, NUMPY_UNITS[field])
    return (timestamp - start) / (end.astype(timestamp.dtype) - start)


def compute_calendar_features(
    grid: Grid, ticks: Int[np.ndarray, "*shape"], fields: Sequence[str]
) -> Float[np.ndarray, "*shape twice_fields"]:
    """Return the sine and cosine of the position in each cycle of `fields`."""
    clock = grid.to_wall_clock(ticks)
    angles = np.zeros((*ticks.shape, len(fields)), dtype=np.float32)
    for column, field in enumerate(fields):
        angles[..., column] = 2 * np.pi * get_cycle_position(clock, field)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)
