"""Location of the header in files that can have title rows above it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import mode

from afrisenti_tasks.utils.tables.table import is_blank_cell

HEADER_SEARCH_ROW_COUNT = 50


@dataclass(frozen=True)
class TableLayout:
    """What the caller knows about a table, for formats that do not describe themselves.

    Attributes:
        is_header: Returns whether a row's cells contain the required column names.
        category_values: Values of which each row holds one as a complete cell. They reveal rows
            that an unbalanced quotation mark has merged into one cell.
        max_title_cells: The most cells that a row above the header may fill, or `None` for any.
        is_partial_header: Returns whether a row's cells contain any of the required column names.
    """

    is_header: Callable[[Sequence[str]], bool]
    category_values: Collection[str] = ()
    max_title_cells: int | None = None
    is_partial_header: Callable[[Sequence[str]], bool] | None = None

    def find_header_index(self, rows: Sequence[Sequence[str]]) -> int | None:
        """Return the index of the header among a file's first `rows`, or `None` if they are blank.

        Without a match for `is_header`, this is the most likely header, so that the caller's error
        can list the column names that the file has.
        """
        widths = {
            index: width
            for index, cells in enumerate(rows)
            if (width := sum(not is_blank_cell(cell) for cell in cells))
        }
        if not widths:
            return None
        indices = list(widths)
        for index, next_index in zip(indices, [*indices[1:], indices[-1]], strict=True):
            # A title such as "Tweets" can itself be a column name.
            is_title = widths[next_index] > widths[index] and self.is_header(rows[next_index])
            if self.is_header(rows[index]) and not is_title:
                return index
            if self.max_title_cells is not None and widths[index] > self.max_title_cells:
                return index
        common_width = mode(widths.values())
        # Sparse or unnamed columns make a header wider or narrower than the data rows.
        for index, width in widths.items():
            if width > 1 and self.is_partial_header and self.is_partial_header(rows[index]):
                return index
            if width == common_width:
                break
        return next(index for index in indices if widths[index] >= common_width)
