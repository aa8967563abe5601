"""The engine for models in which tokens interact only through attention.

All sequences of a batch form a prefix tree. Its tokens pass through the model as one row, without
padding, and each attends to its ancestors.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.attention import (
    ForwardPassState,
    KeyValueStore,
    use_packed_attention,
)
from afrisenti_tasks.backends.hf_fast.device import copy_to_device
from afrisenti_tasks.backends.hf_fast.engine import (
    CausalEngine,
    LogitBatch,
    UnsupportedModelError,
)
from afrisenti_tasks.backends.hf_fast.kernels import Segments
from afrisenti_tasks.backends.hf_fast.sequences import (
    IntArray,
    Query,
    count_shared_tokens,
    pad_sequences,
)

_EMPTY: IntArray = np.empty(0, dtype=np.int64)
_NO_SLOT = -1
# A long sequence is split into segments, so that a padded kernel skips most of its masked half.
_MIN_SPLIT_LENGTH = 256
_MAX_SEGMENTS_PER_SEQUENCE = 8


class _PrefixTree:
    """The tokens of one forward pass, in consecutive slots that start at `first_slot`."""

    def __init__(self, first_slot: int = 0) -> None:
        self.first_slot = first_slot
        self.token_count = 0
        self.key_count = 0
        self._tokens: list[IntArray] = []
        self._query_lengths: list[int] = []
        self._key_slots: list[IntArray] = []
        self._last_sequence = self._last_slots = _EMPTY

    def add_sequence(self, sequence: IntArray) -> IntArray:
        """Return the slots of `sequence`, which shares tokens with the previous sequence."""
        shared_count = count_shared_tokens(sequence, self._last_sequence)
        new_count = len(sequence) - shared_count
        next_slot = self.first_slot + self.token_count
        slots = np.concatenate(
            [self._last_slots[:shared_count], np.arange(next_slot, next_slot + new_count)]
        )
        step = max(_MIN_SPLIT_LENGTH, new_count // _MAX_SEGMENTS_PER_SEQUENCE + 1)
        for start, end in pairwise([*range(shared_count, len(sequence), step), len(sequence)]):
            self._query_lengths.append(end - start)
            self._key_slots.append(slots[:end])
            self.key_count += end
        self._tokens.append(sequence[shared_count:])
        self.token_count += new_count
        self._last_sequence, self._last_slots = sequence, slots
        return slots

    def build_inputs(self, device: torch.device) -> tuple[IntArray, Segments]:
        """Return the token IDs of the pass, and their segments on `device`."""
        key_lengths = np.array([len(slots) for slots in self._key_slots])
        key_slots = np.concatenate(self._key_slots)
        segments = Segments(np.array(self._query_lengths), key_lengths, key_slots, device)
        return np.concatenate(self._tokens), segments


class PackedEngine(CausalEngine):
    """Runs sequences without padding, and holds one copy of their prefix."""

    mixes_lengths = True

    def __init__(self, model: Any, batch_tokens: int) -> None:
        super().__init__(model, batch_tokens)
        self._store = KeyValueStore()
        self._prefix = _EMPTY
        self._next_slot = 0
        # The slots of each generation row after the prefix, padded on the left with `_NO_SLOT`.
        self._row_slots = _EMPTY

    def set_prefix(self, prefix: IntArray) -> None:
        """Store the keys and values of `prefix`, reusing what it shares with the previous one."""
        self._prefix = prefix[: count_shared_tokens(prefix, self._prefix)]
        if len(self._prefix) < len(prefix):
            tree = _PrefixTree(len(self._prefix))
            tree.add_sequence(prefix[len(self._prefix) :])
            self._run_pass(*tree.build_inputs(self.device), np.array([0]), tree.first_slot)
        self._prefix = prefix

    def iter_group_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield the logits of `queries`, whose contexts are longer than the current prefix."""
        tree, start, read_count = _PrefixTree(), 0, 0
        target_slots: list[IntArray] = []
        for end, query in enumerate(queries, start=1):
            branches, suffix = query.branches, query.context[len(self._prefix) :]
            slots = np.empty_like(branches.offsets)
            for input_index, tokens in enumerate(branches.inputs):
                input_slots = tree.add_sequence(np.concatenate([suffix, tokens]))
                is_predicted = branches.input_indices == input_index
                slots[is_predicted] = input_slots[len(suffix) - 1 + branches.offsets[is_predicted]]
                read_count += len(tokens)
            target_slots.append(slots)
            read_count += 1
            if (
                end == len(queries)
                or read_count >= self.max_logit_rows
                or not self._has_capacity(tree, queries[end].input_length)
            ):
                read_slots, rows = np.unique(np.concatenate(target_slots), return_inverse=True)
                logits = self._run_pass(*tree.build_inputs(self.device), read_slots, None)
                yield LogitBatch(queries[start:end], logits, rows)
                tree, start, read_count, target_slots = _PrefixTree(), end, 0, []

    def count_fitting_prompts(self, lengths: IntArray, final_lengths: IntArray) -> int:
        """Return how many of the first prompts fit in one generation batch."""
        token_counts = (final_lengths - len(self._prefix)).cumsum()
        return int(np.count_nonzero(token_counts <= self.max_cached_tokens))

    def prefill(self, prompts: Sequence[IntArray]) -> tuple[Tensor, IntArray]:
        """Start a generation batch, and process every token of `prompts`."""
        self._next_slot = len(self._prefix)
        tree, start = _PrefixTree(self._next_slot), 0
        row_slots, logits = [], []
        for end, prompt in enumerate(prompts, start=1):
            row_slots.append(tree.add_sequence(prompt[len(self._prefix) :]))
            if end == len(prompts) or not self._has_capacity(tree, len(prompts[end])):
                reads = np.array([slots[-1] for slots in row_slots[start:]]) - tree.first_slot
                inputs = tree.build_inputs(self.device)
                logits.append(self._run_pass(*inputs, reads, tree.first_slot))
                self._next_slot += tree.token_count
                tree, start = _PrefixTree(self._next_slot), end
        self._row_slots = pad_sequences(row_slots, _NO_SLOT, left=True)
        return torch.cat(logits), np.array([len(prompt) for prompt in prompts])

    def decode(self, row_indices: IntArray, tokens: IntArray) -> Tensor:
        """Keep the rows `row_indices`, append one of `tokens` to each, and return their logits."""
        first_slot, read_indices = self._next_slot, np.arange(len(tokens))
        self._next_slot += len(tokens)
        self._row_slots = np.column_stack([self._row_slots[row_indices], first_slot + read_indices])
        is_key = self._row_slots != _NO_SLOT
        segments = Segments(
            np.ones_like(tokens), is_key.sum(axis=1), self._row_slots[is_key], self.device
        )
        return self._run_pass(tokens, segments, read_indices, first_slot)

    @property
    def cached_token_count(self) -> int:
        """The number of slots in use after the prefix, including those of finished rows."""
        return self._next_slot - len(self._prefix)

    def _has_capacity(self, tree: _PrefixTree, sequence_length: int) -> bool:
        token_count = tree.token_count + sequence_length - len(self._prefix)
        return token_count <= self.batch_tokens and tree.key_count <= self.max_cached_tokens

    def _run_pass(
        self, tokens: IntArray, segments: Segments, read_indices: IntArray, first_slot: int | None
    ) -> Tensor:
        positions = segments.query_positions + len(self._prefix)
        input_ids, position_ids = copy_to_device(np.stack([tokens, positions]), self.device)
        state = ForwardPassState(
            self._store, len(self._prefix), segments, position_ids, int(positions.max()), first_slot
        )
        with use_packed_attention(self.model):
            logits, _ = self._call_model(
                read_indices,
                input_ids=input_ids[None],
                position_ids=position_ids[None],
                # Without a mask, transformers inspects `position_ids`, which waits for the device.
                attention_mask=torch.ones_like(input_ids[None], dtype=torch.bool),
                use_cache=False,
                logits_to_keep=slice(None),  # with an integer, Gemma 4 slices its mask
                forward_pass_state=state,
            )
        if not state.layer_count:
            raise UnsupportedModelError("the model does not use transformers' AttentionInterface")
        return logits
