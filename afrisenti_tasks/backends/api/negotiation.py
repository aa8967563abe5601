"""A client that omits the optional request fields which a server rejects."""

import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from afrisenti_tasks.backends.api.client import APIClient, ClientConfig, Payload
from afrisenti_tasks.backends.api.failures import InvalidRequestError

logger = logging.getLogger("lm_eval.afrisenti")

_Result = TypeVar("_Result")

DISABLE_THINKING = {"enable_thinking": False}
# In order of increasing effect on the results: an error that echoes the request names them all.
_NEGOTIABLE_FIELDS = ("chat_template_kwargs", "seed", "max_tokens", "stop", "temperature")


class NegotiatingClient(APIClient):
    """Adapts payloads to the server, since OpenAI-compatible APIs accept different fields.

    A rejected `max_tokens` becomes `max_completion_tokens`. Other rejected fields are omitted,
    except for a `temperature` or `chat_template_kwargs` that the user set.

    Args:
        config: The connection settings.
    """

    def __init__(self, config: ClientConfig) -> None:
        super().__init__(config)
        self._rejected_fields: set[str] = set()

    async def post(self, payload: Payload, parse_body: Callable[[Any], _Result]) -> _Result:
        """Send `payload` as `APIClient.post` does, without the fields that the server rejects."""
        while True:
            accepted_payload = dict(payload)
            for name in self._rejected_fields:
                if _is_negotiable(payload, name):
                    value = accepted_payload.pop(name)
                    if name == "max_tokens":
                        accepted_payload["max_completion_tokens"] = value
            try:
                return await super().post(accepted_payload, parse_body)
            except InvalidRequestError as error:
                rejected_name = _find_rejected_field(accepted_payload, str(error))
                if rejected_name is None:
                    raise
                if rejected_name not in self._rejected_fields:
                    self._rejected_fields.add(rejected_name)
                    level = logging.INFO if rejected_name == "max_tokens" else logging.WARNING
                    logger.log(
                        level, "The server rejects %s. Continuing without it.", rejected_name
                    )


def _is_negotiable(payload: Payload, name: str) -> bool:
    if name == "chat_template_kwargs":
        return payload.get(name) is DISABLE_THINKING
    return payload.get(name) == 0 if name == "temperature" else name in payload


def _find_rejected_field(payload: Payload, message: str) -> str | None:
    words = set(re.findall(r"\w+", message))
    if "max_completion_tokens" not in words:
        words.discard("max_tokens")
    names = (name for name in _NEGOTIABLE_FIELDS if name in words and _is_negotiable(payload, name))
    return next(names, None)
