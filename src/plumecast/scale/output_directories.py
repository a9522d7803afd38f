"""Scratch directories, and output directories that are written atomically."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from plumecast._support.files import SCRATCH_PREFIX, PathLike, atomic
from plumecast.errors import InputError

# Parquet readers skip names that begin with an underscore or a dot.
MARKER_FILE = "_plumecast"
RESULT_FILE_PATTERN = re.compile(rf"{MARKER_FILE}|part-[\d-]+\.parquet")


@contextmanager
def open_scratch_directory(parent: Path | None) -> Iterator[Path]:
    try:
        directory = tempfile.TemporaryDirectory(
            dir=parent, prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise InputError(
            f"Cannot write in {parent}: {error.strerror}. Choose another directory."
        ) from error
    with directory as path:
        yield Path(path)


@contextmanager
def write_atomically(path: Path, scratch: Path) -> Iterator[Path]:
    """Yield a temporary path in `scratch`, which is renamed to `path` if the block succeeds."""
    if not scratch.is_dir():
        raise InputError(f"A worker cannot reach {scratch}. Use a disk that all nodes mount.")
    temporary_path = scratch / uuid.uuid4().hex
    yield temporary_path
    temporary_path.replace(path)


@dataclass(frozen=True)
class PartWriter:
    """Writes the Parquet files of an output directory to its temporary path, `directory`."""

    directory: Path

    def write(self, frame: pd.DataFrame, *indices: int) -> None:
        name = "-".join(["part", *(f"{index:05}" for index in indices)])
        path = self.directory / f"{name}.parquet"
        with write_atomically(path, self.directory.parent) as temporary_path:
            frame.to_parquet(temporary_path, index=False)
            with temporary_path.open("r+b") as written:
                os.fsync(written.fileno())


def require_outputs(outputs: Sequence[PathLike | None], inputs: Sequence[PathLike]) -> None:
    """Raise `InputError` if an output is unwritable, or overlaps an input or another output."""
    used_paths = list(map(_resolve_path, inputs))
    for path in filter(None, outputs):
        target = _resolve_path(path)
        for other in used_paths:
            if target.is_relative_to(other) or other.is_relative_to(target):
                raise InputError(f"Cannot write {path}: it overlaps {other}. Choose another path.")
        used_paths.append(target)
        _require_replaceable(target)
        with open_scratch_directory(target.parent):
            pass


@contextmanager
def open_output_directory(path: PathLike | None) -> Iterator[PartWriter | None]:
    """Yield a writer whose files replace the directory `path` if the block succeeds."""
    if path is None:
        yield None
        return
    target = _resolve_path(path)
    _require_replaceable(target)
    with atomic(target, is_directory=True) as directory:
        yield PartWriter(directory)
        (directory / MARKER_FILE).touch()
        _require_replaceable(target)


def _resolve_path(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def _require_replaceable(target: Path) -> None:
    if not target.exists():
        return
    if target.is_dir():
        names = os.listdir(target)
        if not names or (MARKER_FILE in names and all(map(RESULT_FILE_PATTERN.fullmatch, names))):
            return
    raise InputError(
        f"Cannot write {target}: it exists, and is not just a directory of earlier results. "
        "Remove it or choose another path."
    )
