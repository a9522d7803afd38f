"""Extracts one series' values and backtest forecasts for a report's fan chart."""

import numpy as np

from plumecast.backtesting.accumulator import Run
from plumecast.backtesting.plan import Plan
from plumecast.report import SeriesChart

MAX_CHART_STEPS = 400
MIN_HISTORY_STEPS = 24


def build_series_chart(plan: Plan, runs: list[Run], levels: list[float], row: int) -> SeriesChart:
    """Return the latest non-overlapping windows of the series `row`, with fans for each run."""
    panel, horizon = plan.panel, plan.horizon
    offsets = np.cumsum([0, *(window.truth.size for window in plan.windows)])
    starts: list[int] = []
    slices = []
    for window, offset in zip(reversed(plan.windows), offsets[-2::-1], strict=True):
        index = np.searchsorted(window.series, row)
        if row not in window.series[index : index + 1]:
            continue
        start = int(window.starts[index])
        if starts and starts[0] + horizon - start > MAX_CHART_STEPS:
            break
        if not starts or start + horizon <= starts[-1]:
            starts.append(start)
            slices.append(slice(offset + index * horizon, offset + (index + 1) * horizon))

    history_steps = max(min(2 * horizon, MAX_CHART_STEPS), MIN_HISTORY_STEPS)
    begin = max(starts[-1] - plan.gap - history_steps, 0)
    suffixes = [f"-{end}-{level:g}" for level in sorted(levels) for end in ("lo", "hi")]
    fans = []
    for run in runs:
        columns = [run.columns[run.model + suffix].to_numpy() for suffix in ("", *suffixes)]
        lines = [np.array([column[cells] for column in columns]) for cells in slices]
        fans.append(list(zip((start - begin for start in starts), lines, strict=True)))
    cells = np.array([row]), np.arange(begin, starts[0] + horizon)
    return SeriesChart(panel.get_ticks(*cells), panel.gather(panel.values, *cells), fans)
