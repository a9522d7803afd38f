"""Infer the separator and the header row from the first rows of a file."""

import csv
import re
from collections import Counter
from functools import lru_cache
from itertools import compress, islice, pairwise

import numpy as np

from plumecast.reading.months import get_month_number
from plumecast.reading.numbers import MISSING, looks_like_number
from plumecast.reading.time_columns import YEAR, get_time_role, is_date

Row = list[str]

HEADER_SEARCH_ROWS = 300
_HEADER_SEARCH_COLUMNS = 40
_BLANK = re.compile(MISSING, re.IGNORECASE)


@lru_cache(maxsize=4096)
def classify_cell(cell: str) -> str:
    """Return 'date', 'number', 'text', or '' for a missing value."""
    if _BLANK.fullmatch(cell):
        return ""
    if not re.search(r"\d", cell):
        return "text"
    return "date" if is_date(cell) else "number" if looks_like_number(cell) else "text"


def has_values(row: Row) -> bool:
    """Return whether `row` has a date or a number."""
    return any(classify_cell(cell) in ("date", "number") for cell in row)


def is_header_row(row: Row) -> bool:
    """Return whether `row` has several names and no values, or is a sequence of periods."""
    row = row[:_HEADER_SEARCH_COLUMNS]
    kinds = Counter(map(classify_cell, row))
    if kinds["number"]:
        return kinds["number"] > 2 and _is_period_sequence(row, steps=False)
    return kinds["date"] > 2 or (kinds["text"] + (row[:1] == [""]) > 1 and not kinds["date"])


def _is_one_value(line: str) -> bool:
    """Return whether `line` is one date or number, although it may contain spaces."""
    kind = classify_cell(line.strip())
    if kind != "date":
        return kind == "number"
    return not (
        all(map(looks_like_number, line.split()))
        or re.search(r":\d\d\s+(?!\d{4}\s|-\d{4}\s)-?[\d.]+\s", line + " ")
    )


def find_separator(lines: list[str]) -> str:
    """Return the separator that maximizes the total length of number and date cells."""
    lines = [line[:200] for line in islice(filter(str.strip, lines), HEADER_SEARCH_ROWS)]
    single = all(re.fullmatch(r"[-\d.,]+\s*", line) for line in lines[1:])
    if single and any("," in line for line in lines[1:]) and not re.search("[,;\t|]", lines[0]):
        return ";"  # A single column, whose commas belong to its numbers
    lines = lines[-60:]

    def score_separator(separator: str) -> tuple[int, int]:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
        cells = [cell.strip() for row in rows if len(row) > 1 for cell in row if '"' not in cell]
        return sum(len(cell) for cell in cells if classify_cell(cell) in ("date", "number")), bool(
            cells
        )

    best = max(",\t;|", key=score_separator)
    # Titles and footers of space-separated text may contain commas beside numbers.
    is_delimited = 2 * sum(best in line for line in lines) > len(lines)
    is_spaced = 5 * sum(len(line.split()) > 1 for line in lines) >= 4 * len(lines)
    is_single_column = sum(map(_is_one_value, lines))
    if not is_spaced or 2 * is_single_column > len(lines):
        return best
    score = score_separator(best)[0]
    return " " if score_separator(" ")[0] > score and not (is_delimited and score) else best


def _is_period_sequence(row: Row, *, steps: bool) -> bool:
    """Return whether `row` is a label followed by years or, if `steps`, by step numbers."""
    numbers = [cell.removesuffix(".0") for cell in row if classify_cell(cell) == "number"]
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    if len(numbers) == len(row):  # Without a label, only a run of years is convincing.
        return len(row) > 3 and all(
            re.fullmatch(YEAR, a) and int(b[:9]) == int(a) + 1 for a, b in pairwise(numbers)
        )
    gaps = set(np.diff([float(cell) for cell in numbers]))
    if all(re.fullmatch(r"(18|19|20)\d\d(\d\d){0,2}", cell) for cell in numbers):
        return gaps in ({1}, {-1}) or (steps and (min(gaps) > 0 or max(gaps) < 0))
    return steps and gaps == {1}


