"""Columns common to all result frames, and their HTML rendering for notebooks."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast import metrics
from plumecast._support.memory import require_memory
from plumecast.risk.arguments import Levels, parse_levels, parse_quantiles
from plumecast.risk.forecast_data import ForecastData

DEFAULT_LEVELS = (80, 95)
HEAD_ROWS = 10
# The time, sample and value of a row, and the paths that it is built from.
PATH_ROW_BYTES = 32


def build_label_columns(forecast: ForecastData, repeats: int = 1) -> dict[str, Any]:
    """Return unique_id and ds for each series and step, tiled `repeats` times."""
    rows = np.tile(np.repeat(np.arange(len(forecast.ids)), forecast.ticks.shape[1]), repeats)
    times = forecast.grid.to_index(np.tile(forecast.ticks.ravel(), repeats))
    return {"unique_id": pd.Index(forecast.ids).take(rows), "ds": times}


def build_summary_columns(
    name: str, samples: Float[np.ndarray, "sample *cell"], level: Levels, quantiles: Levels
) -> dict[str, Float[np.ndarray, " row"]]:
    """Return the median, mean, interval and quantile columns of each cell."""
    if level is None and quantiles is None:
        level = DEFAULT_LEVELS
    probabilities = {}
    for percent in parse_levels(level):
        probabilities[f"{name}-lo-{percent:g}"] = (100 - percent) / 200
        probabilities[f"{name}-hi-{percent:g}"] = (100 + percent) / 200
    for probability in parse_quantiles(quantiles):
        probabilities[f"{name}-q-{100 * probability:g}"] = probability
    median, *others = metrics.quantiles(samples, [0.5, *probabilities.values()])
    # Keep an observed or conditioned value exact: the mean of equal samples has rounding error.
    mean = np.where((samples == median).all(axis=0), median, samples.mean(axis=0))
    columns = {name: median, f"{name}-mean": mean}
    columns |= zip(probabilities, others, strict=True)
    return {label: values.ravel() for label, values in columns.items()}


def build_summary_frame(forecast: ForecastData, level: Levels, quantiles: Levels) -> pd.DataFrame:
    """Return the table of `Forecast.to_frame`."""
    summaries = [
        build_summary_columns(forecast.name, paths, level, quantiles)
        for _, paths in forecast.iter_path_batches()
    ]
    columns = build_label_columns(forecast)
    for label in summaries[0]:
        columns[label] = np.concatenate([summary[label] for summary in summaries])
    for name, values in forecast.components.items():
        columns[f"{forecast.name}-{name}"] = values.ravel()
    return pd.DataFrame(columns)


def build_paths_frame(forecast: ForecastData) -> pd.DataFrame:
    """Return the table of `Forecast.paths_frame`."""
    samples, cell_count = forecast.shape[0], forecast.ticks.size
    id_bytes = pd.Index(forecast.ids).memory_usage(deep=True) / len(forecast.ids)
    require_memory(
        samples * cell_count * (PATH_ROW_BYTES + id_bytes),
        f"A table of {samples * cell_count:,} path values",
        "Ask for fewer samples or series, or save the forecast instead.",
    )
    columns = build_label_columns(forecast, samples)
    columns["sample"] = np.repeat(np.arange(samples), cell_count)
    columns[forecast.name] = forecast.paths.flatten()
    return pd.DataFrame(columns, copy=False)


def render_notebook_html(title: str, frame: pd.DataFrame, row_count: int, image: str = "") -> str:
    """Render `title`, `image` and the first rows of `frame`, with all text escaped."""
    table = frame.head(HEAD_ROWS).to_html(index=False, border=0, float_format="{:,.6g}".format)
    footer = f"<p>The first {HEAD_ROWS} of {row_count:,} rows.</p>" if row_count > HEAD_ROWS else ""
    # These classes stop notebooks from typesetting whatever lies between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(title)}</strong></p>'
        f"{image}{table}{footer}</div>"
    )
