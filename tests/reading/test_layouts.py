import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from plumecast.errors import InputError
from plumecast.reading import from_frame, join, read_columns

SHOPS = "store,item,day,units,price\n01,a,1,1,5\n01,b,1,2,6\n02,a,1,3,7\n02,b,1,4,8\n"


def get_series_values(frame):
    return {name: rows["y"].fillna(-1).tolist() for name, rows in frame.groupby("unique_id")}


def test_every_numeric_column_is_a_series_unless_kept(read_text):
    frame = read_text("date,a,b,Temp,sky\n2024-01-01,1,2,9,NA\n2024-01-02,,,8,fog\n", keep="temp")
    assert get_series_values(frame) == {"a": [1, -1], "b": [2, -1]}
    assert frame["temp"].tolist() == [9, 8, 9, 8]
    assert frame["sky"].tolist() == ["NA", "fog"] * 2


def test_keys_are_found_joined_and_kept(read_text):
    frame = read_text(SHOPS, target="units")
    assert get_series_values(frame) == {"01/a": [1], "01/b": [2], "02/a": [3], "02/b": [4]}
    assert list(frame.columns) == ["unique_id", "ds", "y", "store", "item", "price"]
    assert frame["store"].tolist() == ["01", "01", "02", "02"]
    assert get_series_values(read_text(SHOPS))["02/a/price"] == [7]


def test_a_row_number_is_neither_id_nor_series(read_text):
    frame = read_text(
        "id,date,store_nbr,sales\n0,2024-01-01,1,5\n1,2024-01-01,2,7\n2,2024-01-02,1,6\n3,2024-01-02,2,9\n"
    )
    assert get_series_values(frame) == {"1": [5, 6], "2": [7, 9]}


def test_an_id_separates_series_that_share_no_time(read_text):
    assert get_series_values(read_text("id,t,v\nNA,1,5\nNA,2,6\nb,3,7\nb,4,8\n")) == {
        "NA": [5, 6],
        "b": [7, 8],
    }


def test_a_column_named_y_is_renamed_when_another_is_the_target(read_text):
    frame = read_text("ds,load,y\n1,2,3\n", target="load")
    assert frame.iloc[0].to_dict() == {"unique_id": "load", "ds": 1, "y": 2, "y_original": 3}


@pytest.mark.parametrize(
    "periods", ["2021,2022,2023", "X2021,X2022,X2023", "2021-01-01,2022-01-01,2023-01-01"]
)
def test_one_series_per_row(read_text, periods):
    content = f"Source,Synthetic\n\nname,unit,{periods},\n"
    content += "Aria,t,1,,3,\nBora,t,4,5,,\nTotal,,5,5,3,\nNote: made up\n"
    frame = read_text(content)
    assert get_series_values(frame) == {"Aria": [1, -1, 3], "Bora": [4, 5, -1]}
    assert frame["ds"].dt.year.tolist() == [2021, 2022, 2023] * 2
    assert frame.equals(read_text(content, **frame.attrs["plumecast"]["options"]))
    assert get_series_values(read_text(content, target="Bora")) == {"Bora": [4, 5, -1]}


@pytest.mark.parametrize("prefix", ["s", "Q", "m", "w"])
def test_series_codes_beside_dates_are_not_periods(read_text, prefix):
    codes = [f"{prefix}{number}" for number in (104, 120, 121, 220)]
    rows = [f"2024-01-0{day},1,2,3,4" for day in (1, 2, 3)]
    frame = read_text("\n".join([f"date,{','.join(codes)}", *rows]))
    assert frame.groupby("unique_id")["y"].sum().to_dict() == dict(
        zip(codes, [3, 6, 9, 12], strict=True)
    )


def test_padding_of_numbered_steps_is_dropped(read_text):
    frame = read_text("V1,V2,V3,V4,V5\nH1,1,,3,\nH2,4,5,6,7\n")
    assert get_series_values(frame) == {"H1": [1, -1, 3], "H2": [4, 5, 6, 7]}


