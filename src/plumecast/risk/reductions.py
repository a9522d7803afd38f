"""Reductions of each path to one number: total, peak, exceedance or a custom function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from plumecast.data.validation import require_count
from plumecast.errors import InputError
from plumecast.risk.arguments import find_exceedances, parse_per_series
from plumecast.risk.distribution import Distribution, Peak
from plumecast.risk.forecast_data import ForecastData
from plumecast.risk.selection import require_same_times


def compute_total(forecast: ForecastData, steps: Any) -> Distribution:
    horizon, ids = forecast.ticks.shape[1], forecast.ids
    counts = parse_per_series("steps", horizon if steps is None else steps, ids, forecast.keys)
    invalid = ~np.isin(counts, np.arange(1, horizon + 1))
    if invalid.any():
        raise InputError(
            f"steps is {counts[invalid][0]:g} for series {str(ids[invalid][0])!r}. Give an integer "
            f"from 1 to the forecast's {horizon} steps, or forecast further ahead."
        )
    is_summed = (np.arange(horizon) < counts[:, None]) & ~np.isnan(forecast.paths[0])
    samples = forecast.paths.sum(axis=2, where=is_summed)
    span = forecast.ticks[:, [0, -1]]
    span[:, 1] = forecast.ticks[np.arange(len(ids)), counts.astype(int) - 1]
    return Distribution("the total", samples, ids, forecast.keys, span, forecast)


def compute_peak(forecast: ForecastData) -> Peak:
    samples, span = np.fmax.reduce(forecast.paths, axis=2), forecast.ticks[:, [0, -1]]
    return Peak("the peak", samples, forecast.ids, forecast.keys, span, forecast)


def compute_probability(forecast: ForecastData, above: Any, below: Any, running: int) -> Any:
    running = require_count("running", running, maximum=forecast.ticks.shape[1])
    exceeded = find_exceedances(forecast.paths, above, below, forecast.ids, forecast.keys)
    # Each iteration joins two overlapping runs, so `running` steps take log2(running) iterations.
    length = 1
    while length < running:
        shift = min(length, running - length)
        exceeded = exceeded[..., shift:] & exceeded[..., :-shift]
        length += shift
    return _build_distribution("exceedance", exceeded.max(axis=2), forecast).probability(above=0)


def apply_function(
    forecast: ForecastData, function: Callable[[np.ndarray], Any], joint: bool
) -> Distribution:
    if not callable(function):
        raise InputError(f"apply takes a function of a path, such as numpy.min: got {function!r}.")
    statistic, ids = getattr(function, "__name__", "<lambda>"), forecast.ids
    statistic = "the function" if statistic == "<lambda>" else statistic
    # Pass copies, because `function` may modify its argument in place.
    paths = (joint_path.copy() for joint_path in forecast.paths)
    if joint:
        require_same_times(forecast, np.zeros(len(ids), dtype=np.int64))
        samples = _stack_results([function(joint_path) for joint_path in paths], [(), ids.shape])
    else:
        samples = _stack_results([list(map(function, path)) for path in paths], [ids.shape])
    if samples.ndim == 2:
        result = _build_distribution(statistic, samples, forecast)
    else:
        joint_id, span = np.array(["all"], dtype=object), forecast.ticks[:1, [0, -1]]
        result = Distribution(statistic, samples[:, None], joint_id, pd.DataFrame(), span, forecast)
    non_finite = np.argwhere(~np.isfinite(result.samples))
    if len(non_finite):
        sample, row = non_finite[0]
        raise InputError(
            f"function returned {result.samples[sample, row]} for path {sample} of series "
            f"{str(result.ids[row])!r}. Return a finite number for every path."
        )
    return result


def _build_distribution(
    statistic: str, samples: np.ndarray, forecast: ForecastData
) -> Distribution:
    span = forecast.ticks[:, [0, -1]]
    return Distribution(statistic, samples, forecast.ids, forecast.keys, span, forecast)


def _stack_results(results: list[Any], shapes: list[tuple[int, ...]]) -> np.ndarray:
    message = "The function must return one number, or with joint=True one for each series."
    try:
        samples = np.array(results, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    if samples.shape[1:] not in shapes:
        raise InputError(message)
    return samples
