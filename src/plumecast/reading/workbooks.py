"""Read the sheets of a workbook as rows of text."""

import datetime as dt
import io
import itertools
import re
import zipfile
from functools import partial
from typing import Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from plumecast.errors import InputError
from plumecast.reading.columns import UNCACHED_FORMULA, normalize_name
from plumecast.reading.options import ParseState, format_values
from plumecast.reading.row_filters import SUMMARY
from plumecast.reading.table_selection import select_table
from plumecast.reading.tables import read_rows, require_cell_count

_SERIAL_ONE = frozenset(("1900-01-01", "1900-01-01 00:00:00", "1904-01-02", "1904-01-02 00:00:00"))
# The attributes and the cached value of a cell with a formula
_FORMULA_CELL = re.compile(rb"<c ([^<>]*)><f\b[^<>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?")
_NON_EMPTY_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)>(?!</c>)')


def read_workbook(data: bytes, archive: zipfile.ZipFile | None, state: ParseState) -> pd.DataFrame:
    """Read the requested or the visible sheets. `archive` is `data` opened as a zip, if it is."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if (requested := state.options.sheet) is None or state.is_sheet_consumed:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if hidden := [sheet.name for sheet in sheets if sheet.name not in names]:
            state.notes.append(f"Skipped the hidden sheets {format_values(hidden)}.")
    else:
        names = [sheet.name for sheet in sheets if sheet.name == requested] or [
            sheet.name
            for sheet in sheets
            if normalize_name(sheet.name) == normalize_name(requested)
        ]
        state.is_sheet_consumed = True
    if not names:
        problem = f"There is no sheet {requested!r}" if requested else "Pass a visible sheet"
        raise InputError(
            f"{problem} for sheet= (--sheet). The sheets are {format_values(workbook.sheet_names)}."
        )
    loaders = {name: partial(_read_sheet, workbook, archive, name) for name in names}
    return select_table(loaders, "sheet", state)


def _read_sheet(
    workbook: CalamineWorkbook, archive: zipfile.ZipFile | None, name: str, state: ParseState
) -> pd.DataFrame:
    xml, is_uncalculated = _read_sheet_xml(archive, name)
    _require_plausible_extent(xml)
    is_ods = archive is not None and "mimetype" in archive.namelist()
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
    row_count, column_count = (index + 1 for index in sheet.end or (0, 0))
    require_cell_count(row_count, column_count)
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    _restore_midnights(rows)
    for (top, left), (bottom, _) in [] if is_ods else sheet.merged_cell_ranges:
        # Labels apply to every row of their range. Repeating a number would multiply it.
        if top < len(rows) and left < len(rows[top]) and re.search(r"[^\W\de]", rows[top][left]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    uncached = _find_uncached_formulas(xml, is_uncalculated)
    for row_index, column_index in uncached:
        if row_index < len(rows):
            rows[row_index] += [""] * (column_index + 1 - len(rows[row_index]))
            if not any(re.fullmatch(SUMMARY, cell, re.IGNORECASE) for cell in rows[row_index][:3]):
                rows[row_index][column_index] = UNCACHED_FORMULA
    state.has_uncached_formulas = bool(uncached)
    return read_rows(rows, list(range(1, len(rows) + 1)), state)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A fourth decimal keeps 1.234 from being parsed as having a thousands mark.
        return text + "0" if text[-4:-3] == "." else text
    if isinstance(value, dt.timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds(), 3)), 60)
        text = f"{'-' * (value.days < 0)}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return text.removesuffix(".000")
    return str(value).strip()


def _restore_midnights(rows: list[list[str]]) -> None:
    """Among times of day, serial number 1 is 24:00 rather than the first date of the calendar."""
    for above, row in itertools.pairwise(rows):
        for index, cell in enumerate(row):
            if cell in _SERIAL_ONE and re.fullmatch(r"[\d:]{8}", above[index]):
                row[index] = "24:00:00"


def _read_sheet_xml(archive: zipfile.ZipFile | None, name: str) -> tuple[bytes, bool]:
    """Return an xlsx sheet's XML, and whether the workbook asks to be calculated on opening."""
    if archive is None:
        return b"", False
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(s for s in workbook.iterfind(".//{*}sheet") if s.get("name") == name)
        relation = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(r.get("Target", "") for r in relations if r.get("Id") == relation)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except KeyError, StopIteration, ElementTree.ParseError:
        return b"", False  # Another format, or damage that calamine reports
    return xml, workbook.find(".//{*}calcPr[@fullCalcOnLoad]") is not None


def _parse_column_letters(letters: bytes) -> int:
    """Convert A, B, ..., AA to 1, 2, ..., 27."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _require_plausible_extent(xml: bytes) -> None:
    """Check the size before calamine allocates a dense range, since it aborts on failure."""
    letters, row_count, cell_count = set(), 0, 0
    for match in _NON_EMPTY_CELL.finditer(xml):
        letters.add(match[1])
        row_count, cell_count = max(row_count, int(match[2])), cell_count + 1
    require_cell_count(row_count, max(map(_parse_column_letters, letters), default=0), cell_count)


def _find_uncached_formulas(xml: bytes, is_uncalculated: bool) -> list[tuple[int, int]]:
    """Return the row and column index of each formula cell without a calculated value."""
    cells = _FORMULA_CELL.findall(xml) if b"<f" in xml else []
    # Some libraries write 0 as the value of every formula.
    is_placeholder = is_uncalculated and all(value in (b"", b"0") for _, value in cells)
    references = [
        re.search(rb'\br="([A-Z]{1,3})([1-9]\d{0,6})"', attributes)
        for attributes, value in cells
        if is_placeholder or not (value or b't="str"' in attributes)
    ]
    return [(int(ref[2]) - 1, _parse_column_letters(ref[1]) - 1) for ref in references if ref]
