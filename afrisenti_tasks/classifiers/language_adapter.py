"""Loading of the language adapters that `afrisenti adapt` writes, for training and scoring."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple, Self

from afrisenti_tasks.benchmark.languages import resolve_track_path
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.recipe_file import read_recipe_file
from afrisenti_tasks.classifiers.repository import ADAPTER_CONFIG_FILE
from afrisenti_tasks.errors import AfriSentiError

_DIGEST_ROW_COUNT = 16  # of each matrix. Stored adapters depend on the value.


class LanguageAdapter(NamedTuple):
    """A LoRA adapter in PEFT's format, and the encoder on which it was trained."""

    directory: Path
    encoder_name: str
    encoder_digest: str

    @classmethod
    def from_pattern(cls, pattern: str, track: str) -> Self:
        return cls.from_directory(resolve_track_path(pattern, track))

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        recipe_file = read_recipe_file(directory)
        if not (recipe_file and recipe_file.encoder_digest):
            raise AfriSentiError(
                f"Expected a language adapter in {directory}, got "
                f"{'other content' if directory.exists() else 'no such directory'}. "
                "Train one with `afrisenti adapt`."
            )
        with translate_load_errors(directory):
            config = json.loads((directory / ADAPTER_CONFIG_FILE).read_bytes())
            return cls(directory, config["base_model_name_or_path"], recipe_file.encoder_digest)

    def apply_to_model(self, model: Any) -> Any:
        """Return a PEFT model of `model` with this adapter. Another encoder is an error."""
        import peft  # an optional dependency

        if compute_encoder_digest(model) != self.encoder_digest:
            raise AfriSentiError(
                f"The language adapter {self.directory} requires the encoder {self.encoder_name}, "
                f"got {model.name_or_path}, which has other weights."
            )
        with translate_load_errors(self.directory):
            return peft.PeftModel.from_pretrained(model, self.directory)


def compute_encoder_digest(model: Any) -> str:
    """Return a digest of the signs of the encoder's weights, without those of a task head.

    Unlike a name or a file hash, it is the same for every copy and in every dtype.
    """
    digest = hashlib.sha256()
    for name, weight in model.base_model.named_parameters():
        if weight.ndim == 2 and not name.startswith("pooler."):
            digest.update(weight[:_DIGEST_ROW_COUNT].signbit().cpu().numpy().tobytes())
    return digest.hexdigest()
