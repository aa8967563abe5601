"""Selection of the format: by content when reading, and by suffix when writing.

pyarrow and openpyxl are slow to import, so their modules are imported on use.
"""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from more_itertools import rstrip

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import InputPath, open_binary, peek_bytes
from afrisenti_tasks.utils.tables import delimited, json_records
from afrisenti_tasks.utils.tables.layout import TableLayout
from afrisenti_tasks.utils.tables.table import Row, Table

MAX_ROW_COUNT = 10_000_000
OUTPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")

_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(?P<array>\[)\s*[{\]]|\{)")


def iterate_rows(path: InputPath, layout: TableLayout) -> Iterator[Row]:
    """Yield the rows of a file one at a time, including rows whose cells are all blank.

    Args:
        path: Delimited text, JSON Lines, a JSON array, Parquet or xlsx, optionally in gzip.
        layout: How to recognise the header in delimited text and xlsx.

    Raises:
        AfriSentiError: If the file is unreadable, malformed or too large, or has only blank rows.
    """
    has_content = False
    with open_binary(path) as stream:
        for row_index, row in enumerate(_read_rows(stream, str(path), layout)):
            if row_index == MAX_ROW_COUNT:
                raise AfriSentiError(f"{path} is over the limit of {MAX_ROW_COUNT:,} rows.")
            has_content = has_content or not row.is_blank
            yield row
    if not has_content:
        raise AfriSentiError(f"{path} has no rows. Expected a header and at least one row.")


def read_table(path: InputPath, layout: TableLayout) -> Table:
    """Read a whole file, except for blank rows at its end. See `iterate_rows` for the arguments."""
    return Table.from_rows(str(path), rstrip(iterate_rows(path, layout), lambda row: row.is_blank))


def validate_output_suffix(path: Path) -> None:
    """Raise `AfriSentiError` unless the suffix of `path` names a format that can be written."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise AfriSentiError(
            f"The output file must end in one of {', '.join(OUTPUT_SUFFIXES)}, got {str(path)!r}."
        )


def write_table(table: Table, path: Path) -> None:
    """Write a table atomically, so that text remains text in a spreadsheet.

    Args:
        table: The table to write.
        path: The output file, which is replaced if it exists. Its suffix selects the format.

    Raises:
        AfriSentiError: If the suffix is unknown, the table exceeds the format or writing fails.
    """
    validate_output_suffix(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".afrisenti-", dir=path.parent) as directory:
            temporary_path = Path(directory) / path.name
            _write_format(table, temporary_path)
            temporary_path.replace(path)
    except OSError as error:
        raise AfriSentiError(f"Cannot write {path}: {error.strerror or error}.") from None


def _read_rows(stream: BinaryIO, source: str, layout: TableLayout) -> Iterator[Row]:
    prefix = peek_bytes(stream, 4096)
    if prefix.startswith(_PARQUET_MAGIC):
        from afrisenti_tasks.utils.tables.parquet import read_parquet_rows

        return read_parquet_rows(stream, source)
    if prefix.startswith(_ZIP_MAGIC):
        from afrisenti_tasks.utils.tables.xlsx import read_xlsx_rows

        return read_xlsx_rows(stream, source, layout)
    if prefix.startswith(_XLS_MAGIC):
        raise AfriSentiError(
            f"{source} is an .xls or password-protected workbook. Save it as plain .xlsx."
        )
    if not (json_start := _JSON_START.match(prefix)):
        return delimited.read_delimited_rows(stream, source, layout)
    if json_start["array"]:
        return json_records.read_json_array_rows(stream, source)
    return json_records.read_json_lines_rows(stream, source)


def _write_format(table: Table, path: Path) -> None:
    match path.suffix.lower():
        case ".csv":
            delimited.write_delimited(table, path, ",")
        case ".tsv":
            delimited.write_delimited(table, path, "\t")
        case ".jsonl":
            json_records.write_json_lines(table, path)
        case ".xlsx":
            from afrisenti_tasks.utils.tables.xlsx import write_xlsx

            write_xlsx(table, path)
        case ".parquet":
            from afrisenti_tasks.utils.tables.parquet import write_parquet

            write_parquet(table, path)
