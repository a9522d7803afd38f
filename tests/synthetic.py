"""Synthetic frames shared by the tests."""

import numpy as np
import pandas as pd


def long_frame(values, freq="h", start="2024-01-01", ids=None, **columns):
    """A long frame of values[series, step]. Columns broadcast against the values."""
    values = np.atleast_2d(np.asarray(values, dtype=float))
    series, steps = values.shape
    times = pd.date_range(start, periods=steps, freq=freq)
    return pd.DataFrame(
        {
            "unique_id": np.repeat(ids or [f"s{n:03}" for n in range(series)], steps),
            "ds": times.take(np.tile(np.arange(steps), series)),
            "y": values.ravel(),
            **{name: np.broadcast_to(c, values.shape).ravel() for name, c in columns.items()},
        }
    )


def seasonal(series=2, steps=400, season=24, noise=0.3, seed=0):
    """Sine waves of amplitude 3 around levels 10, 20, …, with white noise."""
    rng = np.random.default_rng(seed)
    number = np.arange(series)[:, None]
    wave = 3 * np.sin(2 * np.pi * np.arange(steps) / season + number)
    return 10 * (number + 1) + wave + noise * rng.standard_normal((series, steps))
