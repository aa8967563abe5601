"""The settings that determine the result of a training run.

The fields are named after the options of `train` and `adapt`, and stored in `recipe.json`.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from afrisenti_tasks.benchmark.columns import ColumnOptions
from afrisenti_tasks.benchmark.languages import (
    LANGUAGES,
    MULTILINGUAL,
    SUBTASK_A,
    SUBTASK_C,
    resolve_track,
)
from afrisenti_tasks.benchmark.text_forms import STRIPPED_LANGUAGES
from afrisenti_tasks.errors import AfriSentiError

Method = Literal["full", "lora", "probe", "ngram"]
OversampleField = Literal["label", "language"]
TextForm = Literal["both", "original", "stripped"]

# An adapter is initialized to zero, and underfits at the learning rate of full fine-tuning.
LORA_LEARNING_RATE = 5e-4
LORA_BATCH_SIZE = 16  # on small data, an adapter needs more steps than batches of 32 give
HOLDOUT_FRACTION = 0.15  # of a custom train file that has no dev file
# Every other option of an encoder applies to `full` and `lora`.
_METHODS_BY_OPTION = {
    "model": ("full", "lora", "probe"),
    "max_length": ("full", "lora", "probe"),
    "prefix": ("probe",),
    "language_adapter": ("lora",),
}


@dataclass(frozen=True)
class EncoderConfig:
    """The settings of the methods `full` and `lora`."""

    model: str = "sentence-transformers/LaBSE"
    epochs: int = 3
    batch_size: int = 32
    learning_rate: float = 5e-5
    max_length: int = 128
    frozen_layers: int = 0
    adapt_to: str | None = None
    language_adapter: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate < math.inf:
            raise AfriSentiError(
                f"--learning-rate must be finite and > 0, got {self.learning_rate}."
            )
        if self.adapt_to and self.language_adapter:
            raise AfriSentiError("Expected --adapt-to or --language-adapter, got both.")


@dataclass(frozen=True)
class ProbeConfig:
    """The settings of the method `probe`."""

    model: str = EncoderConfig.model
    max_length: int = EncoderConfig.max_length
    prefix: str = ""


@dataclass(frozen=True)
class AdaptationConfig:
    """The settings of a language adapter. Its `text` is compared by `content_hash`."""

    text: str = field(compare=False)
    encoder: EncoderConfig
    limit: int | None = None
    seed: int = 0
    content_hash: str = ""

    @property
    def base_model(self) -> str:
        return self.encoder.model


@dataclass(frozen=True)
class CustomDataConfig:
    """A user's own training files, compared by content so that no run resumes on edited files."""

    content_hash: str
    train_file: str = field(compare=False)
    dev_file: str | None = field(compare=False)
    columns: ColumnOptions = field(compare=False)


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of one model. Each default is also the value for a recipe that lacks the key."""

    languages: tuple[str, ...]
    method: Method
    oversample: OversampleField | None = None
    limit: int | None = None
    seed: int = 0
    encoder: EncoderConfig | None = None
    custom: CustomDataConfig | None = None
    text_form: TextForm = "original"
    probe: ProbeConfig | None = None
    refit: bool = False
    dev_languages: tuple[str, ...] = ()
    language_adapter_hash: str = ""  # so that no run resumes over a replaced adapter

    def __post_init__(self) -> None:
        if not (self.languages or self.custom):
            raise AfriSentiError("Expected --languages, --train-file or both, got neither.")
        if self.refit and self.encoder:
            raise AfriSentiError(f"--refit requires --method probe or ngram, got {self.method}.")
        has_dev_file = self.custom and self.custom.dev_file
        if self.dev_languages and (self.method == "ngram" or self.refit or has_dev_file):
            raise AfriSentiError(
                "--dev-languages cannot be combined with --method ngram, --refit or --dev-file."
            )
        if set(self.languages + self.dev_languages).isdisjoint(STRIPPED_LANGUAGES):
            object.__setattr__(self, "text_form", "original")

    @property
    def base_model(self) -> str | None:
        settings = self.encoder or self.probe
        return settings.model if settings else None


def build_method_config(method: Method, **options: Any) -> dict[str, Any]:
    """Return the `encoder` or `probe` argument of `TrainingConfig`. `None` selects a default."""
    overrides = {name: value for name, value in options.items() if value is not None}
    for name in overrides:
        if method not in (methods := _METHODS_BY_OPTION.get(name, ("full", "lora"))):
            flag, expected = name.replace("_", "-"), " or ".join(methods)
            raise AfriSentiError(f"--{flag} requires --method {expected}, got --method {method}.")
    if method == "ngram":
        return {}
    if method == "probe":
        return {"probe": ProbeConfig(**overrides)}
    if method == "lora":
        overrides = {"learning_rate": LORA_LEARNING_RATE, "batch_size": LORA_BATCH_SIZE} | overrides
    return {"encoder": EncoderConfig(**overrides)}


def parse_languages(values: Iterable[str]) -> tuple[str, ...]:
    """Return the codes that `values` list, in the order of `LANGUAGES`. `all` is `SUBTASK_A`."""
    codes = [code for value in values for code in re.findall(r"[^\s,;+]+", value.lower()) or [""]]
    tracks = {MULTILINGUAL if code == "all" else resolve_track(code) for code in codes}
    tracks.update(SUBTASK_A if MULTILINGUAL in tracks else ())
    return tuple(code for code in LANGUAGES if code in tracks)


def parse_training_languages(values: Iterable[str]) -> tuple[str, ...]:
    tracks = parse_languages(values)
    if zero_shot_code := next((code for code in SUBTASK_C if code in tracks), None):
        raise AfriSentiError(
            f"--languages must have a train split, got {zero_shot_code}, a zero-shot language of "
            "Subtask C."
        )
    return tracks
