"""The settings that determine the result of a training run.

The fields are named after the options of `afrisenti train`, and stored in `recipe.json`.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from afrisenti_tasks.benchmark.columns import ColumnOptions
from afrisenti_tasks.benchmark.languages import MULTILINGUAL, SUBTASK_A, SUBTASK_C, resolve_track
from afrisenti_tasks.benchmark.text_forms import STRIPPED_LANGUAGES
from afrisenti_tasks.errors import AfriSentiError

Method = Literal["full", "lora", "probe", "ngram"]
OversampleField = Literal["label", "language"]
TextForm = Literal["both", "original", "stripped"]

# An adapter is initialized to zero, and underfits at the learning rate of full fine-tuning.
LORA_LEARNING_RATE = 5e-4
HOLDOUT_FRACTION = 0.15  # of a custom train file that has no dev file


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


@dataclass(frozen=True)
class ProbeConfig:
    """The settings of the method `probe`."""

    model: str = EncoderConfig.model
    max_length: int = EncoderConfig.max_length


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

    def __post_init__(self) -> None:
        if not (self.languages or self.custom):
            raise AfriSentiError("Expected --languages, --train-file or both, got neither.")
        if self.refit and self.encoder:
            raise AfriSentiError(f"--refit requires --method probe or ngram, got {self.method}.")
        if set(self.languages).isdisjoint(STRIPPED_LANGUAGES):
            object.__setattr__(self, "text_form", "original")

    @property
    def base_model(self) -> str | None:
        settings = self.encoder or self.probe
        return settings.model if settings else None


def build_method_config(method: Method, **options: Any) -> dict[str, Any]:
    """Return the `encoder` or `probe` argument of `TrainingConfig`. `None` selects a default."""
    overrides = {name: value for name, value in options.items() if value is not None}
    for name in overrides:
        is_probe_option = name in {probe_field.name for probe_field in fields(ProbeConfig)}
        if method == "ngram" or (method == "probe" and not is_probe_option):
            flag = "--" + name.replace("_", "-")
            methods = "full, lora or probe" if is_probe_option else "full or lora"
            raise AfriSentiError(f"{flag} requires --method {methods}, got --method {method}.")
    if method == "ngram":
        return {}
    if method == "probe":
        return {"probe": ProbeConfig(**overrides)}
    if method == "lora":
        overrides.setdefault("learning_rate", LORA_LEARNING_RATE)
    config = EncoderConfig(**overrides)
    if not 0 < config.learning_rate < math.inf:
        raise AfriSentiError(f"--learning-rate must be finite and > 0, got {config.learning_rate}.")
    return {"encoder": config}


def parse_training_languages(values: Iterable[str]) -> tuple[str, ...]:
    """Return the codes that `values` list, in the order of `SUBTASK_A`. `all` stands for all 12."""
    codes = [code for value in values for code in re.findall(r"[^\s,;+]+", value.lower()) or [""]]
    tracks = {MULTILINGUAL if code == "all" else resolve_track(code) for code in codes}
    if zero_shot_code := next((code for code in SUBTASK_C if code in tracks), None):
        raise AfriSentiError(
            f"--languages must have a train split, got {zero_shot_code}, a zero-shot language of "
            f"Subtask C. --adapt-to {zero_shot_code} uses its text without its labels."
        )
    return tuple(code for code in SUBTASK_A if {code, MULTILINGUAL} & tracks)
