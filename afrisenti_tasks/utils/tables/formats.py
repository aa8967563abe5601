"""Selection of the format: by content when reading, and by suffix when writing.

pyarrow and openpyxl are slow to import, so their modules are imported on use.
"""

import re
from functools import partial
from pathlib import Path
from typing import BinaryIO

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import InputPath, open_binary, peek_bytes
from afrisenti_tasks.utils.tables.delimited import read_delimited, write_delimited
from afrisenti_tasks.utils.tables.json_records import read_json, write_json_lines
from afrisenti_tasks.utils.tables.layout import MAX_ROW_COUNT, TableLayout
from afrisenti_tasks.utils.tables.table import Table, is_blank_row

OUTPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")

_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(?P<array>\[)\s*[{\]]|\{)")


def read_table(path: InputPath, layout: TableLayout) -> Table:
    """Read delimited text, JSON Lines, a JSON array, Parquet or xlsx, optionally in gzip."""
    with open_binary(path) as stream:
        table = _read_format(stream, str(path), layout)
    layout.validate_row_count(table.row_count, table.source)
    if all(map(is_blank_row, table.columns)):
        raise AfriSentiError(f"{path} has no rows. Expected a header and at least one row.")
    return table


def validate_output_suffix(path: Path) -> None:
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise AfriSentiError(
            f"The output file must end in one of {', '.join(OUTPUT_SUFFIXES)}, got {path.name!r}."
        )


def write_table(table: Table, path: Path) -> None:
    """Write `table` so that text remains text in a spreadsheet. This is not atomic."""
    validate_output_suffix(path)
    match path.suffix.lower():
        case suffix if suffix in table.writers:
            table.writers[suffix](table, path)
        case ".jsonl":
            write_json_lines(table, path)
        case ".xlsx":
            from afrisenti_tasks.utils.tables.xlsx import write_xlsx

            write_xlsx(table, path)
        case ".parquet":
            from afrisenti_tasks.utils.tables.parquet import write_parquet

            write_parquet(table, path)
        case suffix:
            write_delimited(table, path, "," if suffix == ".csv" else "\t")


def _read_format(stream: BinaryIO, source: str, layout: TableLayout) -> Table:
    prefix = peek_bytes(stream, 4096)
    if prefix.startswith(_PARQUET_MAGIC):
        from afrisenti_tasks.utils.tables.parquet import read_parquet

        return read_parquet(stream, source, layout)
    if prefix.startswith(_ZIP_MAGIC):
        from afrisenti_tasks.utils.tables.xlsx import read_xlsx

        return read_xlsx(stream, source, layout)
    if prefix.startswith(_XLS_MAGIC):
        raise AfriSentiError(
            f"{source} is an .xls or password-protected workbook. Save it as plain .xlsx."
        )
    json_start = _JSON_START.match(prefix)
    if json_start and json_start["array"]:
        return read_json(stream, source, layout, is_array=True)
    # Counting lines is much faster than parsing them. The header of delimited text is not a row.
    line_count = sum(chunk.count(b"\n") for chunk in iter(partial(stream.read, 1 << 20), b""))
    if line_count - (not json_start) > MAX_ROW_COUNT:
        raise AfriSentiError(f"{source} is over the limit of {MAX_ROW_COUNT:,} rows or lines.")
    return (read_json if json_start else read_delimited)(stream, source, layout)
