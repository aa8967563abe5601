"""Prompts as an endpoint takes them, and checks of what the server does with them."""

import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from lm_eval.api.instance import Instance
from lm_eval.models.api_models import JsonChatStr
from more_itertools import longest_common_prefix

from afrisenti_tasks.backends.api.failures import (
    ContentFilterError,
    InvalidRequestError,
    TokenLimitError,
)
from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.errors import AfriSentiError

logger = logging.getLogger("lm_eval.afrisenti")

APIPrompt = str | list[dict[str, str]]
_Result = TypeVar("_Result")

PROBE_TEXT = "Write a random word."  # no model is certain of the response
_MIN_CONTEXT_LENGTH = 512  # in tokens, so a prompt with fewer bytes fits every server


def decode_prompt(context: Any, is_chat: bool) -> APIPrompt:
    """Return `context`, the first argument of an lm-eval request, as messages or as text."""
    if is_chat and isinstance(context, str):
        raise AfriSentiError(
            "A chat endpoint expects messages, got plain text. Add --apply_chat_template."
        )
    if not is_chat and not isinstance(context, str):
        raise AfriSentiError(
            "A completions endpoint expects text, got chat messages. With --apply_chat_template, "
            "add tokenizer_backend=huggingface,tokenizer=<model name> to --model_args."
        )
    prompt: APIPrompt = json.loads(context.prompt) if isinstance(context, JsonChatStr) else context
    return prompt


def create_prompt(text: str, is_chat: bool) -> APIPrompt:
    return [{"role": "user", "content": text}] if is_chat else text


def list_texts(prompt: APIPrompt) -> list[str]:
    return [prompt] if isinstance(prompt, str) else [turn["content"] for turn in prompt]


async def send_prompt(
    send: Callable[[APIPrompt], Awaitable[_Result]], prompt: APIPrompt, request: Instance
) -> _Result:
    """Await `send(prompt)`. Raise `ContentFilterError` if only the document's text is rejected."""
    try:
        return await send(prompt)
    except InvalidRequestError:
        if not isinstance(request, ClassificationRequest):
            raise
        *texts, last_text = list_texts(prompt)
        head, document_text, tail = last_text.rpartition(request.doc["tweet"])
        if not document_text:
            raise
        await send(_replace_texts(prompt, [*texts, f"{head}Good morning.{tail}"]))
        logger.warning("The server rejects the text of %s. It is unparsed.", request.doc["id"])
        raise ContentFilterError from None


async def validate_prompts_fit(
    count_tokens: Callable[[APIPrompt], Awaitable[int | None]], prompts: Sequence[APIPrompt]
) -> None:
    """Raise `TokenLimitError` if the server would shorten one of a task's `prompts` silently.

    Servers drop the oldest message or limit the number of tokens. In both cases the count that
    they report does not grow when words are added to that message.
    """

    async def can_grow(prompt: APIPrompt, word_count: int) -> bool:
        texts = list_texts(prompt)
        index = int(not isinstance(prompt, str) and prompt[0]["role"] == "system")
        texts[index] += " 7" * word_count
        padded_count = await count_tokens(_replace_texts(prompt, texts))
        return not padded_count or padded_count >= (await count_tokens(prompt) or 0) + word_count

    longest_prompt = max(prompts, key=_count_bytes)
    if _count_bytes(longest_prompt) < _MIN_CONTEXT_LENGTH:
        return
    is_chat = not isinstance(longest_prompt, str)
    last_texts = [list_texts(prompt)[-1] for prompt in prompts]
    shared_length = len(list(longest_common_prefix(last_texts)))
    tails = [create_prompt(text[shared_length:] or ".", is_chat) for text in last_texts]
    # A token has at least one byte, so no prompt exceeds another by more tokens than this.
    if await can_grow(longest_prompt, max(map(_count_bytes, tails))):
        return
    if await can_grow(longest_prompt, 1):
        counts = [await count_tokens(tail) or 0 for tail in tails]
        if await can_grow(longest_prompt := prompts[counts.index(max(counts))], 1):
            return
    count = await count_tokens(longest_prompt)
    if count != await count_tokens(create_prompt(PROBE_TEXT, is_chat)):  # else it is a constant
        raise TokenLimitError(
            f"the server read only {count} tokens of a longer prompt. Ollama does so when a prompt "
            "exceeds OLLAMA_CONTEXT_LENGTH"
        )


def _replace_texts(prompt: APIPrompt, texts: list[str]) -> APIPrompt:
    if isinstance(prompt, str):
        return texts[0]
    return [turn | {"content": text} for turn, text in zip(prompt, texts, strict=True)]


def _count_bytes(prompt: APIPrompt) -> int:
    return len("".join(list_texts(prompt)).encode())
