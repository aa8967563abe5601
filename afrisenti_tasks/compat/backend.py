"""Inspection of a backend's attributes, and temporary changes to them.

Reason: lm-eval's `LM` interface does not say whether a backend can score labels, how long its
context is, or whether its chat template is rendered with reasoning switched on.
Remove when: `LM` exposes these properties and `HFLM` no longer re-ties the weights of T5 models.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any
from unittest.mock import patch

from afrisenti_tasks.errors import AfriSentiError

_CHAT_ONLY_CLASSES = ("LocalChatCompletion", "AnthropicChat", "AnthropicLM")
# `TemplateAPI` stores `max_length - 1`, and assumes 2,048 when the user gives no value.
_ASSUMED_API_CONTEXT_LENGTH = 2047


def is_backend_instance(backend: Any, *class_names: str) -> bool:
    """Return whether `backend` derives from one of `class_names`, without importing the classes."""
    return any(base.__name__ in class_names for base in type(backend).__mro__)


def is_local_backend(backend: Any) -> bool:
    """Return whether `backend` runs its model in this process or in a child process."""
    return is_backend_instance(backend, "HFLM", "VLLM", "SGLangLM")


def get_top_logprobs(backend: Any) -> int | None:
    """Return k if `backend` scores labels from a list of the k most likely tokens."""
    return getattr(backend, "top_logprobs", None)


def is_chat_only(backend: Any) -> bool:
    """Return whether `backend` is a chat API that returns no log-likelihoods."""
    return is_backend_instance(backend, *_CHAT_ONLY_CLASSES) and not get_top_logprobs(backend)


def is_encoder_decoder(backend: Any) -> bool:
    """Return whether the responses of `backend` do not count against its context length."""
    return getattr(backend, "backend", None) == "seq2seq"


def can_count_tokens(backend: Any) -> bool:
    """Return whether `backend` has a tokenizer. Without one, `tok_encode` returns its input."""
    if not hasattr(backend, "tok_encode") or is_chat_only(backend):
        return False
    return backend.tok_encode("a b") not in ("a b", ["a b"])


def get_context_length(backend: Any, model_arguments: Mapping[str, Any]) -> int | None:
    """Return the context length of `backend` in tokens, or `None` if it is unknown."""
    length = getattr(backend, "max_length", None)
    if not can_count_tokens(backend):
        return None
    if length and is_backend_instance(backend, "VLLM", "SGLangLM"):
        return int(length) - 1  # these engines reserve one token
    is_assumed = length == _ASSUMED_API_CONTEXT_LENGTH and "max_length" not in model_arguments
    return None if is_assumed and is_backend_instance(backend, "TemplateAPI") else length


def count_added_tokens(backend: Any) -> int:
    """Return how many special tokens `backend` adds to a prompt, as with `add_bos_token`."""
    return len(backend.tok_encode("")) if can_count_tokens(backend) else 0


def get_think_end_marker(backend: Any) -> str | None:
    """Return the `think_end_token` of `backend` as text, if the backend supports that argument."""
    marker: str | int | None = getattr(backend, "think_end_token", None)
    return str(backend.tokenizer.decode([marker])) if isinstance(marker, int) else marker


def get_template_source(backend: Any) -> str:
    """Return the Jinja source of the chat template of `backend`, or an empty string."""
    tokenizer = getattr(backend, "__dict__", {}).get("tokenizer")  # a property might download one
    tokenizer_template = getattr(tokenizer, "chat_template", None)
    return str(getattr(backend, "hf_chat_template", None) or tokenizer_template or "")


def disable_thinking(chat_template: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Make `chat_template`, a backend's method, render with `enable_thinking=False`."""
    tokenizer: Any = getattr(getattr(chat_template, "__self__", None), "tokenizer", None)
    if not hasattr(tokenizer, "apply_chat_template"):
        return nullcontext()
    original_method = tokenizer.apply_chat_template

    @wraps(original_method)
    def apply_chat_template(*args: Any, **kwargs: Any) -> Any:
        return original_method(*args, **kwargs | {"enable_thinking": False})

    return patch.object(tokenizer, "apply_chat_template", apply_chat_template)


def validate_output_embeddings(backend: Any) -> None:
    """Raise `AfriSentiError` if `HFLM` replaced the output layer of the model in `backend`.

    `HFLM` ties weights again after loading, and transformers 5 configures every T5 as tied.
    """
    model: Any = getattr(backend, "model", None)
    if not hasattr(model, "all_tied_weights_keys"):
        return
    configured_keys = model.get_expanded_tied_weights_keys(all_submodels=True).keys()
    was_loaded_untied = configured_keys - model.all_tied_weights_keys.keys()
    output_layer, input_layer = model.get_output_embeddings(), model.get_input_embeddings()
    if was_loaded_untied and output_layer.weight is input_layer.weight:
        raise AfriSentiError(
            "--model hf replaced this model's output layer with its input embeddings, so its "
            "scores would be meaningless. Use --model hf-fast, which keeps the trained layer."
        )
