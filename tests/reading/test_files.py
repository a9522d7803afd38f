import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from plumecast.errors import InputError
from plumecast.reading import delimited, escape_formula, read, read_compactly

CLEAN = """store,date,sales
007,2024-01-01,1.5
007,2024-01-02,2
Zürich,2024-01-01,3
Zürich,2024-01-02,
"""


def assert_clean_frame(frame):
    assert frame["unique_id"].tolist() == ["007", "007", "Zürich", "Zürich"]
    assert frame["ds"].tolist() == [pd.Timestamp(2024, 1, day) for day in (1, 2, 1, 2)]
    np.testing.assert_array_equal(frame["y"], [1.5, 2, 3, np.nan])


def compress_zip(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("readme.txt", "synthetic")
        archive.writestr("data.csv", data)
    return buffer.getvalue()


def convert_to_parquet(data):
    return pd.read_csv(io.BytesIO(data), parse_dates=["date"]).to_parquet()


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    "pack",
    [gzip.compress, bz2.compress, lzma.compress, compress_zstd, compress_zip, convert_to_parquet],
)
def test_formats_are_detected_by_content_and_truncation_raises(tmp_path, pack):
    path, data = tmp_path / "download", pack(CLEAN.encode())
    path.write_bytes(data)
    assert_clean_frame(read(path))
    path.write_bytes(data[:-12])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_standard_input_in_usual_encodings(monkeypatch, encoding):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode(encoding))))
    assert_clean_frame(read("-"))


def test_other_encodings_can_be_named():
    data = io.BytesIO("date,Выручка\n2024-01-01,1\n".encode("cp1251"))
    assert read(data, encoding="cp1251")["unique_id"].tolist() == ["Выручка"]


