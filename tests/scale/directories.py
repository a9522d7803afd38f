"""Synthetic data, written as partitioned Parquet."""

import numpy as np
import pandas as pd

from tests.synthetic import long_frame

KEYS = ["unique_id", "ds"]


def make_shop_sales(series=40, days=84, seed=0):
    """Weekly waves on unequal levels, with a daily shock that all series share."""
    rng = np.random.default_rng(seed)
    level = rng.uniform(20, 200, (series, 1))
    wave = np.sin(2 * np.pi * np.arange(days) / 7 + rng.uniform(0, 6, (series, 1)))
    noise = rng.standard_normal(days) + rng.standard_normal((series, days))
    return long_frame(level * (1 + 0.3 * wave + 0.03 * noise), "D")


def make_leading_series(pair_count=6, days=150, lag=3):
    """The second half of the series repeat the first half, `lag` days later and with noise."""
    rng = np.random.default_rng(0)
    signal = rng.normal(100, 10, (pair_count, days + lag))
    followers = signal[:, :-lag] + rng.normal(0, 0.5, (pair_count, days))
    return long_frame(np.vstack([signal[:, lag:], followers]), "D")


def write_by_date(frame, directory, file_count=4, time="ds"):
    """Each file has a time range, so that every series is spread over all of them."""
    directory.mkdir()
    times = np.sort(frame[time].unique())
    for index, period in enumerate(np.array_split(times, file_count)):
        frame[frame[time].isin(period)].to_parquet(directory / f"{index}.parquet")
    return directory


def assert_directory_equal(directory, expected, keys=KEYS, rtol=1e-5):
    written = pd.read_parquet(directory).sort_values(keys, ignore_index=True)
    pd.testing.assert_frame_equal(written, expected.sort_values(keys, ignore_index=True), rtol=rtol)


def assert_backtests_equal(sharded, single):
    for name in ("scores", "by_series", "by_lead", "by_window", "forecasts"):
        actual, expected = (
            getattr(result, name).filter(regex="^(?!.*seconds)") for result in (sharded, single)
        )
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, obj=name)
    pd.testing.assert_frame_equal(sharded.compare(), single.compare(), rtol=1e-4)
