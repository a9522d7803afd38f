"""The reference value of each known column, from which its effect is measured."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from plumecast.data import Columns, Panel
from plumecast.data.covariates import Column, as_label
from plumecast.errors import InputError
from plumecast.reading.options import format_values
from plumecast.risk.known_values import decode_values, find_column

# The history that references are taken from, unless the time grid has a year.
DEFAULT_LENGTH = 1000
# A column that is never negative and zero this often, such as a discount, is measured from zero.
MIN_ZERO_FRACTION = 0.25


def parse_references(columns: Columns, reference: Any) -> dict[int, float]:
    """Return the encoded values of `reference`, by column index."""
    if not isinstance(reference, Mapping | None):
        raise InputError(
            f"reference must be a dict from known columns to values: got {reference!r}."
        )
    encoded = {}
    for name, value in (reference or {}).items():
        column = columns.columns[index := find_column(columns, name)]
        if column.categories is not None:
            is_valid, expected = (
                as_label(value) in column.categories,
                "one of " + format_values(column.categories),
            )
        else:
            number = pd.to_numeric(value, errors="coerce") if isinstance(value, str) else value
            is_valid, expected = isinstance(number, Real) and np.isfinite(float(number)), "a number"
        if not is_valid:
            raise InputError(f"The reference of column {name!r} must be {expected}: got {value!r}.")
        encoded[index] = float(column.encode(pd.Series([value]))[0])
    return encoded


def infer_references(history: Panel) -> Float[np.ndarray, "series column"]:
    """Return each series' usual values in its last year, encoded.

    That is zero for flags and discounts, the most frequent category, a number that the column has
    at least half of the time, such as a regular price, and otherwise the mean.
    """
    length = history.grid.get_cycle_lengths().get("year", DEFAULT_LENGTH)
    recent = history.cut(np.maximum(history.lengths - length, 0), history.lengths)
    series = np.repeat(np.arange(len(recent)), recent.lengths)
    references = np.zeros((len(recent), recent.known.shape[1]), dtype=np.float32)
    for index, column in enumerate(history.schema.known.columns):
        values = pd.Series(recent.known[:, index], series).dropna()
        if column.categories is not None:
            counts = values.groupby(level=0).value_counts()
            usual = counts.reset_index(level=1).iloc[:, 0].groupby(level=0).first()
        elif _is_measured_from_zero(column, values.to_numpy()):
            usual = pd.Series(-column.mean / column.deviation, range(len(recent)))
        else:
            groups = values.groupby(level=0)
            is_dominant = (values == groups.transform("median")).groupby(level=0).mean() >= 0.5
            usual = groups.median().where(is_dominant, groups.mean())
        references[usual.index, index] = usual
    return references


def decode_references(
    columns: Columns, references: Float[np.ndarray, "series column"]
) -> dict[str, np.ndarray]:
    return {
        column.name: decode_values(column, values)
        if column.categories is None
        else np.array([*column.categories, None], dtype=object)[values.astype(int)]
        for column, values in zip(columns.columns, references.T, strict=True)
    }


def is_flag(column: Column, encoded: np.ndarray) -> bool:
    values = decode_values(column, encoded[~np.isnan(encoded)])
    return bool(((values == 0) | (values == 1)).all()) and 0 <= column.mean < 1


def _is_measured_from_zero(column: Column, encoded: np.ndarray) -> bool:
    values = decode_values(column, encoded)
    return is_flag(column, encoded) or (
        len(values) > 0 and values.min() >= 0 and (values == 0).mean() >= MIN_ZERO_FRACTION
    )
