"""The chart of an explanation's components."""

from itertools import cycle
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from plumecast.risk.explanation_style import COMPONENT_COLOURS, limit_effects
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.plot import BLACK, BLUE, GREY, Chart, format_time_axis, plot_panels
from plumecast.risk.plot_annotations import get_step_width

MAX_BAR_COUNT = 60


def plot_components(
    forecast: ForecastData, components: dict[str, Float[np.ndarray, "series step"]], ids: Any
) -> Chart:
    """The first of `components` is the baseline."""
    grid, (baseline, *_) = forecast.grid, components.values()
    effects = limit_effects(dict(list(components.items())[1:]))

    def draw(axes: Axes, row: int, strips: list[Axes]) -> None:
        (lower,), ticks = strips, forecast.ticks[row]
        times, marker = grid.to_index(ticks), "." * (len(ticks) <= MAX_BAR_COUNT)
        recent = slice(-max(len(ticks), 7), None)
        history = grid.to_index(forecast.recent_ticks[row, recent]), forecast.recent[row, recent]
        axes.plot(*history, color=BLACK, linewidth=1, label="history")
        axes.plot(
            times,
            baseline[row],
            color=GREY,
            linestyle="--",
            marker="_" * (len(ticks) == 1),
            label="baseline",
        )
        mean = sum(values[row] for values in components.values())
        axes.plot(times, mean, color=BLUE, marker=marker, label="mean forecast")
        above, below = np.zeros((2, len(ticks)))
        for (name, values), colour in zip(effects.items(), cycle(COMPONENT_COLOURS), strict=False):
            effect = values[row]
            bottom = np.where(effect < 0, below, above)
            if len(ticks) <= MAX_BAR_COUNT:
                lower.bar(
                    times, effect, 0.8 * get_step_width(grid), bottom, color=colour, label=name
                )
            else:
                style: dict[str, Any] = {"color": colour, "linewidth": 0, "step": "mid"}
                lower.fill_between(times, bottom, bottom + effect, label=name, **style)
            above, below = above + effect.clip(min=0), below + effect.clip(max=0)
        lower.axhline(0, color=BLACK, linewidth=0.6)
        lower.use_sticky_edges = False
        lower.set_ylabel("effect")
        format_time_axis(axes, grid)

    return plot_panels(forecast.ids, ids, draw, strip_heights=[1.0])
