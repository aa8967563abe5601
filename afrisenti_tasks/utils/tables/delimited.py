"""CSV, TSV and other delimited text, through the `csv` module.

Files come with CSV quoting, or without any, as `"\\t".join(cells)` writes them. Reading the
second kind as the first loses quotation marks, so a first pass determines the kind.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import create_encoding_error, open_text
from afrisenti_tasks.utils.tables.layout import HEADER_SEARCH_ROW_COUNT, TableLayout
from afrisenti_tasks.utils.tables.table import Row, Table, format_cell

_DELIMITERS = "\t,;|"
# ASCII's unit separator: in a table of one column, the usual delimiters are part of the text.
_SINGLE_COLUMN_DELIMITER = "\x1f"
_ESCAPED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
_FORMULA_START = re.compile(r"(?!-\d+(?:\.\d+)?(?:e[-+]?\d+)?\Z)\s*[-+=@]")


class _Header(NamedTuple):
    line_index: int
    delimiter: str
    skip_initial_space: bool
    column_count: int  # up to the last named column
    is_quoted: bool

    def parse_lines(
        self, lines: Iterable[str], *, quoted: bool = True, strict: bool = False
    ) -> Iterator[tuple[int, list[str] | csv.Error]]:
        """Yield each record's first line number and cells, from the header to the first error."""
        reader = csv.reader(
            islice(lines, self.line_index, None),
            delimiter=self.delimiter,
            skipinitialspace=self.skip_initial_space,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            strict=strict,
        )
        line_number = self.line_index + 1
        try:
            for cells in reader:
                yield line_number, cells
                line_number = self.line_index + reader.line_num + 1
        except csv.Error as error:
            yield line_number, error


def read_delimited_rows(stream: BinaryIO, source: str, layout: TableLayout) -> Iterator[Row]:
    """Yield the rows below the header of the file `source`, which is open as `stream`."""
    if not (header := _find_header(stream, source, layout)):
        return
    quoted = _detect_quoting(stream, source, header, layout)
    column_names: tuple[str, ...] = ()
    with open_text(stream) as lines:
        for line_number, cells in header.parse_lines(lines, quoted=quoted):
            location = f"{source}, line {line_number}"
            if isinstance(cells, csv.Error):
                raise AfriSentiError(f"{location}: {cells}.")
            if not column_names:
                column_names = _strip_trailing_blanks(cells)
            elif "".join(cells[len(column_names) :]).strip():
                raise AfriSentiError(
                    f"{location}: expected {len(column_names)} cells as in the header, got "
                    f"{len(cells)}. Name every column, and put text that contains "
                    f"{header.delimiter!r} in quotation marks."
                )
            elif cells:
                padding = [""] * (len(column_names) - len(cells))
                yield Row(location, column_names, cells[: len(column_names)] + padding)


def write_delimited(table: Table, path: Path, delimiter: str) -> None:
    """Write `table` to `path` so that a spreadsheet opens every text cell as text.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe. The byte order
    mark makes Excel decode the file as UTF-8.
    """
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(escape_formula, table.column_names))
        writer.writerows(map(escape_formula, row) for row in zip(*table.columns, strict=True))


def escape_formula(value: object) -> str:
    """Return a cell's `value` as text, after an apostrophe if a spreadsheet would evaluate it."""
    text = format_cell(value)
    return f"'{text}" if isinstance(value, str) and _FORMULA_START.match(text) else text


def _strip_trailing_blanks(cells: list[str]) -> tuple[str, ...]:
    count = max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)
    return tuple(cells[:count])


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _select_delimiter(line: str, layout: TableLayout) -> str:
    """Return the delimiter under which `line` is a header, or else its most frequent one."""
    delimiters = sorted(_DELIMITERS, key=line.count, reverse=True)
    matches = (
        delimiter for delimiter in delimiters if layout.is_header(_split_line(line, delimiter))
    )
    return next(matches, delimiters[0])


