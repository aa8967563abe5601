"""Generation requests over an `APIClient`."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.api_models import JsonChatStr

from afrisenti_tasks.backends.api.client import APIClient, Payload
from afrisenti_tasks.backends.api.failures import ContentFilterError, TokenLimitError
from afrisenti_tasks.backends.api.responses import parse_generation
from afrisenti_tasks.benchmark.responses import GeneratedText
from afrisenti_tasks.errors import AfriSentiError

Prompt = str | list[dict[str, str]]

_DEFAULT_TOKEN_LIMIT = 256  # lm-eval's, for a task that sets none
_MIN_TOKEN_LIMIT = 16


def decode_prompt(context: Any, is_chat: bool) -> Prompt:
    """Return the messages for a chat endpoint, or the text for a completions endpoint.

    Args:
        context: The first argument of an lm-eval request.
        is_chat: Whether the endpoint takes messages.

    Raises:
        AfriSentiError: `context` does not have the form that the endpoint takes.
    """
    if is_chat and isinstance(context, str):
        raise AfriSentiError(
            "A chat endpoint expects messages, got plain text. Add --apply_chat_template."
        )
    if not is_chat and not isinstance(context, str):
        raise AfriSentiError(
            "A completions endpoint expects text, got chat messages. With --apply_chat_template, "
            "add tokenizer_backend=huggingface,tokenizer=<model name> to --model_args."
        )
    prompt: Prompt = json.loads(context.prompt) if isinstance(context, JsonChatStr) else context
    return prompt


@dataclass(frozen=True)
class TextGenerator:
    """Serves `generate_until` requests from one endpoint.

    Attributes:
        client: The client of the endpoint.
        create_payload: Builds the request body from a prompt and generation arguments.
        is_chat: Whether the endpoint takes messages.
        requires_token_limit: Whether a request needs a token limit. Without one, an OpenAI-style
            chat endpoint generates up to its maximum, but a completions endpoint only 16 tokens.
    """

    client: APIClient
    create_payload: Callable[[Prompt, dict[str, Any]], Payload]
    is_chat: bool
    requires_token_limit: bool

    def generate_responses(
        self, requests: Sequence[Instance], cache_hook: Any
    ) -> list[GeneratedText]:
        """Return the response to each of `requests`, and add each to `cache_hook` on arrival.

        A response that a content filter blocked is empty.
        """
        responses: dict[int, GeneratedText] = {}

        async def process_request(index: int) -> None:
            responses[index] = await self._generate_response(requests[index])
            cache_hook.add_partial("generate_until", requests[index].args, responses[index])

        # Sorting makes prompts with a shared prefix adjacent, for the server's prefix cache.
        indices = sorted(range(len(requests)), key=lambda index: str(requests[index].args[0]))
        self.client.process_items(process_request, indices)
        return [responses[index] for index in range(len(requests))]

    async def _generate_response(self, request: Instance) -> GeneratedText:
        context, arguments = request.args
        prompt = decode_prompt(context, self.is_chat)
        token_limit = int(arguments.get("max_gen_toks", _DEFAULT_TOKEN_LIMIT))
        can_change_limit = getattr(request, "has_default_token_limit", False)
        payload = self.create_payload(prompt, copy.deepcopy(arguments))
        while True:
            try:
                parse_body = partial(parse_generation, token_limit=token_limit)
                return await self.client.post(payload, parse_body)
            except ContentFilterError:
                return GeneratedText("")
            except TokenLimitError:
                if not can_change_limit or token_limit <= _MIN_TOKEN_LIMIT:
                    raise
                if self.requires_token_limit:
                    token_limit //= 2
                    reduced_arguments = copy.deepcopy(arguments) | {"max_gen_toks": token_limit}
                    payload = self.create_payload(prompt, reduced_arguments)
                else:
                    can_change_limit = False
                    payload.pop("max_tokens", None)
                    payload.pop("max_completion_tokens", None)
