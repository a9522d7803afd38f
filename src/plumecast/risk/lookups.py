"""Joins a user's table, such as an inventory or a mapping, to the series of a forecast."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from plumecast.errors import InputError
from plumecast.reading.lookup_tables import LookupTable, read_table, to_texts
from plumecast.reading.options import format_values
from plumecast.risk.forecast_data import ForecastData


@dataclass(frozen=True)
class Join:
    """The join columns of a table, and their values as text in the table and in the forecast."""

    columns: list[str]
    table_labels: pd.MultiIndex
    series_labels: pd.MultiIndex

    @classmethod
    def from_table(
        cls, name: str, table: LookupTable, forecast: ForecastData, excluded: Collection[str] = ()
    ) -> Join:
        """Join on unique_id, else on key columns, else on a column that holds the ids.

        `name` is the table's parameter, for messages. `excluded` lists columns of values.
        """
        ids = pd.Series(forecast.ids)
        if column := table.find_column("unique_id"):
            return cls._from_columns(table, {column: ids})
        keys = {
            column: values
            for key, values in forecast.keys.items()
            if (column := table.find_column(str(key)))
            and column not in excluded
            and values.dtype.kind != "f"
        }
        id_names = forecast.rules.read_options.get("id") or []
        id_keys = {column: values for column, values in keys.items() if values.name in id_names}
        # With the id columns alone, the table may give new values for the other keys.
        if id_keys and (join := cls._from_columns(table, id_keys)).table_labels.is_unique:
            return join
        if keys:
            return cls._from_columns(table, keys)
        texts = pd.Index(to_texts(ids))
        counts = {
            column: texts.isin(to_texts(table.frame[column])).sum()
            for column in table.frame.columns
            if column not in excluded
        }
        if any(counts.values()):
            return cls._from_columns(table, {max(counts, key=counts.__getitem__): ids})
        if len(ids) == len(table.frame) == 1 and not counts:
            return cls([], *[pd.MultiIndex.from_arrays([texts])] * 2)
        raise InputError(
            f"{name} has no column that identifies series: its columns are "
            f"{format_values(table.frame.columns)}. Add unique_id, with values such as "
            f"{format_values(texts, 3)}."
        )

    @classmethod
    def _from_columns(cls, table: LookupTable, keys: Mapping[str, pd.Series]) -> Join:
        table_labels = [to_texts(table.frame[column]) for column in keys]
        series_labels = [to_texts(values) for values in keys.values()]
        return cls(list(keys), *map(pd.MultiIndex.from_arrays, (table_labels, series_labels)))

    def format_label(self, label: tuple[Any, ...]) -> str:
        pairs = zip(self.columns, label, strict=False)
        return " and ".join(f"{column} {str(value)!r}" for column, value in pairs)

    def find_series(self, name: str) -> Int[np.ndarray, " row"]:
        """Return the series of each row. Raises `InputError` unless they match one to one."""
        self._require_unique_rows(name, self.table_labels)
        if self.series_labels.has_duplicates:
            label = self.format_label(self.series_labels[self.series_labels.duplicated()][0])
            raise InputError(
                f"Several series have {label}, so {name} cannot be matched to "
                "them. Add the other id columns, or sum the forecast first with aggregate (--by)."
            )
        series = self.series_labels.get_indexer(self.table_labels)
        if (series < 0).any():
            label = self.format_label(self.table_labels[int(series.argmin())])
            raise InputError(
                f"{name} has a row with {label}, but the forecast has no such series. Correct or "
                f"remove the row. The first series has {self.format_label(self.series_labels[0])}."
            )
        return series

    def find_rows(self, name: str, table: LookupTable) -> Int[np.ndarray, " series"]:
        """Return the row of each series. Repeated rows and rows of other series are ignored."""
        is_used = self.table_labels.isin(self.series_labels) & ~table.frame.duplicated().to_numpy()
        self._require_unique_rows(name, self.table_labels[is_used])
        rows = self.table_labels[is_used].get_indexer(self.series_labels)
        if (rows < 0).any():
            label = self.format_label(self.series_labels[int(rows.argmin())])
            raise InputError(
                f"{name} has no row with {label}. Add it, or select the other series first."
            )
        return np.flatnonzero(is_used)[rows]

    def _require_unique_rows(self, name: str, labels: pd.MultiIndex) -> None:
        if labels.has_duplicates:
            label = self.format_label(labels[int(labels.duplicated().argmax())])
            raise InputError(f"{name} has several rows with {label}. Keep one.")


def add_keys[F: ForecastData](
    forecast: F, mapping: Any, default_name: Any, numeric_name: str | None
) -> tuple[F, list[str]]:
    """Return `forecast` with the columns of `mapping` among its keys, and their names.

    A dict from id to label gives the column `default_name`. `numeric_name` is parsed as numbers.
    """
    if isinstance(mapping, Mapping):
        is_nested = any(isinstance(value, Mapping | pd.Series) for value in mapping.values())
        mapping = pd.DataFrame(dict(mapping)) if is_nested else pd.Series(dict(mapping))
        mapping = mapping.rename_axis("unique_id")
    if isinstance(mapping, pd.Series):
        mapping = mapping.to_frame(mapping.name or default_name).rename_axis("unique_id")
    table = read_table(mapping, like=forecast.rules.read_options)
    numeric_column = table.find_column(numeric_name) if numeric_name else None
    join = Join.from_table("mapping", table, forecast, [numeric_column or ""])
    rows = join.find_rows("mapping", table)
    table = replace(table, frame=table.frame.take(rows).drop(columns=join.columns))
    if table.frame.columns.empty:
        raise InputError(
            f"mapping has only the columns {format_values(join.columns)}, which the forecast "
            "already has. Add a new column, or identify the series by unique_id."
        )
    columns: dict[str, Any] = {
        str(name): column.mask(to_texts(column) == "").array for name, column in table.frame.items()
    }
    if numeric_name and numeric_column:
        del columns[numeric_column]
        columns[numeric_name] = table.parse_numbers([numeric_column])[numeric_column]
    keys = forecast.keys.reindex(range(len(rows))).assign(**columns)
    return forecast.replace_fields(keys=keys), list(columns)
