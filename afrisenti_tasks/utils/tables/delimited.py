"""CSV, TSV and other delimited text, through the `csv` module, which reports line numbers."""

import codecs
import csv
import re
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import create_encoding_error, peek_bytes
from afrisenti_tasks.utils.tables.layout import (
    HEADER_SEARCH_ROW_COUNT,
    TableLayout,
    name_columns_by_position,
)
from afrisenti_tasks.utils.tables.quoting import DelimitedFile, iterate_lines, split_line
from afrisenti_tasks.utils.tables.table import Table, count_used_cells, format_cell, is_blank_row

# With a byte order mark, this column identifies an output of `afrisenti predict`.
PREDICTION_COLUMN = "prediction"

_DELIMITERS = "\t;|,"  # from the rarest in text to the most common
# ASCII's unit separator: in a table of one column, the usual delimiters are part of the text.
_SINGLE_COLUMN_DELIMITER = "\x1f"
# Leading apostrophes are included, so that escaping is reversible.
_FORMULA_START = re.compile(r"(?!-\d+(?:\.\d+)?(?:e[-+]?\d+)?\Z)'*\s*[-+=@]")


def read_delimited(stream: BinaryIO, source: str, layout: TableLayout) -> Table:
    max_length = csv.field_size_limit()
    lines = [line[:max_length] for line in islice(iterate_lines(stream), HEADER_SEARCH_ROW_COUNT)]
    if lines and "\0" in lines[0]:
        raise create_encoding_error(source)
    delimiters = [_select_delimiter(line, lines, layout) for line in lines]
    first_rows = list(map(split_line, lines, delimiters))
    if (start := layout.find_start_index(first_rows)) is None:
        return Table(source, [], [])
    delimiter = delimiters[start] if len(first_rows[start]) > 1 else _SINGLE_COLUMN_DELIMITER
    has_header = not layout.is_data_row(first_rows[start])
    unquoted_lines = (line for line in lines if delimiter in line and '"' not in line)
    sample_line = lines[start] if has_header else next(unquoted_lines, lines[start])
    file = DelimitedFile(stream, source, layout, start, sample_line, delimiter, has_header)
    rows = dict(file.parse_rows(quoted=file.detect_quoting()))
    layout.validate_row_count(len(rows) - has_header, source)
    if has_header:
        header = rows.pop(start + 1)
        header = header[: count_used_cells(header)]
    else:
        header = name_columns_by_position(len(rows[start + 1]))
    for line_number, cells in rows.items():
        is_short = len(cells) < len(header) and not has_header
        if len(cells) != len(header) and not is_blank_row(cells[0 if is_short else len(header) :]):
            raise AfriSentiError(
                f"{source}, line {line_number}: expected {len(header)} cells as in the "
                f"{'header' if has_header else 'first row'}, got {len(cells)}. Name every column, "
                f"and put text that contains {delimiter!r} in quotation marks."
            )
    if len(header) > 1:  # with one column, a blank line is an empty cell
        rows = {number: row for number, row in rows.items() if row[1:] or not is_blank_row(row)}
    table = Table.from_rows(source, header, rows, "line")
    is_output = PREDICTION_COLUMN in header and peek_bytes(stream, 3) == codecs.BOM_UTF8
    return _unescape_formulas(table) if is_output else table


def write_delimited(table: Table, path: Path, delimiter: str) -> None:
    """Write `table` with escaped formulas. The byte order mark makes Excel decode it as UTF-8."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(escape_formula, table.column_names))
        writer.writerows(map(escape_formula, row) for row in zip(*table.columns, strict=True))


def escape_formula(value: object) -> str:
    """Return a cell's `value` as text, after an apostrophe if a spreadsheet would evaluate it."""
    text = format_cell(value)
    return f"'{text}" if isinstance(value, str) and _FORMULA_START.match(text) else text


def _unescape_formulas(table: Table) -> Table:
    """Undo `escape_formula`, unless an unescaped formula shows that the apostrophes are text."""
    texts = map(format_cell, chain(table.column_names, *table.columns))
    originals = {text: text[1:] for text in texts if _FORMULA_START.match(text)}
    if not all(text.startswith("'") for text in originals):
        return table
    return replace(
        table,
        column_names=[originals.get(name, name) for name in table.column_names],
        columns=[[originals.get(str(cell), cell) for cell in cells] for cells in table.columns],
    )


def _select_delimiter(line: str, lines: list[str], layout: TableLayout) -> str:
    """Return the delimiter under which `line`, one of the file's first `lines`, is a header."""
    if not layout.has_positions:
        delimiters = sorted(_DELIMITERS, key=line.count, reverse=True)
        matches = (mark for mark in delimiters if layout.is_header(split_line(line, mark)))
        return next(matches, delimiters[0])
    # If only column 1 is required, the file can be plain text, whose punctuation precedes a space.
    may_be_text = list(chain(*layout.required_names)) == ["1"]
    texts = [
        re.sub(r"[,;|]\s", "", text) if may_be_text else text for text in lines if text.strip()
    ]
    counts = {mark: sum(mark in text for text in texts) for mark in _DELIMITERS}
    delimiter = max(counts, key=lambda mark: (mark in line, counts[mark]))
    is_text = may_be_text and counts[delimiter] <= len(texts) / 2
    return _SINGLE_COLUMN_DELIMITER if is_text else delimiter
