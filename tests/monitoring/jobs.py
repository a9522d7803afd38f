"""A simulated daily job on synthetic data, whose forecasts are the true distribution."""

import numpy as np
import pandas as pd

import plumecast as pc
from plumecast.data import infer_panel
from plumecast.reading.frame_types import PANDAS
from tests.synthetic import long_frame

HORIZON, DAYS, FIRST_RUN = 3, 80, 50
NOW = pd.Timestamp("2024-01-01 06:00") + pd.Timedelta(days=DAYS)
MEANS = 100 + 10 * np.sin(2 * np.pi * np.arange(DAYS + HORIZON) / 7)


def simulate_actuals(ids=("a", "b", "c"), seed=0):
    noise = np.random.default_rng(seed).normal(0, 2, (len(ids), DAYS))
    return long_frame(MEANS[:DAYS] + noise, "D", ids=list(ids))


def build_day_forecast(frame, day, shift=0.0, spread=2.0):
    """The forecast whose first step is `day`, counted from 0."""
    panel = infer_panel(frame)
    ends = np.full(len(panel), day)
    noise = np.random.default_rng(day).normal(0, spread, (200, len(panel), HORIZON))
    paths = MEANS[day : day + HORIZON] + shift + noise
    return pc.Forecast.from_panel(
        "m", paths, panel.cut(0, ends + HORIZON), panel.cut(0, ends), PANDAS, {}
    )


def run_job(directory, frame, days=range(FIRST_RUN, DAYS + 1), **options):
    archive = pc.ForecastArchive(directory)
    for day in days:
        archive.append(build_day_forecast(frame, day, **options))
    return archive
