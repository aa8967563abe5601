"""Prevents `HFLM` from overwriting a model's output layer."""

from contextlib import AbstractContextManager
from functools import partialmethod
from typing import Any
from unittest.mock import patch

from transformers import PreTrainedModel


def disable_weight_retying() -> AbstractContextManager[Any]:
    """Return a context in which `tie_weights` ties only the weights that were tied at load time.

    `HFLM` calls `tie_weights` after loading, which follows the model's configuration. transformers
    5 configures every T5 as tied, so that call replaces the trained output layer of Flan-T5 and
    mT5 with the input embeddings.
    """
    tie_loaded_weights = partialmethod(PreTrainedModel.tie_weights, recompute_mapping=False)
    return patch.object(PreTrainedModel, "tie_weights", tie_loaded_weights)
