"""Choose among, or concatenate, the sheets, archive members or stacked tables of one source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from plumecast.errors import InputError
from plumecast.reading.columns import (
    UNNAMED_COLUMN,
    decode_labels,
    factorize_columns,
    factorize_text,
    is_empty,
    is_numeric,
    normalize_name,
    sample_cells,
)
from plumecast.reading.keys import is_label_column
from plumecast.reading.layouts import is_period_name
from plumecast.reading.numbers import looks_like_number
from plumecast.reading.options import PART_SHIFT, ParseState, format_values
from plumecast.reading.time_columns import find_counter_column, find_time_columns

PartKind = Literal["sheet", "file", "table"]


@dataclass
class _Part:
    name: str
    state: ParseState
    table: pd.DataFrame
    error: InputError | None = None

    def get_label_names(self) -> frozenset[str]:
        """Return the normalized names of the columns that are not periods or padding."""
        return frozenset(
            normalize_name(name)
            for name, column in self.table.items()
            if isinstance(name, str)
            and not (is_period_name(name) or (UNNAMED_COLUMN.fullmatch(name) and is_empty(column)))
        )

    def estimate_number_count(self) -> float:
        if self.error:
            return self.state.cell_count / 2
        head = self.table.iloc[:: len(self.table) // 200 + 1, :200]
        count = sum(
            column.count()
            if is_numeric(column)
            else sum(map(looks_like_number, sample_cells(column)))
            for _, column in head.items()
        )
        return count * self.table.size / max(head.size, 1)

    def has_time_axis(self) -> bool:
        """Return whether a column or the header holds times. A table with an error may."""
        table = self.table
        if self.error or sum(map(is_period_name, table.columns)) > 1:
            return True
        try:
            return len(table) > 0 and bool(
                find_time_columns(table, []) or find_counter_column(table, [])
            )
        except InputError:
            return True


def select_table(
    loaders: Mapping[str, Callable[[ParseState], pd.DataFrame]], kind: PartKind, state: ParseState
) -> pd.DataFrame:
    """Return the time series among the tables of `loaders`, concatenating equal layouts."""
    if len(loaders) == 1:
        return next(iter(loaders.values()))(state)
    parts = [_load_part(name, load, state) for name, load in loaders.items()]
    sizes = {part.name: part.estimate_number_count() for part in parts}
    candidates = [part for part in parts if sizes[part.name]] or parts[:1]
    candidates = [part for part in candidates if part.has_time_axis()] or candidates
    requested = set(map(normalize_name, state.options.get_column_names())) - {"sheet"}
    candidates = [
        part for part in candidates if part.error or requested <= part.get_label_names()
    ] or candidates
    groups = _group_by_layout(candidates)
    group_sizes = np.array([sum(sizes[part.name] for part in group) for group in groups])
    chosen = groups[_choose_group(groups, group_sizes, kind)]
    for part in chosen:
        if part.error:
            raise InputError(f"In {kind} {part.name!r}: {part.error}") from part.error
        state.merge(part.state)
    names = [part.name for part in chosen]
    # Within a sheet or file, a block without numbers is a title or a footer.
    skipped = [n for n in loaders if n not in names and (sizes[n] or kind != "table")]
    if skipped:
        message = (
            f"Read {kind} {format_values(names)} and skipped {format_values(skipped)}. "
            "Pass sheet= (--sheet) to read another."
        )
        is_large = max(sizes[name] for name in skipped) > group_sizes.max() / 4
        (state.warn if len(groups) > 1 or is_large else state.notes.append)(message)
        if len(groups) > 1 and len(chosen) == 1 and kind == "sheet":
            state.options.sheet = names[0]
    if len(chosen) == 1:
        return chosen[0].table
    state.notes.append(f"Concatenated the {kind}s {format_values(names)}, which have one layout.")
    return _concatenate_parts(chosen, kind, state)


def _load_part(name: str, load: Callable[[ParseState], pd.DataFrame], state: ParseState) -> _Part:
    part_state = replace(state, notes=[], warnings=[], comments="", part_names=[])
    try:
        return _Part(name, part_state, load(part_state))
    except InputError as error:  # It matters only if this part is chosen.
        return _Part(name, part_state, pd.DataFrame(), error)


def _group_by_layout(parts: list[_Part]) -> list[list[_Part]]:
    """Group tables with the same columns, allowing for columns that only some of them have."""
    groups: list[tuple[frozenset[str], list[_Part]]] = []
    for part in parts:
        names = part.get_label_names()
        for first_names, group in groups:
            is_nested = len(names & first_names) == min(len(names), len(first_names)) > 1
            if (names == first_names or is_nested) and not (part.error or group[0].error):
                group.append(part)
                break
        else:
            groups.append((names, [part]))
    return [group for _, group in groups]


def _choose_group(groups: list[list[_Part]], sizes: np.ndarray, kind: PartKind) -> int:
    if len(groups) == 1:
        return 0
    if kind == "table":  # A report starts with its main table, perhaps after a few parameters.
        return int((sizes >= sizes.max() / 4).argmax())
    if kind == "sheet" and sizes.max() > 2 * np.sort(sizes)[-2]:
        return int(sizes.argmax())
    names = [part.name for group in groups for part in group]
    raise InputError(
        f"The {kind}s {format_values(names)} hold different tables. "
        "Pass the name of one with sheet= (--sheet)."
    )


def _concatenate_parts(parts: list[_Part], kind: PartKind, state: ParseState) -> pd.DataFrame:
    """Concatenate the tables. The high bits of each row's index identify its part."""
    spellings: dict[str, str] = {}
    tables, state.part_names = [], []
    for part in parts:
        table = part.table
        names = [spellings.setdefault(normalize_name(name), name) for name in table.columns]
        if len(set(names)) == len(names):
            table = table.set_axis(names, axis=1)
        if "sheet" in state.options.get_column_names() and "sheet" not in table:
            table = table.assign(sheet=part.name)
        tables.append(table.set_axis(table.index + (len(state.part_names) << PART_SHIFT)))
        label = f"{kind} {part.name!r}"
        state.part_names += [f"{inner} of {label}" for inner in part.state.part_names] or [label]
    for name in {name for table in tables for name in table.columns}:
        if len({table[name].dtype.kind for table in tables if name in table}) > 1:
            for table in (table for table in tables if name in table):
                table[name] = decode_labels(*factorize_text(table[name]), table.index)
    combined = pd.concat(tables)
    state.owns_arrays = False
    periods = [name for table in tables for name in table.columns if is_period_name(name)]
    if len(periods) > len(tables) and len(set(periods)) == len(periods) and "sheet" not in combined:
        return _merge_series_rows(combined, periods)
    return combined


