"""Finds a data set in a directory, or else downloads it there if `plumecast.datasets` has it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from plumecast import datasets
from plumecast.datasets.archives import Archive, ArchiveReader
from plumecast.datasets.csv_files import read_wide_csv
from plumecast.errors import InputError


def require_dataset(directory: Path, name: str) -> None:
    """Raise `InputError` unless the data set is in `directory`, after any download."""
    if _find_user_file(directory, name) is None:
        datasets.fetch(name, directory)


def read_archive(directory: Path, name: str) -> Archive | None:
    """Return the data set with its own split, or None if it is not in the GluonTS format."""
    path, dataset = _find_user_file(directory, name), datasets.CATALOG.get(name)
    if dataset is None or not isinstance(dataset.read, ArchiveReader) or (path and path.is_file()):
        return None
    return dataset.read.read_archive(path or datasets.fetch(name, directory)[0])


def read_frame(directory: Path, name: str, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Return unique_id, ds, y and `columns`, sorted by id and time."""
    path, columns = _find_user_file(directory, name), ["unique_id", "ds", "y", *columns]
    if path is None:
        frame = datasets.load(name, directory)[columns]
    else:
        try:
            frame = read_wide_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
            frame = frame[columns].astype({"unique_id": str, "y": float})
        except (KeyError, ValueError) as error:
            raise InputError(
                f"Cannot read {path} as a data set with columns {', '.join(columns)}: {error}"
            ) from error
    return frame.sort_values(["unique_id", "ds"], ignore_index=True)


def _find_user_file(directory: Path, name: str) -> Path | None:
    """Return the user's own copy, or None if the catalog's files apply."""
    dataset = datasets.CATALOG.get(name)
    names = [f"{name}.parquet"]
    if dataset is None:
        names.append(f"{name}.csv")
    elif isinstance(dataset.read, ArchiveReader):
        names.insert(0, name)
    path = next((directory / each for each in names if (directory / each).exists()), None)
    if path is None and dataset is None:
        raise InputError(
            f"Data set {name} has no download, and {directory} holds neither "
            f"{' nor '.join(names)}. Put the file there, or name its directory with --data."
        )
    return path
