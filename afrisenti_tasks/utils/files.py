"""Reading of users' files, with a size limit and one-line errors."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

from afrisenti_tasks.errors import AfriSentiError

MAX_FILE_BYTES = 500_000_000
_GZIP_MAGIC = b"\x1f\x8b"

# A file on disk, or a member of a zip archive.
InputPath: TypeAlias = Path | zipfile.Path


@contextmanager
def open_binary(path: InputPath, max_bytes: int = MAX_FILE_BYTES) -> Iterator[BinaryIO]:
    """Open a file or pipe as a seekable binary stream, and decompress it if it is gzip.

    `max_bytes` applies both before and after decompression. A failure to read, decompress or decode
    raises `AfriSentiError`, also inside the `with` block.
    """
    try:
        with ExitStack() as stack:
            stream = cast(BinaryIO, stack.enter_context(path.open("rb")))
            if not stream.seekable():
                stream = io.BytesIO(stream.read(max_bytes + 1))
            validate_size(_measure_size(stream, max_bytes), path, max_bytes)
            if peek_bytes(stream, len(_GZIP_MAGIC)) == _GZIP_MAGIC:
                stream = cast(BinaryIO, stack.enter_context(gzip.open(stream)))
                validate_size(_measure_size(stream, max_bytes), path, max_bytes)
            yield stream
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise AfriSentiError(f"{path} is truncated or corrupt: {error}.") from None
    except OSError as error:
        raise AfriSentiError(f"Cannot read {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise create_encoding_error(path) from None


def create_encoding_error(source: object) -> AfriSentiError:
    return AfriSentiError(
        f"{source} is not UTF-8 text. Save it as UTF-8. For a table in Excel, choose the format "
        '"CSV UTF-8" or .xlsx.'
    )


@contextmanager
def open_text(stream: BinaryIO, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Decode `stream` from its start as UTF-8, and leave it open."""
    stream.seek(0)
    text_stream = io.TextIOWrapper(stream, encoding="utf-8-sig", newline=newline)
    try:
        yield text_stream
    finally:
        if not stream.closed:
            text_stream.detach()


def read_text(path: InputPath, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file, without its byte order mark."""
    with open_binary(path, max_bytes) as stream, open_text(stream) as text_stream:
        return text_stream.read()


def peek_bytes(stream: BinaryIO, byte_count: int) -> bytes:
    """Return the first `byte_count` bytes of `stream`, and rewind it."""
    stream.seek(0)
    prefix = stream.read(byte_count)
    stream.seek(0)
    return prefix


def validate_size(byte_count: int, source: object, max_bytes: int = MAX_FILE_BYTES) -> None:
    if byte_count > max_bytes:
        raise AfriSentiError(f"{source} is over the limit of {max_bytes:,} bytes, uncompressed.")


def _measure_size(stream: BinaryIO, max_bytes: int) -> int:
    """Count the bytes of `stream`, stopping as soon as the count exceeds `max_bytes`."""
    byte_count = 0
    while byte_count <= max_bytes and (chunk := stream.read(1 << 20)):
        byte_count += len(chunk)
    stream.seek(0)
    return byte_count