def _merge_series_rows(table: pd.DataFrame, periods: list[str]) -> pd.DataFrame:
    """Merge the rows with equal labels, in concatenated tables that have different `periods`."""
    labels = [name for name in table.columns.drop(periods) if is_label_column(table[name])]
    codes = factorize_columns([table[name] for name in labels or table.columns[:1]])[0]
    rows = pd.DataFrame({"code": codes, "part": table.index.to_numpy() >> PART_SHIFT})
    # Rows that repeat their labels within one table stay separate.
    keys = [codes, rows.groupby(["code", "part"]).cumcount().to_numpy()]
    first_lines = table.index.to_series().groupby(keys, sort=False).first()
    return table.groupby(keys, sort=False).first().set_axis(pd.Index(first_lines))


def require_disjoint_parts(
    index: pd.Index, series: np.ndarray, times: pd.Series, state: ParseState
) -> None:
    """Raise if concatenated tables overlap in more than one time of a series."""
    rows = pd.DataFrame(
        {"series": series, "time": times.array, "part": index.to_numpy() >> PART_SHIFT}
    ).drop_duplicates()
    overlap = rows[rows.duplicated(["series", "time"], keep=False)]
    if overlap["time"].nunique() > (rows["time"].nunique() > 2):
        first = overlap.iloc[0]
        same = overlap[(overlap["series"] == first["series"]) & (overlap["time"] == first["time"])]
        left, right = (state.part_names[part] for part in same["part"][:2])
        raise InputError(
            f"Both {left} and {right} have rows for {first['time']}. Pass one with sheet= "
            "(--sheet), or add 'sheet' to id= (--id) to read each as its own series, or to time= "
            "(--time) if their names are months or years."
        )
