"""The engine for models in which tokens interact only through attention.

All sequences of a batch form a prefix tree. Its tokens pass through the model as one row, without
padding, and each attends to its ancestors.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.attention import (
    ForwardPassState,
    Prefix,
    use_packed_attention,
)
from afrisenti_tasks.backends.hf_fast.engine import CausalEngine, LogitBatch, UnsupportedModelError
from afrisenti_tasks.backends.hf_fast.segments import (
    RESERVED_SLOTS,
    KeysAndValues,
    RowCache,
    Segments,
    concatenate_layers,
)
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, Row, count_shared_tokens
from afrisenti_tasks.utils.hardware import copy_to_device

_EMPTY: IntArray = np.empty(0, dtype=np.int64)
# A long sequence is split into segments, so that a padded kernel skips most of its masked half.
_MIN_SPLIT_LENGTH = 256
_MAX_SEGMENTS_PER_SEQUENCE = 8
# Finished rows are replaced in groups, because each change of the batch copies its cache.
_MIN_ACTIVE_FRACTION = 7 / 8


class _PrefixTree:
    """The tokens of one forward pass. A token's slot is its index in the pass."""

    def __init__(self) -> None:
        self.token_count = 0
        self.key_count = 0
        self.tokens: list[IntArray] = []
        self.query_lengths: list[int] = []
        self.key_slots: list[IntArray] = []
        self._last_sequence = self._last_slots = _EMPTY

    def add_sequence(self, sequence: IntArray) -> IntArray:
        """Return the slots of `sequence`, which shares tokens with the previous sequence."""
        shared_count = count_shared_tokens(sequence, self._last_sequence)
        new_count = len(sequence) - shared_count
        new_slots = np.arange(self.token_count, self.token_count + new_count)
        slots = np.concatenate([self._last_slots[:shared_count], new_slots])
        step = max(_MIN_SPLIT_LENGTH, new_count // _MAX_SEGMENTS_PER_SEQUENCE + 1)
        for start, end in pairwise([*range(shared_count, len(sequence), step), len(sequence)]):
            self.query_lengths.append(end - start)
            self.key_slots.append(slots[:end])
            self.key_count += end
        self.tokens.append(sequence[shared_count:])
        self.token_count += new_count
        self._last_sequence, self._last_slots = sequence, slots
        return np.asarray(slots)


class PackedEngine(CausalEngine):
    """Runs sequences without padding, and holds one copy of each prefix.

    Rows with different prefixes and lengths are decoded together, and can start at any step.
    """

    def __init__(self, model: Any, batch_tokens: int, token_bytes: int = 0) -> None:
        super().__init__(model, batch_tokens, token_bytes)
        self._prefix = Prefix(_EMPTY, [])
        self._cache = RowCache(self.device, 4 * batch_tokens)
        # The rows of `_cache`. A removed row is still decoded until the cache is rebuilt.
        self._cached_rows: dict[Row, Prefix] = {}
        self._prefix_ranges: list[tuple[Prefix, slice]] = []
        self._step_count = 0

    def set_prefix(self, prefix: IntArray) -> None:
        """Compute the keys and values of `prefix`, reusing what it shares with the previous one."""
        if np.array_equal(prefix, self._prefix.tokens):
            return
        count = count_shared_tokens(prefix, self._prefix.tokens)
        layers = [(key[:count], value[:count]) for key, value in self._prefix.layers]
        self._prefix = Prefix(prefix[:count], layers)
        if count < len(prefix):
            tree, new_layers = _PrefixTree(), KeysAndValues()
            tree.add_sequence(prefix[count:])
            self._run_tree(tree, np.array([0]), new_layers)
            layers = list(map(concatenate_layers, layers, new_layers)) or new_layers
        self._prefix = Prefix(prefix, layers)

    def iter_group_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        tree, start, read_count = _PrefixTree(), 0, 0
        target_slots: list[IntArray] = []
        for end, query in enumerate(queries, start=1):
            branches, suffix = query.branches, query.context[len(self._prefix.tokens) :]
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
                yield LogitBatch(queries[start:end], self._run_tree(tree, read_slots, None), rows)
                tree, start, read_count, target_slots = _PrefixTree(), end, 0, []

    def can_start_row(self, row: Row) -> bool:
        return not self.rows or (
            (self._step_count == 0 or self._needs_rebuild())
            and len(self.rows) < self.max_generation_rows
            and self.count_cached_tokens() + len(row.tokens) <= self.max_starting_tokens
        )

    def start_rows(self, queue: Sequence[Row]) -> Tensor:
        self.set_prefix(queue[0].prefix)
        free_count = self.max_starting_tokens - self.count_cached_tokens()
        tree, row_slots = _PrefixTree(), dict[Row, IntArray]()
        for row in takewhile(lambda row: row.prefix is queue[0].prefix, queue):
            suffix = np.array(row.tokens[len(row.prefix) :])
            free_count -= len(suffix) + RESERVED_SLOTS
            is_full = free_count < 0 or len(self.rows) + len(row_slots) >= self.max_generation_rows
            if row_slots and (is_full or not self._has_capacity(tree, len(row.tokens))):
                break
            row_slots[row] = tree.add_sequence(suffix)
            row.cached_length = len(row.tokens)
        new_layers = KeysAndValues()
        logits = self._run_tree(
            tree, np.array([slots[-1] for slots in row_slots.values()]), new_layers
        )
        self._rebuild_cache(row_slots, new_layers)
        self.rows += row_slots
        return logits

    def decode(self) -> Tensor:
        if self._needs_rebuild():
            self._rebuild_cache({}, [])
        self._step_count += 1
        active_rows = set(self.rows)
        self._advance_rows()
        # A removed row repeats its last step, so that its position stays within the limits.
        inputs = np.array([
            (row.tokens[row.cached_length - 1], row.cached_length - 1, len(row.prefix))
            for row in self._cached_rows
        ])  # fmt: skip
        tokens, positions, prefix_lengths = copy_to_device(inputs.T.copy(), self.device)
        self._cache.start_step(positions - prefix_lengths)
        max_position = int(inputs[:, 1].max())
        state = ForwardPassState(self._cache, self._prefix_ranges, positions, max_position, None)
        read_indices = np.flatnonzero([row in active_rows for row in self._cached_rows])
        return self._run_pass(tokens, state, read_indices)

    def count_cached_tokens(self) -> int:
        prefixes = {self._cached_rows[row] for row in self.rows}
        row_counts = (row.cached_length - len(row.prefix) + RESERVED_SLOTS for row in self.rows)
        return sum(row_counts) + sum(len(prefix.tokens) for prefix in prefixes)

    def measure_token_bytes(self) -> int:
        return sum(part[0].nbytes for layer in self._cache.layers for part in layer)

    def _needs_rebuild(self) -> bool:
        is_sparse = len(self.rows) <= len(self._cached_rows) * _MIN_ACTIVE_FRACTION
        return is_sparse or self._step_count == RESERVED_SLOTS

    def _rebuild_cache(self, new_slots: dict[Row, IntArray], new_layers: KeysAndValues) -> None:
        """Drop the removed rows, and add rows that follow the current prefix."""
        starts = dict(zip(self._cached_rows, self._cache.starts, strict=True))
        row_slots = [
            starts[row] + np.arange(row.cached_length - len(row.prefix)) for row in self.rows
        ]
        row_slots += [self._cache.slot_count + slots for slots in new_slots.values()]
        self._cache.rebuild(row_slots, new_layers)
        self._cached_rows = {row: self._cached_rows[row] for row in self.rows}
        self._cached_rows |= dict.fromkeys(new_slots, self._prefix)
        self._prefix_ranges, self._step_count, end = [], 0, 0
        for prefix, run in groupby(self._cached_rows.values()):
            start, end = end, end + len(list(run))
            self._prefix_ranges.append((prefix, slice(start, end)))

    def _has_capacity(self, tree: _PrefixTree, sequence_length: int) -> bool:
        token_count = tree.token_count + sequence_length - len(self._prefix.tokens)
        return token_count <= self.batch_tokens and tree.key_count <= self.max_key_count

    def _run_tree(
        self, tree: _PrefixTree, read_indices: IntArray, new_layers: KeysAndValues | None
    ) -> Tensor:
        segments = Segments(np.array(tree.query_lengths), tree.key_slots, self.device)
        positions = segments.query_positions + len(self._prefix.tokens)
        inputs = np.stack([np.concatenate(tree.tokens), positions])
        tokens, position_ids = copy_to_device(inputs, self.device)
        prefixes = [(self._prefix, slice(0, None))]
        state = ForwardPassState(segments, prefixes, position_ids, int(positions.max()), new_layers)
        return self._run_pass(tokens, state, read_indices)

    def _run_pass(self, tokens: Tensor, state: ForwardPassState, read_indices: IntArray) -> Tensor:
        with use_packed_attention(self.model):
            logits, _ = self._call_model(
                read_indices,
                input_ids=tokens[None],
                position_ids=state.positions[None],
                # Without a mask, transformers inspects `position_ids`, which waits for the device.
                attention_mask=torch.ones_like(tokens[None], dtype=torch.bool),
                use_cache=False,
                logits_to_keep=slice(None),  # with an integer, Gemma 4 slices its mask
                forward_pass_state=state,
            )
        if not state.layer_count:
            raise UnsupportedModelError("the model does not use transformers' AttentionInterface")
        return logits
