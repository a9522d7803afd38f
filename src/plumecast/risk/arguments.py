"""Parsing and validation of arguments that name series or give a number for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from plumecast.data.validation import as_item_list
from plumecast.errors import InputError
from plumecast.reading.frame_types import convert_to_pandas
from plumecast.reading.options import format_values

Levels = float | Sequence[float] | None


def parse_levels(level: Levels) -> list[float]:
    return _parse_range("level", level, 1, 100, "percentages such as 80")


def parse_quantiles(quantiles: Levels) -> list[float]:
    return _parse_range("quantiles", quantiles, 1e-12, 1, "probabilities such as 0.95")


def find_indices(ids: Any, available_ids: Any) -> Int[np.ndarray, " id"]:
    """Return each id's index in `available_ids`, or -1. Ids compare as text: 7 finds "7"."""
    return pd.Index(list(map(str, available_ids))).get_indexer(pd.Index(list(map(str, ids))))


def find_rows(ids: Any, available_ids: Shaped[np.ndarray, " series"]) -> Int[np.ndarray, " chosen"]:
    ids = as_item_list(ids)
    rows = find_indices(ids, available_ids)
    if len(rows) == 0 or (rows < 0).any():
        problem = f"has no series {str(ids[rows.argmin()])!r}" if ids else "needs a series"
        raise InputError(
            f"The forecast {problem}. Its ids are: {format_values(map(str, available_ids))}."
        )
    return rows


def get_key_column(keys: pd.DataFrame, name: Any) -> pd.Series:
    if not pd.api.types.is_hashable(name) or name not in keys.columns:
        raise InputError(
            f"The forecast has no key column {name!r}. Its keys, the columns "
            f"that never change within a series, are: {format_values(keys.columns) or 'none'}."
        )
    return keys[name]


def parse_per_series(
    name: str, value: Any, ids: Shaped[np.ndarray, " series"], keys: pd.DataFrame
) -> Float[np.ndarray, " series"]:
    """Return a number per series from a scalar, list, key column or mapping by id."""
    if isinstance(value, str):
        value = get_key_column(keys, value).to_numpy()
    elif (converted := convert_to_pandas(value)) is not value:
        value = converted.to_numpy() if isinstance(converted, pd.Series) else converted
    if isinstance(value, pd.DataFrame):
        if value.shape[1] != 2 or "unique_id" not in value:
            raise InputError(f"As a frame, {name} must have unique_id and one column of numbers.")
        value = value.set_index("unique_id").iloc[:, 0]
    if isinstance(value, Mapping | pd.Series):
        value = _align_by_id(name, pd.Series(value), ids)
    try:
        numbers = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error
    if numbers.shape not in ((), ids.shape):
        raise InputError(
            f"{name} has shape {numbers.shape} for {len(ids):,} series. Give one number, one for "
            "each series, or a dict by id."
        )
    numbers = np.broadcast_to(numbers, ids.shape)
    if np.isnan(numbers).any():
        raise InputError(f"{name} is missing for series {str(ids[np.isnan(numbers).argmax()])!r}.")
    return numbers


def find_exceedances(
    values: Float[np.ndarray, "sample series step"],
    above: Any,
    below: Any,
    ids: Shaped[np.ndarray, " series"],
    keys: pd.DataFrame,
) -> Bool[np.ndarray, "sample series step"]:
    """Return a mask of the values strictly above `above` or strictly below `below`."""
    if above is None and below is None:
        raise InputError("Give a limit: above=, below= or both (--above, --below).")
    upper = parse_per_series("above", np.inf if above is None else above, ids, keys)
    lower = parse_per_series("below", -np.inf if below is None else below, ids, keys)
    if (upper < lower).any():
        raise InputError(
            f"above is less than below for series {str(ids[(upper < lower).argmax()])!r}. Together "
            "they define a band, so above must be its upper limit."
        )
    return (values > upper[:, None]) | (values < lower[:, None])


def _align_by_id(name: str, value: pd.Series, ids: Shaped[np.ndarray, " series"]) -> np.ndarray:
    repeated = value.index.map(str).duplicated()
    if repeated.any():
        duplicate_id = str(value.index[int(repeated.argmax())])
        raise InputError(f"{name} names series {duplicate_id!r} twice. Keep one.")
    rows = find_indices(ids, value.index)
    if (rows < 0).any():
        raise InputError(
            f"{name} has no value for series {str(ids[rows.argmin()])!r}. Add it, or select the "
            "other series first."
        )
    return value.to_numpy()[rows]


def _parse_range(name: str, value: Levels, lower: float, upper: float, example: str) -> list[float]:
    numbers = np.ravel([] if value is None else value)
    if numbers.dtype.kind not in "iuf" or not ((numbers >= lower) & (numbers < upper)).all():
        raise InputError(f"{name} takes {example}: got {value!r}.")
    return numbers.tolist()
