"""JSON Lines, and JSON arrays of objects."""

import codecs
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import open_text
from afrisenti_tasks.utils.tables.layout import TableLayout
from afrisenti_tasks.utils.tables.table import Table

_EXPECTED_FORMAT = "expected one JSON object per line, or one JSON array of objects"


def read_json(stream: BinaryIO, source: str, layout: TableLayout, is_array: bool = False) -> Table:
    """Read objects as rows. A key may differ in letter case between objects, or be absent."""
    unit = "row" if is_array else "line"
    texts = _split_array(stream, source, layout) if is_array else _split_lines(stream)
    columns: dict[str, list[object]] = {}
    spellings: dict[str, str] = {}
    numbers: list[int] = []
    for number, text in islice(texts, layout.max_row_count + 1):
        location = f"{source}, {unit} {number}"
        if not isinstance(record := _decode_json(text, location), dict):
            raise AfriSentiError(f"{location}: {_EXPECTED_FORMAT}, got {type(record).__name__}.")
        for key, value in record.items():
            name = spellings.setdefault(key.strip().lower(), key)
            column = columns.setdefault(key if name in record else name, [])
            column[len(numbers) :] = [*[None] * (len(numbers) - len(column)), value]
        numbers.append(number)
    padded_columns = [
        [*values, *[None] * (len(numbers) - len(values))] for values in columns.values()
    ]
    return Table(source, list(columns), padded_columns, numbers, unit)


def write_json_lines(table: Table, path: Path) -> None:
    encoder, column_names = msgspec.json.Encoder(enc_hook=str), table.unique_column_names
    with path.open("wb") as file:
        for values in zip(*table.columns, strict=True):
            file.write(encoder.encode(dict(zip(column_names, values, strict=True))) + b"\n")


def _split_lines(stream: BinaryIO) -> Iterator[tuple[int, str]]:
    with open_text(stream) as lines:
        yield from ((number, line) for number, line in enumerate(lines, start=1) if line.strip())


def _split_array(stream: BinaryIO, source: str, layout: TableLayout) -> Iterator[tuple[int, str]]:
    """Return the undecoded elements, which need far less memory than the decoded array."""
    content = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        elements = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return enumerate(map(json.dumps, _decode_json(content.decode(), source)), start=1)
    layout.validate_row_count(len(elements), source)
    return enumerate((bytes(element).decode() for element in elements), start=1)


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
