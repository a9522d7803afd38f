"""Unpivot tables whose header holds periods to one row per value."""

import re

import numpy as np
import pandas as pd

from plumecast.errors import InputError
from plumecast.reading import row_filters
from plumecast.reading.columns import (
    UNNAMED_COLUMN,
    factorize_columns,
    is_empty,
    is_numeric,
    most_cells_match,
    require_columns,
    sample_cells,
)
from plumecast.reading.dates import get_resolution
from plumecast.reading.keys import build_series_ids, find_id_columns, is_label_column
from plumecast.reading.months import get_month_number
from plumecast.reading.numbers import convert_numbers
from plumecast.reading.options import ParseState, format_values
from plumecast.reading.sentinels import mask_sentinels
from plumecast.reading.time_columns import get_time_role, is_date, is_time_of_day
from plumecast.reading.time_parsing import parse_time

_YEAR = re.compile(
    r"(?:[xy]|yr|fy)? ?((?:1[6-9]|2[01])\d\d(?:\d\d){0,2})(?: ?\[.*\]| ?\(\w\)| ?[pre*]|\.0)?",
    re.IGNORECASE,
)
_CODE = re.compile(r"[A-Za-z]\d+")
_STEP = re.compile(r"(\D*)(\d+)")


def _parse_part_of_year(name: str) -> str | None:
    if month := get_month_number(name):
        return f"m{month}"
    return name if re.fullmatch(r"(?i)q[1-4]", name) else None


def _find_numbered_columns(names: list[str]) -> dict[str, str]:
    """Map consecutively numbered columns (V2, V3, ... or d_1, d_2, ...) to their numbers."""
    found = [match for match in map(_STEP.fullmatch, names) if match]
    run = [match for match in found if match[1] == found[-1][1]]
    counting = len(run) > 2 and set(np.diff([int(match[2]) for match in run])) == {1}
    return {match[0]: match[2] for match in run} if counting else {}


def _find_date_columns(names: list[str]) -> dict[str, str]:
    """Map columns to the dates in their names, which may follow a prefix common to all."""
    if periods := {name: name for name in names if is_date(name)}:
        return periods
    splits = {name: name.rpartition(" ") for name in names}
    dated = {name: split for name, split in splits.items() if is_date(split[2])}
    has_one_prefix = len({split[0] for split in dated.values()}) == 1
    return {name: split[2] for name, split in dated.items() if has_one_prefix}


def _find_numbered_months(
    table: pd.DataFrame, numbered: dict[str, str], state: ParseState
) -> dict[str, str]:
    """Map columns 1 to 12, or the 12 unnamed columns after the years, to months."""
    is_unnamed = all(map(UNNAMED_COLUMN.fullmatch, table.columns))
    months = list(table.columns[1:]) if is_unnamed else list(numbered)
    if len(months) != 12 or not (is_unnamed or re.fullmatch(r"(?i)m?0?1", months[0])):
        return {}
    state.warn("Read the 12 columns beside the years as months. Otherwise pass target= (--target).")
    return {name: f"m{number}" for number, name in enumerate(months, 1)}


