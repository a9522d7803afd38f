"""The fan chart, and histograms of totals and peaks."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from plumecast import metrics
from plumecast.data import Grid
from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.risk.arguments import find_rows
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.periods import COVERED
from plumecast.risk.plot_annotations import Annotations

DEFAULT_PANELS = 12
MAX_PANELS = 60
MAX_TITLE_LENGTH = 60
BIN_COUNT = 30
COVARIATE_HEIGHT = 0.4
BLUE, ORANGE, GREY, BLACK = "#1f6fb4", "#e08214", "#666666", "#222222"


class Chart(Figure):
    """A figure that renders itself in a notebook, without pyplot's global state."""

    def _repr_png_(self, dpi: int | None = None) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=dpi)
        return image.getvalue()


def render_image_tag(chart: Chart) -> str:
    source = f"data:image/png;base64,{base64.b64encode(chart._repr_png_(72)).decode()}"
    return f'<img alt="Fan chart" style="max-width: 100%" src="{source}">'


def plot_fan_chart(
    forecast: ForecastData,
    ids: Any,
    levels: Sequence[float],
    paths: int,
    before: ForecastData | None,
    covariates: Any = None,
    events: Any = None,
) -> Chart:
    annotations = Annotations.from_arguments(forecast, covariates, events)
    paths = require_count("paths", paths, minimum=0)
    if before is not None:
        if not isinstance(before, ForecastData):
            raise InputError(f"before must be a Forecast: got {type(before).__name__}.")
        if len({(g.kind == "date", g.tz is None) for g in (before.grid, forecast.grid)}) > 1:
            raise InputError("before has a different time type. Forecast both from the same data.")

    def draw(axes: Axes, row: int, strips: list[Axes]) -> None:
        _draw_fan(axes, forecast, row, levels, paths)
        if before is not None:
            _draw_before(axes, before, before.rows([forecast.ids[row]])[0], levels)
        annotations.draw(axes, row, strips)

    return plot_panels(forecast.ids, ids, draw, [COVARIATE_HEIGHT] * len(annotations.covariates))


def plot_histograms(
    values: Float[np.ndarray, "sample series"], all_ids: np.ndarray, ids: Any, label: str
) -> Chart:
    def draw(axes: Axes, row: int, strips: list[Axes]) -> None:
        samples = values[:, row]
        low, median, high = metrics.quantiles(samples, [0.1, 0.5, 0.9])
        weights = np.full(len(samples), 1 / len(samples))
        axes.hist(samples, _compute_bin_edges(samples), weights=weights, color=BLUE, alpha=0.6)
        axes.axvspan(low, high, color=BLUE, alpha=0.12, linewidth=0, label="80% interval")
        axes.axvline(median, color=BLACK, linewidth=1, label="median")
        axes.set_xlabel(label, parse_math=False)
        axes.set_ylabel("fraction of paths")

    return plot_panels(all_ids, ids, draw)


def _draw_fan(
    axes: Axes, forecast: ForecastData, row: int, levels: Sequence[float], paths: int
) -> None:
    grid, samples = forecast.grid, forecast.paths_of(np.array([row]))[:, 0]
    times = grid.to_index(forecast.ticks[row])
    marker = "." if len(times) == 1 or not grid.regular else ""
    _draw_history(axes, forecast, row)
    for rank, level in enumerate(sorted(levels, reverse=True)):
        alpha = min(0.15 + 0.1 * rank, 0.5)
        # One step has no width to fill, so its outline is the bar.
        axes.fill_between(
            times, *_compute_interval(samples, level), color=BLUE, alpha=alpha,
            linewidth=8 * (len(times) == 1), label=f"{level:g}% interval",
        )  # fmt: skip
    for index, path in enumerate(samples[:paths]):
        label = None if index else "sample paths"
        axes.plot(times, path, color=ORANGE, linewidth=0.6, alpha=0.8, marker=marker, label=label)
    median = np.median(samples, axis=0)
    axes.plot(times, median, color=BLUE, marker=marker, label="median")
    if COVERED in forecast.components:
        is_partial = forecast.components[COVERED][row] < 1
        points = times[is_partial], median[is_partial]
        axes.plot(*points, "o", color=BLACK, mfc="white", label="partial period")
    format_time_axis(axes, grid)


