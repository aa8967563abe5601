"""`recipe.json`, the metadata file in every directory that `afrisenti train` writes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from afrisenti_tasks.errors import AfriSentiError

RECIPE_FILE = "recipe.json"
TEMPORARY_RECIPE_FILE = "recipe.json.tmp"
# The version of the complete model directory. Version 2 adds custom training files, and the
# per-track weights of n-gram models. Version 3 adds probes, and markup removal in n-gram models.
FORMAT_VERSION = 3


class RecipeFile(msgspec.Struct):
    """The keys of `recipe.json` that this package reads.

    Attributes:
        format: The format version of the directory.
        recipe: The training configuration.
        labels: The label of each output. It is absent while training is unfinished.
    """

    format: Any
    recipe: Any
    labels: Any = None


def read_recipe_file(directory: Path) -> RecipeFile | None:
    """Read `recipe.json` in `directory`.

    Returns:
        `None` if the file is missing, is empty or was not written by `afrisenti train`.

    Raises:
        AfriSentiError: This release does not support the file's `format`.
    """
    path = directory / RECIPE_FILE
    try:
        recipe_file = msgspec.json.decode(path.read_bytes(), type=RecipeFile)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    if recipe_file.format not in range(1, FORMAT_VERSION + 1):
        raise AfriSentiError(
            f"{path}: format must be an integer from 1 to {FORMAT_VERSION}, got "
            f"{recipe_file.format!r}. Upgrade afrisenti-tasks if a later release wrote this model."
        )
    return recipe_file


def list_refitted_languages(directory: Path) -> list[str]:
    """Return the official languages whose dev split the model in `directory` was trained on."""
    match read_recipe_file(directory):
        case RecipeFile(recipe={"refit": True, "languages": [*languages]}):
            return languages
    return []


def write_recipe_file(
    directory: Path, recipe: Mapping[str, object], results: Mapping[str, object]
) -> None:
    """Write `recipe.json` atomically.

    Args:
        directory: The model directory or the staging directory.
        recipe: The training configuration.
        results: Further top-level keys.
    """
    content = json.dumps({"format": FORMAT_VERSION, "recipe": recipe, **results}, indent=2)
    temporary_path = directory / TEMPORARY_RECIPE_FILE
    temporary_path.write_text(content + "\n", encoding="utf-8")
    temporary_path.replace(directory / RECIPE_FILE)
