"""Loading of transformers models and tokenizers, for both scoring and training."""

from typing import Any

import torch
from transformers import AutoTokenizer
from transformers.utils import logging

from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.repository import ADAPTER_CONFIG_FILE, Repository
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.hardware import resolve_device


def validate_full_model(repository: Repository) -> None:
    if repository.find_file(ADAPTER_CONFIG_FILE):
        raise AfriSentiError(f"--model must be a full model, got the adapter {repository.name}.")


def load_model(
    auto_class: Any, repository: Repository, options: LoadingOptions, **arguments: Any
) -> tuple[Any, set[str]]:
    """Return the model, and the names of the weights that the checkpoint lacks, now random."""
    arguments |= options.get_hub_options(repository) | {"output_loading_info": True}
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # suppress the table of missing weights: the caller handles them
    try:
        model, report = auto_class.from_pretrained(
            repository.name, dtype=options.dtype, **arguments
        )
    finally:
        logging.set_verbosity(verbosity)
    is_on_cpu = resolve_device(options.device) == "cpu"
    if options.dtype == "auto" and model.dtype == torch.float16 and is_on_cpu:
        model.float()  # most CPUs emulate float16, several times slower
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def load_tokenizer(repository: Repository, options: LoadingOptions) -> Any:
    """Load a tokenizer that pads on the right, since position IDs count from the first token."""
    name, hub_options = repository.name, options.get_hub_options(repository)
    tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="right", **hub_options)
    # Without tokenizer files, transformers builds a vocabulary of only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise AfriSentiError(f"{name} has no tokenizer files. Save the tokenizer with the model.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def get_max_input_length(model: Any, tokenizer: Any) -> int:
    """Return the largest number of tokens that both `model` and `tokenizer` accept."""
    position_count = max(getattr(model.config, "max_position_embeddings", None) or 0, 0) or 512
    if tokenizer.model_max_length <= position_count:
        return int(tokenizer.model_max_length)
    return int(position_count) - 2  # RoBERTa reserves two positions for padding
