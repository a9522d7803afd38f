"""Infers the time grid from timestamps, which are sorted by series and then by time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Int

from plumecast.data.business_hours import infer_open_slots
from plumecast.data.fiscal import infer_fiscal_calendar
from plumecast.data.frequency_parsing import apply_freq
from plumecast.data.grid import (
    DAY,
    FIRST_MONDAY,
    HOUR,
    JITTER,
    LAST_DAY,
    MINUTE,
    MONTH,
    UNITS,
    WORKDAYS,
    Grid,
    Ticks,
    day_of_month,
)
from plumecast.errors import InputError

MAX_SAMPLE_ROWS = 500_000
# Up to this fraction of off-grid timestamps are treated as errors, not as another grid.
MAX_OFF_GRID_FRACTION = 0.1

Starts = Int[np.ndarray, " series_and_end"]


@dataclass(frozen=True)
class GridFit:
    """The number of timestamps off `grid`, and the fraction that it reproduces exactly."""

    grid: Grid
    off_grid_count: int
    exact_fraction: float


def create_unsized_grid(times: pd.Series) -> Grid:
    """Return a grid with the type and time zone of `times`, but no step size yet."""
    if pd.api.types.is_numeric_dtype(times):
        is_integer = pd.api.types.is_integer_dtype(times) or not (times.to_numpy(float) % 1).any()
        return Grid("whole" if is_integer else "real", regular=False)
    zone = pd.DatetimeIndex(times.iloc[:1]).tz
    return Grid("date", tz=pa.lib.tzinfo_to_string(zone) if zone else None, regular=False)


def infer_grid(
    unsized: Grid,
    ticks: Ticks,
    starts: Starts,
    freq: str | int | None = None,
    zero_fill: bool = False,
) -> Grid:
    """Return the grid of `ticks`, irregular if none fits. A few may still be off the grid.

    With `zero_fill`, absent rows are zeros, so no slot is closed.
    """
    sample = ticks[:MAX_SAMPLE_ROWS]
    edges = np.append(starts[starts < len(sample)], len(sample))
    if freq is not None:
        stated = apply_freq(unsized, freq)
        anchored = stated.monthly and not stated.month_days
        candidates = _generate_monthly_grids(stated, sample) if anchored else [stated]
        return _select_best_grid(candidates, sample, edges).grid

    gaps = _compute_gaps(unsized.to_wall_clock(sample), edges)
    if len(gaps) == 0:
        raise InputError("Cannot infer a frequency from one timestamp. Pass freq= (--freq).")
    # The most frequent gap, allowing for jitter and the lengths of months.
    similar_counts = np.searchsorted(gaps, 1.3 * gaps) - np.arange(len(gaps))
    typical = int(gaps[similar_counts.argmax() + similar_counts.max() // 2])
    best = _select_best_grid(_generate_grids(unsized, typical, sample), sample, edges)
    max_off_grid = max(1, MAX_OFF_GRID_FRACTION * len(sample)) if len(sample) > 5 else 0
    if best.off_grid_count > max_off_grid:
        # Sparse data shows its step only as the divisor of its gaps.
        divisor, median = int(np.gcd.reduce(gaps)), int(gaps[len(gaps) // 2])
        max_ratio = 30 if zero_fill or divisor % DAY == 0 else 12 if divisor % HOUR == 0 else 4
        if similar_counts.max() < 0.8 * len(gaps) and median <= max_ratio * divisor:
            best = _select_best_grid([replace(unsized, size=divisor)], sample, edges)
        if best.off_grid_count:
            return replace(unsized, size=median)
    return best.grid if zero_fill else _apply_business_hours(best.grid, ticks)


def infer_series_phases(grid: Grid, ticks: Ticks, starts: Starts) -> Int[np.ndarray, " series"]:
    """Return each series' phase, estimated from its last five timestamps."""
    latest = ticks[starts[1:, None] - 1 - np.arange(5) % np.diff(starts)[:, None]]
    phases = np.sort(grid.get_phase(latest), axis=1)
    if grid.monthly:
        # The 30th ends some months and not others: take the phase that matches the most timestamps.
        candidates, latest = phases[:, :, None], latest[:, None]
        snapped = grid.steps_to_ticks(grid.locate(latest, candidates)[0], candidates)
        match_counts = (snapped == latest).sum(axis=2)
        is_best = match_counts == match_counts.max(axis=1, keepdims=True)
        middle_first = np.array([2, 1, 3, 0, 4])
        return phases[np.arange(len(phases)), middle_first[is_best[:, middle_first].argmax(axis=1)]]
    constant = (phases[:, 0] == phases[:, -1]) & (np.diff(starts) > 1)
    return np.where(constant, phases[:, 2], _snap_phase(grid, phases[:, 2]))


