"""The GluonTS format: files of JSON lines in `train/` and `test/`, in a tar file or a directory."""

import gzip
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath
from typing import Literal

import msgspec
import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.errors import InputError


class Line(msgspec.Struct):
    start: str
    target: list[float | Literal["NaN"] | None]


@dataclass(frozen=True)
class Entry:
    times: np.ndarray
    values: Float[np.ndarray, " step"]

    def __getitem__(self, steps: slice | np.ndarray) -> Entry:
        return Entry(self.times[steps], self.values[steps])


@dataclass(frozen=True)
class Archive:
    """`train` and each of the `test` windows have one entry per series, in the same order.

    A test entry is a history followed by the values to forecast. It may start later than its
    series' training entry, and even after that entry's end.
    """

    train: list[Entry]
    test: list[list[Entry]]

    def to_frame(self) -> pd.DataFrame:
        """Return every value once. Where entries overlap, the latest window's value is kept."""
        merged = []
        for entries in zip(*reversed(self.test), self.train, strict=True):
            times, indices = np.unique(np.concat([e.times for e in entries]), return_index=True)
            merged.append(Entry(times, np.concat([e.values for e in entries])[indices]))
        return build_long_frame(merged)


@dataclass(frozen=True)
class ArchiveReader:
    """Reads the archive of one data set. Calling it returns a long frame."""

    freq: str
    series_count: int

    def __call__(self, path: Path) -> pd.DataFrame:
        return self.read_archive(path).to_frame()

    def read_archive(self, path: Path) -> Archive:
        try:
            train, test = self._read_entries(path)
        except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
            raise InputError(f"Cannot read {path} as a GluonTS data set: {error}") from error
        count = self.series_count
        if len(train) != count or not test or len(test) % count:
            raise InputError(
                f"{path} has {len(train)} training and {len(test)} test entries, expected {count} "
                f"and a multiple of {count}. Remove or replace it."
            )
        return Archive(train, [test[start : start + count] for start in range(0, len(test), count)])

    def _read_entries(self, path: Path) -> tuple[list[Entry], list[Entry]]:
        @cache
        def build_times(start: str, length: int) -> np.ndarray:
            return pd.date_range(start, periods=length, freq=self.freq).to_numpy()

        entries_by_file: dict[PurePath, list[Entry]] = {}
        for name, file in _open_data_files(path):
            lines = (msgspec.json.decode(text, type=Line) for text in file if text.strip())
            entries_by_file[name] = [
                Entry(build_times(line.start, len(line.target)), np.array(line.target, float))
                for line in lines
            ]
        parts: dict[str, list[Entry]] = {"train": [], "test": []}
        for name in sorted(entries_by_file):
            parts[name.parent.name] += entries_by_file[name]
        return parts["train"], parts["test"]


def build_series_ids(series_count: int) -> np.ndarray:
    """Return zero-padded indices, which sort in the archive's order."""
    return np.strings.zfill(np.arange(series_count).astype(str), len(str(series_count - 1)))


def build_long_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    ids = pd.Index(build_series_ids(len(entries)))
    return pd.DataFrame(
        {
            "unique_id": ids.repeat([len(entry.values) for entry in entries]),
            "ds": np.concat([entry.times for entry in entries]),
            "y": np.concat([entry.values for entry in entries]),
        }
    )


def _open_data_files(path: Path) -> Iterator[tuple[PurePath, Iterable[bytes]]]:
    if path.is_dir():
        for file_path in filter(_is_data_file, path.glob("*/*")):
            with (gzip.open if file_path.suffix == ".gz" else open)(file_path, "rb") as file:
                yield file_path, file
        return
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            if member.isfile() and _is_data_file(name := PurePath(member.name)):
                yield name, archive.extractfile(member) or ()


def _is_data_file(name: PurePath) -> bool:
    # Archives written on macOS have a binary `._NAME` beside each file.
    return name.parent.name in ("train", "test") and name.match("[!.]*.json*")
