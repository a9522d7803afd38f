"""The page of `Monitoring.report`."""

from typing import Any

import pandas as pd

from plumecast._support.files import PathLike
from plumecast.data import Grid
from plumecast.report.dashboard import (
    FAN,
    GREY,
    TEXT,
    build_band,
    build_chart,
    build_guide,
    build_line,
    write_dashboard,
)

MAX_SERIES_ROWS = 20
# Longer lines of scores are averaged over blocks of consecutive times.
MAX_SCORE_POINTS = 100


def write_monitoring_page(
    path: PathLike,
    title: str,
    grid: Grid,
    checks: pd.DataFrame,
    by_time: pd.DataFrame,
    by_series: pd.DataFrame,
    latest: pd.DataFrame,
    window_start: int,
) -> None:
    """`latest` has archive rows with their actuals as `y`, for the first rows of `by_series`."""
    shown = by_series.head(MAX_SERIES_ROWS)
    block_length = _choose_block_length(grid, len(by_time))
    write_dashboard(
        path,
        "monitoring.html",
        _build_score_charts(grid, by_time, block_length, window_start) if len(by_time) else {},
        [
            _build_series_chart(grid, latest[latest["unique_id"] == name], window_start)
            for name in shown["unique_id"]
        ],
        title=title,
        checks=checks.to_dict("records"),
        rows=shown.to_dict("records"),
        series_count=len(by_series),
        block_length=block_length,
        window_start=grid.format_short_tick(window_start),
    )


def _choose_block_length(grid: Grid, time_count: int) -> int:
    """Prefer a calendar cycle, over which a seasonal pattern of errors averages out."""
    length = max(-(-time_count // MAX_SCORE_POINTS), 1)
    cycles = [cycle for cycle in grid.get_cycle_lengths().values() if length <= cycle]
    return cycles[0] if length > 1 and cycles and cycles[0] * 10 <= time_count else length


def _build_score_charts(
    grid: Grid, by_time: pd.DataFrame, block_length: int, window_start: int
) -> dict[str, Any]:
    blocks = by_time.groupby((by_time.index - len(by_time)) // block_length)
    ticks, scores = grid.to_ticks(blocks["ds"].first()), blocks.mean(numeric_only=True)
    layers = {
        "loss": [
            build_line("seasonal naive", GREY, scores["baseline_loss"]),
            build_line("forecast", FAN, scores["loss"]),
        ],
        "bias": [build_guide(0, len(ticks)), build_line("bias", FAN, scores["bias"])],
        "coverage": [build_guide(0.8, len(ticks)), build_line("coverage", FAN, scores["cover80"])],
    }
    return {
        name: build_chart(grid, ticks, lines, window_start, is_percentage=name != "loss")
        for name, lines in layers.items()
    }


def _build_series_chart(grid: Grid, rows: pd.DataFrame, window_start: int) -> dict[str, Any]:
    layers = [
        build_band("95% interval", rows["q-2.5"], rows["q-97.5"], 0.15),
        build_band("80% interval", rows["q-10"], rows["q-90"], 0.3),
        build_line("median", FAN, rows["q-50"]),
        build_line("actual", TEXT, rows["y"]),
    ]
    return {"latest": build_chart(grid, grid.to_ticks(rows["ds"]), layers, window_start)}
