"""The forecast file: safetensors arrays, the ids and keys as Parquet, and a JSON header."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from plumecast._support.archive import read_archive, report_damage, write_archive
from plumecast._support.files import PathLike
from plumecast.data import Columns, Grid
from plumecast.reading.frame_types import FrameType
from plumecast.risk.forecast_data import ActualsOptions, ForecastData
from plumecast.risk.known_values import KnownValues

FORMAT_VERSION = 1
ARRAYS = ("paths", "ticks", "recent", "recent_ticks")


@dataclass(frozen=True)
class Header:
    name: str
    grid: Grid
    kind: str
    rules: ActualsOptions
    components: list[str]
    known: Columns | None = None


def write_forecast(forecast: ForecastData, path: PathLike) -> None:
    labels = forecast.keys.rename(columns=str).assign(unique_id=forecast.ids)
    for name, column in labels.items():
        if pd.api.types.infer_dtype(np.asarray(column)).startswith(("mixed", "unknown")):
            labels[name] = column.map(str, na_action="ignore")  # Parquet has one type per column.
    arrays = {name: getattr(forecast, name) for name in ARRAYS}
    arrays |= {f"component/{name}": values for name, values in forecast.components.items()}
    arrays["labels"] = np.frombuffer(labels.to_parquet(index=False), dtype=np.uint8)
    if known := forecast.known and forecast.known.select(forecast.ids):
        arrays |= {"known/ticks": known.ticks, "known/encoded": known.encoded}
    header = Header(
        forecast.name,
        forecast.grid,
        forecast.kind.encode(),
        forecast.rules,
        list(forecast.components),
        known.columns if known else None,
    )
    write_archive(path, "forecast", FORMAT_VERSION, header, arrays, "numpy")


def read_forecast[F: ForecastData](path: PathLike, forecast_type: type[F]) -> F:
    header, arrays, _ = read_archive(path, "forecast", [FORMAT_VERSION], Header, "numpy")
    with report_damage(path, "forecast"):
        paths, ticks, recent, recent_ticks = (arrays[name] for name in ARRAYS)
        components = {name: arrays[f"component/{name}"] for name in header.components}
        keys = pq.ParquetFile(io.BytesIO(arrays["labels"].tobytes())).read().to_pandas()
        ids = np.asarray(keys.pop("unique_id"))
        known = None
        if header.known:
            known = KnownValues(header.known, ids, arrays["known/ticks"], arrays["known/encoded"])
        shape = len(ids), ticks.shape[1]
        if not (
            paths.shape[1:] == ticks.shape == shape
            and recent.shape == recent_ticks.shape == (len(ids), recent.shape[1])
            and all(values.shape == shape for values in components.values())
            and ticks.dtype.kind == recent_ticks.dtype.kind == "i"
            and paths.size > 0
        ):
            raise ValueError("its arrays are inconsistent")
        header.grid.to_index(ticks[0])  # Raises for an unknown time zone.
        return forecast_type(
            header.name, paths, ids, header.grid, ticks, keys,
            recent, recent_ticks, FrameType.decode(header.kind), components, header.rules, known,
        )  # fmt: skip
