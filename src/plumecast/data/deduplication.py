"""Sort the rows of a long frame, and keep one row per series and time."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Int, Shaped

from plumecast._support.factorization import Runs
from plumecast._support.user_warnings import warn_user
from plumecast.data.aggregation import AGGREGATE_HINT
from plumecast.data.grid import Grid
from plumecast.errors import InputError
from plumecast.reading.columns import CORE as CORE
from plumecast.reading.keys import describe_similar_ids
from plumecast.reading.timezones import is_repeated_by_dst


@dataclass(frozen=True)
class Rows:
    """A frame sorted by id and time. Series `i` has rows `starts[i]` to `starts[i + 1]`."""

    frame: pd.DataFrame
    ids: Shaped[np.ndarray, " series"]
    starts: Int[np.ndarray, " series_and_end"]
    series: Int[np.ndarray, " row"]
    ticks: Int[np.ndarray, " row"]

    def describe(self, row: int) -> str:
        return f"{str(self.ids[self.series[row]])!r} at {self.frame['ds'].iloc[row]}"


def sort_rows(frame: pd.DataFrame, grid: Grid, covariates: list[str]) -> Rows:
    """Sort by id and time. Drops duplicates, and raises if their y or `covariates` differ."""
    ids, series = _factorize_ids(frame["unique_id"])
    # The reader has already reported those of a file.
    if ids.dtype == object and len(ids) > 1 and "plumecast" not in frame.attrs:
        names = pa.array(list(map(str, ids)), pa.string())
        if message := describe_similar_ids(names):
            warn_user(message)
    ticks = grid.to_ticks(frame["ds"], series)

    def take_rows(rows: Int[np.ndarray, " row"]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        compact = frame
        if isinstance(frame["unique_id"].dtype, pd.StringDtype):
            # A sorted copy of the id strings would use more memory than the values.
            compact = frame.assign(unique_id=pd.Categorical.from_codes(series, pd.Index(ids)))
        return compact.take(rows), series[rows], ticks[rows]

    if (series[1:] < series[:-1]).any():
        frame, series, ticks = take_rows(np.argsort(series, kind="stable"))
    same_series = series[1:] == series[:-1]
    if (same_series & (ticks[1:] < ticks[:-1])).any():
        frame, series, ticks = take_rows(np.lexsort((ticks, series)))

    repeated = np.flatnonzero(same_series & (ticks[1:] == ticks[:-1])) + 1
    if len(repeated):
        _require_equal_duplicates(frame, repeated, ["y", *covariates])
        frame, series, ticks = take_rows(np.delete(np.arange(len(frame)), repeated))
    starts = np.searchsorted(series, np.arange(len(ids) + 1, dtype=series.dtype))
    return Rows(frame, ids, starts, series, ticks)


def _factorize_ids(
    column: pd.Series,
) -> tuple[Shaped[np.ndarray, " series"], Int[np.ndarray, " row"]]:
    """Return the sorted distinct ids and each row's index into them."""
    runs = Runs.from_column(column)
    ids = np.asarray(runs.values)
    names = np.array([str(name) for name in ids]) if ids.dtype == object else ids
    distinct, order, counts = np.unique(names, return_index=True, return_counts=True)
    if len(distinct) < len(ids):
        raise InputError(
            f"The id {str(distinct[counts.argmax()])!r} occurs both as text and as a number. "
            "Give unique_id one type."
        )
    ids, codes = ids[order], runs.expand(np.argsort(order).astype(np.int32)[runs.codes])
    if ids.dtype == object and not "".join(distinct).isascii():
        # Canonically equivalent Unicode spellings are one id.
        normalized = np.array([unicodedata.normalize("NFC", name) for name in distinct], object)
        merged, groups = pd.factorize(normalized)
        if len(groups) < len(ids):
            return _factorize_ids(
                pd.Series(pd.Categorical.from_codes(merged[codes], pd.Index(groups)))
            )
    return ids, codes


def _require_equal_duplicates(
    frame: pd.DataFrame, repeated: Int[np.ndarray, " repeat"], compared: list[str]
) -> None:
    for name in compared:
        codes = pd.factorize(frame[name].take(np.append(repeated - 1, repeated)))[0]
        conflicts = repeated[codes[: len(repeated)] != codes[len(repeated) :]]
        if len(conflicts):
            pair = frame.iloc[conflicts[0] - 1 : conflicts[0] + 1]
            time, remedy = pair["ds"].iloc[0], "Pass the id column with id= (--id)"
            if isinstance(time, pd.Timestamp) and time.tz is None and is_repeated_by_dst(time):
                remedy = (
                    "If daylight saving time ended then, pass the zone with --tz or "
                    "plumecast.read(data, tz=...). Otherwise pass the id column with id= (--id)"
                )
            raise InputError(
                f"Series {str(pair['unique_id'].iloc[0])!r} has duplicate rows at {time} that "
                f"differ in {name!r} ({pair[name].iloc[0]} and {pair[name].iloc[1]}; "
                f"{len(conflicts)} such rows in all). {remedy}, or combine rows with "
                f"{AGGREGATE_HINT}."
            )
