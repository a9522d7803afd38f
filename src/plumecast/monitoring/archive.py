"""A directory with one Parquet file per forecast.

A file is written atomically under a name that depends on the forecast's series and times alone, so
a rerun replaces it, an interrupted run leaves nothing, and concurrent jobs need no lock.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from plumecast._support.files import PathLike, atomic
from plumecast.data import Grid
from plumecast.data.covariates import as_label
from plumecast.errors import InputError
from plumecast.metrics import DECILES
from plumecast.monitoring.baseline import predict_baseline
from plumecast.reading.frame_types import convert_to_pandas
from plumecast.risk import Forecast
from plumecast.risk.forecast_data import ActualsOptions
from plumecast.risk.periods import COVERED

FORMAT_VERSION = 1
METADATA_KEY = b"plumecast"
FILE_PATTERN = "forecast-*.parquet"
QUANTILE_COLUMNS = {f"q-{100 * level:g}": level for level in (0.025, *DECILES, 0.975)}


@dataclass(frozen=True)
class Header:
    """Archive files store these field names. `start` is the latest first tick of any series."""

    version: int
    written_ns: int
    grid: Grid
    actuals_options: ActualsOptions
    horizon: int
    cutoff: int
    start: int
    end: int


class Entry(NamedTuple):
    path: Path
    header: Header


class ForecastArchive:
    """The forecasts of a scheduled job, as a directory of Parquet files, for `monitor`.

    It holds one forecast per series and first time: the one that was appended last.
    """

    def __init__(self, directory: PathLike) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise InputError(f"An archive is a directory's path: got {type(directory).__name__}.")
        self.directory = Path(directory).expanduser()
        if self.directory.exists() and not self.directory.is_dir():
            raise InputError(f"Archive {directory} is a file. Name a directory.")

    def append(self, forecast: Forecast) -> Path:
        """Store the mean and quantiles of `forecast` with seasonal naive's, and return the file.

        The directory is created if needed. Appending the same series and times again replaces them.
        """
        if not isinstance(forecast, Forecast):
            raise InputError(f"An archive takes a Forecast: got {type(forecast).__name__}.")
        grid, ticks, cutoffs = forecast.grid, forecast.ticks, forecast.recent_ticks[:, -1:]
        if cutoffs.size == 0 or "filled" in forecast.components:
            raise InputError("An archive takes forecasts that follow a history, not imputations.")
        if paths := sorted(self.directory.glob(FILE_PATTERN)):
            _require_same_grid(grid, "The forecast", _read_entry(paths[-1]))
        frame = _build_frame(forecast)
        header = Header(
            FORMAT_VERSION, time.time_ns(), grid, forecast.rules, ticks.shape[1],
            int(cutoffs.max()), int(ticks[:, 0].max()), int(ticks.max()),
        )  # fmt: skip
        table = pa.Table.from_pandas(frame, preserve_index=False)
        table = table.replace_schema_metadata({METADATA_KEY: msgspec.json.encode(header)})
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {self.directory}: {error.strerror}.") from error
        path = self.directory / _build_file_name(forecast, header.start)
        with atomic(path) as scratch:
            pq.write_table(table, scratch, compression="zstd")
        return path

    def to_frame(self) -> pd.DataFrame:
        """Return a row per series, cutoff and time, with the mean, quantiles and baseline."""
        frame = pd.concat(iter_frames(self.read_entries()))
        return frame.sort_values(["unique_id", "cutoff", "ds"], ignore_index=True)

    def read_entries(self) -> list[Entry]:
        """Return each file's header, the last written first."""
        entries = [_read_entry(path) for path in self.directory.glob(FILE_PATTERN)]
        if not entries:
            raise InputError(
                f"Archive {self.directory} has no forecasts. Append one with 'plumecast predict "
                "--archive' or ForecastArchive.append."
            )
        entries.sort(key=lambda entry: entry.header.written_ns, reverse=True)
        for entry in entries[1:]:
            _require_same_grid(entry.header.grid, str(entry.path), entries[0])
        return entries

    def __repr__(self) -> str:
        return f"ForecastArchive({str(self.directory)!r})"


