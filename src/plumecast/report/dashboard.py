"""Pages of findings, tables and line charts, some of which belong to a selected series."""

import math
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from plumecast._support.files import PathLike
from plumecast.data import Grid
from plumecast.report.fan_charts import build_time_axis
from plumecast.report.page import write_page

FAN, TEXT, GREY = "var(--fan)", "var(--text)", "#98a2ad"
# The digits kept of a line's range.
SIGNIFICANT_DIGITS = 4

Layer = dict[str, Any]


def build_line(name: str, colour: str, values: ArrayLike) -> Layer:
    return {"name": name, "colour": colour, "parts": [{"start": 0, "y": _round_values(values)}]}


def build_guide(value: float, length: int) -> Layer:
    return build_line("", TEXT, np.full(length, value)) | {"guide": True}


def build_band(name: str, lower: ArrayLike, upper: ArrayLike, opacity: float) -> Layer:
    part = {"start": 0, "y": _round_values(lower), "top": _round_values(upper)}
    return {"name": name, "colour": FAN, "opacity": opacity, "parts": [part]}


def build_chart(
    grid: Grid,
    ticks: Int[np.ndarray, " time"],
    layers: list[Layer],
    marked_tick: int | None = None,
    is_percentage: bool = False,
) -> dict[str, Any]:
    """`marked_tick` gets a dotted vertical line."""
    starts = [] if marked_tick is None else [int(np.searchsorted(ticks, marked_tick))]
    return {
        "x": build_time_axis(grid, ticks),
        "dates": grid.kind == "date",
        "layers": layers,
        "starts": starts,
        "percentage": is_percentage,
    }


def write_dashboard(
    path: PathLike,
    template: str,
    charts: dict[str, Any],
    charts_by_series: list[dict[str, Any]],
    **context: Any,
) -> None:
    """Render `template`, which extends dashboard.html. Charts are keyed by their figures' ids."""
    write_page(path, template, data={"charts": charts, "series": charts_by_series}, **context)


def _round_values(values: ArrayLike) -> list[float | None]:
    numbers = np.asarray(values, dtype=np.float64)
    finite = numbers[np.isfinite(numbers)]
    if finite.any():
        extent = np.ptp(np.quantile(finite, [0.1, 0.9])) or np.abs(finite).max()
        numbers = numbers.round(SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(extent))))
    return [number + 0.0 if math.isfinite(number) else None for number in numbers.tolist()]