@pytest.mark.parametrize(
    "content",
    [
        "Sales, by store\nExported,2024-03-01\n\n" + CLEAN + "\nSource: tills, 2024\n",
        CLEAN.replace("sales\n", "sales\n,,EUR\nCount,,3\n"),
        ",Period,\n" + CLEAN + "Total,,6.5\n,,\n",
        CLEAN.replace("2\nZ", "2\n\nstore,date,sales\nZ"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\r"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",\n", ",NA\n").replace(",", " "),
    ],
)
def test_titles_and_footers_are_dropped(read_text, content):
    assert_clean_frame(read_text(content))


def test_a_file_without_a_header_keeps_its_first_row(read_text):
    assert read_text("2024-01-01,5\n2024-01-02,6\n")["y"].tolist() == [5, 6]


def test_a_single_column_may_have_decimal_commas(read_text):
    assert read_text("load\n1,5\n2,5\n")["y"].tolist() == [1.5, 2.5]


def test_commented_header_is_aligned_with_the_columns(read_text):
    frame = read_text("# Synthetic data\n# year month level\n1958   3  315.7\n1958   4  317.4 \n")
    assert frame.iloc[1].tolist() == ["level", pd.Timestamp("1958-04-01"), 317.4]


def test_single_column_gets_row_indices_as_times(read_text):
    frame = read_text("load\n5\n\n7\n\n")
    assert frame["ds"].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(frame["y"], [5, np.nan, 7])


def test_a_workbook_is_read_from_the_sheet_with_the_data(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Contents", "Synthetic figures"])
    sheet = book.create_sheet("Data")
    for row in (
        [None, "North", "South"],
        ["Unit", "Tonnes", "Litres"],
        ["Frequency", "Quarter", "Quarter"],
        ["Start", dt.date(2024, 3, 1), dt.date(2024, 3, 1)],
        ["Count", 2, 2],
        [dt.date(2024, 3, 1), 1.234, "2,5"],
        [dt.date(2024, 6, 1), 3, "4,5"],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    frame = read(path)
    assert frame["unique_id"].tolist() == ["North", "North", "South", "South"]
    assert frame["y"].tolist() == [1.234, 3, 2.5, 4.5]
    with pytest.raises(InputError, match="The sheets are 'Sheet', 'Data'"):
        read(path, sheet="Other")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,234.50", 1234.5),
        ("1.234,5 €", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("CHF 1’234.50", 1234.5),
        ("12,34,567", 1234567),
        ("1.5K", 1500),
        ("$1.1 bn", 1.1e9),
        ("12.5 kWh", 12.5),
        ("12.5*", 12.5),
        ("12.5(p)", 12.5),
        ("(12.5)", -12.5),
        ("12.5-", -12.5),
        ("−1E-9", -1e-9),
        ("1000000000001", 1e12 + 1),
        ("-inf", -np.inf),
        *((word, np.nan) for word in (".", "..", "N/A", "#DIV/0!", "null", "-", "$ -", "?")),
    ],
)
def test_number_formats_are_parsed(read_text, cell, value):
    np.testing.assert_array_equal(read_text(f"ds;y\n1;{cell}\n2;7\n")["y"], [value, 7])


def test_ambiguous_decimal_mark_is_resolved_by_other_columns_or_the_option(read_text):
    with pytest.raises(InputError, match=r"Line 2, column 'y': '1.234'.*--decimal"):
        read_text("ds;y\n1;1.234\n")
    assert read_text("ds;y\n1;1.234\n", decimal=".")["y"].item() == 1.234
    assert read_text("ds;y\n1;950\n2;1.020\n")["y"].tolist() == [950, 1020]
    assert read_text("ds;y;price\n1;1.234;2,5\n")["y"].item() == 1234


def test_missing_option_masks_values(read_text):
    frame = read_text("ds;y;temp\n1;-200;-200,0\n2;closed;1,5\n3;4;2\n", missing=[-200, "closed"])
    np.testing.assert_array_equal(frame[["y", "temp"]].T, [[np.nan, np.nan, 4], [np.nan, 1.5, 2]])


def test_saved_options_read_a_short_newer_file(read_text):
    first = read_text(
        "Tag;Ort;Menge\n13.01.2024;a;1.200,5\n13.01.2024;b;2\n14.01.2024;a;3\n14.01.2024;b;4\n"
    )
    options = json.loads(json.dumps(first.attrs["plumecast"]))["options"]
    newer = read_text("TAG;ORT;MENGE;Preis\n01.02.2024;b;1.200;3\n", **options)
    assert newer.iloc[0, :3].tolist() == ["b", pd.Timestamp("2024-02-01"), 1200]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("t a b\n1 2 3\n2   4\n3 4 5\n", {}, "Line 3 has 2 fields"),
        ("t,y\n1,12%\n2,0.13\n", {}, "mixes units, as in '12%' and '0.13'"),
        ("t,y\n1,$12\n2,¥1300\n", {}, "Line 3.*mixes units"),
        ("t,y\n1,12.5 m\n2,13 m\n", {}, "unit or a multiplier"),
        ("t\ty\n1\t950\n2\t1.105\n", {}, "decimals or thousands"),
        ('{"date": "2024-01-01"}', {}, "JSON"),
        ("ds,y\n", {}, "no rows"),
        ("ds,y\n1,2\n2,1,234\n", {}, "Line 3 has 3 fields"),
        ('ds,y,note\n1,2,"open\n2,3,x\n', {}, "Line 2.*quotes"),
        ("t,a\n1,about 5\n2,6\n", {}, "Line 2, column 'a': 'about 5'.*--missing"),
        ("t;y\n1;1,5\n2;2,5\n3;3.5\n", {}, "Line 4.*'3.5'"),
        ("unique_id,ds,y\na,1,2\n,2,3\n", {}, "Line 3.*id is empty"),
        ("name,load\nx,1\nz,2\n", {}, "--time"),
        (CLEAN, {"target": "sale"}, "no column 'sale'.*'sales'"),
        (CLEAN, {"id": "sales", "target": "sales"}, "both"),
        (CLEAN, {"tz": "Europe/Atlantis"}, "Unknown time zone"),
        (CLEAN, {"decimal": ";"}, "decimal"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
        ("a,b,ds,y\nx/y,z,1,1\nx,y/z,1,2\n", {"id": ["a", "b"]}, "same id"),
    ],
)
def test_invalid_input_raises_a_one_line_error(read_text, content, options, message):
    with pytest.raises(InputError, match=message) as error:
        read_text(content, **options)
    assert "\n" not in str(error.value)


def test_missing_file_raises_with_its_path(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_read_compactly_differs_only_in_categorical_labels(tmp_path, ending):
    rows = {"shop": ["b", "b", "a", "a"], "day": ["2024-01-01", "2024-01-02"] * 2, "y": range(4)}
    table = pd.DataFrame(rows | {"offer": ["yes", "no"] * 2})
    path = tmp_path / f"sales.{ending}"
    getattr(table, f"to_{ending}")(path, index=False)
    usual, compact = read(path, keep="offer"), read_compactly(path, keep="offer")
    assert list(compact.select_dtypes("category")) == ["unique_id", "shop"]
    pd.testing.assert_frame_equal(compact.astype(usual.dtypes), usual)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("columns", "blocks"), [(1, 1), (1, 4), (120, 4)])
def test_the_frame_of_a_large_file_can_be_edited(tmp_path, monkeypatch, columns, blocks):
    table = pd.DataFrame({f"x{n}": [0.5] * 100 for n in range(columns)} | {"y": 1.5})
    table.insert(0, "ds", pd.date_range("2024-01-01", periods=100))
    table.to_csv(path := tmp_path / "large.csv", index=False)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 200)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", path.stat().st_size // blocks + 1)
    frame = read(path)
    frame.loc[0, "ds"], frame.loc[0, "x0"], frame.loc[0, "y"] = pd.Timestamp("2023-12-31"), 7.0, 8.0
    frame["added"] = 1
    assert frame[["x0", "y"]].head(2).to_numpy().tolist() == [[7, 8], [0.5, 1.5]]
    assert frame["ds"].min().year == 2023


