"""Seasonal naive from the recent history that a forecast carries, for comparison with it."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.monitoring.steps import to_steps
from plumecast.risk.forecast_data import ForecastData

MIN_DIFFERENCE_COUNT = 6


def predict_baseline(
    forecast: ForecastData,
) -> tuple[Float[np.ndarray, "series step"], Float[np.ndarray, "series step"]]:
    """Return the mean and standard deviation of seasonal naive, NaN without a history.

    The season is the calendar's shortest cycle if the recent history is longer, and otherwise 1.
    """
    grid, recent = forecast.grid, forecast.recent
    series_count, length = recent.shape
    season = min(grid.get_cycle_lengths().values(), default=1)
    if season + MIN_DIFFERENCE_COUNT > length:
        season = 1
    leads = np.arange(forecast.ticks.shape[1])[None]
    if grid.regular:
        leads = to_steps(grid, forecast.ticks) - to_steps(grid, forecast.recent_ticks[:, -1:]) - 1

    filled = recent.copy()
    for end in range(season, length):
        is_missing = np.isnan(filled[:, end])
        filled[is_missing, end] = filled[is_missing, end - season]
    last_season = pd.DataFrame(filled).ffill(axis=1).to_numpy()[:, -season:]
    mean = last_season[np.arange(series_count)[:, None], leads % season]

    differences = recent[:, season:] - recent[:, :-season]
    counts = np.maximum(np.isfinite(differences).sum(axis=1), 1)
    variance = np.nansum(differences**2, axis=1) / counts
    return mean, np.sqrt(variance[:, None] * (1 + leads // season))
