"""The interface of engines, which turn token sequences into logits with few forward passes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.logits import override_output_layer
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, Row, group_by_prefix
from afrisenti_tasks.utils.hardware import copy_to_device, measure_free_memory


class UnsupportedModelError(Exception):
    """An engine cannot reproduce the plain forward pass of a model."""


class LogitBatch(NamedTuple):
    """The logits that score some queries."""

    queries: Sequence[Query]
    logits: Tensor  # float32, of shape (rows, vocabulary)
    row_indices: IntArray  # for each target token of each query, the row that predicts it


def count_fitting(fits: NDArray[np.bool_]) -> int:
    """Return the number of items before the first that does not fit, but at least 1."""
    return max(1, int(np.logical_and.accumulate(fits).sum()))


class Engine(ABC):
    """Runs a model for the duration of one backend call.

    The limits derive from `batch_tokens`, the number of tokens per forward pass, and from
    `token_bytes`, the size of a cached token. A single sequence may exceed any limit.
    """

    def __init__(self, model: Any, batch_tokens: int, token_bytes: int = 0) -> None:
        self.model = model
        self.device: torch.device = model.device
        self.batch_tokens = batch_tokens
        self.max_logit_rows = batch_tokens // 8
        self.max_key_count = batch_tokens * 16  # per forward pass of prompt tokens
        self.max_generation_rows = max(1, batch_tokens // 16)
        # The other half of the memory remains for padding, activations and logits.
        fitting_count = measure_free_memory(self.device) // 2 // max(1, token_bytes)
        self.max_cached_tokens = min(fitting_count, batch_tokens * 128)
        self.rows: list[Row] = []  # the generation batch, oldest first

    @property
    def max_starting_tokens(self) -> int:
        """The cache size up to which rows start, which leaves space for their responses."""
        return self.max_cached_tokens * 3 // 4

    @abstractmethod
    def iter_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield batches that together contain each of `queries` once."""

    @abstractmethod
    def sort_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Return `rows` in the order in which they should start."""

    def can_start_row(self, row: Row) -> bool:
        """Return whether `row` can join the batch now. An empty batch accepts any row."""
        return not self.rows

    @abstractmethod
    def start_rows(self, queue: Sequence[Row]) -> Tensor:
        """Append at least one of the first rows of `queue` to `rows`, and return their logits.

        The logits of a row predict the token at its `cached_length`, which may be a known one.
        """

    @abstractmethod
    def decode(self) -> Tensor:
        """Process the next token of each of `rows`, and return their logits."""

    def keep_rows(self, indices: Sequence[int]) -> None:
        """Remove every row from the batch but those at the ascending `indices`."""
        self.rows = [self.rows[index] for index in indices]

    def count_cached_tokens(self) -> int:
        """Return the number of tokens that the cache of `rows` needs."""
        return sum(row.cached_length for row in self.rows)

    def _advance_rows(self) -> IntArray:
        """Return the next token of each row, and count it as processed."""
        for row in self.rows:
            row.cached_length += 1
        return np.array([row.tokens[row.cached_length - 1] for row in self.rows])

    def _call_model(self, read_indices: IntArray, **inputs: Any) -> tuple[Tensor, Any]:
        """Return the logits at the flat positions `read_indices`, and the model's output."""
        with override_output_layer(self.model, copy_to_device(read_indices, self.device)):
            output = self.model(**inputs)
        if output.logits.shape[:-1] != (1, len(read_indices)):
            raise UnsupportedModelError("the logits do not come from the output layer")
        return output.logits[0].float(), output


class CausalEngine(Engine):
    """An engine for decoder-only models, which computes each shared prefix once."""

    def iter_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        contexts = [query.context for query in queries]
        for prefix_length, indices in group_by_prefix(contexts, self.batch_tokens // 4):
            self.set_prefix(contexts[indices[0]][:prefix_length])
            yield from self.iter_group_logits([queries[index] for index in indices])

    def sort_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Give the rows of each group the same `prefix` object, and make them adjacent."""
        prompts = [np.array(row.tokens) for row in rows]
        # A prefix must save more than for likelihoods, because it adds work to every step.
        groups = group_by_prefix(prompts, 2 * self.batch_tokens)
        for prefix_length, indices in groups:
            prefix = prompts[indices[0]][:prefix_length]
            for index in indices:
                rows[index].prefix = prefix
        return [rows[index] for group in groups for index in group.indices]

    @abstractmethod
    def set_prefix(self, prefix: IntArray) -> None:
        """Compute the state after `prefix`, with which all later sequences must start."""

    @abstractmethod
    def iter_group_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield the logits of `queries`, whose contexts are longer than the current prefix."""

    @abstractmethod
    def measure_token_bytes(self) -> int:
        """Return the size of one token in the cache of the current generation batch."""
