"""Detection of truncated responses from lm-eval's local backends.

Reason: these backends return a response's text without the reason that generation ended, and `HFLM`
decodes without special tokens, which removes the reasoning markers of several model families.
With `think_end_token` they hide whether the reasoning ended, and a `max_new_tokens` in a model's
generation configuration overrides the token limit of a request.
Remove when: `LM.generate_until` returns the finish reason and the complete response, and enforces
the request's token limit.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from lm_eval.api.instance import Instance
from more_itertools import always_iterable

from afrisenti_tasks.benchmark.responses import GeneratedText
from afrisenti_tasks.compat.backend import can_count_tokens, is_backend_instance
from afrisenti_tasks.utils.cache import ModelCache

# Tokenizing a response again can give slightly fewer tokens than the model generated.
_RETOKENIZED_FRACTION = 0.98
_FIRST_TOKEN_COUNT = 8


class TruncationDetector:
    """Finds out whether each response of `backend` reached the token limit."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        # For each response not yet classified: its raw text, and whether it lacks an end token.
        self._pending: deque[tuple[str, bool]] = deque()

    @contextmanager
    def observe_backend(self) -> Iterator[None]:
        """Record how each response ends while the context is active."""
        backend = self._backend
        with ExitStack() as stack:
            if getattr(backend, "think_end_token", None) is not None:
                stack.enter_context(patch.object(backend, "think_end_token", None))
            if is_backend_instance(backend, "HFLM"):
                stack.enter_context(patch.object(backend, "tok_decode", self._wrap_tok_decode()))
                if config := getattr(backend.model, "generation_config", None):
                    stack.enter_context(patch.object(config, "max_new_tokens", None))
            elif is_backend_instance(backend, "VLLM", "SGLangLM"):
                wrapper = self._wrap_model_generate()
                stack.enter_context(patch.object(backend, "_model_generate", wrapper))
            yield

    def classify_response(
        self, text: str | None, settings: Mapping[str, Any], previous: GeneratedText | None
    ) -> GeneratedText:
        """Return the backend's next response, `text`, with its truncation flag.

        `previous` is the result of an earlier call for the same prompt and text, if any.
        """
        if isinstance(text, GeneratedText):
            self._pending.clear()
            return text
        text = text or ""
        if self._pending:
            raw_text, is_unfinished = self._pending.popleft()
            # In a batch, a row continues past its stop string until every row has ended.
            stop_strings = filter(None, always_iterable(settings.get("until")))
            return GeneratedText(
                text, is_unfinished and not any(s in raw_text for s in stop_strings)
            )
        if previous is not None:
            return previous
        if not can_count_tokens(self._backend):
            return GeneratedText(text)
        token_count = len(self._backend.tok_encode(text)) - len(self._backend.tok_encode(""))
        return GeneratedText(text, token_count >= _RETOKENIZED_FRACTION * settings["max_gen_toks"])

    def _wrap_tok_decode(self) -> Any:
        tokenizer, original_tok_decode = self._backend.tokenizer, self._backend.tok_decode
        generation_config = getattr(self._backend.model, "generation_config", None)
        model_end_ids = always_iterable(getattr(generation_config, "eos_token_id", None))
        end_ids = {*model_end_ids, tokenizer.eos_token_id, tokenizer.pad_token_id}
        omitted_ids = {*end_ids, tokenizer.bos_token_id, tokenizer.unk_token_id}

        def decode_tokens(tokens: Any, skip_special_tokens: bool = True) -> str:
            if not skip_special_tokens:  # `HFLM` decodes its end-of-text token this way
                return str(original_tok_decode(tokens, skip_special_tokens=False))
            text = str(original_tok_decode([t for t in tokens if t not in omitted_ids], False))
            self._pending.append((text, not tokens or tokens[-1] not in end_ids))
            return text

        return decode_tokens

    def _wrap_model_generate(self) -> Any:
        original_model_generate = self._backend._model_generate

        def generate_outputs(*args: Any, **kwargs: Any) -> Any:
            outputs = original_model_generate(*args, **kwargs)
            self._pending.extend(("", _get_finish_reason(o) == "length") for o in outputs)
            return outputs

        return generate_outputs


def _get_finish_reason(output: Any) -> Any:
    if isinstance(output, dict):  # SGLang
        return (output["meta_info"].get("finish_reason") or {}).get("type")
    return output.outputs[0].finish_reason


def generate_first_tokens(backend: Any, prompt: str) -> str:
    """Return the start of the greedy response of a local `backend`, with its special tokens."""
    settings = {"until": [], "do_sample": False, "max_gen_toks": _FIRST_TOKEN_COUNT}
    with (
        TruncationDetector(backend).observe_backend(),
        patch.object(backend, "cache_hook", ModelCache()),
        patch.object(backend, "batch_size_per_gpu", 1, create=True),  # `auto` searches for one
    ):
        request = Instance("generate_until", {}, (prompt, settings), 0)
        return str(backend.generate_until([request], disable_tqdm=True)[0])
