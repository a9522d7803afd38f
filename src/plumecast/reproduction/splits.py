"""The papers' divisions of a data set into training rows and windows to forecast."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from plumecast.datasets import CATALOG
from plumecast.datasets.archives import Entry, build_long_frame, build_series_ids
from plumecast.errors import InputError
from plumecast.reproduction.sources import read_archive, read_frame

# More history than any published model reads, and little enough to pass for thousands of windows.
HISTORY_LENGTH = 3000


@dataclass(frozen=True)
class Window:
    """The arguments of one `predict` call, and the true values of the series that are scored."""

    history: pd.DataFrame
    ids: np.ndarray
    truth: Float[np.ndarray, "series step"]
    at: pd.DataFrame | None = None

    def forecast_naive(self, season: int) -> Float[np.ndarray, "series step"]:
        """Repeat the last `season` values of each series, with gaps filled forward."""
        series = self.history["unique_id"]
        recent = self.history["y"].groupby(series).ffill().groupby(series).tail(season)
        rows = recent.groupby(series).indices
        steps = np.arange(self.truth.shape[1]) % season
        return recent.to_numpy()[np.stack([rows[id_][steps % len(rows[id_])] for id_ in self.ids])]


class Split(Protocol):
    """The rows to fit once, with the options of `fit`, and a sequence of windows to forecast."""

    train: pd.DataFrame
    fit_options: dict[str, Any]

    def __len__(self) -> int: ...

    def get_window(self, index: int) -> Window: ...

    def build_validation_split(self) -> Split:
        """Return a split that reads `train` alone, with windows that get no gradient updates."""


@dataclass
class RollingSplit:
    """Windows of a `frame` sorted by id and time. `origins` count each series' rows of history."""

    train: pd.DataFrame
    frame: pd.DataFrame
    origins: Int[np.ndarray, "window #series"]
    horizon: int
    fit_options: dict[str, Any] = field(default_factory=dict)
    #: The number of steps between the origins of validation windows, by default `horizon`.
    stride: int | None = None

    def __post_init__(self) -> None:
        if len(self.origins) == 0 or self.origins.min() < 1:
            raise InputError(f"The data set is too short for windows of horizon {self.horizon}.")

    def __len__(self) -> int:
        return len(self.origins)

    def get_window(self, index: int) -> Window:
        ids, first_rows = self._series
        origins = (first_rows + self.origins[index])[:, None]
        rows = origins + np.arange(-HISTORY_LENGTH, 0)
        truth = self.frame["y"].to_numpy()[origins + np.arange(self.horizon)]
        return Window(self.frame.take(rows[rows >= first_rows[:, None]]), ids, truth)

    def build_validation_split(self) -> RollingSplit:
        return _split_held_out_rows(self.train, self.horizon, self.fit_options, self.stride)

    @cached_property
    def _series(self) -> tuple[np.ndarray, Int[np.ndarray, " series"]]:
        first = self.frame["unique_id"].reset_index(drop=True).drop_duplicates()
        return first.to_numpy(), first.index.to_numpy()


@dataclass
class ArchiveSplit:
    """The test windows of a GluonTS archive, each with its own history."""

    train: pd.DataFrame
    windows: list[list[Entry]]
    horizon: int
    fit_options: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.windows)

    def get_window(self, index: int) -> Window:
        entries, horizon = self.windows[index], self.horizon
        history = build_long_frame([e[-HISTORY_LENGTH - horizon : -horizon] for e in entries])
        truth = np.stack([entry.values[-horizon:] for entry in entries])
        return Window(history, build_series_ids(len(entries)), truth)

    def build_validation_split(self) -> RollingSplit:
        return _split_held_out_rows(self.train, self.horizon, self.fit_options)


