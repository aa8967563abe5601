"""Parquet, through pyarrow."""

from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import validate_size
from afrisenti_tasks.utils.tables.layout import TableLayout
from afrisenti_tasks.utils.tables.table import Table, format_cell

_BATCH_ROW_COUNT = 1024


def read_parquet(stream: BinaryIO, source: str, layout: TableLayout) -> Table:
    batches, byte_count = [], 0
    try:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        layout.validate_row_count(file.metadata.num_rows, source)
        row_groups = map(file.metadata.row_group, range(file.num_row_groups))
        validate_size(sum(row_group.total_byte_size for row_group in row_groups), source)
        for batch in file.iter_batches(_BATCH_ROW_COUNT, use_threads=False):
            byte_count += batch.nbytes  # dictionary encoding hides repeats from total_byte_size
            validate_size(byte_count, source)
            batches.append(batch)
        original = pa.Table.from_batches(batches, file.schema_arrow)
        columns = [column.to_pylist() for column in original.columns]
    except pa.ArrowException as error:
        raise AfriSentiError(f"Cannot read {source} as Parquet: {error}") from None
    writers = {".parquet": partial(write_parquet, original=original)}
    numbers = range(1, original.num_rows + 1)
    return Table(source, original.column_names, columns, numbers, writers=writers)


def write_parquet(table: Table, path: Path, original: pa.Table | None = None) -> None:
    """Write `table`, whose first columns keep the types of `original`. Mixed types become text."""
    arrays, metadata = (original.columns, original.schema.metadata) if original else ([], None)
    arrays = [*arrays, *map(_convert_column, table.columns[len(arrays) :])]
    pq.write_table(pa.table(arrays, names=table.unique_column_names, metadata=metadata), path)


def _convert_column(values: list[object]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else format_cell(value) for value in values])
