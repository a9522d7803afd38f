"""Split space-separated text, using character positions for rows with too few or too many cells."""

import re
from collections import Counter

import numpy as np

from plumecast.reading.header import HEADER_SEARCH_ROWS, Row, classify_cell, has_values
from plumecast.reading.options import ParseState

_TOKEN = re.compile(r'"[^"]*"|\S+')
_TIMESTAMP = re.compile(r"^( *[\d./-]{8,10}) (?=\d\d?:\d\d)")


def split_at_spaces(lines: list[str], state: ParseState) -> list[Row]:
    """Return one row per line. A row that fits no column layout keeps its own cell count."""
    lines = _join_timestamps(lines)
    rows = [[token.strip('"') for token in _TOKEN.findall(line)] for line in lines]
    data = [index for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]) if _is_data_row(row)]
    if not data:
        return rows
    counts = Counter(len(rows[index]) for index in data)
    width = max(counts, key=lambda count: (counts[count], count))
    start = next(index for index in data if 2 * len(rows[index]) > width)
    above = [index for index in range(max(start - 3, 0), start) if not has_values(rows[index])]
    width = next((len(rows[index]) for index in above if len(rows[index]) in counts), width)
    irregular = [i for i in range(start, len(rows)) if len(rows[i]) != width and rows[i]]
    if not irregular and all(len(rows[index]) in (0, width) for index in above[-2:]):
        return rows
    spans = _find_column_spans([lines[index] for index in data if len(rows[index]) == width])

    remarks = []
    for index in irregular:
        row = rows[index]
        if not _is_data_row(row):
            rows[index] = [" ".join(row)]
        elif len(row) > width and has_values(row[:width][-3:] + row[:1]) and _is_remark(row, width):
            remarks.append((index, " ".join(row[width:])))
            rows[index] = row[:width]
        elif len(row) > 1:
            rows[index] = _align_tokens(lines[index], spans) or row
    if not any(len(rows[index]) == width for index in above):
        for index in above[-1:]:
            aligned = _align_tokens(lines[index], spans)
            rows[index] = aligned if aligned and all(aligned[1:]) else rows[index]
    if remarks:
        state.notes.append(
            f"Ignored remarks after the last column on {len(remarks):,} lines, such as "
            f"{remarks[0][1][:60]!r} on line {remarks[0][0] + 1}."
        )
    return rows


def _join_timestamps(lines: list[str]) -> list[str]:
    """Make one token of a leading date and time if the header has only one name for both."""
    first = next(
        (i for i, line in enumerate(lines[:HEADER_SEARCH_ROWS]) if _TIMESTAMP.match(line)), 0
    )
    if not first or len(lines[first - 1].split()) != len(lines[first].split()) - 1:
        return lines
    return [_TIMESTAMP.sub(r"\1T", line) for line in lines]


def _is_data_row(row: Row) -> bool:
    """Return whether `row` has values, and is not a sentence that mentions a number."""
    kinds = [classify_cell(cell) for cell in row[:6]]
    return has_values(row[:6]) and (kinds[0] != "text" or 2 * kinds.count("text") <= len(kinds))


def _is_remark(row: Row, width: int) -> bool:
    return classify_cell(row[width]) == "text" and classify_cell(row[width - 1]) != "text"


def _find_column_spans(lines: list[str]) -> np.ndarray | None:
    """Return each column's first and last character index, or None if the columns overlap."""
    spans = np.array([[match.span() for match in _TOKEN.finditer(line)] for line in lines])
    starts, ends = spans[..., 0].min(axis=0), spans[..., 1].max(axis=0)
    # Single spaces between cells of equal length line up by chance.
    is_padded = (spans[:, 1:, 0] - spans[:, :-1, 1] > 1).any()
    return np.stack([starts, ends]) if is_padded and (starts[1:] >= ends[:-1]).all() else None


def _align_tokens(line: str, spans: np.ndarray | None) -> Row | None:
    """Assign each token to the column that it overlaps most, or return None if one fits none."""
    if spans is None:
        return None
    row = [""] * spans.shape[1]
    for match in _TOKEN.finditer(line):
        overlaps = np.minimum(spans[1], match.end()) - np.maximum(spans[0], match.start())
        index, is_text = int(overlaps.argmax()), classify_cell(match[0]) == "text"
        if not is_text and (row[index] or (overlaps > 0).sum() != 1):
            return None
        row[index] = f"{row[index]} {match[0].strip('"')}".strip()
    return row
