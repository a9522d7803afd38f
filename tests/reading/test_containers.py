import bz2
import datetime as dt
import gzip
import io
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from plumecast.errors import InputError
from plumecast.reading import archives, read


def build_workbook(sheets, edit=lambda workbook: None):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(workbook)
    workbook.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def build_zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return io.BytesIO(file.getvalue())


def build_month(month, days=3):
    return [
        ["Date", "Sales"],
        *([dt.date(2024, month, d), 10 * month + d] for d in range(1, days + 1)),
    ]


def test_sheets_with_one_layout_are_concatenated():
    footer = [["Total", 99], ["Checked by", None]]
    sheets = {name: [[name], [], *build_month(n), *footer] for n, name in ((1, "Jan"), (2, "Feb"))}
    frame = read(build_workbook({"About": [["Synthetic"]], **sheets}))
    assert frame["y"].tolist() == [11, 12, 13, 21, 22, 23]
    assert "sheet" not in frame.attrs["plumecast"]["options"]
    sheets["Feb"][4][1] = "oops"
    with pytest.raises(InputError, match="Line 5 of sheet 'Feb', column 'Sales': 'oops'"):
        read(build_workbook(sheets))


def test_sheets_with_other_periods_across_are_merged():
    sheets = {
        str(year): [["Item", f"{year}-01", f"{year}-02"], ["a", year, 1], ["b", 2, 3]]
        for year in (2023, 2024)
    }
    assert read(build_workbook(sheets))["y"].tolist() == [2023, 1, 2024, 1, 2, 3, 2, 3]


def test_sheets_with_the_same_times_need_an_option():
    sheets = {"North": build_month(1), "South": build_month(1)}
    with pytest.raises(InputError, match="Both sheet 'North' and sheet 'South'"):
        read(build_workbook(sheets))
    assert read(build_workbook(sheets), id="sheet")["unique_id"].tolist()[2:4] == ["North", "South"]
    assert len(read(build_workbook(sheets), sheet="south")) == 3


def test_sheet_names_can_be_part_of_the_time():
    rows = [["Day", "Sales"], [1, 5], [2, 6]]
    frame = read(build_workbook({"Jan 2024": rows, "Feb 2024": rows}), time=["sheet", "Day"])
    assert frame["ds"].dt.strftime("%m%d").tolist() == ["0101", "0102", "0201", "0202"]


def test_hidden_sheet_is_read_only_on_request():
    def hide_sheet(workbook):
        workbook["Old"].sheet_state = "hidden"

    sheets = {"New": build_month(2), "Old": build_month(1, 20)}
    assert read(build_workbook(sheets, hide_sheet))["y"].tolist() == [21, 22, 23]
    assert len(read(build_workbook(sheets, hide_sheet), sheet="Old")) == 20


def test_merged_id_cells_apply_to_all_their_rows():
    rows = [["Store", "Day", "Sales"], ["A", 1, 5], [None, 2, 6], ["B", 1, 7], ["C", 1, 8]]
    workbook = build_workbook({"Data": rows}, lambda book: book["Data"].merge_cells("A2:A3"))
    assert read(workbook, id="Store")["unique_id"].tolist() == ["A", "A", "B", "C"]


@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "hh:mm"])
def test_time_cells_up_to_24_hours(number_format):
    def format_times(workbook):
        for cell in workbook["Data"]["B"][1:]:
            cell.number_format = number_format

    rows = [["Date", "Time", "Load"], *([dt.date(2024, 1, 1), n / 4, n] for n in range(1, 5))]
    frame = read(build_workbook({"Data": rows}, format_times))
    assert frame["ds"].tolist() == list(pd.date_range("2024-01-01 06:00", periods=4, freq="6h"))


def test_duration_cells_are_read_as_seconds():
    rows = [
        ["Date", "Worked"],
        *([dt.date(2024, 1, n), dt.timedelta(hours=15 * n)] for n in (1, 2)),
    ]
    assert read(build_workbook({"Data": rows}))["y"].tolist() == [54_000, 108_000]


def test_formula_without_a_cached_value_raises_unless_it_is_a_total():
    assert len(read(build_workbook({"Data": [*build_month(1), ["Total", "=SUM(B2:B4)"]]}))) == 3
    with pytest.raises(InputError, match="Line 5, column 'Sales': the formula has no cached value"):
        read(build_workbook({"Data": [*build_month(1), [dt.date(2024, 1, 4), "=B4+1"]]}))


def test_stray_cell_in_the_last_row_and_column_raises_before_allocation():
    workbook = build_workbook({"Data": build_month(1)}, lambda b: b["Data"].cell(2**20, 2**14, 1))
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns has only 9 cells"):
        read(workbook)


SALES = "date,sales\n2024-01-01,1\n2024-01-02,2\n"


def test_archive_members_without_time_series_are_skipped():
    members = {"data/sales.csv": SALES, "__MACOSX/._sales.csv": "\0" * 99, "notes.pdf": "%PDF" * 99}
    members["stores.csv"] = "store,city\n" + "North,Aria\n" * 50
    assert read(build_zip(members))["y"].tolist() == [1, 2]


def test_archive_with_different_tables_needs_a_choice():
    members = {
        "sales.csv": SALES,
        "rain.csv": SALES.replace("sales", "rain") + "2024-01-03,3\n" * 9,
    }
    with pytest.raises(InputError, match=r"'sales\.csv', 'rain\.csv'.*--sheet"):
        read(build_zip(members))
    assert read(build_zip(members), sheet="sales")["y"].tolist() == [1, 2]


def test_tar_members_with_one_layout_are_concatenated():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for year in ("2023", "2024"):
            info = tarfile.TarInfo(f"{year}.csv")
            info.size = len(SALES)
            archive.addfile(info, io.BytesIO(SALES.replace("2024", year).encode()))
    np.testing.assert_array_equal(read(io.BytesIO(file.getvalue()))["y"], [1, 2, 1, 2])


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lambda data: build_zip({"a.csv": data}).read()]
)
def test_decompression_bomb_raises(monkeypatch, compress):
    monkeypatch.setattr(archives, "UNCHECKED_BYTES", 1000)
    with pytest.raises(InputError, match="expand more than 500-fold"):
        read(io.BytesIO(compress(b"0" * 1_000_000)))


def test_nesting_depth_is_limited():
    data = gzip.compress(gzip.compress(gzip.compress(SALES.encode())))
    assert len(read(io.BytesIO(data))) == 2
    with pytest.raises(InputError, match="nested more than 3 deep"):
        read(io.BytesIO(gzip.compress(data)))
