"""How often `monitor` fails a healthy job, and how often it notices a change, with default limits.

    python benchmarks/monitoring.py [--jobs 25]

Each job forecasts synthetic daily series with their true distribution, every day for 50 days.
"""

import argparse
import tempfile
from collections import Counter

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import plumecast as pc
from plumecast.data import infer_panel
from plumecast.reading import FrameType

DAYS, RUNS, HORIZON, CHANGE_DAYS = 100, 50, 7, 7
# The number of series, the autocorrelation, and the fraction of variance that the series share.
CASES = [(1, 0.0, 0), (1, 1.0, 0), (20, 0.0, 0), (20, 0.9, 0.7)]


def run_job(rng, directory, series_count, autocorrelation, shared_fraction):
    """Fill the archive, and return the actuals, whose one-step deviation is 5 at a level of 200."""
    shocks = rng.normal(0, 5 * (1 - shared_fraction) ** 0.5, (series_count, DAYS))
    shocks += rng.normal(0, 5 * shared_fraction**0.5, DAYS)
    state = lfilter([1], [1, -autocorrelation], shocks)
    days = np.tile(pd.date_range("2024-01-01", periods=DAYS), series_count)
    ids = np.repeat(np.arange(series_count), DAYS)
    frame = pd.DataFrame({"unique_id": ids, "ds": days, "y": 200 + state.ravel()})
    panel, archive = infer_panel(frame), pc.ForecastArchive(directory)
    for day in range(DAYS - RUNS + 1, DAYS + 1):
        noise = lfilter([1], [1, -autocorrelation], rng.normal(0, 5, (200, series_count, HORIZON)))
        paths = 200 + state[:, day - 1, None] * autocorrelation ** np.arange(1, HORIZON + 1) + noise
        window, history = (panel.cut(0, np.full(series_count, day + n)) for n in (HORIZON, 0))
        archive.append(pc.Forecast.from_panel("true", paths, window, history, FrameType(), {}))
    return frame


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=25)
    job_count, rng = parser.parse_args().jobs, np.random.default_rng(0)
    for case in CASES:
        counts = Counter()
        for _ in range(job_count):
            with tempfile.TemporaryDirectory() as directory:
                frame = run_job(rng, directory, *case)
                now = frame["ds"].max()
                is_changed = frame["ds"] > now - pd.Timedelta(days=CHANGE_DAYS)
                for name, fall in (("healthy", 0), ("20% lower for a week", 0.2)):
                    actuals = frame.assign(y=frame["y"] * (1 - fall * is_changed))
                    counts[name] += not pc.monitor(directory, actuals, now=now).passed
        print(case, f"failures of {job_count}:", dict(counts), flush=True)


if __name__ == "__main__":
    main()
