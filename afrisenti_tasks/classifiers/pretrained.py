"""Loading of transformers models and tokenizers, for both scoring and training."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils import logging
from transformers.utils.hub import cached_file

from afrisenti_tasks.errors import AfriSentiError

ADAPTER_CONFIG_FILE = "adapter_config.json"


def find_checkpoint_file(name: str, filename: str, revision: str = "main") -> Path | None:
    """Return the local path of a checkpoint's file, or `None` if it has no such file.

    Args:
        name: A directory or a Hub name. A file on the Hub is downloaded.
        filename: The file's name within the checkpoint.
        revision: The Hub revision.
    """
    path = cached_file(
        name,
        filename,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return Path(path) if path else None


def find_model_directory(name: str, revision: str) -> Path:
    """Return the local directory of the model `name`. On the Hub, it is named after the commit."""
    return Path(str(cached_file(name, "config.json", revision=revision))).parent


def validate_full_model(name: str) -> None:
    """Raise `AfriSentiError` if `name`, the value of `--model`, is an adapter."""
    if find_checkpoint_file(name, ADAPTER_CONFIG_FILE):
        raise AfriSentiError(f"--model must be a full model, got the adapter {name}.")


def load_model(auto_class: Any, name: str, **options: Any) -> tuple[Any, set[str]]:
    """Load a model.

    Args:
        auto_class: A transformers class, such as `AutoModelForMaskedLM`.
        name: A directory or a Hub name.
        options: Arguments for `from_pretrained`.

    Returns:
        The model, and the names of the weights that the checkpoint lacks, which are random.
    """
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # suppress the table of missing weights: the caller handles them
    try:
        model, report = auto_class.from_pretrained(name, output_loading_info=True, **options)
    finally:
        logging.set_verbosity(verbosity)
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def load_tokenizer(name: str, **options: Any) -> Any:
    """Load a tokenizer that pads on the right, since position IDs count from the first token.

    Args:
        name: A directory or a Hub name.
        options: Arguments for `from_pretrained`.

    Raises:
        AfriSentiError: The checkpoint has no tokenizer files.
    """
    tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="right", **options)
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
