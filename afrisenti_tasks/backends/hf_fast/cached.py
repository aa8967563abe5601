"""The engine for any model with a transformers cache, including recurrent and hybrid models.

The cache of the prefix is copied to every row of a batch. Padding never passes through the model
into a cache that is used again, so a recurrent state stays exact.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from afrisenti_tasks.backends.hf_fast.engine import CausalEngine, LogitBatch, count_fitting
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, Row, pad_sequences
from afrisenti_tasks.utils.hardware import copy_to_device

# Prompt tokens beyond the shortest prompt of a generation batch cost one decoding step each.
_MAX_LENGTH_DIFFERENCE = 32
_MAX_PADDING_RATIO = 1.2
# Recomputing a shorter prefix costs less than processing each sequence token by token.
_MIN_STEPWISE_PREFIX_LENGTH = 256


class CachedEngine(CausalEngine):
    """Runs rows of similar length on copies of the model's cache."""

    def __init__(self, model: Any, batch_tokens: int, token_bytes: int = 0) -> None:
        super().__init__(model, batch_tokens, token_bytes)
        # A recurrent state can be as large as the keys and values of hundreds of tokens.
        self.max_generation_rows = self._max_rows = max(1, batch_tokens // 32)
        self._prefix: IntArray = np.empty(0, dtype=np.int64)
        self._prefix_cache: Any = None
        self._cache: Any = None
        self._length = 0

    def set_prefix(self, prefix: IntArray) -> None:
        if not np.array_equal(prefix, self._prefix):
            self._cache, self._prefix_cache, self._length = None, None, 0
            if len(prefix):
                self._append_tokens(prefix[None], np.array([0]))
            self._prefix, self._prefix_cache = prefix, self._cache

    def iter_group_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        parts = (part for query in queries for part in query.split(self._max_rows))
        queries = sorted(parts, key=lambda query: len(query.context))
        context_lengths = np.array([len(query.context) for query in queries])
        input_lengths = np.array([query.input_length for query in queries])
        input_counts = np.array([len(query.branches.inputs) for query in queries])
        start = 0
        while start < len(queries):
            candidates = slice(start, start + self._max_rows)
            batch_size = self._count_fitting_queries(
                context_lengths[candidates], input_lengths[candidates], input_counts[candidates]
            )
            yield self._score_batch(queries[start : start + batch_size])
            start += batch_size

    def _count_fitting_queries(
        self, context_lengths: IntArray, input_lengths: IntArray, input_counts: IntArray
    ) -> int:
        """Evaluate the limits for every batch size at once, and return the largest that fits."""
        fork_length = context_lengths[0] - 1
        row_counts, widths = input_counts.cumsum(), np.maximum.accumulate(input_lengths)
        query_counts = np.arange(1, len(widths) + 1)
        padded_counts = query_counts * (fork_length - len(self._prefix))
        padded_counts += row_counts * (widths - fork_length)
        read_counts = (input_counts * (input_lengths - context_lengths + 1)).cumsum()
        unpadded_counts = (context_lengths - len(self._prefix)).cumsum() + read_counts
        fits = (
            (padded_counts <= self.batch_tokens)
            & (padded_counts <= unpadded_counts * _MAX_PADDING_RATIO + self.batch_tokens // 16)
            & (read_counts <= self.max_logit_rows)
            & (row_counts <= self._max_rows)
            & (row_counts * widths <= self.max_key_count)
        )
        return count_fitting(fits)

    def _score_batch(self, queries: Sequence[Query]) -> LogitBatch:
        self._copy_prefix(len(queries))
        input_counts = np.array([len(query.branches.inputs) for query in queries])
        if input_counts.max() > 1:
            # Run each context once, as far as no row needs padding, and then fork its cache.
            self._append_columns([query.context for query in queries], len(queries[0].context) - 1)
            self._select_rows(np.repeat(np.arange(len(queries)), input_counts))
        start = self._length
        tokens = pad_sequences(
            [
                np.concatenate([query.context[start:], branch])
                for query in queries
                for branch in query.branches.inputs
            ]
        )
        target_indices = [
            (first_row + query.branches.input_indices) * tokens.shape[1]
            + (len(query.context) - start - 1 + query.branches.offsets)
            for query, first_row in zip(queries, input_counts.cumsum() - input_counts, strict=True)
        ]
        read_indices, rows = np.unique(np.concatenate(target_indices), return_inverse=True)
        return LogitBatch(queries, self._append_tokens(tokens, read_indices), rows)

    def sort_rows(self, rows: Sequence[Row]) -> list[Row]:
        groups = groupby(super().sort_rows(rows), lambda row: id(row.prefix))
        return [row for _, group in groups for row in sorted(group, key=lambda r: len(r.tokens))]

    def start_rows(self, queue: Sequence[Row]) -> Tensor:
        """Process as many tokens as the shortest row has. The others follow one per step."""
        first, candidates = queue[0], queue[: self._max_rows - len(self.rows)]
        lengths = np.array([len(row.tokens) for row in candidates])
        widths = np.maximum.accumulate(lengths)
        row_counts = len(self.rows) + np.arange(1, len(widths) + 1)
        batch_size = count_fitting(
            np.array([row.prefix is first.prefix for row in candidates])
            & (widths - np.minimum.accumulate(lengths) <= _MAX_LENGTH_DIFFERENCE)
            & (row_counts * widths.clip(min=self._get_width()) <= self.max_starting_tokens)
        )
        self.set_prefix(first.prefix)
        self._copy_prefix(batch_size)
        sequences = [np.array(row.tokens) for row in queue[:batch_size]]
        logits = self._append_columns(sequences, min(map(len, sequences)))
        assert logits is not None  # every row is longer than the prefix
        for row in queue[:batch_size]:
            row.cached_length = self._length
            self.rows.append(row)
        return logits

    def decode(self) -> Tensor:
        tokens = self._advance_rows()
        return self._append_tokens(tokens[:, None], np.arange(len(tokens)))

    def keep_rows(self, indices: Sequence[int]) -> None:
        super().keep_rows(indices)
        if indices:
            self._select_rows(np.array(indices))

    def count_cached_tokens(self) -> int:
        return len(self.rows) * self._get_width()

    def measure_token_bytes(self) -> int:
        layers = _get_attention_layers(self._cache)
        return sum(layer.keys[0, :, 0].nbytes + layer.values[0, :, 0].nbytes for layer in layers)

    def _get_width(self) -> int:
        return max((row.cached_length for row in self.rows), default=0)

    def _copy_prefix(self, row_count: int) -> None:
        self._cache, self._length = deepcopy(self._prefix_cache), len(self._prefix)
        self._select_rows(np.zeros(row_count, dtype=np.int64))

    def _select_rows(self, row_indices: IntArray) -> None:
        if self._cache is not None:
            self._cache.reorder_cache(copy_to_device(row_indices, self.device))

    def _append_columns(self, sequences: Sequence[IntArray], end: int) -> Tensor | None:
        """Process `sequences` up to index `end`. Return the last logits, if any token was new."""
        logits = None
        column_count = max(_MAX_LENGTH_DIFFERENCE, self.batch_tokens // len(sequences))
        for start in range(self._length, end, column_count):
            columns = slice(start, min(start + column_count, end))
            tokens = np.stack([sequence[columns] for sequence in sequences])
            last_indices = np.arange(1, len(tokens) + 1) * tokens.shape[1] - 1
            logits = self._append_tokens(tokens, last_indices)
        return logits

    def _append_tokens(self, tokens: IntArray, read_indices: IntArray, **inputs: Any) -> Tensor:
        input_ids = copy_to_device(tokens, self.device)
        logits, output = self._call_model(
            read_indices, input_ids=input_ids, cache=self._cache, use_cache=True, **inputs
        )
        self._cache = output.cache
        self._length += tokens.shape[1]
        return logits


def _get_attention_layers(cache: Any) -> list[Any]:
    layers = getattr(cache, "layers", ())
    return [layer for layer in layers if getattr(getattr(layer, "keys", None), "ndim", 0) == 4]


class HybridEngine(CachedEngine):
    """Merges generation batches of any prefix and length, for recurrent and attention layers.

    A recurrent state has no length. Keys and values are padded on the left and masked.
    """

    _has_decoded = False

    def can_start_row(self, row: Row) -> bool:
        max_count = self._max_rows // 2 if self._has_decoded else self._max_rows - 1
        token_count = (len(self.rows) + 1) * max(self._get_width(), len(row.tokens))
        fits = len(self.rows) <= max_count and token_count <= self.max_starting_tokens
        return fits or not self.rows

    def start_rows(self, queue: Sequence[Row]) -> Tensor:
        earlier_layers = self._cache.layers if self.rows else []
        logits, self._has_decoded = super().start_rows(queue), False
        width = self._get_width()
        for earlier, layer in zip(earlier_layers, self._cache.layers, strict=False):
            for name in ("keys", "values"):
                if getattr(layer, name, None) is not None:
                    parts = getattr(earlier, name), getattr(layer, name)
                    padded = [pad(part, (0, 0, width - part.shape[2], 0)) for part in parts]
                    setattr(layer, name, torch.cat(padded))
            for name in ("conv_states", "recurrent_states"):
                states = getattr(layer, name, {})
                for index, state in states.items():
                    if state is not None:
                        states[index] = torch.cat([getattr(earlier, name)[index], state])
            vars(earlier).clear()  # frees its memory before the next layer is copied
        return logits

    def decode(self) -> Tensor:
        width, self._has_decoded = self._get_width(), True
        for layer in _get_attention_layers(self._cache):  # the longest row may have left
            layer.keys, layer.values = layer.keys[:, :, -width:], layer.values[:, :, -width:]
        positions = copy_to_device(np.array([[r.cached_length] for r in self.rows]), self.device)
        return self._append_tokens(
            self._advance_rows()[:, None],
            np.arange(len(self.rows)),
            position_ids=positions,
            attention_mask=torch.arange(width + 1, device=self.device) >= width - positions,
        )


class StepwiseEngine(CachedEngine):
    """Extends a cache by one token per forward pass.

    Mamba 1 layers, as in Jamba and Falcon Mamba, reset their state for any longer input.
    """

    def set_prefix(self, prefix: IntArray) -> None:
        """Compute the cache of `prefix`, if it is long enough to be worth reusing."""
        super().set_prefix(prefix if len(prefix) >= _MIN_STEPWISE_PREFIX_LENGTH else prefix[:0])

    def _append_tokens(self, tokens: IntArray, read_indices: IntArray, **_: Any) -> Tensor:
        append_tokens = super()._append_tokens
        if self._cache is None:
            return append_tokens(tokens, read_indices)
        rows, columns = np.divmod(read_indices, tokens.shape[1])
        logits = [
            append_tokens(tokens[:, [column]], rows[columns == column])
            for column in range(tokens.shape[1])
        ]
        return torch.cat(logits)[columns.argsort(kind="stable").argsort()]
