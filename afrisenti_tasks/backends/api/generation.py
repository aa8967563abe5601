"""Generation requests over an `APIClient`."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from lm_eval.api.instance import Instance
from more_itertools import map_reduce

from afrisenti_tasks.backends.api.client import APIClient, Payload
from afrisenti_tasks.backends.api.failures import (
    ContentFilterError,
    InvalidRequestError,
    OutputLimitError,
    RejectedRequestError,
    TokenLimitError,
)
from afrisenti_tasks.backends.api.prompts import (
    PROBE_TEXT,
    APIPrompt,
    create_prompt,
    decode_prompt,
    send_prompt,
    validate_prompts_fit,
)
from afrisenti_tasks.backends.api.responses import parse_generation, parse_usage
from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.benchmark.responses import GeneratedText

_DEFAULT_TOKEN_LIMIT = 256  # lm-eval's, for a task that sets none
_MIN_TOKEN_LIMIT = 16


@dataclass(frozen=True)
class TextGenerator:
    """Serves `generate_until` requests from one endpoint, and probes that endpoint.

    Without a token limit, an OpenAI-style chat endpoint generates up to its maximum, but a
    completions endpoint only 16 tokens, so it has `requires_token_limit`.
    """

    client: APIClient
    create_payload: Callable[[APIPrompt, dict[str, Any]], Payload]
    is_chat: bool
    requires_token_limit: bool

    def identify_model(self) -> str | None:
        """Ask what the server calls its model. Later responses must have the same name."""

        async def send_probes() -> None:
            for token_limit in (1, 1024):  # reasoning models may reject a low limit
                with suppress(RejectedRequestError):
                    prompt = create_prompt(PROBE_TEXT, self.is_chat)
                    await self._send_probe(prompt, {"max_gen_toks": token_limit})
                    return

        self.client.served_model = None
        self.client.run(send_probes)
        return self.client.served_model

    def validate_prompts(self, requests: Sequence[Instance]) -> None:
        """Raise `AfriSentiError` if the server would shorten the prompt of one of `requests`."""

        async def count_tokens(arguments: dict[str, Any], prompt: APIPrompt) -> int | None:
            with suppress(RejectedRequestError):  # such a server also rejects a long prompt
                return await self._send_probe(prompt, arguments | {"max_gen_toks": 1})
            return None

        for group in map_reduce(requests, lambda request: request.task_name).values():
            arguments = group[0].args[1] if group[0].request_type == "generate_until" else {}
            contexts = dict.fromkeys(request.args[0] for request in group)
            prompts = [decode_prompt(context, self.is_chat) for context in contexts]
            counter = partial(count_tokens, arguments)
            self.client.run(partial(validate_prompts_fit, counter, prompts))

    def generate_responses(
        self, requests: Sequence[Instance], cache_hook: Any
    ) -> list[GeneratedText]:
        """Return the response to each of `requests`, and add each to `cache_hook` on arrival."""
        responses: dict[int, GeneratedText] = {}

        async def process_request(index: int) -> None:
            request = requests[index]
            prompt = decode_prompt(request.args[0], self.is_chat)
            try:
                response = await send_prompt(partial(self._generate_text, request), prompt, request)
            except (ContentFilterError, OutputLimitError) as error:
                response = GeneratedText("", truncated=isinstance(error, OutputLimitError))
            responses[index] = response
            cache_hook.add_partial("generate_until", request.args, response)

        self.validate_prompts([r for r in requests if isinstance(r, ClassificationRequest)])
        # Sorting makes prompts with a shared prefix adjacent, for the server's prefix cache.
        indices = sorted(range(len(requests)), key=lambda index: str(requests[index].args[0]))
        self.client.process_items(process_request, indices)
        return [responses[index] for index in range(len(requests))]

    async def _send_probe(self, prompt: APIPrompt, arguments: dict[str, Any]) -> int | None:
        payload = self.create_payload(prompt, copy.deepcopy(arguments))
        for name in ("seed", "stop", "temperature"):
            payload.pop(name, None)
        return (await self.client.post(payload, parse_usage)).prompt_tokens

    async def _generate_text(self, request: Instance, prompt: APIPrompt) -> GeneratedText:
        """If the server rejects a default token limit, omit it where possible, then halve it."""
        arguments = copy.deepcopy(request.args[1])
        token_limit = int(arguments.get("max_gen_toks", _DEFAULT_TOKEN_LIMIT))
        is_default = isinstance(request, ClassificationRequest) and request.has_default_token_limit
        can_omit_limit = not self.requires_token_limit
        payload = self.create_payload(prompt, copy.deepcopy(arguments))
        while True:
            try:
                parse_body = partial(parse_generation, token_limit=token_limit)
                return await self.client.post(payload, parse_body)
            except (TokenLimitError, InvalidRequestError) as error:
                if isinstance(error, InvalidRequestError) and "tokens" not in str(error).lower():
                    raise
                if not is_default or token_limit <= _MIN_TOKEN_LIMIT:
                    raise TokenLimitError(error) from None
            if can_omit_limit:
                can_omit_limit = False
                payload.pop("max_tokens", None)
                payload.pop("max_completion_tokens", None)
            else:
                arguments["max_gen_toks"] = token_limit = token_limit // 2
                payload = self.create_payload(prompt, copy.deepcopy(arguments))
