"""Seeded synthetic inputs. Files and models are made once, in the working directory."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import plumecast as pc
from plumecast._support.files import atomic

# Training is cut to this wherever only the growth with the input is measured.
UPDATES = 10
FITTED_SERIES, FITTED_LENGTH = 30, 1000
ARCHIVED_RUNS = 8
UPPER_LEVELS = ["store", "item"]
SEASONS = {"min": 1440, "h": 24, "D": 7, "MS": 12}


@dataclass(frozen=True)
class Size:
    series: int = 100
    length: int = 1000
    horizon: int = 24
    paths: int = 200
    columns: int = 2
    freq: str = "h"

    @property
    def known(self) -> list[str]:
        return [f"x{number}" for number in range(self.columns)]

    def __str__(self) -> str:
        return (
            f"{self.series}x{self.length}{self.freq} h{self.horizon} p{self.paths} c{self.columns}"
        )


def generate_table(size: Size, ahead: int = 0) -> pa.Table:
    """Sinusoids on random walks, driven by column x0. The last `ahead` values are missing."""
    rng, steps = np.random.default_rng(0), size.length + ahead
    shape, each = (size.series, steps), (size.series, 1)
    columns = {name: rng.standard_normal(shape).round(3) for name in size.known}
    logs = rng.normal(3, 1, each) + 0.005 * rng.standard_normal(shape).cumsum(axis=1)
    logs += rng.uniform(0, 0.4, each) * np.sin(2 * np.pi * np.arange(steps) / SEASONS[size.freq])
    logs += 0.05 * rng.standard_normal(steps) + 0.1 * rng.standard_normal(shape)
    values = np.exp(logs + 0.1 * columns.get("x0", 0)).round(3)
    values[:, size.length :] = np.nan
    times = pd.date_range("2015-01-01", periods=steps, freq=size.freq, unit="s").to_numpy()
    ids = pa.array([f"item-{number:06}" for number in range(size.series)])
    labels = {"unique_id": ids.take(np.arange(size.series).repeat(steps))}
    numbers = {"y": values} | columns
    return pa.table(
        labels
        | {"ds": np.tile(times, size.series)}
        | {name: pa.array(cells.ravel(), from_pandas=True) for name, cells in numbers.items()}
    )


def generate_history_and_future(size: Size) -> tuple[pd.DataFrame, pd.DataFrame]:
    frame = generate_table(size, size.horizon).to_pandas()
    ahead = frame["y"].isna()
    return frame[~ahead].reset_index(drop=True), frame[ahead].drop(columns="y")


def generate_history(size: Size) -> pd.DataFrame:
    return generate_history_and_future(size)[0]


def generate_gaps(size: Size) -> pd.DataFrame:
    """A tenth of the values are missing, in runs of five."""
    frame = generate_history(size)
    hidden = (np.random.default_rng(1).random(len(frame) // 5 + 1) < 0.1).repeat(5)
    return frame.assign(y=frame["y"].mask(hidden[: len(frame)]))


def generate_paths_and_truth(size: Size) -> tuple[np.ndarray, np.ndarray]:
    values = np.random.default_rng(0).normal(10, 1, (size.paths + 1, size.series, size.horizon))
    return values[1:], values[0]


def ensure_data_file(size: Size, extension: str = "csv") -> Path:
    """With known columns, the file ends with their future."""
    ahead = size.horizon * bool(size.columns)
    path = Path(f"data {size.series} {size.length} {size.freq} {size.columns} {ahead}.{extension}")
    if not path.exists():
        with atomic(path) as scratch:
            if extension == "parquet":
                pyarrow.parquet.write_table(generate_table(size, ahead), scratch)
            else:
                options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
                pyarrow.csv.write_csv(generate_table(size, ahead), scratch, options)
    return path


def build_plume() -> "pc.models.Plume":
    """plume with its denoiser, which is the slower way to sample."""
    return pc.models.Plume(dependence="diffusion")


def ensure_model_file(size: Size) -> Path:
    """plume, briefly fitted on a few series. Its cost to sample does not depend on that."""
    path = Path(f"model {size.freq} {size.horizon} {size.columns}.plume")
    if not path.exists():
        data = generate_history(
            replace(size, series=FITTED_SERIES, length=max(FITTED_LENGTH, 12 * size.horizon))
        )
        model = pc.Forecaster(size.horizon, build_plume(), device="cpu")
        model.fit(data, known=size.known, max_steps=UPDATES).save(path)
    return path


def load_model(size: Size) -> "pc.Forecaster":
    return pc.load(ensure_model_file(size), device="cpu")


def generate_forecast(size: Size) -> "pc.Forecast":
    """Seasonal naive's, which is quick to make and has the same shape as any other."""
    model = pc.Forecaster(size.horizon, "seasonal_naive").fit(generate_history(size))
    return model.predict(samples=size.paths)


def generate_mapping(forecast: "pc.Forecast") -> pd.DataFrame:
    """Ten stores, brands of twenty items, and a price."""
    item, store = np.divmod(np.arange(len(forecast.ids)), 10)
    keys = {"store": store, "item": item, "brand": item // 20}
    labels = {name: np.strings.add(name, codes.astype(str)) for name, codes in keys.items()}
    return pd.DataFrame({"unique_id": forecast.ids, **labels, "price": 1.5})


def generate_inventory(forecast: "pc.Forecast") -> pd.DataFrame:
    lead_time = 1 + np.arange(len(forecast.ids)) % forecast.ticks.shape[1]
    return pd.DataFrame({"unique_id": forecast.ids, "on_hand": 50, "lead_time": lead_time})


def generate_upper_forecasts(size: Size, mapping: pd.DataFrame) -> list["pc.Forecast"]:
    """Forecasts of the sums by each of `UPPER_LEVELS`."""
    rows = generate_history(size).merge(mapping)
    sums = (
        rows.groupby([key, "ds"])["y"].sum().rename_axis(["unique_id", "ds"])
        for key in UPPER_LEVELS
    )
    model = pc.Forecaster(size.horizon, "seasonal_naive")
    return [model.fit(level.reset_index()).predict(samples=size.paths) for level in sums]


def ensure_archive(size: Size) -> tuple[Path, pd.Timestamp]:
    """Return an archive of consecutive forecasts of the history's end, and its last time."""
    path, history = Path(f"archive {size}"), generate_history(size)
    times = history["ds"].unique()
    if not path.exists():
        model = pc.Forecaster(size.horizon, "seasonal_naive").fit(history)
        for run in range(ARCHIVED_RUNS, 0, -1):
            origin = times[-1 - run * size.horizon]
            pc.ForecastArchive(path).append(model.predict(samples=size.paths, origin=origin))
    return path, times[-1]
