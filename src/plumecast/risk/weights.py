"""Multiplies a forecast by a weight for each series, or for each series and time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.errors import InputError
from plumecast.reading import read_columns
from plumecast.reading.frame_types import convert_to_pandas
from plumecast.reading.lookup_tables import read_table, to_texts
from plumecast.reading.options import format_values
from plumecast.risk.arguments import parse_per_series
from plumecast.risk.derivation import record_derivation
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.lookups import Join
from plumecast.risk.path_source import Paths, PathSource
from plumecast.risk.periods import select_coverage

Weights = Float[np.ndarray, "series time"]


@dataclass(frozen=True)
class WeightedPaths(PathSource):
    """Applies the weights batch by batch, so that the paths are never copied in full."""

    forecast: ForecastData
    weights: Weights

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.forecast.shape

    def iter_batches(self, rows: Int[np.ndarray, " selected"]) -> Iterator[Paths]:
        for batch, paths in self.forecast.iter_path_batches(rows):
            yield paths * self.weights[batch]


def apply_weights[F: ForecastData](forecast: F, weights: Any) -> F:
    """Return the weighted forecast. History without a weight becomes NaN."""
    history_steps = forecast.recent.shape[1]
    values = _parse_weights(forecast, weights)
    future = values[:, history_steps:]
    if not (is_finite := np.isfinite(future)).all():
        row, step = np.argwhere(~is_finite)[0]
        value = "missing" if np.isnan(future[row, step]) else future[row, step]
        raise InputError(
            f"weights is {value} for series {str(forecast.ids[row])!r} at "
            f"{forecast.grid.format_tick(forecast.ticks[row, step])}. Give a finite number for "
            "every step of the forecast."
        )
    weighted = forecast.replace_fields(
        paths=WeightedPaths(forecast, future),
        recent=forecast.recent * values[:, :history_steps],
        components=select_coverage(forecast),
    )
    return record_derivation(weighted, forecast, "weights", partial(apply_weights, weights=future))


def _parse_weights(forecast: ForecastData, weights: Any) -> Weights:
    """Return the weights of the recent history's steps and then the forecast's."""
    ticks = np.hstack([forecast.recent_ticks, forecast.ticks])
    if isinstance(frame := convert_to_pandas(weights), pd.DataFrame):
        return np.broadcast_to(_read_weight_frame(forecast, frame, ticks), ticks.shape)
    if isinstance(weights, np.ndarray) and weights.shape == forecast.ticks.shape:
        return np.hstack([np.full(forecast.recent.shape, np.nan), weights])
    if isinstance(weights, str) and weights not in forecast.keys:
        raise InputError(
            f"There is no key column {weights!r} for weights. The keys are: "
            f"{format_values(forecast.keys.columns) or 'none'}. Add it with mapping= (--mapping), "
            "or if it changes over time, pass a frame of ids, times and weights (--weights-file)."
        )
    per_series = parse_per_series("weights", weights, forecast.ids, forecast.keys)
    return np.broadcast_to(per_series[:, None], ticks.shape)


def _read_weight_frame(
    forecast: ForecastData, frame: pd.DataFrame, ticks: Int[np.ndarray, "series time"]
) -> Weights:
    like = forecast.rules.read_options
    table = read_table(frame, like=like)
    time_columns = ["ds"] if table.find_column("ds") else like.get("time") or ["ds"]
    if all(map(table.find_column, time_columns)):
        key_names = [name for name in like.get("id") or [] if table.find_column(name)]
        key_names = ["unique_id"] if table.find_column("unique_id") else key_names
        timed = read_columns(table.frame, like=like, time=time_columns, id=key_names)
        return _align_by_time(forecast, timed, key_names, ticks)
    join = Join.from_table("weights", table, forecast, table.frame.select_dtypes("float").columns)
    column = _get_weight_column(table.frame.columns.drop(join.columns))
    return table.parse_numbers([column])[column][join.find_rows("weights", table), None]


def _align_by_time(
    forecast: ForecastData,
    frame: pd.DataFrame,
    key_names: list[str],
    ticks: Int[np.ndarray, "series time"],
) -> Weights:
    """Look up each series and time. A frame without ids applies to all series."""
    column = _get_weight_column(frame.columns.difference(["unique_id", "ds", *key_names]))
    table = read_table(frame[[*key_names, "ds", column]])
    row_codes, series_codes = np.zeros(len(table.frame), np.int64), np.zeros(len(ticks), np.int64)
    if key_names:
        join = Join.from_table("weights", table, forecast, ["ds", column])
        labels = join.table_labels.unique()
        row_codes, series_codes = map(labels.get_indexer, (join.table_labels, join.series_labels))
    cells = pd.MultiIndex.from_arrays(
        [row_codes, forecast.grid.to_ticks(table.frame["ds"], row_codes)]
    )
    if cells.has_duplicates:
        row = table.frame.iloc[[int(cells.duplicated().argmax())]]
        label = ", ".join(f"{name} {to_texts(row[name])[0]}" for name in [*key_names, "ds"])
        raise InputError(f"weights has several rows with {label}. Keep one.")
    requested = [np.repeat(series_codes, ticks.shape[1]), ticks.ravel()]
    rows = cells.get_indexer(pd.MultiIndex.from_arrays(requested)).reshape(ticks.shape)
    return np.where(rows >= 0, table.parse_numbers([column])[column][rows], np.nan)


def _get_weight_column(names: pd.Index) -> str:
    if len(names) != 1:
        raise InputError(
            "As a frame, weights must have one column of numbers beside its ids and times: got "
            f"{format_values(names) or 'none'}."
        )
    return names[0]
