"""A client that omits the optional request fields which a server rejects."""

import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from afrisenti_tasks.backends.api.client import APIClient, ClientConfig, Payload
from afrisenti_tasks.backends.api.failures import InvalidRequestError

logger = logging.getLogger("lm_eval.afrisenti")

_Result = TypeVar("_Result")

DISABLE_REASONING: Payload = {
    "reasoning_effort": "none",  # OpenAI and Ollama
    "thinking": {"type": "disabled"},  # DeepSeek
    "chat_template_kwargs": {"enable_thinking": False},  # llama.cpp, vLLM and SGLang
}
# In order of increasing effect on the results: an error that echoes the request names them all.
_OPTIONAL_FIELDS = ("seed", "max_tokens", "stop", "stop_sequences", "temperature")


class NegotiatingClient(APIClient):
    """Renames a rejected `max_tokens`, and omits other rejected fields that have default values."""

    def __init__(self, config: ClientConfig) -> None:
        super().__init__(config)
        self._accepted_fields: set[str] = set()
        self._rejected_fields: set[str] = set()

    async def post(
        self, payload: Payload, parse_body: Callable[[Any], _Result], url: str | None = None
    ) -> _Result:
        names = [
            name for name in _list_optional_fields(payload) if name not in self.config.extra_body
        ]
        omitted_names = self._rejected_fields.intersection(names)
        while True:
            fields = {name: value for name, value in payload.items() if name not in omitted_names}
            if "max_tokens" in omitted_names:
                fields["max_completion_tokens"] = payload["max_tokens"]
            try:
                result = await super().post(fields | self.config.extra_body, parse_body, url)
                break
            except InvalidRequestError as error:
                candidates = [name for name in names if name not in omitted_names]
                if not (suspects := self._select_suspects(candidates, str(error))):
                    raise
                omitted_names.add(suspects[0])
        for name in sorted(omitted_names - self._rejected_fields):
            is_harmless = name == "max_tokens" or name in DISABLE_REASONING
            level = logging.INFO if is_harmless else logging.WARNING
            logger.log(level, "The server rejects %s. Continuing without it.", name)
        self._accepted_fields.update(fields)
        self._rejected_fields.update(omitted_names)
        return result

    def _select_suspects(self, names: list[str], message: str) -> list[str]:
        """Return the `names` that `message` mentions, or else the untried reasoning switches."""
        words = set(re.findall(r"\w+", message))
        if "max_completion_tokens" not in words:
            words.discard("max_tokens")
        if words.isdisjoint([*names, "logprobs", "top_logprobs"]):
            words = DISABLE_REASONING.keys() - self._accepted_fields
        return [name for name in names if name in words]


def _list_optional_fields(payload: Payload) -> list[str]:
    switches = DISABLE_REASONING if DISABLE_REASONING.items() <= payload.items() else {}
    names = [name for name in (*switches, *_OPTIONAL_FIELDS) if name in payload]
    return [name for name in names if name != "temperature" or payload[name] == 0]
