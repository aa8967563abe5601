"""Validation of the `--model_args` of `afrisenti-api`."""

import inspect
from collections.abc import Mapping
from typing import Any

from lm_eval.models.api_models import TemplateAPI
from yarl import URL

from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.credentials import remove_credentials

_LM_EVAL_ARGUMENTS = {*inspect.signature(TemplateAPI).parameters, "device", "max_batch_size"}
_EXAMPLE_URL = "http://127.0.0.1:8000/v1/chat/completions"


def resolve_endpoint_url(base_url: object) -> URL:
    """Return the endpoint that `base_url` names. A URL that ends in `/v1` means its chat endpoint.

    Raises:
        AfriSentiError: `base_url` is not an HTTP URL of an endpoint, or holds a credential.
    """
    try:
        url = URL(str(base_url).rstrip("/"))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        # The value is not shown, because a malformed URL may hold a password.
        raise AfriSentiError(f"base_url must be an HTTP URL such as {_EXAMPLE_URL}.")
    validate_no_credentials("--model_args", {"base_url": base_url})
    if url.name == "v1":
        return (url / "chat/completions").with_query(url.query)
    if url.name != "completions":
        raise AfriSentiError(
            f"base_url must end in /v1, /chat/completions or /completions, got {str(url)!r}."
        )
    return url


def validate_no_credentials(option: str, values: Mapping[str, Any]) -> None:
    """Raise `AfriSentiError` if `values`, the value of the lm-eval `option`, holds a credential."""
    public_values = remove_credentials(values)
    if credential_names := [
        name for name, value in values.items() if public_values.get(name) != value
    ]:
        raise AfriSentiError(
            f"{option} has a credential in {format_value_preview(credential_names)}, which lm-eval "
            "would print and save. Set the key in the environment variable OPENAI_API_KEY."
        )


def validate_arguments(
    top_logprobs: object, dry_run: object, lm_eval_arguments: Mapping[str, Any]
) -> None:
    """Raise `AfriSentiError` for an invalid, unknown or secret argument.

    Args:
        top_logprobs: The requested length of each top list.
        dry_run: Whether to send nothing.
        lm_eval_arguments: The arguments for lm-eval's `TemplateAPI`, which ignores unknown names.
    """
    header = lm_eval_arguments.get("header") or {}
    if not isinstance(header, dict):
        raise AfriSentiError(f"header must be a mapping, got a {type(header).__name__}.")
    validate_no_credentials("--model_args", {**lm_eval_arguments, "header": None, **header})
    unknown_names = [
        name
        for name in lm_eval_arguments
        if name not in _LM_EVAL_ARGUMENTS and not name.startswith("afrisenti_")
    ]
    if unknown_names:
        raise AfriSentiError(
            f"Unknown --model_args for afrisenti-api: {format_value_preview(unknown_names)}. "
            "Expected top_logprobs, dry_run or an argument of local-chat-completions."
        )
    if not (lm_eval_arguments.get("model") or lm_eval_arguments.get("pretrained")):
        raise AfriSentiError(
            "afrisenti-api needs model=<name of the served model> in --model_args."
        )
    if not isinstance(dry_run, bool):
        raise AfriSentiError(f"dry_run must be true or false, got {dry_run!r}.")
    integer_arguments = {
        name: lm_eval_arguments.get(name, 1)
        for name in ("num_concurrent", "max_retries", "timeout")
    }
    for name, value in {"top_logprobs": top_logprobs, **integer_arguments}.items():
        minimum = 0 if name == "max_retries" else 1
        if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
            raise AfriSentiError(f"{name} must be an integer >= {minimum}, got {value!r}.")