def _snap_phase(grid: Grid, phase: Ticks) -> Ticks:
    """Replace phases within jitter tolerance of `grid.usual_phase` by that phase."""
    distance = np.abs((phase - grid.usual_phase + grid.size // 2) % grid.size - grid.size // 2)
    near = distance <= JITTER * grid.size * (grid.kind != "whole")
    return np.where(near, grid.usual_phase, phase)


def _compute_gaps(clock: Ticks, starts: Starts) -> Ticks:
    """Return the sorted gaps within series, or between series if each has one timestamp."""
    gaps = np.delete(np.diff(clock), starts[1:-1] - 1)
    return np.sort(gaps[gaps > 0] if (gaps > 0).any() else np.diff(np.unique(clock)))


def _generate_grids(unsized: Grid, gap: int, ticks: Ticks) -> Iterator[Grid]:
    """Yield the grids whose step is approximately `gap`, the most likely first."""
    sizes = [gap]
    if unsized.kind == "date":
        months = round(gap / MONTH)
        if months and abs(gap - months * MONTH) < 8 * DAY:
            yield from _generate_monthly_grids(replace(unsized, size=months, monthly=True), ticks)
            if fiscal := infer_fiscal_calendar(np.unique(unsized.to_wall_clock(ticks) // DAY)):
                yield replace(unsized, size=months, monthly=True, fiscal=fiscal)
        elif 8 * DAY <= gap <= 18 * DAY:
            days = np.unique(day_of_month(unsized.to_wall_clock(ticks))).tolist()
            if len(days) == round(MONTH / gap) < len(np.unique(ticks)):
                yield replace(unsized, size=1, monthly=True, month_days=tuple(days))
        sizes[:0] = [round(gap / unit) * unit for unit in (*UNITS.values(), 1000)]
    for size in dict.fromkeys(sizes):
        if abs(size - gap) < JITTER * gap:
            yield replace(unsized, size=size)


def _generate_monthly_grids(grid: Grid, ticks: Ticks) -> Iterator[Grid]:
    """Yield monthly grids anchored on a date, a business day or the nth weekday."""
    yield grid
    clock = grid.to_wall_clock(np.unique(ticks))
    weekday, earliest = (clock - FIRST_MONDAY) // DAY % 7, int(day_of_month(clock).min())
    if len(clock) > 3 and np.ptp(weekday) == 0:
        weekmask = "".join("01"[day == int(weekday[0])] for day in range(7))
        for day in (LAST_DAY, earliest // 7 * 7):
            yield replace(grid, month_days=(day,), weekdays=weekmask)
    if weekday.max() < 5:
        for day in (LAST_DAY, earliest):
            yield replace(grid, month_days=(day,), weekdays=WORKDAYS)


def _select_best_grid(candidates: Iterable[Grid], ticks: Ticks, starts: Starts) -> GridFit:
    """Return the fit with the fewest off-grid ticks. Ties go to the first or a more exact one."""
    fits = []
    for candidate in candidates:
        for grid in _list_clock_variants(replace(candidate, regular=True), ticks[-1:]):
            grid = replace(grid, usual_phase=_estimate_phase(grid, ticks))
            phase = np.repeat(infer_series_phases(grid, ticks, starts), np.diff(starts))
            step, on_grid = grid.locate(ticks, phase)
            collisions = (step[1:] == step[:-1]) & on_grid[1:] & on_grid[:-1]
            collisions[starts[1:-1] - 1] = False
            exact_fraction = float(np.mean(grid.steps_to_ticks(step, phase) == ticks))
            fits.append(GridFit(grid, int(np.sum(~on_grid) + collisions.sum()), exact_fraction))
            if exact_fraction == 1:
                return fits[-1]
    return min(fits, key=lambda fit: (fit.off_grid_count, -max(fit.exact_fraction, 0.6)))


def _list_clock_variants(grid: Grid, last: Ticks) -> list[Grid]:
    """List `grid` in local and UTC time. Local is first unless `last` is round only in UTC."""
    if not grid.tz or grid.duration <= HOUR:
        return [grid]
    local, unit = replace(grid, by_wall_clock=True), min(grid.duration, DAY)
    in_utc = last[0] % unit == 0 != grid.to_wall_clock(last)[0] % unit
    return [grid, local] if in_utc else [local, grid]


def _estimate_phase(grid: Grid, ticks: Ticks) -> int:
    """Return the most frequent phase of the last 1,000 ticks, or their circular mean."""
    phases, counts = np.unique(grid.get_phase(ticks[-1000:]), return_counts=True)
    if counts.max() > 0.6 * counts.sum() or grid.monthly:
        return int(phases[counts.argmax()])
    # Jittered timestamps have no common phase: use the circular mean, rounded if within error.
    mean = np.average(np.exp(2j * np.pi * phases / grid.size), weights=counts)
    turn, spread = np.angle(mean) / (2 * np.pi), np.sqrt(abs(1 - abs(mean))) / np.pi
    divisions = next((n for n in (12, 60) if abs(round(turn * n) / n - turn) <= spread), grid.size)
    return round(turn * divisions) % divisions * grid.size // divisions


def _apply_business_hours(grid: Grid, ticks: Ticks) -> Grid:
    """Close the slots of the week that are empty too regularly to be missing data."""
    if grid.kind != "date" or grid.monthly or DAY % grid.size or grid.size < MINUTE:
        return grid
    ticks = np.sort(pd.unique(ticks))
    local = replace(grid, by_wall_clock=grid.tz is not None)
    local = replace(local, usual_phase=_estimate_phase(local, ticks))
    steps, on_grid = (
        np.unique(g.locate(ticks, _snap_phase(g, g.get_phase(ticks)))[0]) for g in (local, grid)
    )
    is_open = infer_open_slots(steps, DAY // grid.size)
    # Local time cannot represent a repeated hour, and UTC timestamps shift relative to it.
    follows_utc = grid.tz and grid.size > HOUR and not grid.by_wall_clock
    if is_open.all() or len(steps) < len(on_grid):
        return grid
    if follows_utc and np.ptp(local.to_wall_clock(ticks) - ticks):
        local, is_open = grid, infer_open_slots(on_grid, DAY // grid.size)
    open_slots = tuple(np.flatnonzero(is_open).tolist())
    return grid if is_open.all() else replace(local, open_slots=open_slots)
