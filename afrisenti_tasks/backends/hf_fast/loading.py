"""Keeps `HFLM` from changing a model, and explains a checkpoint that it cannot load."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import PreTrainedModel

from afrisenti_tasks.errors import AfriSentiError


@contextmanager
def protect_model(pretrained: Any) -> Iterator[None]:
    """Provide the context in which `HFLM` loads a checkpoint or receives a model in memory."""
    if isinstance(pretrained, str):
        _reject_adapter_directory(pretrained)
        with disable_weight_retying():
            yield
    else:
        with use_evaluation_mode(pretrained), patch.object(pretrained, "tie_weights"):
            yield


def disable_weight_retying() -> AbstractContextManager[Any]:
    """Return a context in which `tie_weights` ties only the weights that were tied at load time.

    `HFLM` calls `tie_weights` after loading, which follows the model's configuration. transformers
    5 configures every T5 as tied, so that call replaces the trained output layer of Flan-T5 and
    mT5 with the input embeddings.
    """
    tie_loaded_weights = partialmethod(PreTrainedModel.tie_weights, recompute_mapping=False)
    return patch.object(PreTrainedModel, "tie_weights", tie_loaded_weights)


@contextmanager
def use_evaluation_mode(model: Any) -> Iterator[None]:
    """Put `model` in evaluation mode, and restore the mode of each of its modules on exit."""
    training_modules = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


def _reject_adapter_directory(pretrained: str) -> None:
    """Raise an error that names the arguments to use, if `pretrained` holds only an adapter."""
    adapter_file = Path(pretrained, "adapter_config.json")
    if adapter_file.is_file() and not Path(pretrained, "config.json").is_file():
        base = json.loads(adapter_file.read_bytes()).get("base_model_name_or_path") or "BASE_MODEL"
        raise AfriSentiError(
            f"pretrained={pretrained} is a PEFT adapter, not a model. "
            f"Use --model_args pretrained={base},peft={pretrained}."
        )
