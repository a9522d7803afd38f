"""Path arguments, validated against each other before any work begins.

An option is validated if it has one of these classes as its type.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from plumecast._support.files import require_writable
from plumecast._support.streams import find_descriptor, is_stream
from plumecast.errors import InputError

STREAM = "-"
STDOUT_DESCRIPTOR = 1
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".bz2", ".xz", ".zip")


class PathArgument(str):
    def __new__(cls, text: str) -> Self:
        return super().__new__(cls, os.path.expanduser(text))


class Input(PathArgument):
    """A file to read, or "-" for standard input."""


class Output(PathArgument):
    """A file to write. `suffixes` are the allowed ones; by default any."""

    suffixes: ClassVar[tuple[str, ...]] = ()


class TableOutput(Output):
    """May be "-", for standard output."""

    suffixes = (*TEXT_SUFFIXES, ".parquet", ".pq", "")

    def __new__(cls, text: str) -> Self:
        return super().__new__(cls, STREAM if find_descriptor(text) == STDOUT_DESCRIPTOR else text)


class ResultOutput(TableOutput):
    """A table, or a directory of Parquet files if the data is one."""


class ImageOutput(Output):
    suffixes = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


class HTMLOutput(Output):
    suffixes = (".html", ".htm")


def validate_paths(options: Mapping[str, Any]) -> None:
    """Raise `InputError` if an output is unwritable or would overwrite another of the paths."""
    source = options.get("file") or STREAM
    is_directory = source != STREAM and os.path.isdir(source)
    if is_directory and "cluster" not in options:
        raise InputError(
            f"{source} is a directory, which only forecast, fit, predict and backtest read. Name "
            "one file."
        )
    values = [v for value in options.values() for v in (value if type(value) is list else [value])]
    inputs = [value for value in values if isinstance(value, Input)]
    outputs = [value for value in values if isinstance(value, Output)]
    if is_directory:
        for path in outputs:
            if isinstance(path, ResultOutput) and path.lower().endswith(TEXT_SUFFIXES):
                raise InputError(
                    f"A directory's results are a directory of Parquet files, not {path}. Name a "
                    "directory."
                )
        # The library validates output directories.
        outputs = [path for path in outputs if not isinstance(path, ResultOutput)]
    if inputs.count(Input(STREAM)) > 1:
        raise InputError("Only one file can come from standard input.")
    if sum(path == STREAM or find_descriptor(path) == STDOUT_DESCRIPTOR for path in outputs) > 1:
        raise InputError("Only one table can go to standard output. Give -o a file.")

    input_identities = {_get_file_identity(path) for path in inputs}
    output_identities = set()
    for path in outputs:
        if path == STREAM:
            if isinstance(path, TableOutput):
                continue
            raise InputError("Only tables can go to standard output. Name a file instead of '-'.")
        if is_stream(path):
            require_writable(path)
            continue
        identity = _get_file_identity(path)
        if identity in input_identities:
            raise InputError(f"{path} is an input, and would be overwritten. Choose another path.")
        if is_directory and Path(path).resolve().is_relative_to(Path(source).resolve()):
            raise InputError(f"{path} would lie among the data's files. Choose another path.")
        if identity in output_identities:
            raise InputError(f"Two outputs would be written to {path}. Give each its own path.")
        output_identities.add(identity)
        if path.suffixes and Path(path).suffix.lower() not in path.suffixes:
            suffixes = ", ".join(filter(None, path.suffixes))
            raise InputError(f"Cannot write {path}: its name must end in one of {suffixes}.")
        require_writable(path)


def _get_file_identity(path: str) -> object:
    """Return a key that is equal for all names of a file, including links and standard input."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(sys.stdin.fileno()) if path == STREAM else os.stat(path)
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))
