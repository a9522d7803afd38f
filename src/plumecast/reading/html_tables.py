"""Read HTML tables, which some sites export under the extension .xls."""

from html.parser import HTMLParser

import pandas as pd

from plumecast.errors import InputError
from plumecast.reading.delimited import decode_text
from plumecast.reading.options import ParseState
from plumecast.reading.tables import read_rows

_MAX_SPAN = 1000


class _TableParser(HTMLParser):
    """Collects the rows of all tables, with an empty row before each table."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[str]] = []
        self.cell_index: int | None = None
        self.last_spanned_rows: dict[int, int] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("table", "tr"):
            self.rows.append([])
            self.cell_index = None
        elif tag in ("td", "th") and self.rows:
            row = self.rows[-1]
            while self.last_spanned_rows.get(len(row), 0) >= len(self.rows):
                row.append("")
            spans = {
                name: min(int(value), _MAX_SPAN)
                for name, value in attrs
                if value and value.isdecimal() and len(value) < 10
            }
            self.cell_index = len(row)
            self.last_spanned_rows[len(row)] = len(self.rows) + spans.get("rowspan", 1) - 1
            row += [""] * max(spans.get("colspan", 1), 1)
        elif tag == "br":
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "tr", "table"):
            self.cell_index = None

    def handle_data(self, data: str) -> None:
        if self.cell_index is not None:
            self.rows[-1][self.cell_index] += data


def read_html(data: bytes, state: ParseState) -> pd.DataFrame:
    parser = _TableParser()
    parser.feed(decode_text(data, state))
    rows = [[" ".join(cell.split()) for cell in row] for row in parser.rows]
    if not any(map(any, rows)):
        raise InputError("The file is HTML or XML without a <table>. Export the data as CSV.")
    return read_rows(rows, list(range(1, len(rows) + 1)), state)