def split_gluonts(directory: Path, name: str, horizon: int) -> Split:
    """An archive's own split, or else the catalog's number of windows at each series' end."""
    archive = read_archive(directory, name)
    if archive is None:
        frame, window_count = read_frame(directory, name), CATALOG[name].windows
        series = frame.groupby("unique_id")
        train = frame[series.cumcount(ascending=False) >= window_count * horizon]
        origins = series.size().to_numpy() - horizon * np.arange(window_count, 0, -1)[:, None]
        return RollingSplit(train, frame, origins, horizon)
    if min(len(entry.values) for window in archive.test for entry in window) <= horizon:
        raise InputError(f"A test entry of {name} has no history before its last {horizon} steps.")
    # An archive's training entries can reach into its first test window, as Wikipedia's do.
    entries = [
        entry[entry.times < min(test.times[-horizon] for test in tests)]
        for entry, *tests in zip(archive.train, *archive.test, strict=True)
    ]
    return ArchiveSplit(build_long_frame(entries), archive.test, horizon)


def split_long_horizon(
    directory: Path,
    name: str,
    horizon: int,
    *,
    lengths: tuple[int, int, int] | None = None,
    percentages: tuple[int, int] = (70, 20),
    fraction: float = 1.0,
) -> RollingSplit:
    """Standardise on the training part, and forecast from every step of the test part.

    `lengths` are the steps of the training, validation and test parts. Without them, training and
    test take `percentages` of the leading `fraction` of the rows, and validation the remainder.
    """
    frame = read_frame(directory, name)
    row = frame.groupby("unique_id").cumcount()
    length = int(frame.groupby("unique_id").size().min())
    if lengths is None:
        end = int(length * fraction)
        validation_start, test_start = (
            end * percentages[0] // 100,
            end - end * percentages[1] // 100,
        )
    else:
        validation_start, test_start, end = np.cumsum(lengths).tolist()
    if length < end:
        raise InputError(f"Data set {name} has {length:,} steps, expected at least {end:,}.")
    frame = standardise_values(frame, row < validation_start, frame["unique_id"])
    origins = np.arange(test_start, end - horizon + 1)[:, None]
    fit_options = {"validation": test_start - validation_start}
    return RollingSplit(frame[row < test_start], frame, origins, horizon, fit_options, stride=1)


def split_day_ahead(directory: Path, name: str, horizon: int) -> RollingSplit:
    """DiffLoad's parts, which a `split` column marks, with past temperature and a window a day."""
    frame = read_frame(directory, name, ["temperature", "split"])
    row, parts = frame.groupby("unique_id").cumcount(), frame.pop("split")
    if not {"val", "test"} <= set(parts.unique()):
        raise InputError(f"The split column of {name} must contain 'val' and 'test'.")
    validation_start, test_start = (int(row[parts == part].min()) for part in ("val", "test"))
    length = frame.groupby("unique_id").size().min()
    origins = np.arange(test_start, length - horizon + 1, horizon)[:, None]
    fit_options = {"validation": test_start - validation_start, "past": ["temperature"]}
    return RollingSplit(frame[row < test_start], frame, origins, horizon, fit_options)


def standardise_values(frame: pd.DataFrame, is_training: pd.Series, by: pd.Series) -> pd.DataFrame:
    values = frame["y"].where(is_training).groupby(by)
    deviation = values.transform("std", ddof=0).replace(0, 1)
    return frame.assign(y=(frame["y"] - values.transform("mean")) / deviation)


def _split_held_out_rows(
    train: pd.DataFrame, horizon: int, fit_options: dict[str, Any], stride: int | None = None
) -> RollingSplit:
    """Return the windows within the rows that `fit` holds out with `fit_options`."""
    lengths = train.groupby("unique_id").size().to_numpy()
    default_length = min(max(lengths.min() // 10, horizon), lengths.min() // 3)
    held_out_length = fit_options.get("validation", default_length)
    offsets = np.arange(horizon, held_out_length + 1, stride or horizon)[::-1]
    return RollingSplit(train, train, lengths - offsets[:, None], horizon, fit_options, stride)
