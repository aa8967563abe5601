"""Loading of a trained sequence classifier from a full checkpoint or from a PEFT adapter."""

from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from more_itertools import flatten
from transformers import AutoConfig, AutoModelForSequenceClassification

from afrisenti_tasks.classifiers.labels import resolve_output_labels
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.pretrained import (
    ADAPTER_CONFIG_FILE,
    find_checkpoint_file,
    find_model_directory,
    load_model,
    load_tokenizer,
)
from afrisenti_tasks.classifiers.recipe_file import RECIPE_FILE, read_recipe_file
from afrisenti_tasks.errors import AfriSentiError, format_value_preview


class LoadedEncoder(NamedTuple):
    """A sequence classifier in memory.

    Attributes:
        model: The model, with its adapter applied if it has one.
        tokenizer: The model's tokenizer.
        output_labels: The label of each output.
        directories: The local directories from which the weights were read.
    """

    model: Any
    tokenizer: Any
    output_labels: list[str]
    directories: list[Path]


class _Source(NamedTuple):
    """A directory or a Hub repository at one revision."""

    name: str
    revision: str
    trust_remote_code: bool

    @property
    def hub_options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}

    def find_file(self, filename: str) -> Path | None:
        return find_checkpoint_file(self.name, filename, self.revision)

    def find_model_directory(self) -> Path:
        return find_model_directory(self.name, self.revision)


def load_encoder(name: str, options: LoadingOptions) -> LoadedEncoder:
    """Load a trained sequence classifier on the CPU.

    Args:
        name: The directory or Hub name of a model or an adapter. If `options.peft` is set, it
            names that adapter's base model.
        options: How to load the model.

    Raises:
        AfriSentiError: Weights are missing, or the outputs cannot be mapped to labels.
    """
    source = _Source(options.peft or name, str(options.revision), options.trust_remote_code)
    if recipe_path := source.find_file(RECIPE_FILE):
        read_recipe_file(recipe_path.parent)  # validates the format version
    if config_path := source.find_file(ADAPTER_CONFIG_FILE):
        return _load_adapter(source, config_path.parent, name if options.peft else None, options)
    if options.peft:
        raise AfriSentiError(
            f"peft must be an adapter, got {options.peft!r}, which has no {ADAPTER_CONFIG_FILE}."
        )
    return _load_full_model(source, options)


def _load_full_model(source: _Source, options: LoadingOptions) -> LoadedEncoder:
    model, missing_weights = load_model(
        AutoModelForSequenceClassification, source.name, dtype=options.dtype, **source.hub_options
    )
    _validate_no_missing_weights(source.name, missing_weights)
    labels = resolve_output_labels(source.name, _get_output_names(model.config), options.labels)
    if len(labels) != model.config.num_labels:
        raise AfriSentiError(
            f"labels must name the {model.config.num_labels} outputs of {source.name}, "
            f"got {len(labels)} labels."
        )
    tokenizer = load_tokenizer(source.name, **source.hub_options)
    return LoadedEncoder(model, tokenizer, labels, [source.find_model_directory()])


def _load_adapter(
    adapter: _Source, adapter_directory: Path, base_name: str | None, options: LoadingOptions
) -> LoadedEncoder:
    import peft  # an optional dependency

    config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.revision)
    base = adapter._replace(
        name=base_name or str(config.base_model_name_or_path), revision=config.revision or "main"
    )
    output_names = _read_adapter_output_names(adapter, base, options)
    labels = resolve_output_labels(adapter.name, output_names, options.labels)
    model, missing_weights = load_model(
        AutoModelForSequenceClassification,
        base.name,
        num_labels=len(labels),
        ignore_mismatched_sizes=True,
        dtype=options.dtype,
        **base.hub_options,
    )
    stored_weights = peft.load_peft_weights(adapter.name, "cpu", revision=adapter.revision)
    weights = {key.removeprefix("base_model.model."): w for key, w in stored_weights.items()}
    _validate_no_missing_weights(adapter.name, missing_weights - weights.keys())
    tokenizer_source = adapter if adapter.find_file("tokenizer_config.json") else base
    tokenizer = load_tokenizer(tokenizer_source.name, **tokenizer_source.hub_options)
    base_row_count = len(model.get_input_embeddings().weight)
    row_count = _count_adapter_embedding_rows(model, config, weights)
    if tokenizer_source is base and len(tokenizer) <= base_row_count < row_count:
        raise AfriSentiError(
            f"{adapter.name} was trained with {row_count:,} tokens, but has no tokenizer files. "
            f"The base tokenizer has {len(tokenizer):,}. Save the tokenizer with the adapter."
        )
    if row_count != base_row_count:
        model.resize_token_embeddings(row_count, mean_resizing=False)  # PEFT loads the new rows
    peft_model = peft.PeftModel.from_pretrained(model, adapter.name, revision=adapter.revision)
    model = peft_model.merge_and_unload() if config.peft_type == "LORA" else peft_model
    return LoadedEncoder(model, tokenizer, labels, [adapter_directory, base.find_model_directory()])


def _count_adapter_embedding_rows(model: Any, config: Any, weights: dict[str, Any]) -> int:
    """Return the size of the embedding with which an adapter was trained over `model`."""
    embedding = model.get_input_embeddings()
    prefix = next(name for name, module in model.named_modules() if module is embedding)
    # PEFT saves a resized embedding under a key that depends on how it was trained.
    for key, weight in weights.items():
        if key.startswith(f"{prefix}.") and key.endswith(".weight") and weight.ndim == 2:
            return len(weight)
    # Otherwise the adapter may store just the added rows.
    indices = getattr(config, "trainable_token_indices", None) or []
    trained_rows = set(flatten(indices.values()) if isinstance(indices, dict) else indices)
    return next(row for row in count(len(embedding.weight)) if row not in trained_rows)


def _read_adapter_output_names(
    adapter: _Source, base: _Source, options: LoadingOptions
) -> list[str]:
    """Find the output names, which PEFT does not save, in the other files."""
    if recipe_path := adapter.find_file(RECIPE_FILE):
        recipe_file = read_recipe_file(recipe_path.parent)
        return (recipe_file and recipe_file.labels) or []
    if config_path := adapter.find_file("config.json"):
        return _get_output_names(AutoConfig.from_pretrained(config_path.parent))
    if options.labels:
        return []  # the base model's names may not describe the adapter's head
    return _get_output_names(AutoConfig.from_pretrained(base.name, **base.hub_options))


def _get_output_names(config: Any) -> list[str]:
    return [name for _, name in sorted(config.id2label.items())]


def _validate_no_missing_weights(name: str, missing_weights: set[str]) -> None:
    if missing_weights:
        raise AfriSentiError(
            f"{name} has no trained classification head: the weights "
            f"{format_value_preview(sorted(missing_weights))} are missing. "
            "Fine-tune it with `afrisenti train`."
        )
