"""The interface of engines, which turn token sequences into logits with few forward passes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.device import copy_to_device
from afrisenti_tasks.backends.hf_fast.logits import override_output_layer
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, PrefixGroup, Query, group_by_prefix


class UnsupportedModelError(Exception):
    """An engine cannot reproduce the plain forward pass of a model."""


class LogitBatch(NamedTuple):
    """The logits that score some queries.

    Attributes:
        queries: The queries.
        logits: A float32 tensor of shape (rows, vocabulary).
        row_indices: For each target token of each query, the row of `logits` that predicts it.
    """

    queries: Sequence[Query]
    logits: Tensor
    row_indices: IntArray


class Engine(ABC):
    """Runs a model for the duration of one backend call.

    Args:
        model: The model.
        batch_tokens: The number of tokens per forward pass, from which all other limits derive.
            A single longer sequence forms a batch by itself.

    Attributes:
        max_logit_rows: The maximum number of positions per forward pass whose logits are read.
        max_cached_tokens: The maximum number of tokens whose keys and values are held at once.
        max_generation_rows: The maximum number of responses that are generated together.
    """

    def __init__(self, model: Any, batch_tokens: int) -> None:
        self.model = model
        self.device: torch.device = model.device
        self.batch_tokens = batch_tokens
        self.max_logit_rows = batch_tokens // 8
        self.max_cached_tokens = batch_tokens * 16
        self.max_generation_rows = max(1, batch_tokens // 16)

    @abstractmethod
    def iter_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield batches that together contain each of `queries` once."""

    def _call_model(self, read_indices: IntArray, **inputs: Any) -> tuple[Tensor, Any]:
        """Return the logits at the flat positions `read_indices`, and the model's output."""
        with override_output_layer(self.model, copy_to_device(read_indices, self.device)):
            output = self.model(**inputs)
        if output.logits.shape[:-1] != (1, len(read_indices)):
            raise UnsupportedModelError("the logits do not come from the output layer")
        return output.logits[0].float(), output


class CausalEngine(Engine):
    """An engine for decoder-only models, which computes each shared prefix once.

    Attributes:
        mixes_lengths: Whether prompts of very different lengths can be decoded in one batch.
    """

    mixes_lengths: ClassVar[bool]

    def group_sequences(self, sequences: Sequence[IntArray]) -> list[PrefixGroup]:
        """Partition `sequences` by shared prefix."""
        return group_by_prefix(sequences, min_saved_tokens=self.batch_tokens // 4)

    def iter_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield batches that together contain each of `queries` once."""
        for prefix_length, indices in self.group_sequences([query.context for query in queries]):
            self.set_prefix(queries[indices[0]].context[:prefix_length])
            yield from self.iter_group_logits([queries[index] for index in indices])

    @abstractmethod
    def set_prefix(self, prefix: IntArray) -> None:
        """Compute the state after `prefix`, with which all later sequences must start."""

    @abstractmethod
    def iter_group_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield the logits of `queries`, whose contexts are longer than the current prefix."""

    @abstractmethod
    def count_fitting_prompts(self, lengths: IntArray, final_lengths: IntArray) -> int:
        """Return how many of the first prompts fit in one generation batch, which may be 0.

        Args:
            lengths: The lengths of the prompts, in ascending order.
            final_lengths: The expected length of each prompt together with its response.
        """

    @abstractmethod
    def prefill(self, prompts: Sequence[IntArray]) -> tuple[Tensor, IntArray]:
        """Start a generation batch with one row for each of `prompts`.

        Returns:
            The next-token logits of each row, and the number of its tokens that were processed.
            The caller passes the remaining tokens of a prompt to `decode`.
        """

    @abstractmethod
    def decode(self, row_indices: IntArray, tokens: IntArray) -> Tensor:
        """Keep the rows `row_indices`, append one of `tokens` to each, and return their logits."""

    @property
    @abstractmethod
    def cached_token_count(self) -> int:
        """The number of tokens that the generation batch holds in memory."""
