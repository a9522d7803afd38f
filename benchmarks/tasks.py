"""The benchmark tasks: the sets of `plumecast.datasets`, or those of a data directory.

A data directory holds tasks.json, a Parquet file for each task, and optionally
chronos2_scores.json and a subdirectory `wide` with further tasks in the same layout.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from plumecast import datasets

CACHE_DIRECTORY = Path(__file__).resolve().parents[1] / ".benchmark-cache"
# The ten wide tasks whose names have the lowest SHA-256, apart from five that informed plume's
# design: flu_admissions, hotel_arrivals, london_bikes, dominicks_oj and m4_yearly.
HOLDOUT_TASKS = (
    "aus_weekly_deaths",
    "campylobacter_de",
    "commodity_prices",
    "epf_be",
    "favorita_transactions",
    "m4_daily",
    "m4_quarterly",
    "otexts_views",
    "raf_spares",
    "wiki_topics_long",
)


@dataclass(frozen=True)
class Window:
    history: pd.DataFrame
    future: pd.DataFrame
    truth: np.ndarray


@dataclass
class Task:
    """The last `windows` × `horizon` steps of every series are the test.

    Steps are counted from each series' own end, so series need not end at the same time. `group` is
    "suite", "wide" or "holdout". If `dated` is false, the dates only carry the frequency.
    """

    directory: Path | None
    name: str
    horizon: int
    windows: int
    freq: str
    season: int
    known: list[str]
    dated: bool = True
    group: str = "suite"
    chronos_scores: dict[str, float] = field(default_factory=dict)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.build_frame(read_dataset(self.directory, self.name))

    def build_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return a row for every step, sorted by series and time, with a column `steps_left`.

        An absent row has no value, and repeats the known columns of the series' previous row.
        """
        frame = _insert_absent_rows(rows[["unique_id", "ds", "y", *self.known]], self.freq)
        series = frame.groupby("unique_id")
        filled = {column: series[column].ffill() for column in self.known}
        return frame.assign(**filled, steps_left=series.cumcount(ascending=False))

    @property
    def training(self) -> pd.DataFrame:
        is_training = self.frame["steps_left"] >= self.windows * self.horizon
        return self.frame[is_training].drop(columns="steps_left")

    def test_windows(self, stride: int | None = None) -> Iterator[Window]:
        """Yield a window every `stride` steps, by default every `horizon`."""
        frame = self.frame.drop(columns="steps_left")
        steps_left = self.frame["steps_left"].to_numpy()
        for end in range(self.windows * self.horizon, self.horizon - 1, -(stride or self.horizon)):
            ahead = frame[(steps_left < end) & (steps_left >= end - self.horizon)]
            truth = ahead["y"].to_numpy(float).reshape(-1, self.horizon)
            yield Window(frame[steps_left >= end], ahead.drop(columns="y"), truth)


def build_long_frame(values: np.ndarray, freq: str = "D") -> pd.DataFrame:
    """A frame of `values` [series, step] that starts in 2024."""
    times = pd.date_range("2024-01-01", periods=values.shape[1], freq=freq)
    index = pd.MultiIndex.from_product([range(len(values)), times], names=["unique_id", "ds"])
    return pd.DataFrame({"y": values.ravel()}, index).reset_index()


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    text = "a directory of data sets; by default those of plumecast.datasets, from its cache"
    parser.add_argument("data", type=Path, nargs="?", help=text)


def has_dataset(directory: Path | None, name: str) -> bool:
    return name in datasets.CATALOG or _has_file(directory, f"{name}.parquet")


def read_dataset(directory: Path | None, name: str) -> pd.DataFrame:
    """The directory's Parquet file, or else the set of `plumecast.datasets`, cached there."""
    if not has_dataset(directory, name):
        raise SystemExit(f"This needs a DATA directory that holds {name}.parquet.")
    if _has_file(directory, f"{name}.parquet"):
        return pd.read_parquet(directory / f"{name}.parquet")
    frame = datasets.load(name, directory)
    # Single precision, as in the Parquet files, so that both give the same figures.
    return frame.astype(dict.fromkeys(frame.columns[2:], "float32"))


def read_tasks(
    directory: Path | None, names: list[str] | None = None, *, holdout: bool = False
) -> list[Task]:
    """Return the named tasks, by default all. `HOLDOUT_TASKS` are excluded unless `holdout`."""
    if directory is not None and not directory.is_dir():
        raise SystemExit(f"{directory} is not a directory.")
    if _has_file(directory, "tasks.json"):
        scores = _read_json(directory, "chronos2_scores.json") or {}
        tasks = [
            _parse_task(source, entry, group, scores)
            for source, group in ((directory, "suite"), (directory / "wide", "wide"))
            for entry in _read_json(source, "tasks.json") or []
        ]
    else:
        tasks = [
            Task(directory, name, d.horizon, d.windows, d.freq, d.season, list(d.known))
            for name, d in datasets.CATALOG.items()
            # The large archives, which have no recorded checksum, run only if they are named.
            if d.sources[0].sha256 or name in (names or ())
        ]
    available = {task.name: task for task in tasks if holdout or task.group != "holdout"}
    for name in names or []:
        if name in HOLDOUT_TASKS and not holdout:
            raise SystemExit(f"{name} is a holdout task. Only suite.py --holdout runs it.")
        if name not in available:
            raise SystemExit(f"No task is named {name!r}. Choose from {', '.join(available)}.")
    return [task for task in available.values() if not names or task.name in names]


def _parse_task(directory: Path, entry: dict, group: str, scores: dict[str, dict]) -> Task:
    name = entry["name"]
    return Task(
        directory,
        name,
        *(entry[key] for key in ("horizon", "windows", "freq", "season", "known")),
        dated=entry.get("dated", True),
        group="holdout" if name in HOLDOUT_TASKS else group,
        chronos_scores=scores.get(name, {}),
    )


def _insert_absent_rows(rows: pd.DataFrame, freq: str) -> pd.DataFrame:
    spans = rows.groupby("unique_id")["ds"].agg(["min", "max"])
    build_times = cache(lambda first, last: pd.date_range(first, last, freq=freq).to_numpy())
    times = [build_times(first, last) for first, last in spans.itertuples(index=False)]
    ids = spans.index.repeat([len(series_times) for series_times in times])
    grid = pd.DataFrame({"unique_id": ids, "ds": np.concatenate(times).astype(rows["ds"].dtype)})
    frame = grid.merge(rows, how="left", on=["unique_id", "ds"], validate="one_to_one")
    if dropped_count := rows["y"].count() - frame["y"].count():
        raise SystemExit(f"{dropped_count} values are not on the time grid of freq={freq!r}.")
    return frame


def _read_json(directory: Path, name: str) -> list | dict | None:
    return json.loads((directory / name).read_text()) if _has_file(directory, name) else None


def _has_file(directory: Path | None, name: str) -> bool:
    return directory is not None and (directory / name).exists()
