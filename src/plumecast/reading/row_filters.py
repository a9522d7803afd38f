"""Remove rows that are not observations: blanks, notes, totals and repeated headers."""

import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from plumecast.errors import InputError
from plumecast.reading.columns import (
    factorize_text,
    find_blank_rows,
    is_numeric,
    is_text,
    match_texts,
    most_cells_match,
)
from plumecast.reading.dates import get_resolution
from plumecast.reading.keys import is_label_column
from plumecast.reading.months import get_month_number
from plumecast.reading.numbers import MISSING, NumberColumn, looks_like_number
from plumecast.reading.options import PART_SHIFT, ParseState
from plumecast.reading.time_columns import YEAR, is_date

SUMMARY = (
    r"(?:(?:grand|sub)[ -]?)?(?:totals?|sum|summe|gesamt|average|avg|mean)(?:[ :].*)?|.* total"
)
_RESOLUTIONS = ("year", "half", "quarter", "month", "week", "day")


def _find_matching_rows(table: pd.DataFrame, pattern: str) -> np.ndarray:
    """Return a mask of the rows in which a text cell matches `pattern`."""
    found = np.zeros(len(table), bool)
    for _, column in table.items():
        if is_text(column):
            codes, texts = factorize_text(column)
            found |= match_texts(texts, pattern)[codes]
    return found


def _find_numeric_rows(table: pd.DataFrame, suffixes: bool = True) -> np.ndarray:
    found = np.zeros(len(table), bool)
    for _, column in table.items():
        if is_numeric(column):
            found |= column.notna().to_numpy()
        elif is_text(column):
            codes, texts = factorize_text(column)
            found |= np.array(
                [looks_like_number(text, suffixes=suffixes) for text in texts.to_pylist()]
            )[codes]
    return found


def _find_empty_rows(table: pd.DataFrame) -> np.ndarray:
    return np.all([find_blank_rows(column) for _, column in table.items()], axis=0)


def drop_rows(table: pd.DataFrame, rows: np.ndarray, state: ParseState) -> pd.DataFrame:
    if not rows.any():
        return table
    lines = table.index[rows][~_find_empty_rows(table[rows])]
    if len(lines):
        shown = ", ".join(map(state.format_line, lines[:12])) + ", ..." * (len(lines) > 12)
        word = "rows" if state.is_typed else "lines"
        state.notes.append(f"Skipped notes or totals on {word} {shown}.")
    if rows.all():
        raise InputError("There are no rows of data below the header.")
    return table[~rows]


def _fill_forward(column: pd.Series, rows: np.ndarray, blank: np.ndarray) -> pd.Series:
    """Fill `rows` of `column` with the nearest cell above that is not `blank`."""
    indices = np.arange(len(column))
    above = np.maximum.accumulate(np.where(blank, 0, indices))
    return pd.Series(column.array.take(np.where(rows, above, indices)), column.index)


def fill_merged_times(table: pd.DataFrame, time: list[str]) -> pd.DataFrame:
    """Forward-fill a year or date that is written only on the first of its rows."""
    if 3 * find_blank_rows(table[time[0]].iloc[:1000]).sum() < min(len(table), 1000):
        return table
    if len(time) > 1:
        codes, texts = factorize_text(table[time[-1]])
        is_part = [bool(re.search(r"\d", t) or get_month_number(t)) for t in texts.to_pylist()]
        is_data = np.array(is_part)[codes]
    else:  # The rows of one date are told apart by a label.
        labels = [name for name in table if name != time[0] and is_label_column(table[name])]
        if not labels:
            return table
        is_data = ~_find_empty_rows(table[labels]) & _find_numeric_rows(table.drop(columns=time))
        is_data &= ~_find_matching_rows(table, SUMMARY)
    filled = {}
    for name in time[:-1] or time:
        blank = find_blank_rows(table[name])
        # A lone empty cell is a mistake, which might be the first of a new year.
        if 2 * (blank & is_data).sum() >= is_data.sum():
            filled[name] = _fill_forward(table[name], blank & is_data, blank)
    return table.assign(**filled)


