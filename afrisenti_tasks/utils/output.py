"""Writing of a command's output files: all of them or none."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.tables import Table, write_table


def write_files(contents: Mapping[Path, str | bytes | Table], force: bool) -> None:
    """Write each file to a temporary path, and rename them all once every write has succeeded.

    Args:
        contents: The content of each file, by path. Text is encoded as UTF-8, and a table
            is written in the format that the suffix names.
        force: Whether to overwrite existing files.

    Raises:
        AfriSentiError: A path is a directory, or exists while `force` is false.
    """
    for path in contents:
        if path.is_dir():
            raise AfriSentiError(f"Expected a file path, got the directory {path}.")
        if path.exists() and not force:
            raise AfriSentiError(f"{path} exists. Overwrite it with --force.")
    with ExitStack() as stack:
        temporary_paths = {}
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            directory = stack.enter_context(TemporaryDirectory(prefix=".", dir=path.parent))
            temporary_paths[path] = Path(directory, path.name)
            if isinstance(content, Table):
                write_table(content, temporary_paths[path])
            else:
                data = content.encode() if isinstance(content, str) else content
                temporary_paths[path].write_bytes(data)
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
