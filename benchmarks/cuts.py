"""Derives further tasks by resampling the data, and scores Chronos-2 on them for suite.py.

python benchmarks/cuts.py DATA OUT
python benchmarks/suite.py OUT/tuning
python benchmarks/suite.py OUT/unseen
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from candidates import DECILES, SAMPLES, Chronos, forecast_all, score
from scipy.special import ndtri
from tasks import Task

import plumecast as pc

SEASONS = {"30min": 48, "h": 24, "D": 7, "W": 1, "MS": 12, "QS": 4, "QS-DEC": 4, "YS": 1}
CORRELATIONS = (0, 0.3, 0.6, 0.8, 0.9, 0.97)


@dataclass(frozen=True)
class Cut:
    """The last `length` periods of `series` evenly spaced series of a file, as means or sums."""

    file: str
    freq: str
    horizon: int
    windows: int
    series: int = 1000
    length: int = 6000
    known: tuple[str, ...] = ()
    aggregation: str = "mean"

    def read_frame(self, directory: Path) -> pd.DataFrame:
        path = directory / self.file
        rows = pc.read(path) if path.suffix else pd.read_parquet(path.with_suffix(".parquet"))
        rows = rows.assign(ds=pd.to_datetime(rows["ds"], utc=True).dt.tz_localize(None))
        rows["y"] = rows["y"].mask(rows["y"] == -200)  # The air quality file's missing value.
        complete = rows.groupby("unique_id")["y"].agg(lambda y: y.isna().mean() < 0.2)
        ids = complete.index[complete]
        ids = ids[np.linspace(0, len(ids) - 1, min(self.series, len(ids))).astype(int)]
        periods = rows[rows["unique_id"].isin(ids)].set_index("ds").groupby("unique_id")
        periods = periods[["y", *self.known]].resample(self.freq)
        frame, sizes = periods.agg(self.aggregation), periods.size()
        is_complete = sizes >= 0.85 * sizes.groupby("unique_id").transform("median")
        return frame[is_complete].groupby("unique_id").tail(self.length).reset_index()


ABS, GDP = "exports/abs_8635010.xlsx", "exports/worldbank_gdp.csv"
CUTS = {
    "tuning": {
        "ett_half_hourly": Cut("ETTm1", "30min", 48, 10),
        "bdg2_hourly": Cut("diffload_bdg2", "h", 24, 12, length=2500),
        "m4_hourly_few": Cut("m4_hourly", "h", 24, 7, series=6),
        "gef_daily": Cut("gef_load", "D", 14, 16, known=("temperature",)),
        "bike_daily": Cut("bike_sharing", "D", 7, 24, aggregation="sum"),
        "de_daily": Cut("epf_de", "D", 14, 16),
        "beijing_daily": Cut("beijing_pm25", "D", 7, 10, series=12),
        "bdg2_daily": Cut("diffload_bdg2", "D", 28, 5),
        "np_weekly": Cut("epf_np", "W", 8, 10),
        "m4_weekly_short": Cut("m4_weekly", "W", 13, 1, series=150, length=90),
        "hospital_quarterly": Cut("hospital", "QS", 4, 1, series=200, aggregation="sum"),
        "abs_quarterly": Cut(ABS, "QS-DEC", 8, 2),
        "gdp_yearly": Cut(GDP, "YS", 5, 3, series=100),
    },
    "unseen": {
        "wind_half_hourly": Cut("wind", "30min", 24, 12),
        "cov_hourly": Cut("diffload_cov", "h", 24, 30, known=("temperature",)),
        "air_hourly": Cut("exports/uci_AirQualityUCI.csv", "h", 48, 8, series=6),
        "entsoe_hourly": Cut("exports/entsoe_day_ahead_prices_2021.csv", "h", 24, 40),
        "ett_daily": Cut("ETTh1", "D", 14, 10),
        "np_daily": Cut("epf_np", "D", 7, 30),
        "cov_daily": Cut("diffload_cov", "D", 7, 16),
        "solar_daily": Cut("solar_hourly", "D", 7, 3, series=40),
        "bdg2_weekly": Cut("diffload_bdg2", "W", 4, 6),
        "exchange_weekly": Cut("exchange_rate_nips", "W", 13, 10),
        "hospital_few": Cut("hospital", "MS", 6, 3, series=12),
        "carparts_quarterly": Cut("carparts", "QS", 4, 1, series=300, aggregation="sum"),
        "m4_weekly_quarterly": Cut("m4_weekly", "QS", 4, 1, series=120, length=60),
    },
}


def compute_best_copula_scores(deciles: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Total, peak and across under the Gaussian copula that is best for each, in hindsight."""
    rng, knots = np.random.default_rng(0), ndtri(DECILES)
    gap = np.abs(np.subtract.outer(*[np.arange(truth.shape[-1])] * 2))
    independent = rng.standard_normal((SAMPLES, *truth.shape))
    common = rng.standard_normal(independent[:, :, :1].shape)
    results = []
    for correlation in CORRELATIONS:
        white = correlation**0.5 * common + (1 - correlation) ** 0.5 * independent
        scores = white @ np.linalg.cholesky(correlation**gap).T
        below = np.clip(np.searchsorted(knots, scores) - 1, 0, len(knots) - 2)
        low, high = (np.take_along_axis(deciles, below + n, axis=0) for n in (0, 1))
        paths = low + (high - low) * (scores - knots[below]) / np.diff(knots)[below]
        results.append(pc.metrics.summary(paths, truth))
    return {key: min(result[key] for result in results) for key in ("total", "peak", "across")}


def write_tasks(cuts: dict[str, Cut], data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    entries, scores = [], {}
    for name, cut in cuts.items():
        cut.read_frame(data).to_parquet(out / f"{name}.parquet")
        entry = {"name": name, "horizon": cut.horizon, "windows": cut.windows, "freq": cut.freq}
        entries.append(entry | {"season": SEASONS[cut.freq], "known": list(cut.known)})
        task = Task(out, **entries[-1])
        chronos = Chronos(task, SAMPLES)
        deciles, truth = forecast_all(chronos, task.test_windows())
        scores[name] = score(chronos, deciles, truth) | compute_best_copula_scores(deciles, truth)
        print(name, *(f"{key} {value:.4g}" for key, value in scores[name].items()), flush=True)
        (out / "tasks.json").write_text(json.dumps(entries))
        (out / "chronos2_scores.json").write_text(json.dumps(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    for part, cuts in CUTS.items():
        write_tasks(cuts, options.data, options.out / part)


if __name__ == "__main__":
    main()
