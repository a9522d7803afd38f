"""Attributes that are constant within a series: its static columns, keys and record."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from plumecast.data.deduplication import Rows
from plumecast.errors import InputError


def extract_static_columns(rows: Rows, names: Sequence[str]) -> pd.DataFrame:
    """Return each series' single value in the columns `names`."""
    columns = {}
    for name in names:
        value_rows, changes = _find_value_rows(rows, name)
        if changes.any():
            raise InputError(
                f"Column {name!r} changes within series {str(rows.ids[changes.argmax()])!r}, but "
                "static and group columns must not. Pass it as known or past instead."
            )
        columns[name] = rows.frame[name].array.take(value_rows)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows.ids)))


def extract_key_columns(rows: Rows, names: Iterable[str]) -> pd.DataFrame:
    """Return the columns of `names` that are constant within every series."""
    columns = {}
    for name in names:
        column = rows.frame[name]
        if pd.api.types.is_hashable(column.iloc[0]) and not _is_varying_float(rows, name):
            value_rows, changes = _find_value_rows(rows, name)
            if not changes.any():
                columns[name] = column.array.take(value_rows)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows.ids)))


def _is_varying_float(rows: Rows, name: str) -> bool:
    """Exclude empty columns, and measurements, which are slow to factorize."""
    if not pd.api.types.is_float_dtype(rows.frame[name]):
        return False
    values, starts = rows.frame[name].to_numpy(na_value=np.nan), rows.starts[:-1]
    lowest, highest = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return bool((lowest < highest).any() or np.isnan(lowest).all())


def _find_value_rows(
    rows: Rows, name: str
) -> tuple[Int[np.ndarray, " series"], Bool[np.ndarray, " series"]]:
    """Return a row per series where `name` has a value, and whether it varies in the series."""
    codes, starts = pd.factorize(rows.frame[name])[0], rows.starts[:-1]
    highest = np.maximum.reduceat(codes, starts)
    # Missing values have code -1, which as an unsigned number is never the lowest.
    changes = np.minimum.reduceat(codes.view(np.uintp), starts) != highest.view(np.uintp)
    value_rows = starts.copy()
    for series in np.flatnonzero(codes[starts] < highest):
        value_rows[series] += codes[starts[series] : rows.starts[series + 1]].argmax()
    return value_rows, changes


def assign_records(
    rows: Rows, keys: pd.DataFrame, group: str | None
) -> tuple[Shaped[np.ndarray, " series"], Shaped[np.ndarray, " series"]]:
    """Return each series' record and variable."""
    names = np.array([str(name) for name in rows.ids])
    if group is None:
        return np.full(len(names), ""), names
    labels = extract_static_columns(rows, [group])[group]
    if labels.hasnans:
        raise InputError(f"Series {str(names[labels.isna().argmax()])!r} has no {group!r}.")
    records = labels.to_numpy().astype(str)
    # The variable is the id without its record, else another key, else its index in the record.
    if (np.char.find(names, records) >= 0).all():
        return records, np.array(list(map(_strip_record, names, records, strict=True)))
    for name in keys.columns.drop(group, errors="ignore"):
        if pd.api.types.is_float_dtype(keys[name]):
            continue
        variables = keys[name].to_numpy().astype(str)
        if not pd.MultiIndex.from_arrays([records, variables]).has_duplicates:
            return records, variables
    return records, labels.groupby(records).cumcount().to_numpy().astype(str)


def _strip_record(name: str, record: str) -> str:
    parts = name.split("/")
    if record not in parts:
        return name.replace(record, "", 1).strip("/_-:. ")
    parts.remove(record)
    return "/".join(parts)