def format_time_axis(axes: Axes, grid: Grid) -> None:
    axes.margins(x=0.02)
    if grid.kind == "date":
        zone = getattr(grid.to_index(np.zeros(1, dtype=np.int64)), "tz", None)
        locator = AutoDateLocator(tz=zone, minticks=3, maxticks=8)
        formatter = ConciseDateFormatter(locator, tz=zone)
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    elif grid.kind == "whole":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def plot_panels(
    all_ids: Shaped[np.ndarray, " series"],
    ids: Any,
    draw: Callable[[Axes, int, list[Axes]], None],
    strip_heights: Sequence[float] = (),
) -> Chart:
    """Call `draw` with each series' axes, its row, and the strips below that share its x axis."""
    rows = np.arange(min(len(all_ids), DEFAULT_PANELS)) if ids is None else find_rows(ids, all_ids)
    if len(rows) > MAX_PANELS:
        raise InputError(f"ids has {len(rows):,} series; the maximum is {MAX_PANELS}.")
    column_count = 1 if len(rows) < 4 else 2
    row_count = -(-len(rows) // column_count)
    size = 10 + 3 * (column_count - 1), 1.4 + 2.2 * row_count * (1 + sum(strip_heights))
    figure = Chart(figsize=size, layout="constrained")
    legend: dict[str, Any] = {}
    cells, heights = figure.add_gridspec(row_count, column_count), [1, *strip_heights]
    for index, row in enumerate(rows):
        stack = cells[index].subgridspec(len(heights), 1, height_ratios=heights)
        axes = figure.add_subplot(stack[0] if strip_heights else cells[index])
        strips = [figure.add_subplot(stack[n], sharex=axes) for n in range(1, len(heights))]
        draw(axes, int(row), strips)
        title = _truncate_title(str(all_ids[row]))
        axes.set_title(title, loc="left", fontsize=11, parse_math=False)
        for each in (axes, *strips):
            each.spines[["top", "right"]].set_visible(False)
            each.grid(axis="y", alpha=0.25)
            if each is not (axes, *strips)[-1]:
                each.tick_params(labelbottom=False)
                each.xaxis.offsetText.set_visible(False)
            handles, labels = each.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
    legend_title = f"{len(rows)} of {len(all_ids):,} series" if len(rows) < len(all_ids) else None
    box = figure.legend(
        legend.values(), legend, loc="outside upper center", frameon=False, title=legend_title,
        ncols=len(legend) if len(legend) < 7 else 4,
    )  # fmt: skip
    for text in box.get_texts():
        text.set_parse_math(False)
    return figure


def _draw_history(axes: Axes, forecast: ForecastData, row: int) -> None:
    values = forecast.recent[row]
    observed = np.pad(~np.isnan(values), 1)
    if not observed.any():
        return
    # A value between two missing values has no line segment, so it needs a marker.
    isolated = observed[1:-1] & ((~observed[:-2] & ~observed[2:]) | (not forecast.grid.regular))
    axes.plot(
        forecast.grid.to_index(forecast.recent_ticks[row]), values, color=BLACK, linewidth=1,
        marker="." if isolated.any() else "", markevery=isolated, label="history",
    )  # fmt: skip


def _draw_before(axes: Axes, before: ForecastData, row: int, levels: Sequence[float]) -> None:
    samples, times = before.paths_of(np.array([row]))[:, 0], before.grid.to_index(before.ticks[row])
    style: dict[str, Any] = {"color": GREY, "marker": "_" * (len(times) == 1), "markersize": 16}
    median = np.median(samples, axis=0)
    axes.plot(times, median, linestyle="--", linewidth=1.3, label="median before", **style)
    for level in sorted(levels)[:1]:
        label = f"{level:g}% interval before"
        for edge in _compute_interval(samples, level):
            axes.plot(times, edge, linestyle=":", linewidth=1, label=label, **style)


def _compute_interval(
    samples: Float[np.ndarray, "sample step"], level: float
) -> Float[np.ndarray, "2 step"]:
    return metrics.quantiles(samples, [0.5 - level / 200, 0.5 + level / 200])


def _compute_bin_edges(samples: Float[np.ndarray, " sample"]) -> list[float]:
    low, high = samples.min(), samples.max()
    if (samples % 1 == 0).all():
        width = np.ceil((high - low + 1) / BIN_COUNT)  # The same number of integers per bin.
        return np.arange(low - 0.5, high + width, width).tolist()
    # A total fixed by a condition varies only by rounding.
    margin = max(1e-6 * abs(high) - (high - low), 0)
    return np.linspace(low - margin, high + margin, BIN_COUNT + 1).tolist()


def _truncate_title(title: str) -> str:
    half = MAX_TITLE_LENGTH // 2
    return title if len(title) <= MAX_TITLE_LENGTH else f"{title[:half]}…{title[-half:]}"
