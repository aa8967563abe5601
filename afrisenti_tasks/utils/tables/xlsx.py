"""Excel workbooks, through openpyxl."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.files import validate_size
from afrisenti_tasks.utils.tables.layout import HEADER_SEARCH_ROW_COUNT, TableLayout
from afrisenti_tasks.utils.tables.table import Row, Table, format_cell

# Excel's limits.
_MAX_ROW_COUNT = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_EXACT_INTEGER = 10**15

_CELL_REFERENCE = re.compile(r"\b[A-Z]{1,3}\$?\d+\b|\w\[")
# Characters that XML cannot hold, and an underscore that would start an `_xHHHH_` escape.
_ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# openpyxl has no exception class of its own for malformed content.
_PARSING_ERRORS = (KeyError, IndexError, ValueError, TypeError, SyntaxError, RuntimeError)


def read_xlsx_rows(stream: BinaryIO, source: str, layout: TableLayout) -> Iterator[Row]:
    """Yield the rows below the header of the workbook `source`, which is open as `stream`."""
    with zipfile.ZipFile(stream) as archive:
        validate_size(sum(member.file_size for member in archive.infolist()), source)
        if "xl/workbook.xml" not in archive.namelist():
            raise AfriSentiError(
                f"{source} is a zip archive but not an .xlsx workbook. Extract the table, or "
                "save it as .xlsx or CSV."
            )
    try:
        yield from _read_table_sheet(stream, source, layout)
    except _PARSING_ERRORS as error:
        raise AfriSentiError(f"Cannot read {source} as an .xlsx workbook: {error}.") from None


def write_xlsx(table: Table, path: Path) -> None:
    """Write `table` to `path`, with every string as a text cell and never as a formula."""
    if table.row_count >= _MAX_ROW_COUNT:
        raise AfriSentiError(
            f"An .xlsx sheet holds at most {_MAX_ROW_COUNT - 1:,} rows below its header, "
            f"got {table.row_count:,}. Write .csv or .parquet."
        )
    columns = [
        [_convert_value(value) for value in (name, *values)]
        for name, values in zip(table.column_names, table.columns, strict=True)
    ]
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for values in zip(*columns, strict=True):
        cells = [WriteOnlyCell(sheet, value) for value in values]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
        sheet.append(cells)
    workbook.save(path)


def _convert_value(value: Any) -> Any:
    """Return `value` if Excel can store it exactly, and otherwise its escaped text."""
    if isinstance(value, int | float) and abs(value) < _MAX_EXACT_INTEGER:
        return value
    if isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None):
        return value
    text = _ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", format_cell(value))
    if len(text) > _MAX_CELL_LENGTH:
        raise AfriSentiError(
            f"An .xlsx cell holds at most {_MAX_CELL_LENGTH:,} characters, got {len(text):,} in "
            f"{format_value_preview([text])}. Write .csv or .parquet."
        )
    return text or None


def _load_workbook(stream: BinaryIO, *, data_only: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs record a range that omits rows
    return workbook


def _read_table_sheet(stream: BinaryIO, source: str, layout: TableLayout) -> Iterator[Row]:
    """Yield the rows of the visible sheet whose header matches, or else of the first sheet."""
    headers = {}
    for sheet in _load_workbook(stream, data_only=False).worksheets:
        first_rows = islice(sheet.iter_rows(values_only=True), HEADER_SEARCH_ROW_COUNT)
        rows = [tuple(map(format_cell, values)) for values in first_rows]
        if sheet.sheet_state == "visible" and (index := layout.find_header_index(rows)) is not None:
            headers[sheet] = (index, rows[index])
    sheets = [sheet for sheet, (_, names) in headers.items() if layout.is_header(names)]
    if len(sheets) > 1:
        raise AfriSentiError(
            f"{source}: expected one sheet with the table, got "
            f"{format_value_preview(sheet.title for sheet in sheets)}. Hide or delete the others."
        )
    for sheet in sheets or list(headers)[:1]:
        header_index, header = headers[sheet]
        header_width = _count_used_cells(header)
        rows_values = enumerate(_iterate_values(stream, sheet), start=1)
        for row_number, values in islice(rows_values, header_index + 1, None):
            width = max(header_width, _count_used_cells(values))
            column_names = (*header, *[""] * width)[:width]
            location = f"{source}, row {row_number}"
            yield Row(location, column_names, (*values, *[None] * width)[:width])


def _count_used_cells(values: Sequence[object]) -> int:
    return max(
        (index + 1 for index, value in enumerate(values) if value not in (None, "")), default=0
    )


def _iterate_values(stream: BinaryIO, sheet: Any) -> Iterator[list[object]]:
    """Yield the values of each row of `sheet`, with the stored result in place of a formula."""
    result_rows = _iterate_result_rows(stream, sheet.title)  # opens nothing until it is used
    for row_index, cells in enumerate(sheet.iter_rows()):
        values = [cell.value for cell in cells]
        if any(cell.data_type == "f" for cell in cells):
            results = next(row for index, row in result_rows if index == row_index)
            values = list(map(_select_formula_value, values, results))
        yield [unescape(value) if isinstance(value, str) else value for value in values]


def _iterate_result_rows(stream: BinaryIO, title: str) -> Iterator[tuple[int, Sequence[object]]]:
    yield from enumerate(_load_workbook(stream, data_only=True)[title].iter_rows(values_only=True))


def _select_formula_value(formula: object, result: object) -> object:
    """Return `result`, unless `formula` is text such as `=) thanks`.

    pandas stores any text that starts with `=` as a formula, with no result or the result 0.
    """
    is_text = isinstance(formula, str) and not result and not _CELL_REFERENCE.search(formula)
    return formula if is_text else result
