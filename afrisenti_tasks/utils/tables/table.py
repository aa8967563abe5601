"""Tables and their cells, independent of the file format."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from more_itertools import rstrip

from afrisenti_tasks.errors import AfriSentiError, format_value_preview

_INTEGER = re.compile(r"\+?(-?\d+)(?:\.0+)?")
_EXPONENTIAL = re.compile(r"[-+]?\d(?:\.\d+)?e\+0\d")  # as `numpy.savetxt` writes integers


class Formula(str):
    """A workbook's formula that has no stored result."""


@dataclass(frozen=True)
class Table:
    """A table in memory. Column names can be empty or repeated, and values keep their types.

    Attributes:
        source: The name of the file, for error messages.
        row_numbers: The number of each row in the file, counted in `row_unit`.
        writers: By suffix, a writer that copies the source file and adds the appended columns.
    """

    source: str
    column_names: list[str]
    columns: list[list[object]]
    row_numbers: Sequence[int] = ()
    row_unit: str = "row"
    writers: Mapping[str, Callable[["Table", Path], None]] = field(default_factory=dict)

    @classmethod
    def from_rows(
        cls, source: str, header: Sequence[str], rows: Mapping[int, Sequence[object]], unit: str
    ) -> Self:
        """Transpose `rows`, which are keyed by row number, without the blank rows at their end."""
        numbers = list(rows)
        while numbers and is_blank_row(rows[numbers[-1]]):
            numbers.pop()
        columns = [
            [row[index] if index < len(row) else None for row in map(rows.__getitem__, numbers)]
            for index in range(len(header))
        ]
        return cls(source, list(header), columns, numbers, unit)

    @property
    def row_count(self) -> int:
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

    def format_location(self, row_index: int) -> str:
        return f"{self.source}, {self.row_unit} {self.row_numbers[row_index]}"

    def list_filled_rows(self) -> list[int]:
        """Return the indices of the rows that are not blank."""
        rows = zip(*self.columns, strict=True)
        return [index for index, row in enumerate(rows) if not is_blank_row(row)]

    def append_columns(self, columns: Mapping[str, Sequence[object]]) -> Self:
        """Return a copy with `columns` on the right. Their names must be new in any letter case."""
        existing_names = set(map(normalize_cell, self.column_names))
        if conflicts := [name for name in columns if normalize_cell(name) in existing_names]:
            raise AfriSentiError(
                f"{self.source} already has a column named {format_value_preview(conflicts)}. "
                "Rename or remove it."
            )
        return replace(
            self,
            column_names=[*self.column_names, *columns],
            columns=[*self.columns, *map(list, columns.values())],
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


def normalize_cell(value: object) -> str:
    """Return `value` as a comparison key: stripped, lower-cased, and with `7.0` or `+7` as `7`."""
    text = format_cell(value).strip().lower()
    text = str(float(text)) if _EXPONENTIAL.fullmatch(text) else text
    return match[1] if (match := _INTEGER.fullmatch(text)) else text


def is_blank_row(values: Iterable[object]) -> bool:
    return not any(map(str.strip, map(format_cell, values)))


def count_used_cells(values: Sequence[object]) -> int:
    """Return the length of `values` without the blank cells at its end."""
    return len(list(rstrip(values, lambda value: is_blank_row([value]))))
