"""Atomic writing: an output appears complete or not at all."""

import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.tables import Table, write_table


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM, whose default action would skip `finally` blocks."""
    with ExitStack() as stack:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield


@contextmanager
def stage_output(path: Path, staging_path: Path | None = None) -> Iterator[Path]:
    """Yield a path at which to create a file or directory, and rename it to `path` on success.

    A file replaces an existing file, and a directory replaces an existing directory with all its
    content, so the caller must check that overwriting is allowed. On failure or SIGTERM, the
    yielded path is deleted and `path` is unchanged.

    The yielded path is `staging_path`, which must be on the file system of `path`. By default it
    has the name of `path`, inside a hidden temporary directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with exit_on_sigterm(), ExitStack() as stack:

        def create_temporary_path() -> Path:
            directory = TemporaryDirectory(prefix=".afrisenti-", dir=path.parent)
            return Path(stack.enter_context(directory), path.name)

        staging_path = staging_path or create_temporary_path()
        stack.callback(_delete_path, staging_path)
        yield staging_path
        if staging_path.is_file() and path.is_file():
            shutil.copymode(path, staging_path)
        if not (staging_path.is_dir() and path.is_dir()):
            staging_path.replace(path)
            return
        previous_path = create_temporary_path()
        try:
            path.rename(previous_path)
            staging_path.rename(path)
        finally:
            if not path.exists():
                previous_path.rename(path)


def validate_output_file(path: Path, force: bool) -> None:
    """Raise `AfriSentiError` if `path` is a directory, or exists while `force` is false."""
    if path.is_dir():
        raise AfriSentiError(f"Expected a file path, got the directory {path}.")
    if path.exists() and not force:
        raise AfriSentiError(f"{path} exists. Overwrite it with --force.")


def write_files(contents: Mapping[Path, str | bytes | Table], force: bool) -> None:
    """Write all the files or none. Text is UTF-8, and a table's format follows its suffix."""
    for path in contents:
        validate_output_file(path, force)
    with ExitStack() as stack:
        for path, content in contents.items():
            staging_path = stack.enter_context(stage_output(path))
            if isinstance(content, Table):
                write_table(content, staging_path)
            else:
                staging_path.write_bytes(content.encode() if isinstance(content, str) else content)


def _delete_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