@pytest.mark.parametrize("header", ["date,2001,2002,2003", "date,s1,s2,s3"])
def test_numbered_series_are_not_periods(read_text, header):
    frame = read_text(f"{header}\n2024-01-01,1,2,3\n2024-01-02,4,5,6\n")
    assert list(get_series_values(frame).values()) == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    "content",
    [
        "Year,Jan,Feb,Mar,Annual,Q1\n2023,1,2,3,6,6\n2024,4,,,4,4\nMean,2.5,2,3,5,5\n",
        "Month,2023,2024,Mean\nJanuary,1,4,2.5\nFebruary,2,,2\nMarch,3,,3\nTotal,6,4,5\n",
    ],
)
def test_years_against_months_are_one_series(read_text, content):
    frame = read_text(content)
    assert get_series_values(frame) == {"y": [1, 2, 3, 4]}
    assert frame["ds"].dt.strftime("%y%m").tolist() == ["2301", "2302", "2303", "2401"]
    assert frame.equals(read_text(content, **frame.attrs["plumecast"]["options"]))


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-01-01", periods=2, freq="MS"),
        pd.period_range("2024-01", periods=2, freq="M", name="month"),
        pd.Index(["2024-01", "2024-02"]),
    ],
)
def test_a_frame_with_a_time_index_is_read_without_mutation(index):
    wide = pd.DataFrame({"a": [1.0, 2.0], 7: pd.array([3, None], "Int64")}, index)
    before = wide.copy()
    frame = from_frame(wide)
    assert get_series_values(frame) == {"a": [1, 2], "7": [3, -1]}
    assert frame["ds"].tolist() == [pd.Timestamp(2024, month, 1) for month in (1, 2, 1, 2)]
    single = from_frame(wide["a"])
    assert get_series_values(single) == {"a": [1, 2]}
    single.loc[0, "y"] = 99
    pd.testing.assert_frame_equal(wide, before)
    assert wide.attrs == {}


@pytest.mark.parametrize(
    "form", [pd.DataFrame.copy, pa.table, lambda frame: frame.set_index(["unique_id", "ds"])]
)
def test_a_long_frame_keeps_its_steps_and_types(form):
    given = pd.DataFrame({"unique_id": [1, 2], "ds": [2000, 2001], "y": [5, 6], "zip": ["1", "2"]})
    frame = from_frame(form(given))
    assert frame.to_dict("list") == {**given.to_dict("list"), "unique_id": ["1", "2"]}
    assert from_frame(frame).equals(frame)


def test_series_without_times_gets_step_numbers():
    assert from_frame(pd.Series([4.0, 5.0]))["ds"].tolist() == [0, 1]
    assert from_frame(pd.Series([4.0, 5.0], [10, 20]))["ds"].tolist() == [10, 20]


def join_text(frame, content):
    like = frame.attrs["plumecast"]["options"]
    return join(frame, read_columns(io.StringIO(content), like=like))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("t,rain\n1,9\n2,8\n", [9, 9, 9, 9]),
        ("day,Store,rain\n1,02,9\n", [-1, -1, 9, 9]),
        ("item,store,day,rain\nb,01,1,9\nb,01,1,9\n", [-1, 9, -1, -1]),
        ("item,rain\na,1\nb,2\n", [1, 2, 1, 2]),
    ],
)
def test_join_matches_by_the_time_and_keys_that_the_other_file_has(read_text, content, expected):
    assert join_text(read_text(SHOPS), content)["rain"].fillna(-1).tolist() == expected * 2


def test_a_future_file_gets_the_ids_of_the_main_file(read_text):
    frame = read_text(SHOPS)
    content = io.StringIO("store,item,day,units,promo\n01,a,2,,1\n")
    future = read_columns(content, like=frame.attrs["plumecast"]["options"])
    assert future[["unique_id", "ds", "promo"]].to_numpy().tolist() == [
        ["01/a/units", 2, 1],
        ["01/a/price", 2, 1],
    ]


def test_join_matches_instants_across_zones(read_text):
    frame = read_text("ds,y\n2024-01-01 01:00,1\n2024-01-01 02:00,2\n", tz="Europe/Paris")
    np.testing.assert_array_equal(
        join_text(frame, "ds,t2m\n2024-01-01 01:00Z,5\n")["t2m"], [np.nan, 5]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ds,rain\n2024-01-01,1\n2024-01-01,2\n", "different rows for 2024-01-01"),
        ("ds,rain\n2025-01-01,1\n", "No row"),
        ("ds,temp\n2024-01-01,1\n", "Both files have a column 'temp'"),
        ("ds,rain\n2024-01-01 00:00Z,1\n", "--tz"),
        ("ds,rain\n1,1\n", "step numbers"),
    ],
)
def test_invalid_join_raises(read_text, content, message):
    with pytest.raises(InputError, match=message):
        join_text(read_text("ds,y,temp\n2024-01-01,1,2\n"), content)


@pytest.mark.parametrize("clock", ["00:00,08:00,16:00", "0:00-8:00,8:00-16:00,16:00-24:00"])
def test_days_down_and_times_across_are_one_series_a_meter(read_text, clock):
    days = ["2024-01-30", "2024-01-31"]
    rows = [f"{meter},{day},1,2,{n},9" for meter in ("07", "08") for n, day in enumerate(days)]
    frame = read_text("\n".join([f"meter,date,{clock},Total", *rows]))
    assert frame["unique_id"].tolist() == ["07"] * 6 + ["08"] * 6
    assert frame["ds"][:6].tolist() == list(pd.date_range(days[0], periods=6, freq="8h"))
    assert frame["y"].tolist() == [1, 2, 0, 1, 2, 1] * 2
