"""`recipe.json`, the metadata file in every directory that `train` or `adapt` writes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from afrisenti_tasks.errors import AfriSentiError

RECIPE_FILE = "recipe.json"
# The version of the complete model directory. Version 2 adds custom training files, and the
# per-track weights of n-gram models. Version 3 adds probes, and markup removal in n-gram models.
# Version 4 adds other label sets, and the hashes of the training texts. Version 5 adds language
# adapters, and the prefix and the layers of a probe.
FORMAT_VERSION = 5


class RecipeFile(msgspec.Struct):
    """The keys that this package reads.

    A finished classifier has `labels`, and a finished language adapter has `encoder_digest`.
    """

    format: Any
    recipe: Any
    labels: Any = None
    encoder_digest: Any = None


def read_recipe_file(directory: Path) -> RecipeFile | None:
    """Return `None` if this package did not write the file. A later format is an error."""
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


def write_recipe_file(directory: Path, recipe: Mapping[str, object], **results: object) -> None:
    content = json.dumps({"format": FORMAT_VERSION, "recipe": recipe, **results}, indent=2)
    (directory / RECIPE_FILE).write_text(content + "\n", encoding="utf-8")
