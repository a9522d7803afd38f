"""Parse delimited text: with Arrow if it is large and regular, otherwise row by row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from plumecast._support.memory import require_memory
from plumecast.errors import InputError
from plumecast.reading.columns import normalize_name
from plumecast.reading.fixed_width import split_at_spaces
from plumecast.reading.header import (
    HEADER_SEARCH_ROWS,
    Row,
    find_separator,
    has_values,
    is_header_row,
)
from plumecast.reading.keys import looks_like_key
from plumecast.reading.numbers import NumberColumn
from plumecast.reading.options import ParseState
from plumecast.reading.tables import BYTES_PER_CELL, build_table, find_table_starts, read_rows
from plumecast.reading.time_columns import get_time_role

HEAD_BYTES = 1 << 18
BLOCK_BYTES = 1 << 24
# Each thread parses whole blocks, so a few large ones would leave cores idle.
MIN_BLOCK_COUNT = 16
_UNICODE_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be")
# A point that cannot be a thousands mark
_DECIMAL_POINT = re.compile(r"\d\.(?!\d{3}\b)|\d{4}\.|\b0\.")
_TEXT = pa.dictionary(pa.int32(), pa.string())
# Arrow's other defaults, such as "-1.#IND", start like numbers and slow their parsing by a tenth.
_NULL_VALUES = ["", "#N/A", "#NA", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan"]


def read_delimited(file: pa.NativeFile, state: ParseState) -> pd.DataFrame:
    table = _read_with_arrow(file, state) if file.size() > HEAD_BYTES else None
    if table is not None:
        return table
    data = file.read_at(file.size(), 0)
    cell_count = max(map(data.count, (b",", b";", b"\t", b"|"))) + 2 * data.count(b"\n")
    require_memory(
        BYTES_PER_CELL * cell_count,
        "Parsing this irregular text row by row",
        "Save it as UTF-8 CSV with nothing below the table, or as Parquet.",
    )
    return read_rows(*_split_rows(_split_lines(data, state), state), state)


def decode_text(data: bytes, state: ParseState) -> str:
    if not data or (data.isascii() and not state.options.encoding):
        return data.decode()
    from bs4.dammit import UnicodeDammit

    encodings = [state.options.encoding or "utf-8", "windows-1252", "iso-8859-1"]
    decoded = UnicodeDammit(data, user_encodings=encodings)
    if decoded.original_encoding not in (state.options.encoding, *_UNICODE_ENCODINGS):
        (state.warn if state.options.encoding else state.notes.append)(
            f"Decoded the text as {decoded.original_encoding}. "
            "Pass encoding= (--encoding) for another encoding."
        )
    return decoded.unicode_markup or ""


def _split_lines(data: bytes, state: ParseState) -> list[str]:
    text = decode_text(data, state).rstrip("\0\x1a")
    if 10 * text[:4096].count("\0") > len(text[:4096]):
        raise InputError(
            "The file is neither text nor a supported binary format. If it is text, pass "
            "encoding= (--encoding), such as 'utf-16-le'."
        )
    return io.StringIO(text, newline=None).readlines()


def _remove_comments(lines: list[str]) -> tuple[list[str], dict[int, str]]:
    """Blank the comment lines. Also return their text, by line index."""
    indices = [index for index, line in enumerate(lines) if line[0] in "#%"]
    comments: dict[int, str] = {}
    for index in indices:
        line = lines[index]
        cells = re.split(r"[,;\t|]", line.strip())
        # In "#,date,y", "% change,2,3" and "#1,2024-01-31,5", the first cell is data.
        if len(cells) > 1 and (len(cells[0]) == 1 or has_values([c.strip() for c in cells[1:40]])):
            if not (line.startswith("# ") and index == len(comments)) and any(cells[1:]):
                continue
        elif line[0] == "%" and index > len(comments) + 1:
            continue
        comments[index] = line
    if comments:
        lines = ["\n" if index in comments else line for index, line in enumerate(lines)]
    return lines, comments


def _restore_commented_header(lines: list[str], comments: dict[int, str], separator: str) -> None:
    """Uncomment the line that names the columns, if the first uncommented line is data."""

    def split_line(line: str) -> Row:
        if separator == " ":
            return line.split()
        return [
            cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator), [])
        ]

    indices = [index for index, line in enumerate(lines[:5000]) if line.strip()][:20]
    if (
        not indices
        or is_header_row(first := split_line(lines[indices[0]]))
        or not has_values(first)
    ):
        return
    width = Counter(len(split_line(lines[index])) for index in indices).most_common(1)[0][0]
    texts = {i: re.sub(r"^[#%]+", lambda m: " " * len(m[0]), text) for i, text in comments.items()}
    headers = {
        index: row
        for index in range(max(indices[0] - 4, 0), indices[0])
        if index in texts and len(row := split_line(texts[index])) == width and is_header_row(row)
    }
    named = [index for index, row in headers.items() if any(map(get_time_role, row))]
    for index in (named or [index for index in headers if index == indices[0] - 1])[:1]:
        lines[index] = texts[index]


def _split_rows(lines: list[str], state: ParseState) -> tuple[list[Row], list[int]]:
    """Return the rows, and the number of the line on which each starts."""
    original, (lines, comments) = lines, _remove_comments(lines)
    if not any(line.strip() for line in lines):
        raise InputError("The file is empty." if not comments else "There are no rows of data.")
    state.separator = find_separator(lines)
    starts = [1]
    try:
        if comments:
            state.comments += "".join(comments.values())
            _restore_commented_header(lines, comments, state.separator)
        if state.separator == " ":
            return split_at_spaces(lines, state), list(range(1, len(lines) + 1))
        rows: list[Row] = []

        def iter_lines() -> Iterator[str]:
            for index, line in enumerate(lines):  # Within a quoted cell, nothing is a comment.
                yield line if index + 1 == starts[-1] else original[index]

        reader = csv.reader(
            iter_lines(), delimiter=state.separator, skipinitialspace=True, strict=True
        )
        for row in reader:
            rows.append([cell.strip() for cell in row])
            starts.append(reader.line_num + 1)
    except csv.Error as error:
        raise InputError(
            f"Line {starts[-1]} is not valid CSV ({error}). Check its quotes."
        ) from None
    return rows, starts[:-1]


def _read_with_arrow(file: pa.NativeFile, state: ParseState) -> pd.DataFrame | None:
    """Parse a file in the format of its first rows. Returns None if the rest is irregular."""
    head_state = replace(state, notes=[], warnings=[], comments="")
    head = file.read_at(min(BLOCK_BYTES, file.size()), 0)
    head = head[: head.rfind(b"\n", 0, max(HEAD_BYTES, 3 * head.find(b"\n"))) + 1]
    try:
        lines = _split_lines(head, head_state)[:HEADER_SEARCH_ROWS]
        rows, line_numbers = _split_rows(lines, head_state)
        start = find_table_starts(rows)[-1]
        # Up to a few rows of parameters may precede the table.
        top = build_table(rows[start:], line_numbers[start:], head_state) if start < 10 else None
    except InputError:
        return None
    # Arrow supports neither UTF-16 nor spaces before a quote, and accepts an unclosed quote.
    if top is None or top.empty or head_state.separator == " ":
        return None
    if b"\0" in head or (b'"' in head and re.search(rb'[,;\t|] +"', head)):
        return None
    quote_count = _count_quotes(file)
    if quote_count % 2:
        return None
    require_memory(2 * file.size(), "The table", "Convert it to partitioned Parquet.")
    block_bytes = min(BLOCK_BYTES, max(4 * len(head), file.size() // MIN_BLOCK_COUNT))

    def parse_file(column_types: dict[str, pa.DataType]) -> pa.Table | None:
        try:
            return pyarrow.csv.read_csv(
                file.get_stream(0, file.size()),
                pyarrow.csv.ReadOptions(
                    column_names=list(column_types),
                    skip_rows=top.index[0] - 1,
                    block_size=block_bytes,
                    encoding=state.options.encoding or "utf8",
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=head_state.separator,
                    ignore_empty_lines=False,
                    newlines_in_values=quote_count > 0,
                ),
                pyarrow.csv.ConvertOptions(column_types=column_types, null_values=_NULL_VALUES),
            )
        except pa.ArrowInvalid:
            return None

    types = {name: _infer_arrow_type(top[name], head_state) for name in top.columns}
    text_columns = [top[name] for name in types if types[name] == _TEXT]
    if any(NumberColumn.from_column(cells, []).infer_decimal() == "," for cells in text_columns):
        types = dict.fromkeys(types, _TEXT)
    floats = [name for name in types if types[name] == pa.float64()]
    undecided = [name for name in floats if not _DECIMAL_POINT.search(" ".join(top[name].tolist()))]
    has_decimal_point = len(undecided) < len(floats)
    has_arrow_ids = not state.compact and pd.Series([""]).dtype == "str"  # Not in pandas 2
    if "unique_id" in types and has_arrow_ids and set(types.values()) != {_TEXT}:
        types["unique_id"] = pa.large_string()  # The result's type, which then needs no decoding
    table = parse_file(types)
    suspects = [] if has_decimal_point or state.options.decimal else undecided
    if table and (grouped := [n for n in suspects if _may_have_thousands_points(table[n])]):
        table = parse_file(types | dict.fromkeys(grouped, _TEXT))
    if table is None and set(types.values()) != {_TEXT}:
        table, has_decimal_point = parse_file(dict.fromkeys(types, _TEXT)), False
    if table is None or _may_have_stacked_tables(table):
        return None
    state.merge(head_state)
    if has_decimal_point:
        state.options.decimal = state.options.decimal or "."
    # A single chunk is converted without a copy and is read-only; several give a new array.
    state.owns_arrays = table.column(0).num_chunks > 1
    frame = table.to_pandas(split_blocks=True, self_destruct=True)
    frame.index += top.index[0]
    return frame


def _count_quotes(file: pa.NativeFile) -> int:
    blocks = iter(partial(file.get_stream(0, file.size()).read, HEAD_BYTES), b"")
    # A search is many times faster than a count.
    return sum(block.count(b'"') for block in blocks if b'"' in block)


def _infer_arrow_type(top: pd.Series, state: ParseState) -> pa.DataType:
    """Return the type of a column that starts with `top`: ISO times, plain numbers or text."""
    options, name = state.options, str(top.name)
    if looks_like_key(name) or normalize_name(name) in map(normalize_name, options.id or []):
        return _TEXT
    cells = " ".join(top.tolist()).strip()
    if re.fullmatch(r"(\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?( +|$))+", cells):
        return pa.timestamp("us")
    if re.search(r"[^-+.\deE ]|(^| )0\d|\d-\d|\.\d+\.", cells):
        return _TEXT
    is_ambiguous = state.separator == ";" or options.decimal == ","
    return _TEXT if is_ambiguous and not _DECIMAL_POINT.search(cells) else pa.float64()


def _may_have_thousands_points(column: pa.ChunkedArray) -> bool:
    """Return whether the parsed values could have been written as 950 and 1.020."""
    has_fraction = False
    for chunk in column.chunks:
        values = chunk.to_numpy(zero_copy_only=False)
        fractions = values[np.trunc(values) < values]
        if len(fractions) and (abs(fractions).min() < 1 or abs(fractions).max() >= 1000):
            return False
        has_fraction |= len(fractions) > 0
    return has_fraction and bool(pc.any(pc.equal(pc.trunc(column), column)).as_py())


def _may_have_stacked_tables(table: pa.Table) -> bool:
    """Return whether an empty line occurs inside a table whose columns are all text."""
    if any(column.type != _TEXT for column in table.columns):
        return False  # A second header would have failed to convert.
    is_empty = None
    for column in table.columns:
        if not any(pc.index(chunk.dictionary, "").as_py() >= 0 for chunk in column.chunks):
            return False
        is_blank = pc.equal(column.cast(pa.string()), "").to_numpy()
        is_empty = is_blank if is_empty is None else is_empty & is_blank
    return is_empty is not None and bool((is_empty[:-1] & ~is_empty[1:]).any())
