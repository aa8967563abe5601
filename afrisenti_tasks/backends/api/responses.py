"""Response bodies of OpenAI-compatible servers, Anthropic's API and SGLang's `/generate`."""

from dataclasses import dataclass
from typing import Any

import msgspec

from afrisenti_tasks.backends.api.failures import CONTENT_FILTER, ContentFilterError, TransientError
from afrisenti_tasks.benchmark.responses import GeneratedText

# Values of `finish_reason`, in lower case.
_STOP_REASONS = ("stop", "stop_sequence", "end_turn", "eos", "eos_token")
_TRUNCATION_REASONS = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTER_REASONS = ("content_filter", "refusal", "safety", "sensitive", "prohibited_content")
_FAILURE_REASONS = ("error", "abort", "insufficient_system_resource")


class _ContentPart(msgspec.Struct):
    type: str = "text"
    text: str | None = None


class _Message(msgspec.Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class Choice(msgspec.Struct):
    message: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    error: Any = None

    @property
    def content(self) -> str:
        """The generated text, without reasoning that the server has separated from it."""
        content = self.message.content if self.message else self.text
        if isinstance(content, list):
            return "".join(part.text or "" for part in content if part.type.endswith("text"))
        return content or ""

    @property
    def has_reasoning(self) -> bool:
        """Whether the server returned reasoning in a separate field or content part."""
        message = self.message or _Message()
        parts = message.content if isinstance(message.content, list) else []
        has_reasoning_part = any(part.type in ("thinking", "reasoning") for part in parts)
        return has_reasoning_part or bool(message.reasoning or message.reasoning_content)


class _SGLangMetadata(msgspec.Struct):
    finish_reason: dict[str, Any] | None = None


class _ResponseBody(msgspec.Struct):
    choices: list[Choice] | None = None
    content: list[_ContentPart] | None = None  # Anthropic
    stop_reason: str | None = None
    text: str | None = None  # SGLang
    meta_info: _SGLangMetadata | None = None


class _PromptTokenDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    output_tokens: int | None = None  # Anthropic
    prompt_tokens_details: _PromptTokenDetails | None = None


def parse_usage(body: Any) -> _Usage:
    """Return the token counts of the response `body`. An unreported count is `None`."""
    token_counts = body.get("usage") or body.get("meta_info") or {}  # SGLang uses `meta_info`
    return msgspec.convert(token_counts, _Usage, strict=False)


@dataclass
class TokenUsage:
    """Totals over the answered requests of a run, as the server reported them."""

    requests: int = 0
    prompt_tokens: int = 0  # including the cached ones
    cached_prompt_tokens: int = 0
    completion_tokens: int = 0

    def add_response(self, body: Any) -> None:
        usage = parse_usage(body)
        self.requests += 1
        self.prompt_tokens += usage.prompt_tokens or 0
        self.completion_tokens += usage.completion_tokens or 0
        if usage.prompt_tokens_details:
            self.cached_prompt_tokens += usage.prompt_tokens_details.cached_tokens or 0


def parse_choice(body: Any) -> Choice:
    """Return the first completion in `body`, in OpenAI's form, unless it failed or was blocked."""
    response = msgspec.convert(body, _ResponseBody)
    if response.choices:
        choice = response.choices[0]
    elif response.content is not None:
        choice = Choice(_Message(response.content), finish_reason=response.stop_reason)
    else:
        reason = (response.meta_info or _SGLangMetadata()).finish_reason or {}
        choice = Choice(text=response.text, finish_reason=str(reason.get("type") or ""))
    # Gemini appends details, as in "content_filter: PROHIBITED_CONTENT".
    choice.finish_reason = (choice.finish_reason or "").lower().partition(":")[0] or None
    if choice.error:
        is_filtered = CONTENT_FILTER.search(str(choice.error))
        error_class = ContentFilterError if is_filtered else TransientError
        raise error_class(f"the response has choices[0].error={choice.error}")
    if choice.finish_reason in _FILTER_REASONS or (choice.message and choice.message.refusal):
        raise ContentFilterError("the provider filtered the response")
    if choice.finish_reason in _FAILURE_REASONS:
        raise TransientError(f"the response has finish_reason={choice.finish_reason!r}")
    content = choice.message.content if choice.message else choice.text
    if content is None and choice.finish_reason is None:
        raise TransientError(f"the response holds no completion: {body}")
    return choice


def parse_generation(body: Any, token_limit: int) -> GeneratedText:
    """Return the text in `body`. Without a known `finish_reason`, its length shows truncation."""
    choice = parse_choice(body)
    if choice.finish_reason in (*_STOP_REASONS, *_TRUNCATION_REASONS):
        truncated = choice.finish_reason in _TRUNCATION_REASONS
    else:
        usage = parse_usage(body)
        truncated = (usage.completion_tokens or usage.output_tokens or 0) >= token_limit
    return GeneratedText(choice.content, truncated)
