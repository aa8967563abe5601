"""Token sequences and the prefixes that they share."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from random import Random
from typing import NamedTuple

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
Continuation = tuple[int, ...]


class Branches(NamedTuple):
    """The model inputs that are needed to score several continuations of one context."""

    inputs: list[IntArray]  # each continuation without its last token is a prefix of one of them
    target_tokens: IntArray  # the continuations, concatenated
    input_indices: IntArray  # for each target token, the index of the input that predicts it
    offsets: IntArray  # for each target token, its index in its continuation


@dataclass(frozen=True)
class Query:
    """The log-likelihood requests that have the same context."""

    context: IntArray
    continuations: tuple[Continuation, ...]
    request_indices: Sequence[int]

    @property
    def branches(self) -> Branches:
        return _build_branches(self.continuations)

    @property
    def input_length(self) -> int:
        """The length of the longest model input, including the context."""
        return len(self.context) + max(map(len, self.continuations)) - 1

    def split(self, max_input_count: int) -> list["Query"]:
        """Return queries for the same requests, each with at most `max_input_count` inputs."""
        if len(self.branches.inputs) <= max_input_count:
            return [self]
        requests = sorted(zip(self.continuations, self.request_indices, strict=True))
        chunks = chunked(requests, max_input_count)
        return [Query(self.context, *zip(*chunk, strict=True)) for chunk in chunks]


@dataclass(eq=False, slots=True)
class Row:
    """A generation request in progress."""

    request_index: int
    tokens: "array[int]"  # the prompt, followed by the tokens generated so far
    prompt_length: int
    max_length: int
    random: Random
    decoder_start: int = 0  # the number of tokens that an encoder receives instead of the decoder
    prefix: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    cached_length: int = 0  # the number of tokens that the model has processed


@lru_cache(maxsize=256)
def _build_branches(continuations: tuple[Continuation, ...]) -> Branches:
    inputs: list[Continuation] = []
    input_index_by_stem = {}
    # In descending order, a stem directly follows the stems that extend it.
    for stem in sorted({continuation[:-1] for continuation in continuations}, reverse=True):
        if not inputs or inputs[-1][: len(stem)] != stem:
            inputs.append(stem)
        input_index_by_stem[stem] = len(inputs) - 1
    lengths = [len(continuation) for continuation in continuations]
    return Branches(
        inputs=[np.array(tokens, dtype=np.int64) for tokens in inputs],
        target_tokens=np.concatenate(continuations),
        input_indices=np.repeat([input_index_by_stem[c[:-1]] for c in continuations], lengths),
        offsets=np.concatenate([np.arange(length) for length in lengths]),
    )


def count_shared_tokens(first: IntArray, second: IntArray) -> int:
    """Return the length of the longest common prefix of `first` and `second`."""
    length = min(len(first), len(second))
    mismatch_indices = (first[:length] != second[:length]).nonzero()[0]
    return int(mismatch_indices[0]) if len(mismatch_indices) else length


def pad_sequences(sequences: Sequence[IntArray], value: int = 0) -> IntArray:
    """Stack `sequences` as rows, padded with `value` on the right."""
    lengths = np.array([len(sequence) for sequence in sequences])
    is_token = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.full(is_token.shape, value, dtype=np.int64)
    matrix[is_token] = np.concatenate(sequences)
    return matrix


class PrefixGroup(NamedTuple):
    """Sequences that start with the same tokens."""

    prefix_length: int  # less than the length of every sequence
    indices: list[int]  # ordered so that similar sequences are adjacent


def group_by_prefix(sequences: Sequence[IntArray], min_saved_tokens: int) -> list[PrefixGroup]:
    """Partition non-empty `sequences` into groups whose prefix is worth computing separately.

    The function visits the prefix tree bottom-up. A node becomes a group if that saves more than
    `min_saved_tokens`, and otherwise passes its sequences to its parent.
    """
    # The last token is never part of a prefix, because its logits are needed.
    stems = [sequence[:-1] for sequence in sequences]
    order = sorted(range(len(stems)), key=lambda index: stems[index].tobytes())
    shared_lengths = [count_shared_tokens(stems[a], stems[b]) for a, b in pairwise(order)]
    stack = [PrefixGroup(0, [])]
    groups = []
    for index, shared_with_next in zip(order, [*shared_lengths, 0], strict=False):
        ungrouped = [index]
        while stack[-1].prefix_length > shared_with_next:
            depth, indices = stack.pop()
            ungrouped = indices + ungrouped
            parent_depth = max(stack[-1].prefix_length, shared_with_next)
            if (len(ungrouped) - 1) * (depth - parent_depth) - parent_depth > min_saved_tokens:
                groups.append(ungrouped)
                ungrouped = []
        if stack[-1].prefix_length < shared_with_next:
            stack.append(PrefixGroup(shared_with_next, []))
        stack[-1].indices.extend(ungrouped)
    return [
        PrefixGroup(count_shared_tokens(stems[indices[0]], stems[indices[-1]]), indices)
        for indices in [*groups, stack[0].indices]
        if indices
    ]
