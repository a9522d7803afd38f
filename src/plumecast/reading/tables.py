"""Convert rows of text cells to a table: split stacked tables, and name the columns."""

import itertools
import re
from functools import partial

import pandas as pd

from plumecast._support.memory import require_memory
from plumecast.errors import InputError
from plumecast.reading.columns import make_unique_names
from plumecast.reading.escaping import unescape_formula
from plumecast.reading.header import (
    HEADER_SEARCH_ROWS,
    Row,
    combine_header_rows,
    combine_year_header,
    find_header,
    has_values,
    is_header_row,
)
from plumecast.reading.options import ParseState, format_values
from plumecast.reading.row_filters import SUMMARY
from plumecast.reading.table_selection import select_table

BYTES_PER_CELL = 100
# A larger table that is this sparse comes from a stray cell or separator.
MAX_SPARSE_CELLS = 5_000_000
MAX_CELLS_PER_VALUE = 100
MAX_TABLE_COUNT = 500
_MAX_TITLE_ROWS = 5


def require_cell_count(row_count: int, column_count: int, filled_count: int | None = None) -> None:
    """Raise if a table of this shape with `filled_count` cells is too sparse or too large."""
    cell_count = row_count * column_count
    subject = f"A table of {row_count:,} rows and {column_count:,} columns"
    if filled_count and cell_count > max(MAX_SPARSE_CELLS, MAX_CELLS_PER_VALUE * filled_count):
        raise InputError(
            f"{subject} has only {filled_count:,} cells. Delete the cells outside the data."
        )
    require_memory(BYTES_PER_CELL * cell_count, subject, "Save it as Parquet or as a plain CSV.")


def read_rows(rows: list[Row], lines: list[int], state: ParseState) -> pd.DataFrame:
    """Return the table in `rows`, indexed by `lines`, choosing among stacked tables."""
    starts = find_table_starts(rows)
    loaders = {
        str(number): partial(build_table, rows[start:end], lines[start:end])
        for number, (start, end) in enumerate(itertools.pairwise([*starts, len(rows)]), 1)
    }
    requested = state.options.sheet
    if len(loaders) > 1 and requested and requested.isdecimal() and not state.is_sheet_consumed:
        if requested not in loaders:
            raise InputError(
                f"There is no table {requested!r} for sheet= (--sheet). "
                f"The tables are {format_values(loaders)}."
            )
        return loaders[requested](state)
    return select_table(loaders, "table", state)


def find_table_starts(rows: list[Row]) -> list[int]:
    """Return 0, and the index of each empty row that separates data from a new header."""
    starts, has_data = [0], False
    first_header = next(filter(is_header_row, rows[:HEADER_SEARCH_ROWS]), None)
    for index, row in enumerate(rows):
        if any(row):
            has_data = has_data or (not is_header_row(row) and has_values(row))
        elif has_data and index + 1 < len(rows) and any(rows[index + 1]):
            following = rows[index + 1 : index + 2 + _MAX_TITLE_ROWS]
            # The same header without a title is a page break.
            if following[0] != first_header and _starts_table(following):
                starts.append(index)
                has_data = False
    if len(starts) > MAX_TABLE_COUNT:
        raise InputError(f"The file has over {MAX_TABLE_COUNT} tables. Save the data as one table.")
    return starts


def _starts_table(rows: list[Row]) -> bool:
    """Return whether `rows` are any titles, a header, and then data."""
    for row, next_row in itertools.pairwise(filter(any, rows)):
        if is_header_row(row):
            if has_values(next_row) and not is_header_row(next_row):
                return True
        elif has_values(row) and sum(map(bool, row)) > 1:
            break
    return False


def _is_summary(cell: str) -> bool:
    return re.fullmatch(SUMMARY, cell, re.IGNORECASE) is not None


def build_table(rows: list[Row], lines: list[int], state: ParseState) -> pd.DataFrame:
    """Return the rows below the header as text columns, indexed by their line numbers."""
    first = next((index for index, row in enumerate(rows) if any(row)), None)
    if first is None:
        raise InputError("The file is empty.")
    rows, lines = combine_year_header(rows[first:]), lines[first:]
    if is_header_row(rows[0]):  # The label of a total may follow its last column.
        width = len(rows[0])
        rows = [
            [row[-1]] if len(row) == width + 1 and _is_summary(row[-1]) and not row[0] else row
            for row in rows
        ]
    state.cell_count = sum(map(len, rows))
    header, start = find_header(rows)
    if header is None:
        state.notes.append("The file has no header, so its columns are numbered.")
        labels = [""] * max(map(len, filter(has_values, rows[start:HEADER_SEARCH_ROWS])), default=1)
    else:
        labels = combine_header_rows(rows, header)
    top = start if header is None else header
    if any(map(any, rows[:top])):
        state.notes.append(f"Skipped the title above line {lines[top]}.")
    require_cell_count(len(rows), len(labels), state.cell_count)

    # Space-separated text may end in a footer, such as the missing-value code.
    end = len(rows)
    if header is None and state.separator == " ":
        while end > start + 1 and not (len(rows[end - 1]) > 1 and has_values(rows[end - 1][:1])):
            end -= 1
        if any(map(any, rows[end:])):
            state.notes.append(f"Skipped the footer from line {lines[end]}.")
    notes = [
        *rows[:top],
        *rows[end:],
        *(row for row in rows[-20:] if row and row[0][:1].isalpha() and not any(row[1:])),
    ]
    state.comments += " ".join(itertools.chain(*notes))
    for row, line in zip(rows[start:end], lines[start:end], strict=True):
        # Between spaces, an empty cell would shift the cells after it.
        is_short = state.separator == " " and len(row) < len(labels)
        if (is_short or any(row[len(labels) :])) and has_values(row):
            raise InputError(
                f"Line {line} has {len(row)} fields, but the header has {len(labels)}. "
                f"Give each column one value, in quotes if it contains {state.separator!r}."
            )
    names = make_unique_names(map(unescape_formula, labels))
    cells = itertools.zip_longest(labels, *rows[start:end], fillvalue="")
    columns = {
        name: pd.array(column[1:], dtype="string[pyarrow]")
        for name, column in zip(names, cells, strict=False)
    }
    return pd.DataFrame(columns, index=pd.Index(lines[start:end], dtype="int64"))
