"""Convert a table with named columns to the long frame: unique_id, ds, y, other columns."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from plumecast._support.memory import require_memory
from plumecast.errors import InputError
from plumecast.reading import layouts, row_filters, timezones
from plumecast.reading.columns import (
    UNCACHED_FORMULA,
    UNNAMED_COLUMN,
    decode_labels,
    factorize_columns,
    factorize_text,
    find_blank_rows,
    find_column,
    is_empty,
    is_numeric,
    is_text,
    require_columns,
    sample_cells,
)
from plumecast.reading.keys import (
    build_series_ids,
    describe_similar_ids,
    find_id_columns,
    looks_like_key,
    normalize_labels,
)
from plumecast.reading.numbers import convert_numbers, looks_like_number
from plumecast.reading.options import ParseState, format_values
from plumecast.reading.sentinels import mask_sentinels
from plumecast.reading.table_selection import require_disjoint_parts
from plumecast.reading.time_columns import find_counter_column, find_time_columns
from plumecast.reading.time_parsing import parse_time

# A copy consolidates the columns. pandas warns on insertion into a frame of over 100 blocks.
MAX_UNCONSOLIDATED_COLUMNS = 95
_ROW_NUMBER_NAMES = ("no", "no.", "nr", "nr.", "#", "row")


def convert_to_long(table: pd.DataFrame, state: ParseState) -> pd.DataFrame:
    """Return the frame that `read` returns for `table`."""
    options = state.options
    table = normalize_columns(table, state)
    time = options.time
    if time is None:
        time = find_time_columns(table, [*(options.id or []), *(options.target or [])])
    require_columns(table, time, "time")
    if unpivoted := layouts.unpivot(table, time, state):
        table, times = unpivoted
        targets = ["y"]
    else:
        require_columns(table, options.target or [], "target")
        if options.time is None:
            options.time = time or find_counter_column(table, options.get_column_names())
        table, times = extract_times(table, state)
        if options.id is None:
            options.id = find_id_columns(table, times, state)
        targets = options.target or (["y"] if "y" in table.columns else [])
    keys = options.id or []
    require_columns(table, keys, "id")
    if overlap := set(keys) & set(targets):
        raise InputError(f"Column {overlap.pop()!r} cannot be both the id and the target.")
    candidates = (
        []
        if targets
        else [name for name in table.columns if name not in options.get_column_names()]
    )
    table = convert_column_types(table, state, targets, candidates)
    if not targets:
        targets = _select_numeric_series(table, candidates, state)
        # Ids name the target only if there are several, so a newer file must use the same ones.
        options.target = targets if keys else None
    if not unpivoted and len(targets) > 1:
        state.layout = "wide"
    for name in targets:
        if table[name].dtype.kind not in "iufb":
            raise InputError(f"Column {name!r} holds no numbers. Name another target= (--target).")
    values = [_to_floats(table[name]) for name in targets]
    if not unpivoted:
        values = [mask_sentinels(*pair, state) for pair in zip(values, targets, strict=True)]
    names = (options.target or targets)[:1] if unpivoted else targets
    return assemble_frame(table.drop(columns=targets), times, names, values, state)


def _to_floats(column: pd.Series) -> np.ndarray:
    """Unlike `Series.to_numpy`, this does not mark a view as read-only."""
    if column.dtype == np.float64:
        return np.asarray(column.array)
    return column.to_numpy("float64", na_value=np.nan)


def normalize_columns(table: pd.DataFrame, state: ParseState) -> pd.DataFrame:
    """Rename columns to their spelling in the options, and drop unrequested empty columns."""
    if table.empty:
        raise InputError("There are no rows of data.")
    table = _split_compound_column(table)
    requested = [*state.options.get_column_names(), "unique_id", "ds"]
    if not (state.options.target or find_column(table, "x")):  # Beside X, a Y is an axis.
        requested.append("y")
    spelling = {find_column(table, name): name for name in reversed(requested)}
    spelling = {old: new for old, new in spelling.items() if old not in (None, *requested)}
    table = table.set_axis([spelling.get(name, name) for name in table.columns], axis=1)
    if state.is_typed:
        return table
    if state.has_uncached_formulas:
        _require_cached_values(table, state)
    needed = {*state.options.get_column_names(), "ds", "y"}
    # Empty periods between filled ones are missing values.
    empty = [
        name
        for name in table.columns
        if name not in needed and not layouts.is_period_name(name) and is_empty(table[name])
    ]
    if len(empty) == table.shape[1]:
        raise InputError("There are no rows of data.")
    if named := [name for name in empty if not UNNAMED_COLUMN.fullmatch(name)]:
        state.notes.append(f"Skipped the empty columns {format_values(named)}.")
    return table.drop(columns=empty)


def _split_compound_column(table: pd.DataFrame) -> pd.DataFrame:
    """Split a first column such as "unit,geo\\time", whose cells hold comma-separated labels."""
    name = table.columns[0]
    if not (match := re.fullmatch(r"(\w+(?:,\w+)*)\\\w+", name)) or not is_text(table[name]):
        return table
    names = match[1].split(",")
    labels = table[name].astype("string").str.split(",", n=len(names) - 1, expand=True)
    if labels.shape[1] != len(set(names) - set(table.columns)) or labels.shape[1] != len(names):
        return table
    return pd.concat([labels.set_axis(names, axis=1), table.drop(columns=name)], axis=1)


def _require_cached_values(table: pd.DataFrame, state: ParseState) -> None:
    """Raise if a column that may be used has a formula that was never calculated."""
    options = state.options
    for index, (name, column) in enumerate(table.items()):
        is_used = index == 0 or not options.target or name in options.get_column_names()
        if is_used and (rows := column.isin([UNCACHED_FORMULA]).to_numpy()).any():
            raise InputError(
                f"{state.format_location(column, rows)}: the formula has no cached value. "
                "Open the workbook in a spreadsheet program and save it, which calculates it."
            )


def extract_times(table: pd.DataFrame, state: ParseState) -> tuple[pd.DataFrame, pd.Series]:
    """Return the data rows without their time columns, and the parsed times."""
    options = state.options
    if not options.time:
        cells = [sample_cells(table[name]) for name in table if is_text(table[name])]
        if options.id or any(
            2 * sum(map(looks_like_number, column_cells)) < len(column_cells)
            for column_cells in cells
        ):
            raise InputError(
                f"None of the columns {format_values(table.columns)} reads as a time. "
                "Name it with time= (--time)."
            )
        state.notes.append("There is no time column, so the rows are numbered from 0.")
        if not state.is_typed:
            filled = ~np.all([find_blank_rows(table[name]) for name in table], axis=0)
            table = table.iloc[: len(table) - filled[::-1].argmax()]
        return table, pd.Series(np.arange(len(table)), index=table.index)
    if overlap := set(options.time) & {*(options.id or []), *(options.target or [])}:
        raise InputError(f"Column {overlap.pop()!r} cannot be both the time and the id or target.")
    table = row_filters.fill_merged_times(table, options.time)
    table = row_filters.drop_rows_without_time(table, options.time[0], state)
    table = row_filters.drop_summary_periods(table, options.time, state)
    times = parse_time(table, options.time, state)
    # A part of the time, such as the hour, may also be requested in `keep`.
    used = [name for name in options.time if name not in (options.keep or [])]
    if len(used) < len(options.time):
        times = times.copy()  # It may be a view of the kept column.
    return row_filters.fill_merged_labels(table.drop(columns=used), times, state), times


def convert_column_types(
    table: pd.DataFrame, state: ParseState, targets: list[str], candidates: list[str]
) -> pd.DataFrame:
    """Parse the numeric columns, and convert id columns and all others to text."""
    options = state.options
    keys = options.id or []
    columns = {name: table[name] for name in table.columns}

    def get_series_codes() -> np.ndarray:
        if not keys:
            return np.zeros(len(table), np.int8)
        return factorize_columns([table[name] for name in keys])[0]

    numbers = convert_numbers(
        table.drop(columns=keys), state, targets, candidates, get_series_codes
    )
    for name, column in columns.items():
        compact = state.compact and name not in (options.keep or [])
        if name in numbers:
            columns[name] = numbers[name]
        elif name != "unique_id" and is_text(column) and not state.is_typed:
            codes, texts = factorize_text(column)
            absent = () if name in keys else options.missing or ()
            texts = texts if name in keys else normalize_labels(texts, state)
            labels = ["" if text in absent else text for text in texts.to_pylist()]
            columns[name] = decode_labels(codes, labels, table.index, compact)
        elif compact and pd.api.types.infer_dtype(column) == "string":
            columns[name] = column.astype("category")
    return pd.DataFrame(columns, index=table.index, copy=False)


def _select_numeric_series(
    table: pd.DataFrame, candidates: list[str], state: ParseState
) -> list[str]:
    numeric = [name for name in candidates if is_numeric(table[name])]
    for name in [
        name
        for name in numeric
        if UNNAMED_COLUMN.fullmatch(name)
        or looks_like_key(name)
        or name.lower() in _ROW_NUMBER_NAMES
    ]:
        steps = np.diff(table[name].to_numpy(float, na_value=np.nan))
        counts = len(steps) and (steps > 0).all() and np.median(steps) == 1
        if len(numeric) > 1 and (counts or (looks_like_key(name) and not steps.any())):
            numeric.remove(name)
            state.notes.append(f"Column {name!r} labels the rows and is not a series.")
    if not numeric:
        columns = [*(state.options.time or []), *table.columns]
        raise InputError(
            f"There is no column of numbers to forecast among {format_values(columns)}. "
            "Name it with target= (--target)."
        )
    if text := [name for name in candidates if is_text(table[name])]:
        state.notes.append(f"These columns hold text and are not series: {format_values(text)}.")
    return numeric


def assemble_frame(
    table: pd.DataFrame,
    times: pd.Series | None,
    targets: list[str],
    values: list[np.ndarray],
    state: ParseState,
) -> pd.DataFrame:
    """Stack the targets, repeating the other columns for each. `values` may be empty."""
    keys = state.options.id or []
    codes, ids, is_verbatim = np.zeros(len(table), np.int8), pa.array([""]), False
    if keys:
        codes, ids, is_verbatim = build_series_ids(table, keys, state)
        if message := describe_similar_ids(ids):
            state.warn(message)
    rest = table.drop(columns=[name for name in keys if name == "unique_id"])
    for name in ("unique_id", "ds", "y"):
        if name in rest.columns:
            state.notes.append(f"Column {name!r} is renamed '{name}_original'.")
            rest = rest.rename(columns={name: f"{name}_original"})
    columns = {name: rest[name].array for name in rest.columns}
    labels = ids.to_pylist()
    if not (text := "".join(labels)).isascii() or re.search("['=]", text):
        for name in set(keys) & set(columns):  # Spell the key columns as the ids do.
            if is_text(rest[name]):
                key_codes, texts = factorize_text(rest[name])
                texts = normalize_labels(texts, state)
                columns[name] = decode_labels(key_codes, texts, rest.index, state.compact).array
    if times is not None:
        cells = values or [table[name].to_numpy() for name in table.columns if name not in keys]
        filled = np.any([pd.notna(column) for column in cells], axis=0)
        if state.part_names:
            require_disjoint_parts(table.index[filled], codes[filled], times[filled], state)
        times = timezones.localize_times(times, codes, filled, state)
        columns = {"ds": times.array, **columns}
        if not (valid := times.notna().to_numpy()).all():
            codes, values = codes[valid], [column[valid] for column in values]
            columns = {name: column[valid] for name, column in columns.items()}
    labels = labels if keys else targets
    if len(targets) > 1:
        require_memory(
            8 * len(codes) * len(targets) * (len(columns) + 3),
            f"Repeating {len(columns):,} columns for each of {len(targets):,} series",
            "Pass fewer columns in target= (--target).",
        )
        rows = np.tile(np.arange(len(codes)), len(targets))
        columns = {name: column.take(rows) for name, column in columns.items()}
        starts: np.ndarray = np.arange(len(targets)) * len(ids)
        codes = np.add.outer(starts, codes).ravel()
        if keys:
            labels = [f"{label}/{target}" for target in targets for label in labels]
    index = pd.RangeIndex(len(codes))
    frame = pd.DataFrame(
        columns,
        index=index,
        copy=not state.owns_arrays or len(columns) > MAX_UNCONSOLIDATED_COLUMNS,
    )
    if values:
        y = values[0] if len(values) == 1 else np.concatenate(values)
        is_owned = (state.owns_arrays or len(values) > 1) and y.flags.writeable
        frame.insert(1, "y", pd.Series(y, index, copy=not is_owned))
    is_reusable = is_verbatim and not state.compact and len(targets) < 2
    if is_reusable and table[keys[0]].dtype == "str" and len(table) == len(index):
        frame.insert(0, "unique_id", table[keys[0]].array)  # Decoding would copy every text.
    elif labels:
        frame.insert(0, "unique_id", decode_labels(codes, labels, index, state.compact))
    frame.attrs["plumecast"] = state.to_metadata()
    return frame