def fill_merged_labels(
    table: pd.DataFrame, times: pd.Series | None, state: ParseState
) -> pd.DataFrame:
    """Forward-fill id columns whose label is written only on the first row of its series.

    `times` is None if each row is one series.
    """
    options, filled = state.options, {}
    for index, name in enumerate(table.columns):
        is_id = name in (options.id or []) or name == "unique_id"
        if not is_id and (options.id is not None or index > 5 or name in (options.target or [])):
            continue
        column = table[name]
        head = find_blank_rows(column.iloc[:1000])
        # A few empty cells are mistakes, which `build_series_ids` reports.
        is_sparse = head.sum() > 1 and head.mean() >= (1 / 3 if times is None else 1 / 2)
        if head[0] or not is_sparse or not (is_id or is_label_column(column)):
            continue
        blank = find_blank_rows(column)
        if times is None:  # An outer label, to the left of one that every row has
            inner = [table[other] for other in table.columns[index + 1 :]]
            is_merged = any(is_label_column(c) and not find_blank_rows(c).any() for c in inner)
        else:
            ticks = pd.factorize(times, sort=True)[0]
            steps = np.sign(np.diff(ticks))
            restarts = steps != (1 if steps.sum() >= 0 else -1)
            # Within a series the time advances, so a new label marks a restart.
            marks_restarts = 2 * restarts[~blank[1:]].sum() > (~blank[1:]).sum()
            # An event on every series' first day does so too, but always with the same label.
            is_merged = is_id or (marks_restarts and column[~blank].nunique() > 1)
        if is_merged:
            filled[name] = _fill_forward(column, blank, blank)
            state.notes.append(f"Filled the empty cells of {name!r} from above, as merged cells.")
    return table.assign(**filled) if filled else table


def find_coarser_periods(labels: list[str]) -> np.ndarray:
    """Return a mask of the years, halves and quarters that summarize finer periods in `labels`."""
    resolutions = ["month" if re.fullmatch(r"\d{6}", t) else get_resolution(t) for t in labels]
    ranks = np.array([_RESOLUTIONS.index(unit) if unit else np.nan for unit in resolutions])
    is_coarser = ranks < min(np.nanmax(ranks, initial=0), _RESOLUTIONS.index("month"))
    # One year among dates is a typing error, which the parser reports.
    return is_coarser & (is_coarser.sum() > 1) & ((ranks >= 0).sum() >= 1.5 * is_coarser.sum())


def drop_summary_periods(table: pd.DataFrame, time: list[str], state: ParseState) -> pd.DataFrame:
    """Drop annual and quarterly rows from a table that also has finer periods."""
    if len(time) > 1:
        is_summary = _find_matching_rows(table[time[1:]], f"{SUMMARY}|annual.*|year|m13|q0?5")
        return drop_rows(table, is_summary, state)
    if not is_text(table[time[0]]):
        return table
    codes, texts = factorize_text(table[time[0]])
    if not match_texts(texts, rf"{YEAR}|.*[qkhs] ?[1-4].*").any():
        return table
    if not (is_coarser := find_coarser_periods(texts.to_pylist())).any():
        return table
    state.warn(
        f"Column {time[0]!r} mixes frequencies. Kept the finest, and skipped "
        f"{is_coarser[codes].sum():,} rows such as {texts[int(is_coarser.argmax())].as_py()!r}."
    )
    return table[~is_coarser[codes]]


def _could_be_time(cell: str) -> bool:
    return looks_like_number(cell) or get_resolution(cell) is not None


def _is_date_or_year(cell: str) -> bool:
    return is_date(cell) or re.fullmatch(YEAR, cell) is not None


