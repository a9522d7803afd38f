import datetime

import pandas as pd
import pyarrow as pa
import pytest

from plumecast.reading import read
from plumecast.reading.frame_types import FrameType, convert_to_pandas, detect_frame_type

TABLE = pa.table({"ds": [datetime.date(2024, 1, 1)], "y": [1.5]})


@pytest.mark.parametrize(
    ("text", "frame_type"),
    [
        ("pandas", FrameType()),
        ("pandas:ns", FrameType("pandas", "ns")),
        ("polars:categorical", FrameType("polars", "us", True)),
        ("polars:date:categorical", FrameType("polars", "date", True)),
    ],
)
def test_the_stored_form_is_that_of_released_forecast_files(text, frame_type):
    assert (FrameType.decode(text), frame_type.encode()) == (frame_type, text)


@pytest.mark.parametrize("data", [TABLE, TABLE.to_batches()[0]], ids=["table", "batch"])
def test_arrow_dates_become_timestamps(data):
    assert detect_frame_type(data) == FrameType("pyarrow", "date")
    assert convert_to_pandas(data)["ds"].tolist() == [pd.Timestamp("2024-01-01")]


def test_a_single_arrow_column_becomes_a_series():
    assert convert_to_pandas(pa.array([1.5, 2.5])).tolist() == [1.5, 2.5]


@pytest.mark.parametrize("dtype", ["string", "object", "category"])
def test_a_frame_keeps_the_whitespace_of_its_ids(dtype):
    ids, days = pd.Series(["a", "a", "a ", "a "], dtype=dtype), ["2024-01-01", "2024-01-02"] * 2
    with pytest.warns(UserWarning, match="differ only in"):
        frame = read(pd.DataFrame({"unique_id": ids, "ds": days, "y": [1.0, 2, 3, 4]}))
    assert frame["unique_id"].tolist() == ids.tolist()
