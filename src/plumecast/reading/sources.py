"""Detect a source's format from its content, and load it as a table with named columns."""

import lzma
import os
import re
import struct
import sys
import tarfile
import zipfile
import zlib
from compression import zstd
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import python_calamine

from plumecast.errors import InputError
from plumecast.reading import archives
from plumecast.reading.columns import make_unique_names, normalize_name
from plumecast.reading.delimited import read_delimited
from plumecast.reading.html_tables import read_html
from plumecast.reading.options import ParseState, format_values
from plumecast.reading.table_selection import select_table
from plumecast.reading.time_columns import get_time_role
from plumecast.reading.workbooks import read_workbook


class ArrowStream(Protocol):
    """A Polars or Arrow frame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Source = str | os.PathLike[str] | IO[bytes] | IO[str] | pd.DataFrame | pd.Series | ArrowStream

MAX_NESTING_DEPTH = 3
MIN_RELEASED_ROWS = 1_000_000
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    zipfile.BadZipFile,
    RuntimeError,  # An encrypted archive, or an unknown compression method
    pa.ArrowException,
    python_calamine.CalamineError,
)


def load_table(source: Any, state: ParseState) -> pd.DataFrame:
    """Load a path, an open file, "-" for standard input, or a frame."""
    if isinstance(source, pd.DataFrame | pd.Series) or hasattr(source, "__arrow_c_stream__"):
        return convert_to_table(source, state)
    try:
        with _open_source(source) as file:
            return _read_file(file, state, file.size())
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
        name = source if isinstance(source, str | os.PathLike) else "the file"
        raise InputError(f"Cannot read {name}: {' '.join(reason.split())}.") from error


def _open_source(source: Any) -> pa.NativeFile:
    """Open a regular file for random access. Other sources can be read once, so buffer them."""
    if isinstance(source, str) and source == "-":
        return pa.BufferReader(sys.stdin.buffer.read())
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        on_disk = path.is_file() and os.access(path, os.R_OK)
        return pa.OSFile(os.fsencode(path)) if on_disk else pa.BufferReader(path.read_bytes())
    if not hasattr(source, "read"):
        raise InputError(f"Expected a path, an open file or a frame: got {type(source).__name__}.")
    content = source.read()
    return pa.BufferReader(content.encode() if isinstance(content, str) else content)


def _read_file(
    file: pa.NativeFile, state: ParseState, source_size: int, depth: int = 0
) -> pd.DataFrame:
    """`source_size` is the size of the outermost file, which is `depth` containers away."""
    if depth > MAX_NESTING_DEPTH:
        raise InputError(f"Archives are nested more than {MAX_NESTING_DEPTH} deep. Extract them.")
    head = file.read_at(min(1024, file.size()), 0)
    read_all = partial(file.read_at, file.size(), 0)
    if head.startswith(archives.COMPRESSION_MAGICS):
        content = pa.BufferReader(archives.decompress(read_all(), source_size))
        return _read_file(content, state, source_size, depth + 1)
    if head.startswith(_OLE_MAGIC):
        return read_workbook(read_all(), None, state)
    if head.startswith(_ZIP_MAGICS):
        archive = archives.open_zip(data := read_all(), source_size)
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return read_workbook(data, archive, state)
        return _read_archive(data, state, source_size, depth)
    if head[257:263] in (b"ustar\0", b"ustar "):
        return _read_archive(read_all(), state, source_size, depth)
    if head.startswith(b"PAR1"):
        return _convert_arrow_table(_read_parquet(file, state), state)
    if head.startswith(b"ARROW1"):
        return _convert_arrow_table(pyarrow.feather.read_table(file), state)
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"(?i)<(\?xml|!doctype|html|head|meta|body|style|div|table)\b", start):
        return read_html(read_all(), state)
    if re.match(rb'%PDF|(\[\s*)?\{\s*"|\[\s*\[', start):
        raise InputError("JSON and PDF are not supported. Export the table as CSV.")
    return read_delimited(file, state)


def _read_archive(data: bytes, state: ParseState, source_size: int, depth: int) -> pd.DataFrame:
    members = archives.list_members(data, source_size)
    if not members:
        raise InputError("The archive is empty.")
    requested = normalize_name(state.options.sheet or "")
    names = [
        name
        for name in members
        if requested in map(normalize_name, (name, (path := PurePosixPath(name)).name, path.stem))
    ]
    has_workbook = any(re.search(r"(?i)\.(xls.?|ods)$", name) for name in members)
    if state.options.sheet and not (names or has_workbook) and len(members) > 1:
        raise InputError(
            f"There is no file {state.options.sheet!r} for sheet= (--sheet). "
            f"The archive has {format_values(members)}."
        )
    state.is_sheet_consumed |= bool(names)
    names = names or [name for name in members if not archives.is_auxiliary_file(name)]

    def read_member(name: str, member_state: ParseState) -> pd.DataFrame:
        content = pa.BufferReader(archives.read_stream(members[name](), lambda: source_size))
        return _read_file(content, member_state, source_size, depth + 1)

    loaders = {name: partial(read_member, name) for name in names or members}
    return select_table(loaders, "file", state)


def _read_parquet(file: pa.NativeFile, state: ParseState) -> pa.Table:
    """If `state.compact`, label columns stay dictionary-encoded."""
    kept = {normalize_name(name) for name in state.options.keep or []}
    labels = [
        field.name
        for field in pyarrow.parquet.read_schema(file)
        if field.type in (pa.string(), pa.large_string()) and normalize_name(field.name) not in kept
    ]
    dictionary_columns = labels if state.compact else None
    return pyarrow.parquet.ParquetFile(file, read_dictionary=dictionary_columns).read()


def _convert_arrow_table(table: pa.Table, state: ParseState) -> pd.DataFrame:
    """Replace Arrow's read-only columns by copies, one at a time to limit the peak memory."""
    row_count, columns = len(table), dict(convert_to_table(_to_pandas(table), state).items())
    for name in filter(lambda name: not _is_writable(columns[name]), columns):
        if row_count > MIN_RELEASED_ROWS:
            pa.default_memory_pool().release_unused()  # NumPy cannot reuse that memory.
        columns[name] = columns[name].copy()
    state.owns_arrays = True
    return pd.DataFrame(columns, copy=False)