def unpivot(
    table: pd.DataFrame, time: list[str], state: ParseState
) -> tuple[pd.DataFrame, pd.Series] | None:
    """Return the table with its values in column y, and their times; None if it is not pivoted.

    `time` names the columns that would otherwise be the time.
    """
    options = state.options
    names = [name for name in table.columns if name not in options.get_column_names()]
    if "y" in table.columns or any(name in table.columns for name in options.target or []):
        return None
    years = {name: match[1] for name in names if (match := _YEAR.fullmatch(name))}
    parts = {name: part for name in names if (part := _parse_part_of_year(name))}
    if len(months := {name: part for name, part in parts.items() if part[0] == "m"}) > 2:
        parts = months  # Quarters beside months are summaries.
    row_header = (time or [table.columns[0]])[0]
    if len(parts) > 2 and not options.time and most_cells_match(table.iloc[:, 0], _YEAR.fullmatch):
        row_header = table.columns[0]  # A last column called "Year" holds the annual value.
    down = sample_cells(table[row_header])
    has_years_down = 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in down) >= len(down)
    numbered = _find_numbered_columns([name for name in names if name not in time])
    if has_years_down and not parts and len(time) < 2:
        parts = _find_numbered_months(table, numbered, state)
    if len(parts) > 2 and has_years_down:
        table = row_filters.drop_rows_without_time(table, row_header, state)
        table = row_filters.fill_merged_labels(table, table[row_header], state)
        return _unpivot_calendar(table, row_header, parts, state, years_down=True)
    if len(years) > 1 and 2 * sum(bool(_parse_part_of_year(cell)) for cell in down) > len(down):
        return _unpivot_calendar(
            row_filters.drop_footer_rows(table, state), row_header, years, state, years_down=False
        )
    times_of_day = {name: name for name in names if is_time_of_day(name)}
    if len(numbered) in (24, 25) and all(re.match(r"(?i)h(e|r|our)?[ _]?\d", n) for n in numbered):
        times_of_day = numbered
    if len(times_of_day) > 2 and time:
        state.layout = "days down, times across"
        return _unpivot_parts(table, time, times_of_day, "time of day", state)
    is_monthly = {get_resolution(cell) for cell in down} - {None} == {"month"} or (
        len(time) == 2 and get_time_role(time[1]) == "month"
    )
    if (
        is_monthly
        and len(numbered) == 31
        and all(re.match(r"(?i)(d|day)?[ _]?\d", n) for n in numbered)
    ):
        state.layout = "months down, days across"
        return _unpivot_parts(table, time or [row_header], numbered, "day", state)
    has_dates_down = bool(time) and 2 * sum(map(is_date, down)) > len(down)
    # Beside a column of dates, a code such as S104 or Q120 names a series, and not a period.
    periods = _find_date_columns([n for n in names if not (has_dates_down and _CODE.fullmatch(n))])
    if len(periods) > 1 and len(down) > 2 and most_cells_match(table[row_header], is_time_of_day):
        return _unpivot_days_across(table, row_header, periods, state)
    if options.time:
        return None
    if len(periods) > 1:
        is_coarser = row_filters.find_coarser_periods([*periods.values(), *years.values()])
        if summaries := [
            name for name, drop in zip(periods, is_coarser, strict=False) if drop
        ] + list(years):
            state.warn(f"The header mixes frequencies. Skipped {format_values(summaries)}.")
            table = table.drop(columns=summaries)
            periods = {name: text for name, text in periods.items() if name not in summaries}
    # A corner cell such as TIME may name the header rather than its own column.
    has_times_down = any(map(get_time_role, time[:1])) and most_cells_match(
        table[row_header], re.compile(r"\d").search
    )
    if len(periods) < 2 and not has_times_down:
        periods = years
    if len(periods) < 2 and not time:
        # Numbered columns are steps only if the first column names the rows.
        labelled = options.id or is_label_column(table[row_header])
        periods = (
            _find_numbered_columns([name for name in names if name != row_header])
            if labelled
            else {}
        )
    return _unpivot_series(table, periods, state) if len(periods) > 1 else None


def _stack_periods(table: pd.DataFrame, periods: list[str], state: ParseState) -> pd.DataFrame:
    """Stack the `periods` columns into column y in row-major order, repeating the others."""
    block = table[periods]
    cells = pd.Series(
        block.to_numpy(
            float if all(is_numeric(block[name]) for name in periods) else object
        ).ravel(),
        index=pd.MultiIndex.from_product([table.index, periods]),
    )
    rows = np.arange(len(table)).repeat(len(periods))
    values = convert_numbers(cells.to_frame("y"), state, ["y"], [], lambda: rows).get("y", cells)
    rest = table.drop(columns=periods)
    return rest.take(rows).assign(y=mask_sentinels(values.to_numpy(float), "y", state))


def _stack_without_summaries(
    table: pd.DataFrame, time: list[str], periods: list[str], state: ParseState
) -> pd.DataFrame:
    options = state.options
    options.time = time
    rest = table.drop(columns=[*time, *periods])
    if options.id is None:
        codes = pd.Series(factorize_columns([table[name] for name in time])[0], table.index)
        options.id = find_id_columns(rest, codes, state)
    summaries = [name for name in rest.columns if name not in options.get_column_names()]
    if summaries:
        state.notes.append(f"Skipped the summary columns {format_values(summaries)}.")
    return _stack_periods(table.drop(columns=summaries), periods, state)


