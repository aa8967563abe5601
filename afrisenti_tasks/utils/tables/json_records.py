"""JSON Lines, and JSON arrays of objects."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import open_text
from afrisenti_tasks.utils.tables.table import Row, Table

_EXPECTED_FORMAT = "expected one JSON object per line, or one JSON array of objects"


def read_json_lines_rows(stream: BinaryIO, source: str) -> Iterator[Row]:
    """Yield a row per line of the file `source`, which is open as `stream`."""
    with open_text(stream) as lines:
        for line_number, line in enumerate(lines, start=1):
            if line.strip():
                location = f"{source}, line {line_number}"
                yield _convert_record(_decode_json(line, location), location)


def read_json_array_rows(stream: BinaryIO, source: str) -> Iterator[Row]:
    """Yield a row per array element of the file `source`, which is open as `stream`."""
    content = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        # Elements are decoded one at a time, which needs far less memory than the whole array.
        elements = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        records = _decode_json(content.decode(), source)
    else:
        records = (_decode_json(bytes(element).decode(), source) for element in elements)
    for row_number, record in enumerate(records, start=1):
        yield _convert_record(record, f"{source}, row {row_number}")


def write_json_lines(table: Table, path: Path) -> None:
    """Write `table` to `path` with one JSON object per row."""
    encoder, column_names = msgspec.json.Encoder(enc_hook=str), table.unique_column_names
    with path.open("wb") as file:
        for values in zip(*table.columns, strict=True):
            file.write(encoder.encode(dict(zip(column_names, values, strict=True))) + b"\n")


def _decode_json(text: str, location: str) -> Any:
    """Decode with the `json` module, which also accepts the `NaN` that it writes."""
    try:
        value = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise AfriSentiError(f"{location}: a \\u escape is half of a surrogate pair.") from None
    except (ValueError, RecursionError) as error:
        raise AfriSentiError(f"{location}: {_EXPECTED_FORMAT} ({error}).") from None
    return value


def _convert_record(record: object, location: str) -> Row:
    if not isinstance(record, dict):
        raise AfriSentiError(f"{location}: {_EXPECTED_FORMAT}, got {type(record).__name__}.")
    return Row(location, tuple(record), list(record.values()))
