"""Encoding of a rendered chat prompt as the tokens that its template means.

Reason: lm-eval renders a chat template to text and encodes that text again. This can add a BOS
token that the template omits, and Mistral's tokenizer encodes its control tokens as plain text.
Remove when: lm-eval encodes chat prompts with `apply_chat_template(tokenize=True)`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from afrisenti_tasks.compat.backend import is_encoder_decoder, is_local_backend
from afrisenti_tasks.errors import AfriSentiError

_PROBE_MESSAGES = [
    {"role": "user", "content": "Tweet: Ẹ ṣé, ሰላም!\nSentiment:"},
    {"role": "assistant", "content": "positive"},
    {"role": "user", "content": "Tweet: 12 a.\nSentiment:"},
]


@contextmanager
def repair_chat_encoding(backend: Any) -> Iterator[None]:
    """Make `backend` encode chat prompts as its tokenizer's template does, or raise an error."""
    tokenizer: Any = getattr(backend, "tokenizer", None)
    encodes_prompts = is_local_backend(backend) or getattr(backend, "tokenized_requests", False)
    has_template = hasattr(tokenizer, "apply_chat_template")
    if not (encodes_prompts and has_template) or is_encoder_decoder(backend):
        yield
        return
    with patch.object(tokenizer, "apply_chat_template", wraps=tokenizer.apply_chat_template) as spy:
        prompt = backend.apply_chat_template(_PROBE_MESSAGES)
    if not spy.called:  # The server applies the template.
        yield
        return
    arguments, options = spy.call_args
    options = {**options, "tokenize": True, "return_dict": False}
    expected = list(tokenizer.apply_chat_template(*arguments, **options))
    with ExitStack() as stack:
        if backend.tok_encode(prompt) != expected and hasattr(tokenizer, "_text_to_ids"):
            encode_text = _wrap_mistral_encoder(tokenizer)
            stack.enter_context(patch.object(tokenizer, "_text_to_ids", encode_text))
        if backend.tok_encode(prompt) != expected and backend.add_bos_token is None:
            stack.enter_context(patch.object(backend, "add_bos_token", False))
        actual = backend.tok_encode(prompt)
        # An explicit add_bos_token=True may precede the template's tokens.
        if actual != expected and not (backend.add_bos_token and actual[1:] == expected):
            raise AfriSentiError(
                f"The tokenizer encodes a rendered chat prompt as {actual[:8]}… ({len(actual)} "
                f"tokens), but its template means {expected[:8]}… ({len(expected)} tokens). Pass "
                "another tokenizer= in --model_args, or use a server with --model afrisenti-api."
            )
        yield


def _wrap_mistral_encoder(tokenizer: Any) -> Callable[[str, bool], list[int]]:
    encode_text = tokenizer._text_to_ids
    control_ids = dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
    pattern = re.compile(f"({'|'.join(map(re.escape, control_ids))})")

    def encode_with_control_tokens(text: str, add_special_tokens: bool) -> list[int]:
        token_ids = list(encode_text("", add_special_tokens))
        for part in filter(None, pattern.split(text)):
            token_ids += [control_ids[part]] if part in control_ids else encode_text(part, False)
        return token_ids

    return encode_with_control_tokens