def _unpivot_parts(
    table: pd.DataFrame, time: list[str], parts: dict[str, str], role: str, state: ParseState
) -> tuple[pd.DataFrame, pd.Series]:
    """Unpivot a table whose columns are the days or the times of day of each row's `time`."""
    table = row_filters.fill_merged_times(table, time)
    table = row_filters.drop_rows_without_time(table, time[0], state)
    long = _stack_without_summaries(table, time, list(parts), state)
    labels = np.tile(list(parts.values()), len(table))
    # Short months and days of 24 hours leave their last columns empty.
    is_padding = np.isin(labels, ["29", "30", "31"] if role == "day" else ["25"])
    rows = ~(is_padding & long["y"].isna().to_numpy())
    stamps = long.loc[rows, time].copy()
    stamps.insert(len(time), f"({role})", labels[rows])
    return long[rows].drop(columns=time), parse_time(stamps, list(stamps.columns), state)


def _unpivot_days_across(
    table: pd.DataFrame, row_header: str, days: dict[str, str], state: ParseState
) -> tuple[pd.DataFrame, pd.Series]:
    """Unpivot a table with one row per time of day and one column per day."""
    state.layout = "times down, days across"
    is_data = np.array([is_time_of_day(str(cell)) for cell in table[row_header]])
    table = row_filters.drop_rows(table, ~is_data, state)
    long = _stack_without_summaries(table, [row_header], list(days), state)
    dates = np.tile(list(days.values()), len(table))
    stamps = pd.DataFrame({"date": dates, "time": long.pop(row_header)}, index=long.index)
    times = parse_time(stamps, ["date", "time"], state)
    rows = np.argsort(np.arange(len(long)) % len(days), kind="stable")
    return long.take(rows), times.take(rows)


def _unpivot_calendar(
    table: pd.DataFrame,
    row_header: str,
    periods: dict[str, str],
    state: ParseState,
    *,
    years_down: bool,
) -> tuple[pd.DataFrame, pd.Series]:
    """Unpivot a table with years on one axis and months or quarters on the other."""
    state.layout = "years down, periods across" if years_down else "periods down, years across"
    long = _stack_without_summaries(table, [row_header], list(periods), state)
    across = np.tile(list(periods.values()), len(table))
    down = long.pop(row_header)
    year, part = (down, across) if years_down else (across, down)
    stamps = pd.DataFrame({"year": year, "month": part}, index=long.index)
    times = parse_time(stamps, ["year", "month"], state)
    # The empty cells that pad the first and last year are not observations.
    seen = times[long["y"].notna().to_numpy()]
    rows = np.flatnonzero(times.between(seen.min(), seen.max()))
    rows = rows[np.argsort(times.to_numpy()[rows], kind="stable")]
    return long.take(rows), times.take(rows)


def _unpivot_series(
    table: pd.DataFrame, periods: dict[str, str], state: ParseState
) -> tuple[pd.DataFrame, pd.Series]:
    options = state.options
    state.layout = "one series per row"
    table = row_filters.drop_footer_rows(table, state)
    rest = row_filters.fill_merged_labels(table.drop(columns=list(periods)), None, state)
    table = pd.concat([rest, table[list(periods)]], axis=1)
    if options.id is None:
        options.id = find_id_columns(rest, None, state)
    require_columns(table, options.id, "id")
    if not options.id and len(table) > 1:
        raise InputError(
            "Each row is a series, but no column names them. Add one and pass id= (--id)."
        )
    names = list(periods)
    while len(names) > 1 and is_empty(table[names[-1]]):
        table = table.drop(columns=names.pop())
    if options.target and options.id:
        codes, ids, _ = build_series_ids(table, options.id, state)
        known = ids.to_pylist()
        if absent := [name for name in options.target if name not in known]:
            raise InputError(f"There is no series {absent[0]!r} for target= (--target).")
        table = table[np.isin(known, options.target)[codes]]
    header = pd.DataFrame({"period": [periods[name] for name in names]}, index=[-1] * len(names))
    stamps = parse_time(header, ["period"], state)
    long = _stack_periods(table, names, state)
    times = stamps.take(np.tile(np.arange(len(names)), len(table))).set_axis(long.index)
    if times.dtype.kind == "M":
        return long, times
    # Without a calendar, trailing empty cells only pad the shorter series.
    filled = long["y"].notna().to_numpy().reshape(len(table), -1)
    inside = np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
    inside[:, 0] = True
    return long[inside.ravel()], times[inside.ravel()]


def is_period_name(name: str) -> bool:
    forms = (_YEAR.fullmatch, is_time_of_day, _parse_part_of_year, is_date)
    return any(form(name) for form in forms)
