import gzip
import os
from pathlib import Path

import pytest

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.files import read_text


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_size_limit_applies_after_decompression(tmp_path, compress):
    (tmp_path / "a").write_bytes(compress(b"a" * 1000))
    assert read_text(tmp_path / "a", max_bytes=1000) == "a" * 1000
    with pytest.raises(AfriSentiError, match="over the limit of 999 bytes"):
        read_text(tmp_path / "a", max_bytes=999)


def test_pipe_is_read():
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, "\ufeffደህና\r\n".encode())
    os.close(write_descriptor)
    assert read_text(Path(f"/dev/fd/{read_descriptor}")) == "ደህና\n"
    os.close(read_descriptor)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read .*No such file"),
        (b"caf\xe9", "not UTF-8.*CSV UTF-8.*xlsx"),
        (gzip.compress(b"text", mtime=0)[:-5], "truncated or corrupt"),
    ],
)
def test_unreadable_file_names_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(AfriSentiError, match=message):
        read_text(tmp_path / "a")
