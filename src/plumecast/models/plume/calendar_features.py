"""Calendar features: the phase in each cycle, and indicators of holidays and the year's end."""

import numpy as np
from jaxtyping import Float, Int

from plumecast.data import select_calendar_fields
from plumecast.data.calendar import PERIODS, get_cycle_position
from plumecast.data.grid import DAY, Grid
from plumecast.errors import InputError
from plumecast.models.plume.calendars.named_days import get_holidays, get_year_range
from plumecast.models.plume.inputs import WindowBatch
from plumecast.models.plume.lag_layout import LagLayout

HARMONICS = {"hour": 1, "day": 4, "month": 2, "year": 1}
# With fewer cycles in the training data, a network would use the feature to memorise dates.
MIN_CYCLES = {"hour": 12, "day": 12, "week": 12, "month": 12, "year": 2.5}
# The edges of the year-end indicators, in days before 1 January.
YEAR_END = np.array([0, 1, 5, 7, 8])
# Rare indicators are scaled up so that weight decay does not suppress them.
FLAG_SCALE = 2


def build_calendar_features(
    layout: LagLayout,
    windows: WindowBatch,
    target: Int[np.ndarray, "window step"],
    span: float,
    country: str | None,
) -> tuple[Float[np.ndarray, "window step cycle"], Float[np.ndarray, "window step special"]]:
    """Return cyclic and special-day features. `span` is the training data's length, in ticks."""
    panel, series = windows.panel, windows.series[:, None]
    grid = panel.grid
    lead = target - windows.history_end[:, None]
    lags = np.stack([0 * target, *layout.get_seasonal_lags(lead)[:2]])
    local_time = grid.to_wall_clock(panel.get_ticks(series, target - lags))

    cycles = [np.zeros((*target.shape, 0))]
    for field in select_calendar_fields(grid):
        position = get_cycle_position(local_time[0], field)
        is_enabled = span >= MIN_CYCLES[field] * PERIODS[field]
        if field == "week":
            cycles.append(is_enabled & (np.floor(7 * position + 1e-9)[..., None] == np.arange(7)))
        elif field != "month" or grid.duration == DAY:
            harmonic_count = 3 if grid.monthly else HARMONICS[field]
            cycles.append(is_enabled * _build_fourier_features(position, harmonic_count))
    for season in sorted(set(layout.seasons) - {1, *grid.get_cycle_lengths().values()}):
        cycles.append(_build_fourier_features((panel.first[series] + target) % season / season, 2))

    flags = _build_special_day_flags(grid, local_time, span, country)
    # A special day at a seasonal lag explains an unusual value there.
    special = [flags[0], *flags[1:].max(axis=-1, keepdims=True, initial=0)]
    return np.concatenate(cycles, axis=-1), FLAG_SCALE * np.concatenate(special, axis=-1)


def _build_fourier_features(
    position: Float[np.ndarray, "*shape"], count: int
) -> Float[np.ndarray, "*shape wave"]:
    angles = (2 * np.pi * position[..., None] * np.arange(1, count + 1)).astype(np.float32)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)


def _build_special_day_flags(
    grid: Grid, local_time: Int[np.ndarray, "*shape"], span: float, country: str | None
) -> Float[np.ndarray, "*shape flag"]:
    """Return year-end indicators, and holiday counts for each step and its two neighbours."""
    parts = [np.zeros((*local_time.shape, 0))]
    day = local_time // DAY
    if grid.kind == "date" and grid.duration <= DAY:
        date = day.view("datetime64[D]")
        nearest_new_year = (date + np.timedelta64(180, "D")).astype("datetime64[Y]")
        days_left = (nearest_new_year.astype(date.dtype) - date).view(np.int64)
        is_disabled = (days_left < 0) | (span < PERIODS["year"])
        stage = np.where(is_disabled, -1, np.searchsorted(YEAR_END, days_left))
        parts.append(stage[..., None] == np.arange(len(YEAR_END)))
    if country is not None:
        parts.append(count_holidays(grid, day, country))
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def count_holidays(
    grid: Grid, day: Int[np.ndarray, "*shape"], country: str
) -> Int[np.ndarray, "*shape 3"]:
    """Count the holidays in the step that starts on `day`, and in the steps before and after."""
    if grid.kind != "date":
        raise InputError("holidays= needs dates, but the times are step numbers.")
    holidays = get_holidays(country, get_year_range(int(day.min()), int(day.max()), margin=1))
    days = np.unique(np.concatenate([np.zeros(0, np.int64), *holidays.values()]))
    length = max(1, grid.duration // DAY)
    return np.diff(np.searchsorted(days, day[..., None] + length * np.arange(-1, 3)))
