"""Measurement of prompts with a backend's tokenizer."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from afrisenti_tasks.tasks.rendering import PromptRenderer

_BOUNDARY_TOKEN_COUNT = 8  # allows for tokens that merge differently at the edges of a tweet
_MAX_OVERLAP_LENGTH = 32


def measure_longest_prompt(
    backend: Any, renderer: PromptRenderer, tweets: Iterable[str], minimum: int
) -> int:
    """Return the token count of the longest prompt, or `minimum` if no prompt is longer.

    A token covers at least one byte, so a prompt is tokenized only if its tweet has enough bytes to
    exceed `minimum`. A model with a long context therefore costs one tokenization.
    """
    overhead = len(backend.tok_encode(renderer.render(""))) + _BOUNDARY_TOKEN_COUNT
    placeholder_count = renderer.protocol.prompt.placeholder_count
    longest = minimum
    for byte_count, tweet in sorted(((_count_bytes(t), t) for t in tweets), reverse=True):
        if overhead + placeholder_count * byte_count <= longest:
            break
        longest = max(longest, len(backend.tok_encode(renderer.render(tweet))))
    return longest


def find_continuation_overlap(backend: Any, prompt: str, continuations: Sequence[str]) -> int:
    """Return how many final characters of `prompt` must be sent as part of each continuation.

    lm-eval tokenizes a prompt without its trailing whitespace, and assumes that those tokens start
    the complete text. If the tokenizer merges `>` and a line break, the line break would be lost.
    """
    sequences = [backend.tok_encode(prompt + text) for text in continuations]
    for overlap in range(min(_MAX_OVERLAP_LENGTH, len(prompt))):
        tokens = backend.tok_encode(prompt[: len(prompt) - overlap].rstrip())
        if all(sequence[: len(tokens)] == tokens for sequence in sequences):
            return overlap
    return 0


def _count_bytes(text: str) -> int:
    """Count the bytes of `text`, or of the longer form that a tokenizer may normalize it to."""
    return max(len(text.encode()), len(unicodedata.normalize("NFKD", text).encode()))
