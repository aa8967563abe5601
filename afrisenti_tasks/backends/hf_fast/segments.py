"""Causal attention within each sequence of a packed forward pass, without its shared prefix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.kernels import (
    AttentionOptions,
    PartialAttention,
    RaggedLayout,
    attend_dense,
    attend_ragged,
    build_mask,
    can_use_flash,
)
from afrisenti_tasks.backends.hf_fast.sequences import IntArray
from afrisenti_tasks.utils.hardware import copy_to_device

# The keys and values of each layer. A slot is an index of their first dimension.
KeysAndValues = list[tuple[Tensor, Tensor]]
# The number of decoding steps after which a `RowCache` must be rebuilt.
RESERVED_SLOTS = 64


class _Bucket(NamedTuple):
    """Sequences of similar size, padded to one size. Each tensor has one row per sequence."""

    query_indices: Tensor
    query_positions: Tensor
    key_slots: Tensor | slice
    key_count: int


class SequenceAttention(ABC):
    """Attention for the sequences of one forward pass."""

    def __init__(self) -> None:
        self._masks: dict[int | None, list[Tensor]] = {}

    @abstractmethod
    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> PartialAttention:
        """Compute the attention of one layer, given the keys and values of the pass."""

    def _attend_buckets(
        self,
        buckets: Sequence[_Bucket],
        query: Tensor,
        key: Tensor,
        value: Tensor,
        options: AttentionOptions,
    ) -> PartialAttention:
        if options.window not in self._masks:
            self._masks[options.window] = [_build_bucket_mask(b, options.window) for b in buckets]
        output = query.new_empty(query.shape)
        log_sum_exp = query.new_empty(query.shape[:2], dtype=torch.float32)
        for bucket, mask in zip(buckets, self._masks[options.window], strict=True):
            query_indices = bucket.query_indices.to(query.device)
            selections = (query, query_indices), (key, bucket.key_slots), (value, bucket.key_slots)
            queries, keys, values = (
                _select_slots(*selection).unflatten(0, (len(mask), -1)) for selection in selections
            )
            result = attend_dense(queries, keys, values, mask, options)
            output.index_copy_(0, query_indices.flatten(), result.output.flatten(0, 1))
            log_sum_exp[query_indices] = result.log_sum_exp
        return PartialAttention(output, log_sum_exp)


def _select_slots(tensor: Tensor, slots: Tensor | slice) -> Tensor:
    if isinstance(slots, slice):
        return tensor[slots]
    return tensor.index_select(0, slots.to(tensor.device).flatten())


def _build_bucket_mask(bucket: _Bucket, window: int | None) -> Tensor:
    query_positions = bucket.query_positions[..., None]
    key_positions = torch.arange(bucket.key_count, device=query_positions.device)
    is_visible = key_positions <= query_positions
    if window is not None:
        is_visible &= key_positions > query_positions - window
    return build_mask(is_visible)


def _group_by_size(query_lengths: IntArray, key_lengths: IntArray) -> list[IntArray]:
    """Return groups of indices, within which both lengths differ by less than a factor of 1.6."""
    lengths = np.stack([query_lengths, key_lengths.clip(min=64)])
    query_classes, key_classes = np.ceil(np.log2(lengths) * 1.5)
    size_classes = query_classes * 64 + key_classes
    return [np.flatnonzero(size_classes == size_class) for size_class in np.unique(size_classes)]


def _pad_slots(
    slots: IntArray, starts: IntArray, lengths: IntArray, reserved_count: int = 0
) -> IntArray:
    """Return the runs of `slots` at `starts` as rows, each padded by repeating its last slot."""
    steps = np.minimum(np.arange(lengths.max() + reserved_count), lengths[:, None] - 1)
    return np.asarray(slots[starts[:, None] + steps])


class Segments(SequenceAttention):
    """Runs of consecutive queries, each of which attends to a list of tokens of the same pass.

    The last query of a segment corresponds to the last of its `key_slots`.
    """

    def __init__(
        self, query_lengths: IntArray, key_slots: Sequence[IntArray], device: torch.device
    ) -> None:
        super().__init__()
        self._query_lengths = query_lengths
        self._key_lengths = np.array([len(slots) for slots in key_slots])
        self._key_slots = np.concatenate(key_slots)
        self._device = device
        self._query_offsets = np.concatenate([[0], query_lengths.cumsum()])
        self._key_offsets = np.concatenate([[0], self._key_lengths.cumsum()])
        shifts = np.repeat(self._key_lengths - self._query_offsets[1:], query_lengths)
        self.query_positions: IntArray = np.arange(len(shifts)) + shifts

    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> PartialAttention:
        if not can_use_flash(query, options):
            return self._attend_buckets(self._buckets, query, key, value, options)
        slots, layout = self._ragged_inputs
        key, value = _select_slots(key, slots), _select_slots(value, slots)
        return attend_ragged(query, key, value, layout, options)

    @cached_property
    def _ragged_inputs(self) -> tuple[Tensor, RaggedLayout]:
        slots, query_offsets, key_offsets = (
            copy_to_device(array.astype(np.int32), self._device)
            for array in (self._key_slots, self._query_offsets, self._key_offsets)
        )
        max_lengths = int(self._query_lengths.max()), int(self._key_lengths.max())
        return slots, RaggedLayout(query_offsets, key_offsets, *max_lengths)

    @cached_property
    def _buckets(self) -> list[_Bucket]:
        buckets = []
        all_queries = np.arange(len(self.query_positions))
        for group in _group_by_size(self._query_lengths, self._key_lengths):
            queries = _pad_slots(
                all_queries, self._query_offsets[group], self._query_lengths[group]
            )
            slots = _pad_slots(self._key_slots, self._key_offsets[group], self._key_lengths[group])
            query_indices, query_positions, key_slots = (
                copy_to_device(array, self._device)
                for array in (queries, self.query_positions[queries], slots)
            )
            buckets.append(_Bucket(query_indices, query_positions, key_slots, slots.shape[1]))
        return buckets


class RowCache(SequenceAttention):
    """The keys and values of generation rows, which each decoding step extends and reads in place.

    A row occupies consecutive slots. Rows of similar length are adjacent and padded to one size,
    so they form a dense batch without a copy. Reading `min_bucket_slots` of padding is cheaper
    than attending to several such batches.
    """

    def __init__(self, device: torch.device, min_bucket_slots: int = 0) -> None:
        super().__init__()
        self._min_bucket_slots = min_bucket_slots
        self._device = device
        self.layers: KeysAndValues = []
        self.starts: IntArray = np.empty(0, dtype=np.int64)
        self.slot_count = 0

    def rebuild(self, row_slots: Sequence[IntArray], new_layers: KeysAndValues) -> None:
        """Keep the `row_slots` of each row. The slots of `new_layers` start at `slot_count`."""
        lengths = np.array([len(slots) for slots in row_slots])
        slots, offsets = np.concatenate(row_slots), lengths.cumsum() - lengths
        self.starts, self.slot_count = np.empty_like(lengths), 0
        self._groups: list[tuple[Tensor, slice, int]] = []
        sources = []
        sizes = (lengths + RESERVED_SLOTS).clip(min=self._min_bucket_slots // len(lengths))
        for group in _group_by_size(np.ones_like(lengths), sizes):
            padded = _pad_slots(slots, offsets[group], lengths[group], RESERVED_SLOTS)
            start, capacity = self.slot_count, padded.shape[1]
            self.slot_count += padded.size
            self.starts[group] = np.arange(start, self.slot_count, capacity)
            indices = copy_to_device(group[:, None], self._device)
            self._groups.append((indices, slice(start, self.slot_count), capacity))
            sources.append(padded.ravel())
        source_slots = copy_to_device(np.concatenate(sources), self._device)
        self._device_starts = copy_to_device(self.starts, self._device)
        self.layers = self.layers or [(key[:0], value[:0]) for key, value in new_layers]
        # Replacing one layer at a time bounds the additional memory.
        for index, layer in enumerate(self.layers):
            key, value = concatenate_layers(layer, new_layers[index]) if new_layers else layer
            self.layers[index] = (
                _select_slots(key, source_slots),
                _select_slots(value, source_slots),
            )

    def start_step(self, lengths: Tensor) -> None:
        """Prepare a pass with one token for each row, which follows `lengths` cached tokens."""
        self._masks = {}
        self._write_slots = self._device_starts + lengths
        self._buckets = [_Bucket(r, lengths[r], slots, size) for r, slots, size in self._groups]

    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> PartialAttention:
        keys, values = self.layers[layer_index]
        slots = self._write_slots.to(query.device)
        keys.index_copy_(0, slots, key)
        values.index_copy_(0, slots, value)
        return self._attend_buckets(self._buckets, query, keys, values, options)


def concatenate_layers(
    first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the keys and values of `first`, followed by those of `second`."""
    return torch.cat([first[0], second[0]]), torch.cat([first[1], second[1]])
