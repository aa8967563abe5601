"""Splitting of delimited text into cells.

Files come with CSV quoting, or without any, as `"\\t".join(cells)` writes them. Reading the
second kind as the first loses quotation marks or merges rows, so a first pass determines the kind.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import BinaryIO

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import open_text, peek_bytes
from afrisenti_tasks.utils.tables.layout import TableLayout
from afrisenti_tasks.utils.tables.table import count_used_cells, normalize_cell

# Escapes a bare CR for `csv.reader`. Decoded UTF-8 never contains a surrogate.
_ESCAPE = "\ud800"
_ESCAPED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
# Evidence of a CSV writer in a file of one column: a quoted comma, or a doubled quotation mark.
_QUOTED_LINE = re.compile(r'"(?:[^",]*,[^"]*)?"$|.+""')
# More stray quotation marks are unlikely to alternate between the starts and the ends of lines.
_MAX_STRAY_PAIR_COUNT = 2
_UNBALANCED = (
    "unbalanced quotation mark. Put the whole cell in quotation marks, and double those inside it"
)


def iterate_lines(stream: BinaryIO) -> Iterator[str]:
    """Yield lines that end in LF. A bare CR is text, unless one ends the first line."""
    has_cr_endings = re.match(rb"[^\r\n]*\r+[^\r\n]", peek_bytes(stream, 1 << 16))
    with open_text(stream, newline=None if has_cr_endings else "\n") as lines:
        for line in lines:
            yield line.rstrip("\r\n").replace("\r", _ESCAPE + "\r") + "\n"


def split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, escapechar=_ESCAPE, skipinitialspace=True))


@dataclass(frozen=True)
class DelimitedFile:
    """An open file whose table starts at `start_index`. `sample_line` is its header or a row."""

    stream: BinaryIO
    source: str
    layout: TableLayout
    start_index: int
    sample_line: str
    delimiter: str
    has_header: bool

    @cached_property
    def _column_count(self) -> int:
        cells = split_line(self.sample_line, self.delimiter)
        return count_used_cells(cells) if self.has_header else len(cells)

    @cached_property
    def _is_padded(self) -> bool:
        """Whether `sample_line` shows that a cell's leading space is padding and not text."""
        return re.sub('"[^"]*"', "_", self.sample_line).rpartition(self.delimiter)[2][:1] == " "

    @cached_property
    def _has_quoted_header(self) -> bool:
        line = self.sample_line.rstrip()
        return self.has_header and (line.startswith('"') or line.endswith('"'))

    def parse_rows(self, *, quoted: bool, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each row, including the header."""
        lines: Iterable[str] = islice(iterate_lines(self.stream), self.start_index, None)
        if strict:
            # Two deviations are tolerated: padding after a closing quotation mark, and two marks
            # at the start of a cell. Six official files have those, and their scorer drops them.
            mark = re.escape(self.delimiter)
            pattern = re.compile(rf'(?<=") +(?={mark}|$)|(?<![^{mark}])""(?=[^"{mark}\n])')
            lines = (pattern.sub("", line) if '"' in line else line for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            escapechar=_ESCAPE,
            skipinitialspace=self._is_padded,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            strict=strict,
        )
        line_number = self.start_index + 1
        try:
            for cells in islice(reader, self.layout.max_row_count + 2):
                yield line_number, cells
                line_number = self.start_index + reader.line_num + 1
        except csv.Error as error:
            cause = _UNBALANCED if strict else error
            raise AfriSentiError(f"{self.source}, line {line_number}: {cause}.") from None

    def detect_quoting(self) -> bool:
        """Return whether the file has CSV quoting. If not, its quotation marks are text."""
        try:
            merged_line = self._find_merged_rows()
        except AfriSentiError:
            if self._is_valid_unquoted():
                return False
            raise
        # Text rarely contains a tab, so only in TSV do merged rows prove that quoting is absent.
        if merged_line and not (self.delimiter == "\t" and self._is_valid_unquoted()):
            raise AfriSentiError(
                f"{self.source}, line {merged_line}: a quoted cell spans lines that look like "
                "complete rows. Balance the quotation marks, or save the file as JSON Lines or "
                ".xlsx."
            )
        return not merged_line

    def _find_merged_rows(self) -> int | None:
        """Return the first line of several rows that two stray quotation marks enclose."""
        is_merged_by_line = {
            line_number: self._spans_complete_rows(cells)
            for line_number, cells in self.parse_rows(quoted=True, strict=True)
            if "\n" in "".join(cells)
        }
        if not self.layout.category_values and self.delimiter != "\t":
            # A count of delimiters is weak evidence, which any sign of a CSV writer outweighs.
            is_quoted_list = self._column_count == 1 and (
                self._has_quoted_header
                or len(is_merged_by_line) > _MAX_STRAY_PAIR_COUNT
                or any(map(_QUOTED_LINE.match, iterate_lines(self.stream)))
            )
            if is_quoted_list or not all(is_merged_by_line.values()):
                return None
        return next((number for number, is_merged in is_merged_by_line.items() if is_merged), None)

    def _spans_complete_rows(self, cells: list[str]) -> bool:
        """Return whether the first and the last line of a row would each be a row."""
        first_line, *_, last_line = self.delimiter.join(cells).split("\n")
        is_padded = self._is_padded or any(cell.startswith(" ") for cell in cells)
        # A delimiter before a space is punctuation, unless the cells are padded.
        pattern = re.escape(self.delimiter) + ("" if is_padded else r"(?!(?<!\t) )")
        categories = set(self.layout.category_values)
        return all(
            len(parts) >= self._column_count
            and (not categories or not categories.isdisjoint(map(normalize_cell, parts)))
            for parts in (re.split(pattern, first_line), re.split(pattern, last_line))
        )

    def _is_valid_unquoted(self) -> bool:
        """Return whether each line with a quotation mark is a complete row with no escaped cell."""
        return not self._has_quoted_header and all(
            count_used_cells(cells) <= self._column_count <= len(cells)
            and not any(map(_ESCAPED_CELL.fullmatch, cells))
            for _, cells in self.parse_rows(quoted=False)
            if '"' in "".join(cells)
        )
