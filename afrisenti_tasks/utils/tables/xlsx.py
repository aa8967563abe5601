"""Excel workbooks, through openpyxl."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
from lxml import etree
from more_itertools import rstrip
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter
from openpyxl.utils.escape import unescape

from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.files import peek_bytes, validate_size
from afrisenti_tasks.utils.tables.layout import (
    HEADER_SEARCH_ROW_COUNT,
    TableLayout,
    name_columns_by_position,
)
from afrisenti_tasks.utils.tables.table import Formula, Table, format_cell

# Excel's limits.
_MAX_ROW_COUNT = 1_048_576
_MAX_CELL_LENGTH = 32_767
_MAX_EXACT_INTEGER = 10**15

# A formula starts with an operand, has a reference, and has no two words in succession.
_FORMULA = re.compile(r"""(?!.*\w\s+\w)=\s*(?=[-+($@\w"]).*(?:\b[A-Z]{1,3}\$?\d+\b|\w")""", re.S)
_FORMULA_LITERAL = re.compile(r""""[^"]*"|'[^']*'|\[[^]]*\]""")
# Characters that XML cannot hold, and an underscore that would start an `_xHHHH_` escape.
_ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# openpyxl has no exception class of its own for malformed content.
_PARSING_ERRORS = (KeyError, IndexError, ValueError, TypeError, SyntaxError, RuntimeError)


def read_xlsx(stream: BinaryIO, source: str, layout: TableLayout) -> Table:
    with zipfile.ZipFile(stream) as archive:
        validate_size(sum(member.file_size for member in archive.infolist()), source)
        if "xl/workbook.xml" not in archive.namelist():
            raise AfriSentiError(
                f"{source} is a zip archive but not an .xlsx workbook. Extract the table, or "
                "save it as .xlsx or CSV."
            )
    try:
        if not (selection := _select_sheet(stream, source, layout)):
            return Table(source, [], [])
        sheet, start, first_row = selection
        rows = dict(islice(enumerate(_read_values(stream, sheet), start=1), start, None))
    except _PARSING_ERRORS as error:
        raise AfriSentiError(f"Cannot read {source} as an .xlsx workbook: {error}.") from None
    width = max(len(list(rstrip(row, lambda value: value is None))) for row in rows.values())
    header, header_number = name_columns_by_position(width), 0
    if not layout.is_data_row(first_row):
        header_number = start + 1
        header = [*map(format_cell, rows.pop(header_number)), *[""] * width][:width]
    content = peek_bytes(stream, -1)
    writer = partial(_copy_workbook, content, sheet._worksheet_path, header_number, width)
    return replace(Table.from_rows(source, header, rows, "row"), writers={".xlsx": writer})


def write_xlsx(table: Table, path: Path) -> None:
    """Write `table` to a new workbook, with every string as a text cell and never as a formula."""
    if table.row_count >= _MAX_ROW_COUNT:
        raise AfriSentiError(
            f"An .xlsx sheet holds at most {_MAX_ROW_COUNT - 1:,} rows below its header, "
            f"got {table.row_count:,}. Write .csv or .parquet."
        )
    rows = [table.column_names, *zip(*table.columns, strict=True)]
    rows = [list(map(_convert_value, values)) for values in rows]
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for values in rows:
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


def _copy_workbook(
    content: bytes, sheet_path: str, header_number: int, width: int, table: Table, path: Path
) -> None:
    """Copy the workbook `content`, and add the columns of `table` that follow the first `width`.

    This edits the sheet's XML, because openpyxl would drop shapes and the results of formulas.
    """
    rows: dict[int, Sequence[object]] = {header_number: table.column_names[width:]}
    rows |= zip(table.row_numbers, zip(*table.columns[width:], strict=True), strict=False)
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.infolist():
            data = source.read(member)
            is_sheet = member.filename == sheet_path
            target.writestr(member, _add_cells(data, rows, width) if is_sheet else data)


def _add_cells(sheet_xml: bytes, rows: Mapping[int, Sequence[object]], width: int) -> bytes:
    """Add text and numbers after column `width`. A row's or cell's reference `r` is optional."""
    sheet = etree.fromstring(sheet_xml, etree.XMLParser(resolve_entities=False))
    namespace = sheet.tag.removesuffix("worksheet")
    etree.strip_elements(sheet, f"{namespace}dimension")
    etree.strip_attributes(sheet, "spans")
    row_number = 0
    for row in sheet.iterfind(f"{namespace}sheetData/{namespace}row"):
        row_number = int(row.get("r", row_number + 1))
        cells = {
            coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column: cell
            for column, cell in enumerate(row.findall(f"{namespace}c"), start=1)
        }
        for column, value in enumerate(map(_convert_value, rows.get(row_number, ())), width + 1):
            if value is None:
                continue
            reference = f"{get_column_letter(column)}{row_number}"
            cell = cells[column] = etree.Element(f"{namespace}c", r=reference)
            if isinstance(value, str):
                cell.set("t", "inlineStr")
                string = etree.SubElement(cell, f"{namespace}is")
                etree.SubElement(string, f"{namespace}t").text = value
            else:
                etree.SubElement(cell, f"{namespace}v").text = str(value)
        row[:] = [*map(cells.get, sorted(cells)), *row.findall(f"{namespace}extLst")]
    return bytes(etree.tostring(sheet, encoding="UTF-8", xml_declaration=True, standalone=True))


def _load_workbook(stream: BinaryIO, *, data_only: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs record a range that omits rows
    return workbook


def _select_sheet(
    stream: BinaryIO, source: str, layout: TableLayout
) -> tuple[Any, int, list[str]] | None:
    """Return the visible sheet with the table, or else the first, and its start index and row."""
    sheets = []
    for sheet in _load_workbook(stream, data_only=False).worksheets:
        first_rows = islice(sheet.iter_rows(values_only=True), HEADER_SEARCH_ROW_COUNT)
        rows = [list(map(format_cell, values)) for values in first_rows]
        if sheet.sheet_state == "visible" and (start := layout.find_start_index(rows)) is not None:
            sheets.append((sheet, start, rows[start]))
    matches = [item for item in sheets if layout.is_header(item[2]) or layout.is_data_row(item[2])]
    if len(matches) > 1:
        raise AfriSentiError(
            f"{source}: expected one sheet with the table, got "
            f"{format_value_preview(item[0].title for item in matches)}. Hide or delete the others."
        )
    return next(iter(matches or sheets), None)


def _read_values(stream: BinaryIO, sheet: Any) -> Iterator[list[object]]:
    """Yield the values of each row of `sheet`, with the stored result in place of a formula."""
    result_rows = enumerate(_load_workbook(stream, data_only=True)[sheet.title].iter_rows())
    for row_index, cells in enumerate(sheet.iter_rows()):
        values = [cell.value for cell in cells]
        if any(cell.data_type == "f" for cell in cells):
            results = next(row for index, row in result_rows if index == row_index)
            values = list(map(_select_value, cells, results))
        yield [unescape(value) if type(value) is str else value for value in values]


def _select_value(cell: Any, result: Any) -> object:
    """Return the value of `cell`, given the same cell with its stored `result`.

    pandas stores any text that starts with `=` as a formula, with no result or the result 0.
    """
    if result.data_type == "str":  # openpyxl gives `None` for a stored empty string
        return ""
    if not isinstance(cell.value, str) or (result.value and result.data_type != "e"):
        return result.value
    if not _FORMULA.match(_FORMULA_LITERAL.sub('""', cell.value)):
        return cell.value
    return Formula(cell.value) if result.value is None else result.value