def iter_frames(entries: Iterable[Entry], ids: list[str] | None = None) -> Iterator[pd.DataFrame]:
    """Yield each file's rows of `ids`, without the forecasts that an earlier entry supersedes."""
    ids_by_start: dict[int, pd.Index] = {}
    for path, header in entries:
        try:
            with pq.ParquetFile(path) as file:
                table = file.read()
            if ids is not None:
                table = table.filter(pc.is_in(table["unique_id"], pa.array(ids, pa.string())))
            frame = table.to_pandas()
        except (OSError, KeyError, pa.ArrowException) as error:
            raise _build_damage_error(path, error) from error
        first_rows = frame.iloc[:: header.horizon]
        starts = header.grid.to_ticks(first_rows["ds"])
        is_new = np.ones(len(first_rows), dtype=bool)
        for start in np.unique(starts).tolist():
            names = pd.Index(first_rows["unique_id"][starts == start])
            seen = ids_by_start.get(start, names[:0])
            is_new[starts == start] = ~names.isin(seen)
            ids_by_start[start] = seen.append(names)
        if is_new.any():
            yield frame[is_new.repeat(header.horizon)]


def _build_frame(forecast: Forecast) -> pd.DataFrame:
    name, horizon = forecast.name, forecast.ticks.shape[1]
    summary = convert_to_pandas(forecast.to_frame(quantiles=list(QUANTILE_COLUMNS.values())))
    baseline, baseline_deviation = predict_baseline(forecast)
    values = {column: summary[f"{name}-{column}"] for column in ("mean", *QUANTILE_COLUMNS)}
    # A partly covered period cannot be compared with its actual.
    is_partial = np.ravel(forecast.components.get(COVERED, 1)) < 1
    return pd.DataFrame(
        {
            "unique_id": np.repeat([as_label(name) for name in forecast.ids], horizon),
            "cutoff": forecast.grid.to_index(forecast.recent_ticks[:, -1].repeat(horizon)),
            "ds": forecast.grid.to_index(forecast.ticks.ravel()),
            "step": np.tile(np.arange(1, horizon + 1), len(forecast.ids)),
            "model": name,
            **{column: np.where(is_partial, np.nan, each) for column, each in values.items()},
            "baseline": baseline.ravel(),
            "baseline-deviation": baseline_deviation.ravel(),
        }
    )


def _build_file_name(forecast: Forecast, start: int) -> str:
    digest = hashlib.sha256(msgspec.json.encode([forecast.name, *map(as_label, forecast.ids)]))
    digest.update(forecast.ticks.tobytes())
    label = re.sub(r"[^\w.-]", "", forecast.grid.format_short_tick(start).replace(" ", "T"))
    return FILE_PATTERN.replace("*", f"{label}-{digest.hexdigest()[:12]}")


def _read_entry(path: Path) -> Entry:
    try:
        metadata = pq.read_schema(path).metadata or {}
        fields = msgspec.json.decode(metadata.get(METADATA_KEY, b"{}"), type=dict)
        if (version := fields.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InputError(
                f"{path} has archive format version {version}, but this plumecast reads version "
                f"{FORMAT_VERSION}. It is from a newer release: upgrade."
            )
        return Entry(path, msgspec.convert(fields, Header))
    except (OSError, pa.ArrowException, msgspec.MsgspecError) as error:
        raise _build_damage_error(path, error) from error


def _build_damage_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged or not an archived forecast ({error}). Remove it.")


def _require_same_grid(grid: Grid, subject: str, entry: Entry) -> None:
    other = entry.header.grid
    if (str(grid), grid.kind, grid.tz) != (str(other), other.kind, other.tz):
        raise InputError(
            f"{subject} has another time grid ({grid}) than {entry.path} ({other}). Use one "
            "archive for each frequency."
        )
