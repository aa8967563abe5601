"""Location of the header in files that can have title rows above it, or no header."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import mode

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.tables.table import normalize_cell

HEADER_SEARCH_ROW_COUNT = 50
MAX_ROW_COUNT = 10_000_000


@dataclass(frozen=True)
class TableLayout:
    """What the caller knows about a table. Names and values are `normalize_cell` keys.

    Attributes:
        required_names: The accepted names of each required column. If each has one name, a number
            from 1 to 99, the file has no header and its columns are named by position.
        category_values: Values of which each row holds one as a complete cell.
        max_title_cells: The most cells that a row above the header may fill, or `None` for any.
    """

    required_names: Sequence[Sequence[str]]
    category_values: Collection[str] = ()
    max_title_cells: int | None = None
    max_row_count: int = MAX_ROW_COUNT

    @property
    def has_positions(self) -> bool:
        return all(re.fullmatch(r"[1-9]\d?", " ".join(names)) for names in self.required_names)

    def is_header(self, cells: Sequence[str]) -> bool:
        return self._count_required_names(cells) == len(self.required_names)

    def is_data_row(self, cells: Sequence[str]) -> bool:
        """Return whether the table that starts with `cells` has no header."""
        keys = [key for key in map(normalize_cell, cells) if key]
        if self.has_positions:  # pandas names columns 0, 1, 2 by default
            return not (self.is_header(keys) and keys == list(map(str, range(len(keys)))))
        is_code = len(keys) == 1 and keys[0].lstrip("-").isdecimal() and bool(self.category_values)
        return not self.is_header(keys) and (is_code or self._is_category(keys))

    def find_start_index(self, rows: Sequence[Sequence[str]]) -> int | None:
        """Return where the table starts among a file's first `rows`, or `None` if they are blank.

        If no row has the required names, this is the most likely header, so that the caller's error
        can list the column names that the file has.
        """
        widths = {index: sum(bool(cell.strip()) for cell in row) for index, row in enumerate(rows)}
        indices = [index for index, width in widths.items() if width]
        if not indices or self.has_positions:
            return next(iter(indices), None)
        for index, next_index in zip(indices, [*indices[1:], indices[-1]], strict=True):
            # A title such as "Tweets" can itself be a column name.
            is_title = widths[next_index] > widths[index] and self.is_header(rows[next_index])
            if (self.is_header(rows[index]) or self._is_category(rows[index])) and not is_title:
                return index
            if self.max_title_cells is not None and widths[index] > self.max_title_cells:
                return index
        common_width = mode(widths[index] for index in indices)
        # Sparse or unnamed columns make a header wider or narrower than the data rows.
        return next(
            index
            for index in indices
            if widths[index] >= common_width
            or (widths[index] > 1 and self._count_required_names(rows[index]))
        )

    def validate_row_count(self, row_count: int, source: str) -> None:
        if row_count > self.max_row_count:
            raise AfriSentiError(f"{source} is over the limit of {self.max_row_count:,} rows.")

    def _count_required_names(self, cells: Sequence[str]) -> int:
        keys = set(map(normalize_cell, cells))
        return sum(not keys.isdisjoint(names) for names in self.required_names)

    def _is_category(self, cells: Sequence[str]) -> bool:
        """Return whether `cells` is a row of a file that only lists categories."""
        is_single_column = len(cells) == len(self.required_names) == 1
        return is_single_column and normalize_cell(cells[0]) in self.category_values


def name_columns_by_position(column_count: int) -> list[str]:
    return [str(position) for position in range(1, column_count + 1)]
