import csv
import io
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plumecast.errors import InputError
from plumecast.reading import delimited, read

IDS = ["007", "7", "NA", "Zürich", "a;b", 'say "hi", twice', "=1+1"]
DATES = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M", "%Y%m%d%H%M"]


@given(
    ids=st.lists(st.sampled_from(IDS), min_size=1, max_size=3, unique=True),
    cents=st.lists(st.none() | st.integers(-(10**12), 10**12), min_size=14, max_size=14),
    start=st.dates(pd.Timestamp("1970-01-01").date(), pd.Timestamp("2035-01-01").date()),
    form=st.sampled_from(DATES),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("", ",")]),
    missing=st.sampled_from(["", "NA", ".", "#N/A"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.booleans(),
    upper=st.booleans(),
    large=st.booleans(),
)
@settings(max_examples=60)
def test_long_table_round_trips_in_any_dialect(
    ids, cents, start, form, separator, marks, missing, quoting, ending, title, upper, large
):
    times = pd.date_range(start, periods=len(cents), freq="25h")
    spelling = str.maketrans({",": marks[0], ".": marks[1]})
    cells = [missing if c is None else f"{c / 100:,.2f}".translate(spelling) for c in cents]
    writer = csv.writer(
        file := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=ending
    )
    writer.writerows([["Synthetic sales"], []] * title)
    writer.writerow(name.upper() if upper else name for name in ("unique_id", "ds", "y"))
    for name in ids:
        writer.writerows([name, f"{t:{form}}", cell] for t, cell in zip(times, cells, strict=True))
    with mock.patch.object(delimited, "HEAD_BYTES", 200 if large else 10**6):
        frame = read(io.StringIO(file.getvalue()))
    assert frame["unique_id"].tolist() == [name for name in ids for _ in times]
    assert frame["ds"].tolist() == list(times) * len(ids)
    np.testing.assert_array_equal(frame["y"], np.tile(np.array(cents, float) / 100, len(ids)))


CELLS = ["", "ds", "y", "id", "year", "month", "hour", "Jan", "Feb", "Mar", "Total", "a", '"', "NA"]
CELLS += ["1", "2", "3", "2020", "2021", "1.5", "1e400", "2020-01-01", "1/2/2020", "10:00", "V1"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=5))
@settings(max_examples=200)
def test_random_cells_give_a_frame_or_input_error(rows):
    try:
        frame = read(io.StringIO("\n".join(map(",".join, rows))))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert list(frame.columns[:3]) == ["unique_id", "ds", "y"]
        assert frame["y"].dtype == float
        assert frame["ds"].notna().all()


@pytest.mark.parametrize(
    ("last", "message"),
    [("a,99,oops,x", "Line 102, column 'y': 'oops'"), ('a,99,1,"open\na,100,1,x', "Line 102")],
)
def test_error_in_a_large_file_reports_its_line(read_text, monkeypatch, last, message):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 100)
    rows = "".join(f"a,{step},1.5,x\n" for step in range(99))
    with pytest.raises(InputError, match=message):
        read_text(f"unique_id,ds,y,note\n{rows}\n{last}\n")


def test_mutated_files_give_a_frame_or_input_error_within_time_and_memory_limits():
    pytest.importorskip("resource")
    command = [sys.executable, "-m", "tests.reading.fuzz", "--count", "120"]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