def _find_header(stream: BinaryIO, source: str, layout: TableLayout) -> _Header | None:
    with open_text(stream) as text_stream:
        max_length = csv.field_size_limit()
        lines = [line[:max_length] for line in islice(text_stream, HEADER_SEARCH_ROW_COUNT)]
    if any("\0" in line for line in lines[:1]):
        raise create_encoding_error(source)
    delimiters = [_select_delimiter(line, layout) for line in lines]
    rows = list(map(_split_line, lines, delimiters))
    if (index := layout.find_header_index(rows)) is None:
        return None
    line, delimiter, cells = lines[index], delimiters[index], rows[index]
    return _Header(
        line_index=index,
        delimiter=delimiter if len(cells) > 1 else _SINGLE_COLUMN_DELIMITER,
        # A cell's leading space is text, unless the header shows that it is padding.
        skip_initial_space=line.rpartition(delimiter)[2].startswith(" "),
        column_count=len(_strip_trailing_blanks(cells)),
        is_quoted=line.startswith('"') or line.rstrip().endswith('"'),
    )


def _detect_quoting(stream: BinaryIO, source: str, header: _Header, layout: TableLayout) -> bool:
    """Return whether the file has CSV quoting. If not, its quotation marks are text."""
    invalid_line, merged_line = _find_quoting_errors(stream, header, layout)
    # Text rarely contains a tab, so only in TSV do merged rows prove that quoting is absent.
    is_suspect = invalid_line or (merged_line and header.delimiter == "\t")
    if is_suspect and _is_valid_unquoted(stream, header):
        return False
    if invalid_line:
        raise AfriSentiError(
            f"{source}, line {invalid_line}: unbalanced quotation mark. Put the whole cell in "
            "quotation marks, and double those inside it."
        )
    if merged_line and layout.category_values:
        raise AfriSentiError(
            f"{source}, line {merged_line}: a quoted cell spans lines that look like complete "
            "rows. Balance the quotation marks, or save the file as JSON Lines or .xlsx."
        )
    return True


def _find_quoting_errors(
    stream: BinaryIO, header: _Header, layout: TableLayout
) -> tuple[int | None, int | None]:
    """Return the first line that is invalid under CSV quoting, and the first that merges rows."""
    delimiter = re.escape(header.delimiter)
    # Two deviations are tolerated: padding after a closing quotation mark, and two quotation marks
    # at the start of a cell. Six official files have those, and the official scorer drops them.
    ignored_pattern = re.compile(
        rf'(?<=") +(?={delimiter}|$)|(?<![^{delimiter}])""(?=[^"{delimiter}\n])'
    )
    merged_rows_pattern = _compile_merged_rows_pattern(header, layout)
    merged_line = None
    with open_text(stream) as text_stream:
        lines = (ignored_pattern.sub("", line) if '"' in line else line for line in text_stream)
        for line_number, cells in header.parse_lines(lines, strict=True):
            if isinstance(cells, csv.Error):
                return line_number, merged_line
            for cell in cells:
                if "\n" in cell and merged_rows_pattern.search(cell):
                    merged_line = merged_line or line_number
    return None, merged_line


def _compile_merged_rows_pattern(header: _Header, layout: TableLayout) -> re.Pattern[str]:
    """Match a multi-line cell that is really several rows between two stray quotation marks."""
    delimiter = re.escape(header.delimiter)
    if not layout.category_values:
        return re.compile(r"\t" if header.delimiter == "\t" else r"(?!)")
    category = f"(?:{'|'.join(map(re.escape, layout.category_values))})"
    return re.compile(
        rf"{delimiter} *{category} *(?:{delimiter}.*)?\n|\n{category}{delimiter}\S", re.IGNORECASE
    )


def _is_valid_unquoted(stream: BinaryIO, header: _Header) -> bool:
    """Return whether each line with a quotation mark is a complete row with no escaped cell."""
    if header.is_quoted:
        return False
    with open_text(stream) as lines:
        for _, cells in header.parse_lines(lines, quoted=False):
            if isinstance(cells, csv.Error):
                return True  # reported when the rows are read
            if any('"' in cell for cell in cells) and (
                len(cells) < header.column_count
                or "".join(cells[header.column_count :]).strip()
                or any(map(_ESCAPED_CELL.fullmatch, cells))
            ):
                return False
    return True
