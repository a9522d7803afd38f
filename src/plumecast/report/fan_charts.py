"""The data of the fan charts, for as many series as the page's size limit allows.

A chart's values are quantized to integers, and decode as `offset + value * 10 ** exponent`.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from plumecast import metrics
from plumecast.data import Grid
from plumecast.data.grid import SECOND
from plumecast.errors import InputError
from plumecast.report import series_ranking
from plumecast.report.content import BacktestContent, SeriesChart
from plumecast.risk.forecast import Forecast
from plumecast.risk.tables import DEFAULT_LEVELS

MAX_PAGE_VALUES = 250_000


class ChartEncoder:
    """Quantizes charts, stores each distinct time axis once, and counts the values."""

    def __init__(self) -> None:
        self.axes: list[list[float]] = []
        self.value_count = 0
        self._axis_indices: dict[bytes, int] = {}

    def encode(self, grid: Grid, chart: SeriesChart) -> dict[str, Any]:
        ticks, actual, models = chart
        axis = self._axis_indices.setdefault(ticks.tobytes(), len(self.axes))
        if axis == len(self.axes):
            self.axes.append(build_time_axis(grid, ticks))
            self.value_count += 2 * len(ticks)
        values = np.concatenate([actual, *(lines.ravel() for fans in models for _, lines in fans)])
        self.value_count += len(values)
        low, high = np.nanmin(values), np.nanmax(values)
        # Derive the resolution from the typical range, so that outliers do not coarsen it.
        observed = actual[~np.isnan(actual)]
        typical_range = np.ptp(np.quantile(observed, [0.1, 0.9])) if len(observed) else 0
        full_range = high - low or abs(high) or 1
        spread = max(typical_range, (high - low) / 1e9) if typical_range else full_range
        exponent = int(np.floor(np.log10(spread))) - 3
        offset = np.floor(low / 10.0**exponent) * 10.0**exponent

        def quantize(line: Float[np.ndarray, " step"]) -> list[int | None]:
            units = np.rint((line - offset) / 10.0**exponent).tolist()
            return [int(unit) if unit == unit else None for unit in units]

        return {
            "axis": axis,
            "offset": offset,
            "exponent": exponent,
            "actual": quantize(actual),
            "fans": [
                [[start, [*map(quantize, lines)]] for start, lines in each] for each in models
            ],
        }


def build_fan_charts(
    backtest: BacktestContent | None, forecast: Forecast | None, requested: list[str]
) -> dict[str, Any]:
    """Encode the `requested` series regardless of size, then others up to the limits."""
    levels = sorted(backtest.levels if backtest else DEFAULT_LEVELS)
    scored_rows, forecast_rows, sizes = {}, {}, {}
    if forecast:
        grid = forecast.grid
        forecast_rows = {str(name): row for row, name in enumerate(forecast.ids)}
        mean_values = np.abs(forecast.paths[0]).mean(axis=1).tolist()
        sizes = dict(zip(forecast_rows, mean_values, strict=True))
    if backtest:
        grid, names = backtest.grid, backtest.names
        scored_rows = {names[row]: row for row in backtest.models[backtest.best].by_series.index}
    ranked = series_ranking.rank_report_series(backtest, sizes)
    if unknown := set(requested).difference(ranked, backtest.names if backtest else ()):
        raise InputError(f"There is no series {min(unknown)!r} to chart. See the results' ids.")

    encoder = ChartEncoder()
    charts: list[dict[str, Any]] = []
    for name in dict.fromkeys([*requested, *ranked]):
        is_full = len(charts) >= series_ranking.MAX_CHARTED_SERIES
        if (is_full or encoder.value_count > MAX_PAGE_VALUES) and name not in requested:
            break
        chart: dict[str, Any] = {"name": name}
        if backtest and name in scored_rows:
            chart["backtest"] = encoder.encode(backtest.grid, backtest.get_chart(scored_rows[name]))
        if forecast and name in forecast_rows:
            forecast_chart = _build_forecast_chart(forecast, forecast_rows[name], levels)
            chart["forecast"] = encoder.encode(forecast.grid, forecast_chart)
        charts.append(chart)
    return {
        "series": charts,
        "count": len(ranked),
        "axes": encoder.axes,
        "dates": grid.kind == "date",
        "levels": levels,
        "models": list(backtest.models) if backtest else [],
        "baseline": backtest and backtest.baseline,
    }


def build_time_axis(grid: Grid, ticks: Int[np.ndarray, " time"]) -> list[float]:
    """Return step numbers, or seconds since 1970 in local time."""
    if grid.kind != "date":
        return grid.to_index(ticks).tolist()
    seconds, rest = np.divmod(grid.to_wall_clock(ticks), SECOND)
    return (seconds + rest / SECOND if rest.any() else seconds).tolist()


def _build_forecast_chart(forecast: Forecast, row: int, levels: list[float]) -> SeriesChart:
    probabilities = [0.5, *(0.5 + sign * level / 200 for level in levels for sign in (-1, 1))]
    lines = metrics.quantiles(forecast.paths[:, row, None], probabilities)[:, 0]
    begin = int(np.argmax(~np.isnan(forecast.recent[row])))
    recent = forecast.recent[row, begin:]
    ticks = np.append(forecast.recent_ticks[row, begin:], forecast.ticks[row])
    return SeriesChart(ticks, recent, [[(len(recent), lines)]])