def _find_margins(
    column: pd.Series, codes: np.ndarray, texts: pa.Array, state: ParseState
) -> list[tuple[slice, slice]]:
    """Return the rows before the first time and after the last, for each concatenated table."""
    is_time: Callable[[str], bool] = _could_be_time
    if most_cells_match(column, is_date):
        is_time = _is_date_or_year if match_texts(texts, YEAR).sum() > 1 else is_date
    bounds = [0, len(column)]
    if state.part_names:
        bounds[1:1] = np.flatnonzero(np.diff(column.index.to_numpy() >> PART_SHIFT)) + 1

    @cache
    def is_time_code(code: int) -> bool:
        return is_time(texts[code].as_py())

    margins = []
    for start, end in pairwise(bounds):
        first, last = (
            next((row for row in rows if is_time_code(int(codes[row]))), None)
            for rows in (range(start, end), range(end - 1, start - 1, -1))
        )
        if first is not None and last is not None:  # Otherwise the parser reports the first row.
            margins.append((slice(start, first), slice(last + 1, end)))
    return margins


def _ends_with_sum(table: pd.DataFrame) -> bool:
    """Return whether the last row holds the sum of the others in some column."""
    for _, column in table.items():
        numbers = NumberColumn.from_column(column, [])
        for values in (values[numbers.codes] for values in numbers.values.values()):
            values = np.where(abs(values) < 1e200, values, np.nan)
            if np.count_nonzero(values > 0) > 2 and np.isclose(
                np.nansum(values[:-1]), values[-1], 1e-4
            ):
                return True
    return False


def drop_rows_without_time(table: pd.DataFrame, time: str, state: ParseState) -> pd.DataFrame:
    """Drop rows without a time. Raises if one has numbers and is not a note or a total."""
    column, summary = table[time], f"{SUMMARY}|{re.escape(time)}"
    invalid = empty = column.isna().to_numpy()
    margins = []
    if is_text(column):
        codes, texts = factorize_text(column)
        empty = match_texts(texts, MISSING)[codes]
        margins = _find_margins(column, codes, texts, state)
        invalid = empty | match_texts(texts, summary + r"|\D*" * bool(margins))[codes]
        for top, bottom in margins:
            invalid[top] = invalid[bottom] = True
    if not invalid.any():
        return table
    rows = table[invalid]
    droppable, is_note = np.zeros((2, len(table)), bool)
    has_numbers = _find_numeric_rows(rows.drop(columns=time))
    droppable[invalid] = ~has_numbers | _find_matching_rows(rows, summary)
    is_note[invalid] = droppable[invalid] & ~_find_empty_rows(rows)
    for top, bottom in margins:
        if top.stop > top.start:  # Under the header, 5s and 10m are formats and units.
            droppable[top] |= ~_find_numeric_rows(table.iloc[top].drop(columns=time), False)
        # A block of notes may hold numbers, such as a count of observations.
        droppable[top] |= is_note[top].any()
        droppable[bottom] |= is_note[bottom].any() & ~empty[bottom]
    remaining = np.flatnonzero(~droppable)
    if len(remaining) > 2 and empty[remaining[-1]]:
        droppable[remaining[-1]] = _ends_with_sum(table.iloc[remaining].drop(columns=time))
    if (missing_time := empty & ~droppable).any():
        raise InputError(
            f"{state.format_location(column, missing_time)}: the time is missing. "
            "Fill it in or remove the row."
        )
    return drop_rows(table, droppable, state)


def drop_footer_rows(table: pd.DataFrame, state: ParseState) -> pd.DataFrame:
    """Drop empty rows and trailing notes and totals from a table with one series per row."""
    invalid = find_blank_rows(table.iloc[:, 0])
    invalid = invalid & ~_find_numeric_rows(table) if invalid.any() else invalid
    is_empty = _find_empty_rows(table.iloc[:, 1:])
    is_footer = is_empty | _find_matching_rows(table.iloc[:, :1], SUMMARY)
    # Further header rows have a label and nothing else.
    invalid = invalid | (~np.logical_or.accumulate(~is_empty) & ~is_empty.all())
    # A legend below an empty row may fill several columns.
    is_legend = np.logical_or.accumulate(is_empty & find_blank_rows(table.iloc[:, 0]))
    if is_legend.any():
        is_legend[is_legend] = ~_find_numeric_rows(table[is_legend].iloc[:, 1:])
    is_footer = np.logical_and.accumulate((is_footer | is_legend)[::-1])[::-1]
    return drop_rows(table, invalid if is_footer.all() else invalid | is_footer, state)