def find_header(rows: list[Row]) -> tuple[int | None, int]:
    """Return the header's index, or None if there is none, and the first data row's index."""
    rows = [row[:_HEADER_SEARCH_COLUMNS] for row in rows[:HEADER_SEARCH_ROWS]]
    kinds = [
        [classify_cell(cell) for cell in row] + [""] * (_HEADER_SEARCH_COLUMNS - len(row))
        for row in rows
    ]
    body = [row for row in kinds if "date" in row or "number" in row]
    body = [row for row in body if "number" in row or row.count("date") < 3] or body
    if not body:
        widest = max(range(len(rows)), key=lambda index: sum(map(bool, rows[index])))
        return widest, widest + 1
    # The modal cell type of each column, weighted towards later rows since titles come first.
    column_kinds = []
    for cells in zip(*body, strict=True):
        votes: Counter[str] = Counter()
        for weight, cell in enumerate(cells, 1):
            votes[cell] += weight
        votes[""] //= 2
        column_kinds.append(votes.most_common(1)[0][0])
    if not {"date", "number"} & set(column_kinds):
        column_kinds = body[-1]
    used = [index for index, cell in enumerate(column_kinds) if cell]
    used = used[1:] or used  # The corner cell is often empty.
    anchor = column_kinds.index("date" if "date" in column_kinds else "number")

    candidates: list[int] = []
    for index, row in enumerate(rows):
        is_populated = sum(column < len(row) and row[column] != "" for column in used) > 0.6 * len(
            used
        )
        is_metadata = (
            len(row) == 2 and rows[index + 1 : index + 2] == [[]] and kinds[index][0] == "text"
        )
        is_data = kinds[index][anchor] == column_kinds[anchor] or (
            column_kinds[anchor] == "date" and re.fullmatch(YEAR, "".join(row[anchor : anchor + 1]))
        )
        if is_data and (candidates or (is_populated and not is_metadata)):
            if column_kinds[anchor] == "number" and _is_period_sequence(row, steps=not candidates):
                above = candidates[-1:] and rows[candidates[-1]]
                if not above or len(above) < len(row) or not all(above):
                    return index, index + 1
            break
        if is_populated:
            after_gap = index > 0 and not any(rows[index - 1]) and "number" not in kinds[index][1:2]
            candidates = (
                [index] if after_gap and kinds[index][0] in ("text", "") else [*candidates, index]
            )
    if not candidates:
        starts = [index for index, row in enumerate(kinds) if row[anchor] == column_kinds[anchor]]
        start = next((index for index in starts if 2 * len(rows[index]) > len(used)), starts[0])
        # A header narrower than the rows is still the header, so that the mismatch is reported.
        return (start - 1 if start and kinds[start - 1].count("text") > 1 else None), start
    text_rows = [index for index in candidates if not {"date", "number"} & set(kinds[index])]
    time = slice(anchor, anchor + 1) if column_kinds[anchor] == "date" else slice(None)
    named = [
        index
        for index in text_rows
        if any(get_time_role(cell) and rows[index].count(cell) == 1 for cell in rows[index][time])
    ]
    # Among rows of metadata for each series, one may be labelled as their titles.
    named = named or [
        index
        for index, row in enumerate(rows[: candidates[-1] + 1])
        if row[:1] in (["Title"], ["TITLE"])
        and len(row) > used[-1]
        and row[used[-1]]
        and len(candidates) > 2
    ]
    # Notes under a header are as wide as it is. So are titles above one of two columns.
    header = (
        named
        or (text_rows[::-1] if len(used) == 1 and rows[candidates[0]][0] else [])
        or candidates
    )[0]
    return header, header + 1


def _fill_forward(row: Row, width: int) -> Row:
    """Pad `row` to `width`, and repeat each cell over the empty ones that a merge leaves."""
    cells = (row + [""] * width)[:width]
    for index in range(1, width):
        cells[index] = cells[index] or cells[index - 1]
    return cells


def combine_year_header(rows: list[Row]) -> list[Row]:
    """Replace a row of years above a row of months or quarters with one row such as 2024 Jan."""
    for index, (upper, lower) in enumerate(pairwise(rows[:30])):
        if not any(re.fullmatch(YEAR, cell) for cell in upper[:_HEADER_SEARCH_COLUMNS]):
            continue
        is_part = [bool(get_month_number(cell) or re.fullmatch("Q[1-4]", cell)) for cell in lower]
        if sum(is_part) < 3:
            continue
        years = _fill_forward(upper, len(lower))
        if all(re.fullmatch(YEAR, year) for year in compress(years, is_part)):
            header = [
                f"{years[column]} {cell}"
                if is_part[column]
                else cell or "".join(upper[column : column + 1])
                for column, cell in enumerate(lower)
            ]
            return [*rows[:index], [], header, *rows[index + 2 :]]
    return rows


def combine_header_rows(rows: list[Row], header: int) -> Row:
    """Return the column names. An adjacent row completes those that are empty or repeated."""
    labels = rows[header]
    width = len(labels)
    for index in (header + 1, header - 1):
        if not 0 <= index < len(rows) or has_values(rows[index]) or has_values(labels):
            continue
        other = (rows[index] + [""] * width)[:width]
        upper, lower = (labels, other) if index > header else (other, labels)
        counts = Counter(labels)
        is_incomplete = any(
            lower[column] and (counts[label] > 1 or not label)
            for column, label in enumerate(labels[1:], 1)
        )
        if not is_incomplete or sum(map(bool, other)) < 2:
            continue
        groups = _fill_forward(upper, width)
        names = [
            "/".join(dict.fromkeys(filter(None, (group if cell else label, cell))))
            for group, label, cell in zip(groups, upper, lower, strict=True)
        ]
        names = [
            label if get_time_role(label) and counts[label] == 1 else name
            for label, name in zip(labels, names, strict=True)
        ]
        if len(set(filter(None, names))) == sum(map(bool, names)):
            return [labels[0] or names[0], *names[1:]]
    return labels
