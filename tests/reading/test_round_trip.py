"""Write a random panel in a random layout, dialect and container, and read it back."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from plumecast.reading import escape_formula, read
from tests.reading.test_containers import build_workbook, build_zip

IDS = ["North", "Zürich", "a;b", 'say "hi", twice', "=A1", "東京"]
# The frequency, and the header and format of each time column
TIMES = [
    ("MS", {"Month": "%Y-%m"}),
    ("MS", {"Period": "%YM%m"}),
    ("MS", {"Month": "%b %Y"}),
    ("MS", {"Month": "%y-%b"}),
    ("MS", {"Anno": "%Y", "Mese": "%m"}),
    ("MS", {"Year": "%Y", "Name": "%B"}),
    ("W-MON", {"Week": "%G-W%V"}),
    ("D", {"Date": "%d.%m.%Y"}),
    ("D", {"Date": "%Y-%j"}),
    ("D", {"When": "%a, %b %d, %Y"}),
    ("D", {"Year": "%Y", "Month": "%m", "Day": "%d"}),
    ("h", {"Start": "%Y-%m-%dT%H:%M"}),
    ("h", {"Date and hour": "%Y%m%d%H"}),
    ("h", {"Date": "%d %b %Y", "Time": "%I:%M %p"}),
]
NUMBERS = ["{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} p", "{:.2f}*"]


def build_rows(layout, ids, time_names, time_cells, cells):
    if layout == "wide":
        return [[*time_names, *ids], *([*t, *c] for t, c in zip(time_cells, cells.T, strict=True))]
    if layout == "series per row":
        return [
            ["Name", *(time for (time,) in time_cells)],
            *([i, *c] for i, c in zip(ids, cells, strict=True)),
        ]
    return [["Store", *time_names, "Sales"]] + [
        ["" if layout == "merged ids" and step else name, *time, cell]
        for name, row in zip(ids, cells, strict=True)
        for step, (time, cell) in enumerate(zip(time_cells, row, strict=True))
    ]


@given(data=st.data())
@settings(max_examples=50)
def test_panel_round_trips_through_any_layout(data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    ids = data.draw(st.lists(st.sampled_from(IDS), min_size=2, max_size=3, unique=True))
    freq, formats = draw(*TIMES)
    start = data.draw(st.dates(pd.Timestamp("1990").date(), pd.Timestamp("2030").date()))
    times = pd.date_range(start, periods=32, freq=freq)
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    values = rng.integers(1, 10 ** draw(3, 6, 9), (len(ids), len(times))) / 100
    values[:, 1:-1][rng.random((len(ids), 30)) < draw(0, 0.2)] = np.nan

    number, missing = draw(*NUMBERS), draw("", ":", "n/a", "..")
    marks = str.maketrans(draw({}, {",": ".", ".": ","}, {",": "\xa0", ".": ","}))
    cells = np.array(
        [[missing if v != v else number.format(v).translate(marks) for v in row] for row in values]
    )
    time_cells = [[f"{time:{form}}" for form in formats.values()] for time in times]
    layouts = ["long", "merged ids", "wide"] + ["series per row"] * (len(formats) == 1)
    labels = list(map(escape_formula, ids))
    rows = build_rows(draw(*layouts), labels, list(formats), time_cells, cells.astype(object))
    rows = draw([], [["Synthetic figures"], []], [["# Exported 2024"]]) + rows
    rows += draw([], [[], ["Source: synthetic"]])

    container = draw("text", "gzip", "zip", "workbook")
    if container == "workbook":
        file = build_workbook({"Notes": [["Synthetic"]], "Data": rows})
    else:
        dialect = {"delimiter": draw(*",;\t|"), "lineterminator": draw("\n", "\r\n")}
        csv.writer(text := io.StringIO(), **dialect).writerows(rows)
        content = text.getvalue().encode(draw("utf-8", "utf-8-sig", "utf-16"))
        file = io.BytesIO(gzip.compress(content) if container == "gzip" else content)
        file = build_zip({"data.csv": content}) if container == "zip" else file

    frame = read(file)
    assert frame["unique_id"].tolist() == [name for name in ids for _ in times]
    assert frame["ds"].tolist() == list(times) * len(ids)
    np.testing.assert_array_equal(frame["y"], values.ravel())
