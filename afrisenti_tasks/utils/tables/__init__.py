"""Reading and writing of users' tables: delimited text, JSON, Parquet and xlsx."""

from afrisenti_tasks.utils.tables.delimited import PREDICTION_COLUMN, escape_formula
from afrisenti_tasks.utils.tables.formats import read_table, validate_output_suffix, write_table
from afrisenti_tasks.utils.tables.layout import TableLayout
from afrisenti_tasks.utils.tables.table import Formula, Table, format_cell, normalize_cell

__all__ = [
    "PREDICTION_COLUMN",
    "Formula",
    "Table",
    "TableLayout",
    "escape_formula",
    "format_cell",
    "normalize_cell",
    "read_table",
    "validate_output_suffix",
    "write_table",
]
