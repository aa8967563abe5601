"""Classification of failed API requests."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

from afrisenti_tasks.errors import AfriSentiError

# Providers share no error codes, so these patterns search the text of the error body.
CONTENT_FILTER = re.compile(
    r"(?i)content[ _]?(filter|policy|management|moderation|exists risk)|prohibited_content"
    r"|data_inspection_failed|invalid_prompt|(input|prompt) was flagged"
)
_OUTPUT_LIMIT = re.compile(r"(?i)(max_\w*tokens|output limit) was reached")
_TOKEN_LIMIT = re.compile(
    r"(?i)context[ _]?(length|size|window|limit)|(prompt|input) is too long|maximum model length"
    r"|max_?(new_|completion_|output_?)?tokens\b.{0,80}?"
    r"(too large|exceed|at most|(less|greater) than|range|maximum|<=)"
)
_MISSING_KEY = re.compile(r"(?i)api[ _-]?key|authorization")  # Gemini reports it with status 400
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT)


class APIError(AfriSentiError):
    """A failed request. If it ends the run, `hint` follows the server's message."""

    hint = "A run with --use_cache resumes from its completed requests."


class TransientError(APIError):
    """A lost connection, a 5xx status or a malformed body. `retry_after` is in seconds."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimitError(TransientError):
    """Status 429."""


class RejectedRequestError(APIError):
    """A 4xx status that the same request would receive again."""


class InvalidRequestError(RejectedRequestError):
    """Status 400 or 422: the server does not accept a field of the request."""


class ContentFilterError(RejectedRequestError):
    """The provider blocked this text or its response."""


class OutputLimitError(RejectedRequestError):
    """The response reached the token limit, which OpenAI may report with status 400."""


class TokenLimitError(RejectedRequestError):
    hint = "Lower --num_fewshot or max_gen_toks, or give the server a longer context."


class NotFoundError(RejectedRequestError):
    hint = "Check model and base_url, which usually ends in /v1."


class AuthenticationError(RejectedRequestError):
    hint = (
        "OPENAI_API_KEY and ANTHROPIC_API_KEY are sent only to their provider and to loopback. For "
        "another host, add api_key_env=NAME to --model_args, where the variable NAME holds the key."
    )


def classify_failure(status: int, headers: Mapping[str, str], body: Any) -> APIError | None:
    """Return the error that a response reports. `body` is decoded JSON, or text."""
    error = body.get("error") if isinstance(body, dict) else None
    is_error_object = isinstance(body, dict) and body.get("object") == "error"
    if status == HTTPStatus.OK and isinstance(body, dict) and not (error or is_error_object):
        return None
    error = error or body
    details = error if isinstance(error, dict) else {}
    message, error_text = f"HTTP {status}: {details.get('message') or error}", str(error)
    if status == HTTPStatus.OK and isinstance(details.get("code"), int):
        status = details["code"]  # a gateway reports the provider's status in the body
    if status == HTTPStatus.TOO_MANY_REQUESTS and "insufficient_quota" not in error_text:
        return RateLimitError(message, _parse_retry_after(headers))
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return TransientError(message, _parse_retry_after(headers))
    if CONTENT_FILTER.search(error_text):
        return ContentFilterError(message)
    if _OUTPUT_LIMIT.search(error_text):
        return OutputLimitError(message)
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _TOKEN_LIMIT.search(error_text):
        return TokenLimitError(message)
    if status in _TRANSIENT_STATUSES or status < HTTPStatus.BAD_REQUEST:
        return TransientError(message)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) or _MISSING_KEY.search(message):
        return AuthenticationError(message)
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
        return InvalidRequestError(message)
    return (NotFoundError if status == HTTPStatus.NOT_FOUND else RejectedRequestError)(message)


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the requested delay in seconds. `Retry-After` holds seconds or an HTTP date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
