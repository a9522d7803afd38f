"""Events and known columns on a chart over time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int
from matplotlib.axes import Axes

from plumecast.data import Grid
from plumecast.data.covariates import EMPTY_LABEL
from plumecast.data.time_bounds import parse_time_bound
from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.known_values import KnownValues

EVENT_COLOURS = ("#2e9e5b", "#8e6bbf", "#d6453d", "#e6b400", "#17a5b5", "#9c6644")
COVARIATE_COLOUR = "#666666"
MAX_COVARIATES, MAX_CATEGORY_TICKS, MAX_LABEL_LENGTH = 8, 6, 24


@dataclass(frozen=True)
class Annotations:
    """`spans` has the label and the first and last tick of each event given by its times."""

    forecast: ForecastData
    covariates: list[str]
    event_columns: list[str]
    spans: list[tuple[str, int, int]]
    colours: dict[str, str]

    @classmethod
    def from_arguments(cls, forecast: ForecastData, covariates: Any, events: Any) -> Self:
        names = [] if covariates is None else as_item_list(covariates)
        if len(names) > MAX_COVARIATES:
            raise InputError(f"covariates has {len(names)} columns; the most is {MAX_COVARIATES}.")
        if isinstance(events, Mapping):
            spans = [
                (str(label), *_parse_span(forecast, label, time))
                for label, times in events.items()
                for time in (times if isinstance(times, list) else [times])
            ]
            return cls(forecast, names, [], spans, {})
        return cls(forecast, names, [] if events is None else as_item_list(events), [], {})

    def draw(self, axes: Axes, row: int, strips: list[Axes]) -> None:
        """Shade the events on `axes`, and draw each covariate on one of `strips`."""
        forecast = self.forecast
        ticks = np.append(forecast.recent_ticks[row], forecast.ticks[row])
        for label, first, last in self.spans:
            # An event within a step, such as a day of a month, belongs to that step.
            step_ends = np.append(ticks[1:], ticks[-1] + forecast.grid.duration)
            self._shade(axes, ticks, (step_ends > first) & (ticks <= last), label)
        for name in self.event_columns:
            known = self._get_known_values(row, name)
            column, (values,) = known.get_values(name)
            if column.categories is None:
                self._shade(axes, known.ticks[0], np.nan_to_num(values) != 0, name)
                continue
            # The first category is the most frequent, and so is no event.
            for code, category in list(enumerate(column.categories))[1:]:
                if category != EMPTY_LABEL:
                    self._shade(axes, known.ticks[0], values == code, f"{name}: {category}")
        for strip, name in zip(strips, self.covariates, strict=True):
            self._draw_covariate(strip, row, name)

    def _get_known_values(self, row: int, name: str) -> KnownValues:
        if self.forecast.known is None:
            raise InputError(
                f"Cannot plot column {name!r}: this forecast has no known columns. Sums over "
                "series and forecasts of an ensemble of futures keep none."
            )
        return self.forecast.known.select(self.forecast.ids[[row]])

    def _shade(
        self,
        axes: Axes,
        ticks: Int[np.ndarray, " time"],
        is_event: Bool[np.ndarray, " time"],
        label: str,
    ) -> None:
        if not is_event.any():
            return
        unused = EVENT_COLOURS[len(self.colours) % len(EVENT_COLOURS)]
        colour, grid = self.colours.setdefault(label, unused), self.forecast.grid
        times, margin = grid.to_index(ticks), get_step_width(grid) / 2
        edges = np.flatnonzero(np.diff(is_event, prepend=False, append=False))
        for first, stop in edges.reshape(-1, 2):
            span = times[first] - margin, times[stop - 1] + margin
            axes.axvspan(*span, color=colour, alpha=0.2, linewidth=0, zorder=0, label=label)

    def _draw_covariate(self, axes: Axes, row: int, name: str) -> None:
        known = self._get_known_values(row, name)
        column, (values,) = known.get_values(name)
        times = self.forecast.grid.to_index(known.ticks[0])
        axes.plot(times, values, color=COVARIATE_COLOUR, linewidth=1, drawstyle="steps-mid")
        axes.set_ylabel(name[:MAX_LABEL_LENGTH], fontsize=9, parse_math=False)
        axes.tick_params(axis="y", labelsize=8)
        if column.categories is not None:
            codes = np.unique(values[values >= 0]).astype(int)[:MAX_CATEGORY_TICKS]
            labels = [column.categories[code][:MAX_LABEL_LENGTH] for code in codes]
            axes.set_yticks(codes, labels, parse_math=False)


def get_step_width(grid: Grid) -> Any:
    """Return the length of a step in the units of a time axis."""
    if grid.kind == "date":
        return np.timedelta64(grid.duration, "us")
    return grid.to_index(np.array([grid.duration]))[0]


def _parse_span(forecast: ForecastData, label: object, time: Any) -> tuple[int, int]:
    """`time` is one time, a date with all its steps, or a tuple of a start and an end."""
    grid = forecast.grid
    try:
        start, end = time if isinstance(time, tuple) else (time, time)
        if grid.kind == "date":
            start, end = parse_time_bound("start", start), parse_time_bound("end", end)
        return int(grid.to_ticks([start])[0]), int(grid.to_ticks([end])[0])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Event {label!r} must have a time, a (start, end) tuple or a list of those, with "
            f"times as in column 'ds': got {time!r}."
        ) from error
