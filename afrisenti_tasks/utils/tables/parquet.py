"""Parquet, through pyarrow."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import validate_size
from afrisenti_tasks.utils.tables.table import Row, Table, format_cell

_BATCH_ROW_COUNT = 1024


def read_parquet_rows(stream: BinaryIO, source: str) -> Iterator[Row]:
    """Yield the rows of the file `source`, which is open as `stream`."""
    row_number = byte_count = 0
    try:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        validate_size(sum(row_group.total_byte_size for row_group in row_groups), source)
        for batch in file.iter_batches(_BATCH_ROW_COUNT, use_threads=False):
            byte_count += batch.nbytes  # dictionary encoding hides repeats from total_byte_size
            validate_size(byte_count, source)
            column_names = tuple(batch.schema.names)
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                row_number += 1
                yield Row(f"{source}, row {row_number}", column_names, values)
    except pa.ArrowException as error:
        raise AfriSentiError(f"Cannot read {source} as Parquet: {error}") from None


def write_parquet(table: Table, path: Path) -> None:
    """Write `table` to `path`. A column of mixed types is written as text."""
    arrays = list(map(_convert_column, table.columns))
    pq.write_table(pa.table(arrays, names=table.unique_column_names), path)


def _convert_column(values: list[object]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else format_cell(value) for value in values])
