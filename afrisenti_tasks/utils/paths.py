"""Expansion and resolution of user-supplied paths."""

import os
from pathlib import Path


def expand_user_path(path: str | Path) -> Path:
    """Return `path` with `~` expanded.

    Unlike `Path.expanduser`, this does not raise an error for `~name` when no such user exists.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def resolve_model_name(name: str) -> str:
    """Return the absolute path of the directory `name`, or else `name` as a Hub name.

    An adapter or a probe stores the result, which must resolve from any working directory.
    """
    path = expand_user_path(name)
    return str(path.resolve()) if path.is_dir() else name
