"""The public functions of the reader."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from plumecast._support.user_warnings import warn_user
from plumecast.errors import InputError
from plumecast.reading import long_format, sources
from plumecast.reading.columns import find_column, require_columns
from plumecast.reading.keys import find_id_columns
from plumecast.reading.options import ParseState, ReadOptions, format_values
from plumecast.reading.sources import Source
from plumecast.reading.time_columns import find_time_columns

Names = str | Sequence[str] | None


def read(
    source: Source,
    *,
    time: Names = None,
    id: Names = None,
    target: Names = None,
    tz: str | None = None,
    keep: Names = None,
    dayfirst: bool | None = None,
    time_unit: str | None = None,
    decimal: str | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a file of time series into a long frame: `unique_id`, `ds`, `y`, then other columns.

    Parameters
    ----------
    source
        A path, an open file, or "-" for standard input: delimited text (possibly compressed),
        Parquet, Arrow, HTML or a workbook. Or a pandas, Polars or Arrow frame.
    time, id, target
        A column or several. Inferred from the content by default. With no target and no column
        `y`, every numeric column is a series. `id=[]` says that there is no id.
    tz
        The zone of local times, or the zone to show times with offsets in.
    keep
        Columns that are not series, and stay beside every series.
    dayfirst, decimal
        How to read 01/02/2024 and 1,234 where the column itself does not tell.
    time_unit
        What numeric times are: "step", "year", "digits" (20240131), "excel", or Unix time in
        "s", "ms", "us" or "ns".
    missing
        Values that mark a missing value, such as -200. Any value, such as "none", turns off the
        detection of codes like -999.
    sheet
        A workbook's sheet, an archive's file, or the number of one of several stacked tables.
        By default those that hold the time series, concatenated if they have one layout.
    encoding
        The encoding of text that is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    DataFrame
        Its `attrs["plumecast"]` holds the `layout`, `notes` on what was inferred, and the
        `options` that read a newer file of the same form in the same way.
    """
    options = ReadOptions.from_arguments(
        time=time,
        id=id,
        target=target,
        tz=tz,
        keep=keep,
        dayfirst=dayfirst,
        time_unit=time_unit,
        decimal=decimal,
        missing=missing,
        sheet=sheet,
        encoding=encoding,
    )
    return _read_source(source, ParseState(options))


def read_compactly(source: Source, **options: Any) -> pd.DataFrame:
    """Like `read`, with ids and other labels as categoricals, which use less memory."""
    return _read_source(source, ParseState(ReadOptions.from_arguments(**options), compact=True))


def _read_source(source: Source, state: ParseState) -> pd.DataFrame:
    frame = long_format.convert_to_long(sources.load_table(source, state), state)
    # Arrow would keep its scratch memory, which NumPy cannot use.
    pa.default_memory_pool().release_unused()
    _emit_warnings(state)
    return frame


def _emit_warnings(state: ParseState) -> None:
    """The command line, which reads compactly, prints all notes instead."""
    for message in [] if state.compact else dict.fromkeys(state.warnings):
        warn_user(message)


def from_frame(frame: Any, **options: Any) -> pd.DataFrame:
    """Like `read`, for a pandas frame or Series, or a Polars or Arrow frame, which is unchanged."""
    state = ParseState(ReadOptions.from_arguments(**options))
    result = long_format.convert_to_long(sources.convert_to_table(frame, state), state)
    _emit_warnings(state)
    return result


def read_columns(
    source: Any, *, like: Mapping[str, Any] | None = None, **options: Any
) -> pd.DataFrame:
    """Read a file or frame that has no target, such as weather or planned prices.

    The result has `unique_id` if the source has an id, `ds` if it has a time, then the other
    columns. `like` takes the main file's `attrs["plumecast"]["options"]`, which apply as far as
    they fit, so that ids and times come out alike. `options` are those of `read`, and override it.
    """
    main = ReadOptions.from_arguments(**(like or {}))
    state = ParseState(ReadOptions.from_arguments(**options))
    resolved = state.options
    for name in ("tz", "dayfirst", "decimal", "missing", "keep"):
        if getattr(resolved, name) is None:
            setattr(resolved, name, getattr(main, name))
    inherits_id = resolved.id is None
    if inherits_id:  # So that a large file's keys are loaded as text.
        resolved.id = main.id
    table = sources.load_table(source, state)
    if inherits_id:
        resolved.id = [name for name in main.id or [] if find_column(table, name)] or None
    if resolved.time is None and main.time and all(find_column(table, name) for name in main.time):
        resolved.time, resolved.time_unit = (
            main.time,
            resolved.time_unit or main.time_unit,
        )
    table = long_format.normalize_columns(table, state)
    if resolved.time is None:
        resolved.time = find_time_columns(table, resolved.id or [])
    require_columns(table, resolved.time, "time")
    times = None
    if resolved.time:
        table, times = long_format.extract_times(table, state)
    if resolved.id is None:
        # The members of an ensemble are several futures of one series.
        resolved.id = [name for name in find_id_columns(table, times, state) if name != "member"]
    require_columns(table, resolved.id, "id")
    if times is None and not resolved.id:
        raise InputError(
            f"None of the columns {format_values(table.columns)} reads as a time or an id. "
            "Give the file the main file's time or id column."
        )
    targets = main.target or []
    dropped = {"y", *targets} - set(resolved.keep or [])
    table = table.drop(columns=[name for name in table.columns if name in dropped])
    table = long_format.convert_column_types(table, state, [], [])
    # With several targets the main file's ids end in a target's name, so these must too.
    id_suffixes = targets if len(targets) > 1 and resolved.id and resolved.id == main.id else []
    frame = long_format.assemble_frame(table, times, id_suffixes, [], state)
    _emit_warnings(state)
    return frame
