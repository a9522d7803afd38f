"""The seasonal periods of a task, and statistics by phase."""

import numpy as np
from jaxtyping import Float

from plumecast.data.grid import DAY, WEEK
from plumecast.models.base import Task
from plumecast.pretrained.features import MAX_CONTEXT_LENGTH

WEEKS_PER_YEAR = 52.1775


def get_periods(task: Task) -> tuple[float, float]:
    """Return the short and long seasonal periods in steps; 1 and 0 mean no season."""
    grid = task.schema.grid
    periods = list(dict.fromkeys([*grid.get_cycle_lengths().values(), *task.seasons]))
    if task.seasons and task.seasons[0] not in grid.get_cycle_lengths().values():
        # Calendar keys describe a day-of-month pattern better than a fixed period does.
        is_monthly_pattern = has_calendar_keys(task) and 4 <= task.seasons[0] / periods[0] <= 4.6
        periods = periods if is_monthly_pattern else [task.seasons[0]]
    # A period longer than the context has no lags.
    short, long, *_ = [period for period in periods if period < MAX_CONTEXT_LENGTH] + [0, 0]
    is_weekly = grid.kind == "date" and grid.duration == WEEK and short == 52
    return WEEKS_PER_YEAR if is_weekly else max(short, 1), long * (long > short)


def has_calendar_keys(task: Task) -> bool:
    grid = task.schema.grid
    return grid.kind == "date" and grid.duration == DAY and bool(grid.get_cycle_lengths())


def split_cycles(values: np.ndarray, season: int, padding: float) -> np.ndarray:
    """Reshape [row, step] to [row, cycle, phase], with `padding` to complete the last cycle."""
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % season)], constant_values=padding)
    return padded.reshape(len(values), -1, season)


def compute_phase_means(
    values: Float[np.ndarray, "row step"], season: int
) -> Float[np.ndarray, "row step"]:
    """Return each step's mean over the steps of the same phase, and NaN if none has a value."""
    cycles = split_cycles(values, season, np.nan)
    counts = (~np.isnan(cycles)).sum(axis=1)
    means = np.nansum(cycles, axis=1) / np.where(counts > 0, counts, np.nan)
    return np.tile(means, cycles.shape[1])[:, : values.shape[1]]
