"""Write a small synthetic file to try: the hourly load of three sites, with temperature."""

from dataclasses import dataclass

from plumecast.cli.options import option
from plumecast.cli.output import write_table
from plumecast.cli.paths import STREAM, TableOutput

HISTORY_HOURS, FUTURE_HOURS = 12 * 7 * 24, 48
# Each site's base load, the hour of its peak, its weekend factor and its heating per degree.
SITES = {
    "synthetic_homes": (120, 19, 1.1, 3.0),
    "synthetic_offices": (200, 13, 0.3, 2.5),
    "synthetic_shops": (80, 16, 0.8, 1.0),
}


@dataclass(frozen=True)
class Options:
    output: TableOutput = option(
        f"by default standard output; the last {FUTURE_HOURS} hours have only the temperature",
        "-o", "--output", default=STREAM, metavar="FILE",
    )  # fmt: skip


def run(options: Options) -> None:
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=HISTORY_HOURS + FUTURE_HOURS, freq="h")
    hour, weekend = times.hour.to_numpy(), times.day_of_week >= 5

    def sample_noise(time_constant: float) -> np.ndarray:
        """Noise of unit variance with a correlation time of `time_constant` hours."""
        weights = np.exp(-np.arange(8 * time_constant) / time_constant)
        shocks = rng.standard_normal(len(times) + len(weights) - 1)
        return np.convolve(shocks, weights / np.linalg.norm(weights), "valid")

    temperature = (6 + 3 * np.cos(2 * np.pi * (hour - 15) / 24) + 4 * sample_noise(72)).round(1)
    shared = sample_noise(8)
    parts = []
    for site, (base, peak, weekend_factor, heating) in SITES.items():
        activity = np.exp(1.8 * (np.cos(2 * np.pi * (hour - peak) / 24) - 1))
        load = base * (0.5 + activity * np.where(weekend, weekend_factor, 1))
        load += heating * np.maximum(15 - temperature, 0)
        load *= np.exp(0.035 * shared + 0.035 * sample_noise(4))
        load[HISTORY_HOURS:] = np.nan
        columns = {"time": times, "site": site, "load": load.round(1), "temperature": temperature}
        parts.append(pd.DataFrame(columns))
    write_table(pd.concat(parts), options.output)
