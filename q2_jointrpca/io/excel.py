"""Convert a workbook's sheet to delimited text, so that one parser reads both."""

import csv
import datetime
import io
import re
from typing import Any
from zipfile import BadZipFile, ZipFile

from .._utils.formatting import format_truncated_list
from .._utils.limits import DENSE_CELLS, UNZIPPED_BYTES
from .delimited import DelimitedText
from .manifest import MANIFEST
from .patterns import match_cell
from .vendor_formats import LAYOUTS

XLSX_SIGNATURE = b"PK\x03\x04"
# A sheet of notes has few numbers. A malformed table has many, and must not be skipped.
MAX_NUMBERS_IN_NOTES = 3
_POSSIBLY_GROUPED_NUMBER = re.compile(r"\s*\d{1,3}\.\d{3}\s*")

# The values of a sheet by (row, column), from 1. None marks a stored cell without a value.
_Cells = dict[tuple[int, int], Any]


def read_sheet(
    content: bytes, file_name: str, sheet: str | None
) -> tuple[DelimitedText, list[str]]:
    """Return `sheet`, or else the only sheet that holds a table, and the other sheets' names."""
    try:
        size = sum(member.file_size for member in ZipFile(io.BytesIO(content)).infolist())
        UNZIPPED_BYTES.check(size, f"{file_name}, unzipped,", "Save its table as TSV or CSV.")
        worksheets = _load_visible_sheets(content, data_only=True)
        if sheet is not None and sheet not in worksheets:
            raise ValueError(
                f"{file_name} has no sheet {sheet!r}; it has "
                f"{format_truncated_list(worksheets, 9)}."
            )
        cells = {name: _read_cells(worksheets[name]) for name in ([sheet] if sheet else worksheets)}
        sheet = sheet or _find_table_sheet(cells, file_name)
        location = f"{file_name}, sheet {sheet!r}"
        if blanks := {key for key, value in cells[sheet].items() if value is None}:
            worksheet = _load_visible_sheets(content, data_only=False)[sheet]
            _reject_uncomputed_formulas(worksheet, blanks, location)
    except (BadZipFile, KeyError, OSError, SyntaxError) as error:  # XML errors are SyntaxErrors
        raise ValueError(f"{file_name} is not an xlsx workbook, or is corrupt: {error}") from error
    return _convert_to_text(cells[sheet], location), [name for name in worksheets if name != sheet]


def _load_visible_sheets(content: bytes, *, data_only: bool) -> dict[str, Any]:
    from openpyxl import load_workbook  # slow to import, and only workbooks need it

    sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=data_only).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs store wrong dimensions
    return {sheet.title: sheet for sheet in sheets if sheet.sheet_state == "visible"}


def _read_cells(worksheet: Any) -> _Cells:
    from openpyxl.cell.read_only import EMPTY_CELL

    return {
        (cell.row, cell.column): _get_displayed_value(cell)
        for row in worksheet.iter_rows()
        for cell in row
        if cell is not EMPTY_CELL and (cell.value is not None or cell.data_type == "n")
    }


def _get_displayed_value(cell: Any) -> Any:
    """Return `cell` as displayed: the ID 007 is stored as 7, and a date with the time 00:00."""
    value = cell.value
    if type(value) is int and cell.has_style and re.fullmatch("00+", cell.number_format):
        return f"{value:0{len(cell.number_format)}}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return value


def _find_table_sheet(sheets: dict[str, _Cells], file_name: str) -> str:
    nonempty = [
        name for name, cells in sheets.items() if any(v is not None for v in cells.values())
    ]
    if not nonempty:
        raise ValueError(f"{file_name}, line 1: the workbook is empty.")
    tables = [name for name in nonempty if _count_numbers(sheets[name]) > MAX_NUMBERS_IN_NOTES]
    tables = [n for n in tables if any(match_cell(layout.sheet, n) for layout in LAYOUTS)] or tables
    if len(tables) > 1:
        raise ValueError(
            f"{file_name} has numbers in the sheets {format_truncated_list(tables, 9)}. Name one "
            f"as 'sheet' in {MANIFEST} or in read_tables."
        )
    return (tables or nonempty)[0]


def _count_numbers(cells: _Cells) -> int:
    values = (value for (_, column), value in cells.items() if column > 1 and value is not None)
    return sum(not isinstance(value, str) or value.lstrip("-")[:1].isdigit() for value in values)


def _reject_uncomputed_formulas(
    worksheet: Any, blanks: set[tuple[int, int]], location: str
) -> None:
    for row in worksheet.iter_rows():
        for cell in row:
            if cell.data_type == "f" and (cell.row, cell.column) in blanks:
                raise ValueError(
                    f"{location}: cell {cell.coordinate} has a formula, but not its value. Open "
                    "the workbook in a spreadsheet program and save it from there."
                )


def _convert_to_text(cells: _Cells, location: str) -> DelimitedText:
    """Write `cells` as TSV in which line n is the sheet's row n."""
    keys = [key for key, value in cells.items() if value is not None]
    rows = {row for row, _ in keys}
    width = max((column for _, column in keys), default=0)
    DENSE_CELLS.check(width * len(rows), location, "Clear the cells beside the table.")
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(
        [cells.get((row, column)) for column in range(1, width + 1)] if row in rows else ()
        for row in range(1, max(rows, default=0) + 1)
    )
    strings = (value for value in cells.values() if isinstance(value, str))
    return DelimitedText(
        text=buffer.getvalue(),
        location=location,
        delimiter="\t",
        may_group_thousands=any(map(_POSSIBLY_GROUPED_NUMBER.fullmatch, strings)),
    )
