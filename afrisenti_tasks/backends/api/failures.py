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
_CONTENT_FILTER = re.compile(
    r"content[ _]?(filter|policy|management|moderation|exists risk)|prohibited_content"
    r"|data_inspection_failed|(input|prompt) was flagged",
    re.IGNORECASE,
)
_TOKEN_LIMIT = re.compile(
    r"context[ _]?(length|size|window|limit)|(prompt|input) is too long|maximum model length"
    r"|max_?(new_|completion_|output_?)?tokens\b.{0,80}?"
    r"(too large|exceed|at most|less than|range|maximum|<=)",
    re.IGNORECASE,
)
_TRANSIENT_STATUSES = (HTTPStatus.OK, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT)


class APIError(AfriSentiError):
    """A failed request. The message describes the server's response."""


class TransientError(APIError):
    """A failure that may not recur: a lost connection, a 5xx status or a malformed body.

    Args:
        message: The description of the failure.
        retry_after: The delay in seconds that the server requested, if any.
    """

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
    """The provider's content filter blocked the prompt or the response."""


class TokenLimitError(RejectedRequestError):
    """The prompt or the token limit exceeds what the server accepts."""


def classify_failure(status: int, headers: Mapping[str, str], body: Any) -> APIError | None:
    """Return the error that a response reports, or `None` if it reports none.

    Args:
        status: The HTTP status.
        headers: The response headers, with case-insensitive or lower-case names.
        body: The decoded JSON body, or its text if it is not JSON.
    """
    error = body.get("error") if isinstance(body, dict) else None
    is_error_object = isinstance(body, dict) and body.get("object") == "error"
    if status == HTTPStatus.OK and isinstance(body, dict) and not (error or is_error_object):
        return None
    error = error or body
    details = error if isinstance(error, dict) else {}
    message = f"HTTP {status}: {details.get('message') or error}"
    if status == HTTPStatus.OK and isinstance(details.get("code"), int):
        status = details["code"]  # a gateway reports the provider's status in the body
    error_text = str(error)
    if status == HTTPStatus.TOO_MANY_REQUESTS and "insufficient_quota" not in error_text:
        return RateLimitError(message, _parse_retry_after(headers))
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return TransientError(message, _parse_retry_after(headers))
    if is_content_filter_message(error_text):
        return ContentFilterError(message)
    if _TOKEN_LIMIT.search(error_text):
        return TokenLimitError(message)
    if status in _TRANSIENT_STATUSES or status < HTTPStatus.BAD_REQUEST:
        return TransientError(message)
    is_invalid = status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
    return InvalidRequestError(message) if is_invalid else RejectedRequestError(message)


def is_content_filter_message(error_text: str) -> bool:
    """Return whether `error_text`, the text of an error body, reports a content filter."""
    return _CONTENT_FILTER.search(error_text) is not None


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the requested delay in seconds. `Retry-After` holds seconds or an HTTP date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