@pytest.mark.parametrize("column", ["unique_id", "item_id"])
@pytest.mark.parametrize("name", ["b", " b ", "'=b", "e\u0301"])
@pytest.mark.parametrize("missing", ["NA", "-nan", "-1.#IND"])
def test_arrow_reads_the_same_frame_as_the_row_parser(
    read_text, monkeypatch, column, name, missing
):
    rows = [f"{label},2024-01-{day},{day}.5" for label in ("a", name) for day in range(10, 30)]
    text = "\n".join([f"{column},ds,y", *rows, f"{name},2024-01-30,{missing}\n"])
    expected = read_text(text)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 200)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 300)
    pd.testing.assert_frame_equal(read_text(text), expected)
    assert expected["y"].isna().tolist() == [False] * 40 + [True]


def test_series_may_differ_in_their_units(read_text):
    frame = read_text("id,t,y\na,1,12.5%\na,2,0\nb,1,$5\nb,2,7\n")
    assert frame["y"].tolist() == [12.5, 0, 5, 7]


@pytest.mark.parametrize("head_bytes", [100, 10**6])
def test_thousands_points_after_the_first_rows_are_recognized(read_text, monkeypatch, head_bytes):
    monkeypatch.setattr(delimited, "HEAD_BYTES", head_bytes)
    rows = "".join(f"{step}\t950\n" for step in range(50))
    assert read_text(f"t\ty\n{rows}50\t1.020\n")["y"].tolist()[-2:] == [950, 1020]


@pytest.mark.parametrize("column", ["unique_id", "store"])
def test_escaped_ids_read_back_as_themselves(read_text, column):
    ids = ["=1+1", "'=1+1", "-A", "@b", "'t Hoekje", "-5"]
    rows = [f"{escape_formula(name)},{step},1\n" for name in ids for step in (1, 2)]
    frame = read_text(f"{column},ds,y\n" + "".join(rows))
    assert frame["unique_id"].tolist()[::2] == frame[column].tolist()[::2] == ids


@pytest.mark.parametrize("extension", ["csv", "parquet", "feather"])
@pytest.mark.parametrize("target", ["y", ["y", "price"]])
def test_the_columns_of_a_large_file_are_writable_and_independent(
    tmp_path, monkeypatch, extension, target
):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 200)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    dates = pd.date_range("2024-01-01", periods=200, unit="us")
    table = pd.DataFrame({"date": dates, "y": 0.5, "price": 1.5})
    path = tmp_path / f"data.{extension}"
    getattr(table, f"to_{extension}")(path, **{"index": False} if extension == "csv" else {})
    frame = read(path, time="date", keep="date", target=target)
    frame.loc[0, "ds"], frame.loc[0, "y"] = dates[-1], 7.0
    assert frame.loc[0, ["ds", "y", "date"]].tolist() == [dates[-1], 7.0, dates[0]]