def _is_writable(column: pd.Series) -> bool:
    return isinstance(column.dtype, np.dtype) and np.asarray(column.array).flags.writeable


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    """Convert `table`, which is unusable afterwards."""
    table.validate(full=True)
    try:
        return table.to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise pa.ArrowInvalid(f"invalid pandas metadata: {error}") from error


def convert_to_table(frame: Any, state: ParseState) -> pd.DataFrame:
    """Return a shallow copy of `frame`, with any non-positional index among its columns."""
    state.is_typed = True
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("y" if frame.name is None else frame.name)
    elif not isinstance(frame, pd.DataFrame):
        if not hasattr(frame, "__arrow_c_stream__"):
            raise InputError(
                f"Expected a pandas, Polars or Arrow frame, not a {type(frame).__name__}."
            )
        frame = pa.table(frame).to_pandas(date_as_object=False, split_blocks=True)
    rows = pd.RangeIndex(len(frame))
    named_columns = []
    has_time = any(
        get_time_role(str(name)) in ("date", "year", "time", "step") for name in frame.columns
    )
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_positional = name is None and values.dtype.kind in "iu" and frame.index.nlevels == 1
        if name not in frame.columns and not (is_positional and (has_time or values.equals(rows))):
            is_temporal = values.dtype.kind == "M" or isinstance(values, pd.PeriodIndex)
            default = "ds" if is_temporal and "ds" not in frame.columns else ""
            named_columns.append((default if name is None else name, values.to_series()))
    named_columns += frame.items()
    names = make_unique_names(label for label, _ in named_columns)
    columns = (_normalize_dtype(column).set_axis(rows) for _, column in named_columns)
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index=rows, copy=False)


def _normalize_dtype(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column.array).to_pandas(date_as_object=False)
    if column.dtype != object:
        return column
    content = pd.api.types.infer_dtype(column)
    if content in ("decimal", "integer", "floating", "mixed-integer-float"):
        return pd.to_numeric(column)
    return column.map(str, na_action="ignore") if "mixed" in content else column.infer_objects()
