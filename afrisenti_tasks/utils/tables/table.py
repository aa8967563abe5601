"""Rows and tables, independent of the file format."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from afrisenti_tasks.errors import AfriSentiError, format_value_preview


class Row(NamedTuple):
    """One row of a file.

    Attributes:
        location: The file and the line or row number, for error messages.
        column_names: The header. In JSON it can differ from row to row.
        values: One value per column, with the type that it has in the file.
    """

    location: str
    column_names: tuple[str, ...]
    values: Sequence[object]

    @property
    def is_blank(self) -> bool:
        """Whether every cell is missing or whitespace."""
        return all(map(is_blank_cell, self.values))


@dataclass(frozen=True)
class Table:
    """A table in memory.

    Attributes:
        source: The name of the file, for error messages.
        column_names: The header. Names can be empty or repeated.
        columns: The values of each column, with the types that they have in the file.
    """

    source: str
    column_names: list[str]
    columns: list[list[object]]

    @classmethod
    def from_rows(cls, source: str, rows: Iterable[Row]) -> Self:
        """Collect `rows` of the file `source`. A column that a row lacks gets `None`."""
        columns: dict[tuple[str, int], list[object]] = {}
        column_names: tuple[str, ...] = ()
        row_columns: list[list[object]] = []
        for row_index, row in enumerate(rows):
            if row.column_names != column_names:
                column_names = row.column_names
                keys = _number_occurrences(column_names)
                columns |= {key: [None] * row_index for key in keys if key not in columns}
                row_columns = [columns[key] for key in keys]
            for column in columns.values():
                column.append(None)
            for column, value in zip(row_columns, row.values, strict=True):
                column[-1] = value
        return cls(source, [name for name, _ in columns], list(columns.values()))

    @property
    def row_count(self) -> int:
        """The number of rows below the header."""
        return len(self.columns[0]) if self.columns else 0

    @property
    def unique_column_names(self) -> list[str]:
        """The header with repeated names numbered, as in `note`, `note.1`."""
        unique_names: dict[str, None] = {}
        for name in self.column_names:
            unique_name, number = name, 0
            while unique_name in unique_names or (number and unique_name in self.column_names):
                number += 1
                unique_name = f"{name}.{number}"
            unique_names[unique_name] = None
        return list(unique_names)

    def validate_new_column_names(self, names: Iterable[str]) -> None:
        """Raise `AfriSentiError` if the table has a column in `names`, ignoring letter case."""
        existing_names = {name.strip().lower() for name in self.column_names}
        if conflicts := [name for name in names if name.lower() in existing_names]:
            raise AfriSentiError(
                f"{self.source} already has a column named {format_value_preview(conflicts)}. "
                "Rename or remove it."
            )

    def append_columns(self, columns: Mapping[str, Sequence[object]]) -> Self:
        """Return a new table with `columns`, each with one value per row, on the right."""
        self.validate_new_column_names(columns)
        return type(self)(
            self.source,
            [*self.column_names, *columns],
            [*self.columns, *map(list, columns.values())],
        )


def format_cell(value: object) -> str:
    """Return a cell's `value` as text. `None` and NaN are empty, and containers are JSON."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def is_blank_cell(value: object) -> bool:
    """Return whether a cell's `value` is missing or whitespace."""
    return not format_cell(value).strip()


def _number_occurrences(names: Iterable[str]) -> list[tuple[str, int]]:
    counts: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, counts[name]))
        counts[name] += 1
    return keys
