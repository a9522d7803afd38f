"""Converts frames to pandas, and results back to the history's library and column types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw

TIME_COLUMNS = ("ds", "cutoff", "start", "end")


@dataclass(frozen=True)
class FrameType:
    """`library` is pandas, polars or pyarrow. `time_unit` is "date" or a unit of timestamps."""

    library: str = "pandas"
    time_unit: str = "us"
    has_categorical_ids: bool = False

    def encode(self) -> str:
        """Return the form that forecast files store, such as "polars:date:categorical"."""
        units = [] if self.time_unit == "us" else [self.time_unit]
        return ":".join([self.library, *units, *["categorical"] * self.has_categorical_ids])

    @classmethod
    def decode(cls, text: str) -> FrameType:
        library, *units = text.removesuffix(":categorical").split(":")
        return cls(library, units[0] if units else "us", text.endswith(":categorical"))


PANDAS = FrameType()


def convert_to_pandas(data: Any) -> Any:
    """Convert a frame or column of another library. Anything else is returned unchanged."""
    wrapped = _wrap(data)
    if wrapped is None:
        return data
    import narwhals.stable.v2 as nw

    if isinstance(wrapped, nw.Series):
        is_date = wrapped.dtype == nw.Date
        return (wrapped.cast(nw.Datetime("ms")) if is_date else wrapped).to_pandas()
    frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    dates = [frame[name] for name, dtype in frame.schema.items() if dtype == nw.Date]
    return frame.with_columns(column.cast(nw.Datetime("ms")) for column in dates).to_pandas()


def detect_frame_type(frame: Any) -> FrameType:
    wrapped = _wrap(frame)
    if wrapped is None:
        return FrameType("pandas", find_time_unit(_get_time_schema(frame)))
    import narwhals.stable.v2 as nw

    is_polars = wrapped.implementation.is_polars()
    schema = {} if isinstance(wrapped, nw.Series) else wrapped.collect_schema()
    times = {name: dtype for name, dtype in schema.items() if name == "ds" or dtype.is_temporal()}
    return FrameType(
        "polars" if is_polars else "pyarrow" if wrapped.implementation.is_pyarrow() else "pandas",
        find_time_unit(nw.Schema(times).to_arrow()),
        is_polars and schema.get("unique_id") == nw.Categorical,
    )


def find_time_unit(schema: pa.Schema) -> str:
    """Return the unit of `ds`, or else of the first column of dates or timestamps."""
    for field in [field for field in schema if field.name == "ds"] or schema:
        if pa.types.is_date(field.type):
            return "date"
        if pa.types.is_timestamp(field.type):
            return field.type.unit
    return "us"


def convert_frame(frame: pd.DataFrame, frame_type: FrameType) -> Any:
    if (unit := frame_type.time_unit) != "us":
        times = [name for name in TIME_COLUMNS if name in frame and frame[name].dtype.kind == "M"]
        frame = frame.assign(**{name: _convert_times(frame[name], unit) for name in times})
    if frame_type.library == "pandas":
        return frame
    import narwhals.stable.v2 as nw

    table = pa.Table.from_pandas(frame, preserve_index=False)
    result = nw.from_arrow(table, backend="polars" if frame_type.library == "polars" else "pyarrow")
    if frame_type.has_categorical_ids and "unique_id" in frame:
        result = result.with_columns(nw.col("unique_id").cast(nw.Categorical))
    return result.to_native()


def _wrap(data: Any) -> nw.DataFrame[Any] | nw.LazyFrame[Any] | nw.Series[Any] | None:
    """None for pandas, whose duplicate column names Narwhals rejects, and for other objects."""
    if isinstance(data, pd.DataFrame | pd.Series | Mapping | Sequence | Number | None):
        return None
    import narwhals.stable.v2 as nw

    if isinstance(data, pa.RecordBatch | pa.Array):
        data = pa.chunked_array([data]) if isinstance(data, pa.Array) else pa.table(data)
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def _get_time_schema(frame: pd.DataFrame | pd.Series) -> pa.Schema:
    """Return the Arrow types of the time columns and index levels, with null for other columns."""
    if isinstance(times := frame.get("ds"), pd.Series):
        first_row = times.head(1).to_frame()
    else:
        first_row = pd.DataFrame(frame.head(1))
        first_row = first_row.reset_index(allow_duplicates=True, drop="ds" in first_row)
    return pa.schema(
        (str(name), pa.array(column).type if _holds_times(column) else pa.null())
        for name, column in first_row.items()
    )


def _holds_times(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or pd.api.types.infer_dtype(column) == "date"


def _convert_times(times: pd.Series, unit: str) -> pd.Series:
    """Times that `unit` cannot represent are returned unchanged."""
    if unit == "date":
        if times.dt.tz is not None or (times != times.dt.normalize()).any():
            return times
        codes, days = pd.factorize(times)
        return pd.Series(pd.DatetimeIndex(days).date[codes], times.index)
    try:
        return pd.Series(times.array.as_unit(unit, round_ok=False), times.index)
    except ValueError:
        return times
