"""Loading of a trained sequence classifier from a full checkpoint or from a PEFT adapter."""

import json
from itertools import count
from typing import Any

from more_itertools import flatten
from transformers import AutoModelForSequenceClassification

from afrisenti_tasks.classifiers.language_adapter import LanguageAdapter
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.pretrained import load_model, load_tokenizer
from afrisenti_tasks.classifiers.repository import ADAPTER_CONFIG_FILE, Repository
from afrisenti_tasks.errors import AfriSentiError, format_value_preview


def find_adapter_base(repository: Repository, base_name: str | None) -> Repository | None:
    """Return an adapter's base model, or `None` for a full model. `base_name` overrides it."""
    if config_path := repository.find_file(ADAPTER_CONFIG_FILE):
        config = json.loads(config_path.read_bytes())
        name = base_name or str(config["base_model_name_or_path"])
        return Repository(name, config.get("revision") or "main")
    if base_name:
        raise AfriSentiError(
            f"peft must be an adapter, got {repository.name!r}, which has no {ADAPTER_CONFIG_FILE}."
        )
    return None


def load_full_model(repository: Repository, options: LoadingOptions) -> tuple[Any, Any]:
    """Return the model, on the CPU, and its tokenizer."""
    model, missing_weights = load_model(AutoModelForSequenceClassification, repository, options)
    _validate_no_missing_weights(repository.name, missing_weights)
    return model, load_tokenizer(repository, options)


def load_adapter(
    adapter: Repository,
    base: Repository,
    output_count: int,
    options: LoadingOptions,
    language_adapter: LanguageAdapter | None,
) -> tuple[Any, Any]:
    """Return the model with its adapters applied, on the CPU, and its tokenizer."""
    import peft  # an optional dependency

    config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.revision)
    model, missing_weights = load_model(
        AutoModelForSequenceClassification,
        base,
        options,
        num_labels=output_count,
        ignore_mismatched_sizes=True,
    )
    if language_adapter:
        model = language_adapter.apply_to_model(model).merge_and_unload()
    stored_weights = peft.load_peft_weights(adapter.name, "cpu", revision=adapter.revision)
    weights = {key.removeprefix("base_model.model."): w for key, w in stored_weights.items()}
    _validate_no_missing_weights(adapter.name, missing_weights - weights.keys())
    tokenizer_source = adapter if adapter.find_file("tokenizer_config.json") else base
    tokenizer = load_tokenizer(tokenizer_source, options)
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
    return peft_model.merge_and_unload() if config.peft_type == "LORA" else peft_model, tokenizer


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


def _validate_no_missing_weights(name: str, missing_weights: set[str]) -> None:
    if missing_weights:
        raise AfriSentiError(
            f"{name} has no trained classification head: the weights "
            f"{format_value_preview(sorted(missing_weights))} are missing. "
            "Fine-tune it with `afrisenti train`."
        )
