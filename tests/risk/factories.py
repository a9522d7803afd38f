"""Forecasts built from given paths."""

import numpy as np
import pandas as pd

from plumecast import Forecast
from plumecast.data import infer_panel
from plumecast.reading.frame_types import PANDAS


def build_forecast(
    paths, start="2024-01-01", freq="h", tz=None, ids=None, lags=None, history_steps=72, **keys
):
    """A forecast of paths[sample, series, step] from `start`, after a history of ones.

    An integer `start` gives step numbers. `lags` starts each series that many steps later.
    """
    paths = np.asarray(paths, dtype=float)
    _, series, steps = paths.shape
    lags = np.zeros(series, dtype=int) if lags is None else np.array(lags)
    if isinstance(start, int):
        times = pd.Index(np.arange(start - history_steps, start + steps + lags.max()))
    else:
        past = pd.date_range(end=start, periods=history_steps + 1, freq=freq, tz=tz)
        times = pd.date_range(past[0], periods=history_steps + steps + lags.max(), freq=freq)
    length = history_steps + steps
    frame = pd.DataFrame(
        {
            "unique_id": np.repeat(ids or [f"s{n}" for n in range(series)], length),
            "ds": times.take((lags[:, None] + np.arange(length)).ravel()),
            "y": 1.0,
            **{name: pd.Series(values).repeat(length).array for name, values in keys.items()},
        }
    )
    panel = infer_panel(frame)
    return Forecast.from_panel("m", paths, panel, panel.cut(0, panel.lengths - steps), PANDAS, {})


def draw_random_walks(samples=200, series=2, steps=24, seed=0):
    return np.random.default_rng(seed).standard_normal((samples, series, steps)).cumsum(axis=2)


def build_unit_paths(steps, series=1):
    return np.ones((2, series, steps))
