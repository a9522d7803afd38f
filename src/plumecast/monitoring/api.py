"""`monitor`, which scores an archive's latest forecasts and checks the feed and the job."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from plumecast._support.files import PathLike
from plumecast.data import Grid
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.monitoring.actuals import Actuals
from plumecast.monitoring.archive import Entry, ForecastArchive, iter_frames
from plumecast.monitoring.checks import (
    Check,
    Limits,
    check_delay,
    check_dropped,
    check_scores,
    check_series,
)
from plumecast.monitoring.result import Monitoring
from plumecast.monitoring.scores import sum_terms
from plumecast.monitoring.steps import to_steps
from plumecast.reading.frame_types import detect_frame_type

# The defaults of `window` and `max_delay`, in intervals between the job's runs.
WINDOW_RUNS, DELAY_RUNS = 14, 2
# The length of the reference period for drift, in windows.
REFERENCE_WINDOWS = 3
RECENT_RUN_COUNT = 30
MAX_STEPS = 10**9


def monitor(
    archive: PathLike | ForecastArchive,
    actuals: Any,
    *,
    now: Any = None,
    window: int | None = None,
    max_delay: int | None = None,
    max_stopped: float | None = None,
    max_loss_ratio: float | None = None,
    max_bias: float | None = None,
    min_coverage: float | None = None,
    max_drift: float | None = None,
) -> Monitoring:
    """Score the forecasts in `archive` against `actuals`, a frame like the history.

    The default limits of the scores allow for sampling error. A given limit applies as it is.

    Parameters
    ----------
    now
        The time of the check; later actuals and forecasts are ignored. By default the clock's, or
        for step numbers the latest in the archive or the actuals.
    window
        The number of steps to score, up to the latest actual. By default 14 runs of the job, and
        at least the horizon.
    max_delay
        The steps by which the actuals may lag `now`, and the forecasts or one series the actuals.
        By default two runs of the job.
    max_stopped
        The fraction of series that may have stopped, or repeat one value. By default 0.1.
    max_loss_ratio
        The most quantile loss, as a multiple of seasonal naive's.
    max_bias
        The most that the mean forecasts may be above or below the actuals, as a fraction of them.
    min_coverage
        The least fraction of actuals within the 80% intervals.
    max_drift
        The most loss, as a multiple of that in the three windows before.
    """
    limits = Limits(max_stopped, max_loss_ratio, max_bias, min_coverage, max_drift)
    if not isinstance(archive, ForecastArchive):
        archive = ForecastArchive(archive)
    entries = archive.read_entries()
    grid = entries[0].header.grid
    now_tick = _parse_now(now, grid)
    if now_tick is not None:
        entries = [entry for entry in entries if entry.header.cutoff <= now_tick]
        if not entries:
            raise InputError(
                f"now={grid.format_short_tick(now_tick)} precedes every archived forecast."
            )
    newest = max((entry.header for entry in entries), key=lambda header: header.start)
    interval = _estimate_interval(entries, grid, newest.horizon)
    if window is None:
        window = max(WINDOW_RUNS * interval, newest.horizon)
    if max_delay is None:
        max_delay = DELAY_RUNS * interval
    window = require_count("window", window, maximum=MAX_STEPS)
    max_delay = require_count("max_delay", max_delay, minimum=0, maximum=MAX_STEPS)

    values = Actuals.from_frame(actuals, newest, now_tick)
    latest = int(values.last_ticks.max())
    now_tick = max(latest, newest.cutoff) if now_tick is None else now_tick
    stop = _get_step(grid, latest) + 1
    recent_steps = range(stop - window, stop)
    earlier_steps = range(recent_steps.start - REFERENCE_WINDOWS * window, recent_steps.start)
    ends = to_steps(grid, np.array([entry.header.end for entry in entries]))
    scored = [entry for entry, end in zip(entries, ends, strict=True) if end >= earlier_steps.start]
    sums = sum_terms(iter_frames(scored), values, grid, earlier_steps, recent_steps)

    dropped = _find_dropped_series(values, grid, sums.cutoffs, newest.cutoff, max_delay)
    ids = sums.by_series.index.union(dropped.index)
    sums = replace(sums, by_series=sums.by_series.reindex(ids, fill_value=0))
    status = _classify_series(values, grid, ids, stop - 1 - max_delay, max_delay)
    status[(status == "ok") & ids.isin(dropped.index)] = "dropped"
    is_recent = sums.by_time.index >= recent_steps.start
    feed_check, job_check = _check_delays(grid, now_tick, latest, newest.cutoff, max_delay)
    checks = [
        feed_check,
        check_dropped(dropped, max_delay) if job_check.passed and len(dropped) else job_check,
        check_series(status, limits),
        *check_scores(
            sums.by_time[is_recent], sums.by_time[~is_recent], len(status), newest.horizon, limits
        ),
    ]
    read_forecasts = partial(iter_frames, scored)
    return Monitoring(
        checks, sums, status, recent_steps, grid, values, read_forecasts, detect_frame_type(actuals)
    )


def _parse_now(now: Any, grid: Grid) -> int | None:
    if now is None:
        if grid.kind != "date":
            return None
        now = pd.Timestamp.now(grid.tz)
    try:
        time = pd.Timestamp(now) if isinstance(now, str) and grid.kind == "date" else now
        if pd.isna(time):
            raise ValueError(now)
        return int(grid.to_ticks([time])[0])
    except (TypeError, ValueError) as error:
        expected = "a time such as 2024-03-31 06:00" if grid.kind == "date" else "a step number"
        raise InputError(f"now must be {expected}, as in the data: got {now!r}.") from error


def _get_step(grid: Grid, tick: int) -> int:
    return int(to_steps(grid, np.array([tick]))[0])


def _estimate_interval(entries: list[Entry], grid: Grid, horizon: int) -> int:
    """Return the usual number of steps between the job's runs, or `horizon` after only one."""
    starts = np.unique(to_steps(grid, np.array([entry.header.start for entry in entries])))
    gaps = np.diff(starts[-RECENT_RUN_COUNT:])
    return int(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else horizon


def _check_delays(grid: Grid, now: int, latest: int, cutoff: int, max_delay: int) -> list[Check]:
    now_step, latest_step, cutoff_step = (_get_step(grid, tick) for tick in (now, latest, cutoff))
    feed = f"The latest actual is at {grid.format_short_tick(latest)}"
    job = f"The latest forecast used data up to {grid.format_short_tick(cutoff)}"
    return [
        check_delay("feed", now_step - latest_step, max_delay, feed, "now"),
        check_delay("job", latest_step - cutoff_step, max_delay, job, "the latest actual"),
    ]


def _find_dropped_series(
    actuals: Actuals, grid: Grid, cutoffs: pd.Series, newest_cutoff: int, max_delay: int
) -> pd.Series:
    """Return the delay of each series whose forecasts lag both its actuals and the job's."""
    last_steps = pd.Series(to_steps(grid, actuals.last_ticks), actuals.ids)
    last_steps = last_steps[actuals.panel.find_last_observed() >= 0]
    delays = last_steps.clip(upper=_get_step(grid, newest_cutoff)) - cutoffs
    return delays[delays > max_delay]


def _classify_series(
    actuals: Actuals, grid: Grid, ids: pd.Index, min_step: int, max_delay: int
) -> pd.Series:
    """Return "stopped" for `ids` with no actual from `min_step` on, or else "frozen" or "ok"."""
    is_stopped = to_steps(grid, actuals.last_ticks) < min_step
    is_stopped |= actuals.panel.find_last_observed() < 0
    status = np.select([is_stopped, actuals.find_frozen(max_delay)], ["stopped", "frozen"], "ok")
    return pd.Series(status, actuals.ids).reindex(ids, fill_value="stopped")
