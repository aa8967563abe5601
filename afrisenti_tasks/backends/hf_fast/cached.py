"""The engine for any model with a transformers cache, including recurrent and hybrid models.

The cache of the prefix is copied to every row of a batch. Padding never enters a cache that is used
again, so the model needs no mask and its recurrent state stays exact.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.device import copy_to_device
from afrisenti_tasks.backends.hf_fast.engine import CausalEngine, LogitBatch
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, pad_sequences

# Prompt tokens beyond the shortest prompt of a generation batch cost one decoding step each.
_MAX_LENGTH_DIFFERENCE = 32
_MAX_PADDING_RATIO = 1.2
# Recomputing a shorter prefix costs less than processing each sequence token by token.
_MIN_STEPWISE_PREFIX_LENGTH = 256


class CachedEngine(CausalEngine):
    """Runs rows of similar length on copies of the model's cache."""

    mixes_lengths = False

    def __init__(self, model: Any, batch_tokens: int) -> None:
        super().__init__(model, batch_tokens)
        # A recurrent state can be as large as the keys and values of hundreds of tokens.
        self.max_generation_rows = self._max_rows = max(1, batch_tokens // 32)
        self._prefix: IntArray = np.empty(0, dtype=np.int64)
        self._prefix_cache: Any = None
        self._cache: Any = None
        self._row_count = 0
        self._length = 0

    def set_prefix(self, prefix: IntArray) -> None:
        """Compute the cache of `prefix`, unless it is the current prefix."""
        if not np.array_equal(prefix, self._prefix):
            self._cache, self._prefix_cache, self._length = None, None, 0
            if len(prefix):
                self._append_tokens(prefix[None], np.array([0]))
            self._prefix, self._prefix_cache = prefix, self._cache

    def iter_group_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield the logits of `queries`, whose contexts are longer than the current prefix."""
        queries = sorted(queries, key=lambda query: len(query.context))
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
            & (row_counts * widths <= self.max_cached_tokens)
        )
        return max(1, int(np.logical_and.accumulate(fits).sum()))

    def _score_batch(self, queries: Sequence[Query]) -> LogitBatch:
        self._start_rows(len(queries))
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

    def count_fitting_prompts(self, lengths: IntArray, final_lengths: IntArray) -> int:
        """Return how many of the first prompts fit in one generation batch."""
        token_counts = np.arange(1, len(lengths) + 1) * np.maximum.accumulate(final_lengths)
        is_similar = lengths - lengths[0] <= _MAX_LENGTH_DIFFERENCE
        return int(np.count_nonzero(is_similar & (token_counts <= self.max_cached_tokens)))

    def prefill(self, prompts: Sequence[IntArray]) -> tuple[Tensor, IntArray]:
        """Start a generation batch, and process as many tokens as the shortest prompt has."""
        self._start_rows(len(prompts))
        logits = self._append_columns(prompts, min(map(len, prompts)))
        assert logits is not None  # every prompt is longer than the prefix
        return logits, np.full(len(prompts), self._length)

    def decode(self, row_indices: IntArray, tokens: IntArray) -> Tensor:
        """Keep the rows `row_indices`, append one of `tokens` to each, and return their logits."""
        if len(row_indices) < self._row_count:
            self._select_rows(row_indices)
        return self._append_tokens(tokens[:, None], np.arange(len(tokens)))

    @property
    def cached_token_count(self) -> int:
        """The number of tokens in the cache, which holds the prefix once per row."""
        return self._row_count * self._length

    def _start_rows(self, row_count: int) -> None:
        self._cache, self._length = deepcopy(self._prefix_cache), len(self._prefix)
        self._select_rows(np.zeros(row_count, dtype=np.int64))

    def _select_rows(self, row_indices: IntArray) -> None:
        if self._cache is not None:
            self._cache.reorder_cache(copy_to_device(row_indices, self.device))
        self._row_count = len(row_indices)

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

    def _append_tokens(self, tokens: IntArray, read_indices: IntArray) -> Tensor:
        input_ids = copy_to_device(tokens, self.device)
        logits, output = self._call_model(
            read_indices, input_ids=input_ids, cache=self._cache, use_cache=True
        )
        self._cache = output.cache
        self._length += tokens.shape[1]
        return logits


class StepwiseEngine(CachedEngine):
    """Extends a cache by one token per forward pass.

    Mamba 1 layers, as in Jamba and Falcon Mamba, reset their state for any longer input.
    """

    def set_prefix(self, prefix: IntArray) -> None:
        """Compute the cache of `prefix`, if it is long enough to be worth reusing."""
        super().set_prefix(prefix if len(prefix) >= _MIN_STEPWISE_PREFIX_LENGTH else prefix[:0])

    def _append_tokens(self, tokens: IntArray, read_indices: IntArray) -> Tensor:
        append_tokens = super()._append_tokens
        if self._cache is None:
            return append_tokens(tokens, read_indices)
        rows, columns = np.divmod(read_indices, tokens.shape[1])
        logits = [
            append_tokens(tokens[:, [column]], rows[columns == column])
            for column in range(tokens.shape[1])
        ]
        return torch.cat(logits)[columns.argsort(kind="stable").argsort()]
