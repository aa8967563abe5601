"""Batched tokenization that gives the same token IDs as `HFLM`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from lm_eval.models.utils import has_bos_prefix
from more_itertools import chunked, ilen, longest_common_prefix, map_reduce

from afrisenti_tasks.backends.hf_fast.sequences import (
    Continuation,
    IntArray,
    Query,
    count_shared_tokens,
)

# The tokenizer's intermediate objects are far larger than the token IDs.
_TEXTS_PER_CALL = 256
# Tokenization is local: a continuation depends only on this many tokens at the end of its context.
_BOUNDARY_TOKEN_COUNT = 3
# Two tokenizations are joined only if they overlap in this much text and this many equal tokens.
_OVERLAP_CHARACTER_COUNT = 128
_OVERLAP_TOKEN_COUNT = 8


def encode_prompts(backend: Any, prompts: Sequence[str]) -> list[IntArray]:
    """Tokenize the `prompts` of generation requests as `backend.tok_batch_encode` does."""
    if backend.backend != "causal":
        return _encode_texts(backend, prompts, None, True, truncation=backend.truncation)
    bos_text = getattr(backend.tokenizer, "bos_token", None)
    add_special_tokens = backend.add_bos_token in (None, True)
    return _encode_texts(
        backend, prompts, bos_text, add_special_tokens, truncation=backend.truncation
    )


def _encode_texts(
    backend: Any,
    texts: Sequence[str],
    bos_text: str | None,
    add_special_tokens: bool,
    truncation: bool | None = False,
) -> list[IntArray]:
    """Tokenize `texts`. A text that starts with `bos_text` never receives special tokens."""
    tokens: dict[str, IntArray] = {}
    groups = map_reduce(sorted(set(texts)), lambda text: has_bos_prefix(text, bos_text))
    for has_bos, group in groups.items():
        encode = partial(
            _call_tokenizer,
            backend.tokenizer,
            add_special_tokens=add_special_tokens and not has_bos,
            truncation=truncation,
        )
        for chunk in chunked(group, _TEXTS_PER_CALL):
            encoded = encode(chunk) if truncation else _encode_sorted_texts(encode, chunk)
            tokens.update(zip(chunk, encoded, strict=True))
    return [tokens[text] for text in texts]


def _call_tokenizer(tokenizer: Any, texts: list[str], **options: Any) -> list[IntArray]:
    encoding = tokenizer(texts, return_attention_mask=False, verbose=False, **options)
    return [np.fromiter(token_ids, np.int64, len(token_ids)) for token_ids in encoding["input_ids"]]


def _encode_sorted_texts(
    encode: Callable[[list[str]], list[IntArray]], texts: list[str]
) -> list[IntArray]:
    """Return `encode(texts)`, but tokenize a long common prefix of `texts` only once.

    Only the first text is tokenized completely. The others are tokenized from shortly before the
    end of the common prefix, and are joined to the first where their tokens overlap with it.
    """
    if not (start := _find_tail_start(texts)):
        # Where one task's prompts end and another's begin, one of the halves has a prefix.
        halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
        if not any(map(_find_tail_start, halves)):
            return encode(texts)
        return [tokens for half in halves for tokens in _encode_sorted_texts(encode, half)]
    complete, *tails = encode([texts[0], *(text[start:] for text in texts)])
    # The first tokens of a tail can be wrong, because it starts at an arbitrary character.
    correct_count = count_shared_tokens(complete[::-1], tails[0][::-1])
    head, join_index = complete[: len(complete) - correct_count], len(tails[0]) - correct_count
    if any(count_shared_tokens(t, tails[0]) < join_index + _OVERLAP_TOKEN_COUNT for t in tails):
        return encode(texts)
    return [np.concatenate([head, tail[join_index:]]) for tail in tails]


def _find_tail_start(texts: list[str]) -> int:
    """Return how many first characters all sorted `texts` can skip, or 0 if that saves little."""
    if len(texts) < 3:
        return 0
    start = ilen(longest_common_prefix([texts[0], texts[-1]])) - _OVERLAP_CHARACTER_COUNT
    return start if start >= _OVERLAP_CHARACTER_COUNT else 0


class QueryEncoder:
    """Tokenizes log-likelihood requests, each distinct context once.

    `HFLM` tokenizes the context and the continuation together, and removes as many tokens as the
    context has alone. This class does so for one context, and reuses the continuation's tokens for
    all contexts that end in the same tokens.
    """

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._is_causal = backend.backend == "causal"
        self._max_length: int = backend.max_length
        self._bos_text = backend.tokenizer.decode(backend.prefix_token_id)
        self.truncated_contexts: set[str] = set()

    def encode_queries(self, requests: Mapping[str, Mapping[int, str]]) -> list[Query]:
        """Tokenize `requests`, which maps each context to its continuations by request index."""
        contexts = [context for context in requests if context]
        context_tokens = self._encode([context.rstrip() for context in contexts])
        continuations = self._encode_continuations(
            contexts, context_tokens, [tuple(requests[context].values()) for context in contexts]
        )
        queries = [
            self._encode_without_context(*request) for request in requests.get("", {}).items()
        ]
        for context, tokens, encoded in zip(contexts, context_tokens, continuations, strict=True):
            queries += self._truncate(context, Query(tokens, encoded, list(requests[context])))
        return queries

    def _encode(self, texts: Sequence[str]) -> list[IntArray]:
        add_special_tokens = self._backend.add_bos_token in (None, True)
        return _encode_texts(self._backend, texts, self._bos_text, add_special_tokens)

    def _encode_without_context(self, request_index: int, continuation: str) -> Query:
        tokens = self._backend.tok_encode(continuation, add_special_tokens=False)
        if tokens[0] != self._backend.prefix_token_id:
            tokens = [self._backend.prefix_token_id, *tokens]
        return Query(np.array(tokens[:1]), (tuple(tokens[1:]),), [request_index])

    def _encode_continuations(
        self,
        contexts: Sequence[str],
        context_tokens: Sequence[IntArray],
        continuations: Sequence[tuple[str, ...]],
    ) -> list[tuple[Continuation, ...]]:
        def get_trailing_whitespace(index: int) -> str:
            return contexts[index][len(contexts[index].rstrip()) :]

        def get_boundary_key(index: int) -> Hashable:
            boundary = context_tokens[index][-_BOUNDARY_TOKEN_COUNT:] if self._is_causal else ()
            has_bos = has_bos_prefix(contexts[index], self._bos_text)
            return tuple(boundary), has_bos, get_trailing_whitespace(index), continuations[index]

        def encode_exactly(indices: Sequence[int]) -> dict[int, list[IntArray]]:
            if self._is_causal:
                texts = [contexts[i] + text for i in indices for text in continuations[i]]
                sequences = iter(self._encode(texts))
            else:
                texts = [get_trailing_whitespace(i) + t for i in indices for t in continuations[i]]
                sequences = iter(_encode_texts(self._backend, texts, None, False))
            return {i: [next(sequences) for _ in continuations[i]] for i in indices}

        def remove_context(index: int, sequences: list[IntArray]) -> tuple[Continuation, ...]:
            start = len(context_tokens[index]) if self._is_causal else 0
            return tuple(tuple(sequence[start:].tolist()) for sequence in sequences)

        groups = map_reduce(range(len(contexts)), get_boundary_key).values()
        first_sequences = encode_exactly([indices[0] for indices in groups])
        encoded: dict[int, tuple[Continuation, ...]] = {}
        remaining_indices = []
        for first, *others in groups:
            encoded[first] = remove_context(first, first_sequences[first])
            # If a continuation changes the first boundary token, earlier tokens may matter too.
            stable_tokens = context_tokens[first][: 1 - _BOUNDARY_TOKEN_COUNT]
            if not self._is_causal or all(
                np.array_equal(sequence[: len(stable_tokens)], stable_tokens)
                for sequence in first_sequences[first]
            ):
                encoded.update(dict.fromkeys(others, encoded[first]))
            else:
                remaining_indices += others
        for index, sequences in encode_exactly(remaining_indices).items():
            encoded[index] = remove_context(index, sequences)
        return [encoded[index] for index in range(len(contexts))]

    def _truncate(self, context: str, query: Query) -> list[Query]:
        """Remove context tokens from the left until each request fits, as `HFLM` does."""
        if (query.input_length if self._is_causal else len(query.context)) <= self._max_length:
            return [query]
        self.truncated_contexts.add(context)
        queries = []
        for continuation, index in zip(query.continuations, query.request_indices, strict=True):
            length = self._max_length - (len(continuation) - 1 if self._is_causal else 0)
            queries.append(Query(query.context[-length:], (continuation,), [index]))
        return queries
