"""Reading and writing of users' tables: delimited text, JSON, Parquet and xlsx."""

from afrisenti_tasks.utils.tables.delimited import escape_formula
from afrisenti_tasks.utils.tables.formats import (
    iterate_rows,
    read_table,
    validate_output_suffix,
    write_table,
)
from afrisenti_tasks.utils.tables.layout import TableLayout
from afrisenti_tasks.utils.tables.table import Row, Table, format_cell

__all__ = [
    "Row",
    "Table",
    "TableLayout",
    "escape_formula",
    "format_cell",
    "iterate_rows",
    "read_table",
    "validate_output_suffix",
    "write_table",
]
