"""Validation of the `--model_args` of `afrisenti-api`."""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lm_eval.models.api_models import TemplateAPI
from yarl import URL

from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.credentials import remove_credentials

_LM_EVAL_ARGUMENTS = {*inspect.signature(TemplateAPI).parameters, "device", "max_batch_size"}
_RESERVED_FIELDS = (
    "model", "messages", "prompt", "stream", "logprobs", "top_logprobs", "max_tokens",
    "max_completion_tokens",
)  # fmt: skip


def resolve_endpoint_url(base_url: object) -> URL:
    """Return `base_url` if it ends in `/completions`, and otherwise the chat endpoint below it."""
    try:
        url = URL(str(base_url).rstrip("/"))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        # The value is not shown, because a malformed URL may hold a password.
        raise AfriSentiError("base_url must be an HTTP URL such as http://127.0.0.1:8000/v1.")
    validate_no_credentials("--model_args", {"base_url": base_url})
    return url if url.name == "completions" else (url / "chat/completions").with_query(url.query)


def parse_extra_body(value: object) -> dict[str, Any]:
    """Return the request fields in `value`, a mapping or its JSON text."""
    with suppress(TypeError, ValueError):
        value = json.loads(value if isinstance(value, str) else json.dumps(value))
        if value is None or isinstance(value, dict):
            fields = value or {}
            validate_no_credentials("extra_body", fields)
            if names := [name for name in fields if name in _RESERVED_FIELDS]:
                raise AfriSentiError(f"extra_body cannot set {format_value_preview(names)}.")
            return fields
    raise AfriSentiError(
        "extra_body must be a JSON object. Write all of --model_args as JSON, as in "
        """'{"model": ..., "base_url": ..., "extra_body": {...}}'."""
    )


def validate_no_credentials(option: str, values: Mapping[str, Any]) -> None:
    public_values = remove_credentials(values)
    if names := [name for name, value in values.items() if public_values.get(name) != value]:
        raise AfriSentiError(
            f"{option} has a credential in {format_value_preview(names)}, which lm-eval would "
            "print and save. Put the key in OPENAI_API_KEY, or in the variable that api_key_env "
            "names."
        )


def validate_arguments(top_logprobs: object, dry_run: object, arguments: Mapping[str, Any]) -> None:
    """Reject invalid, unknown and secret `arguments`, since `TemplateAPI` ignores unknown names."""
    header = arguments.get("header") or {}
    if not isinstance(header, dict):
        raise AfriSentiError(f"header must be a mapping, got a {type(header).__name__}.")
    validate_no_credentials("--model_args", {**arguments, "header": None, **header})
    unknown_names = sorted(arguments.keys() - _LM_EVAL_ARGUMENTS)
    if unknown_names := [name for name in unknown_names if not name.startswith("afrisenti_")]:
        raise AfriSentiError(
            f"Unknown --model_args for afrisenti-api: {format_value_preview(unknown_names)}. "
            "Expected top_logprobs, dry_run, api_key_env, extra_body or an argument of "
            "local-chat-completions."
        )
    if not (arguments.get("model") or arguments.get("pretrained")):
        raise AfriSentiError("afrisenti-api needs model=<served model's name> in --model_args.")
    if not isinstance(dry_run, bool):
        raise AfriSentiError(f"dry_run must be true or false, got {dry_run!r}.")
    for name in ("top_logprobs", "num_concurrent", "max_retries", "timeout"):
        value = top_logprobs if name == "top_logprobs" else arguments.get(name, 1)
        minimum = 0 if name == "max_retries" else 1
        if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
            raise AfriSentiError(f"{name} must be an integer >= {minimum}, got {value!r}.")
