"""Attention kernels that also return the log-sum-exp of the scores, so results can be merged.

Queries have shape (..., tokens, heads, width). Keys and values have shape
(..., tokens, key heads, width).
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from afrisenti_tasks.backends.hf_fast.device import copy_to_device, verify_kernel
from afrisenti_tasks.backends.hf_fast.sequences import IntArray
from afrisenti_tasks.utils.hardware import CPU

_CUDA_MASK_ALIGNMENT = 16
_UNFUSED_QUERY_COUNT = 2048


class AttentionOptions(NamedTuple):
    """The attention settings of one layer.

    Attributes:
        scale: The factor that multiplies the scores.
        softcap: The bound of the tanh that limits the scores, or `None`.
        window: The number of keys that a query attends to, including itself, or `None` for all.
    """

    scale: float
    softcap: float | None = None
    window: int | None = None


class PartialAttention(NamedTuple):
    """Attention over a subset of the keys.

    Attributes:
        output: The weighted mean of the values, with the shape of the queries.
        log_sum_exp: The logarithm of the softmax denominator, for each token and head.
    """

    output: Tensor
    log_sum_exp: Tensor


def merge_attention(first: PartialAttention, second: PartialAttention) -> Tensor:
    """Return the output of attention over the disjoint keys of `first` and `second` together."""
    second_weight = (second.log_sum_exp - first.log_sum_exp).sigmoid_().to(first.output.dtype)
    return first.output.lerp_(second.output, second_weight[..., None])


def attend_dense(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: AttentionOptions
) -> PartialAttention:
    """Compute attention for a batch of equal-sized sequences, on any device.

    Args:
        query: The queries, with a leading batch dimension.
        key: The keys, with a leading batch dimension.
        value: The values, with the shape of `key`.
        mask: 0 or -inf for each sequence, query and key, or `None`. Each query needs one 0.
        options: The scale and the soft cap. The window must be part of `mask`.
    """
    batch_size, query_count, head_count, width = query.shape
    output_dtype, key_head_count = query.dtype, key.shape[2]
    group_size = head_count // key_head_count
    # Without AMX, the fused CPU kernel is faster in float32.
    dtype = torch.float32 if query.is_cpu and not CPU.get("amx_bf16") else output_dtype
    # The heads that share a key head become additional query rows.
    query = query.transpose(1, 2).reshape(batch_size, key_head_count, -1, width).to(dtype)
    key, value = key.transpose(1, 2).to(dtype), value.transpose(1, 2).to(dtype)
    if mask is not None:
        mask = mask.to(query.device, dtype).repeat(1, group_size, 1)[:, None]

    if options.softcap is None and query.is_cpu:
        output, log_sum_exp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, attn_mask=mask, scale=options.scale
        )
    elif (
        options.softcap is None
        and query.is_cuda
        and verify_memory_efficient(query.device, dtype, width)
    ):
        output, log_sum_exp = _attend_memory_efficient(query, key, value, mask, options)
    else:
        output, log_sum_exp = _attend_unfused(query, key, value, mask, options)
    shape = (batch_size, head_count, query_count)
    return PartialAttention(
        output.reshape(*shape, width).transpose(1, 2).to(output_dtype),
        log_sum_exp.reshape(shape).transpose(1, 2),
    )


def _attend_memory_efficient(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    if mask is not None:
        key_count = key.shape[2]
        aligned_mask = pad(mask, (0, -key_count % _CUDA_MASK_ALIGNMENT))[..., :key_count]
        mask = aligned_mask.expand(*query.shape[:3], key_count)
    output, log_sum_exp, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, compute_log_sumexp=True, scale=options.scale
    )
    return output, log_sum_exp[..., : query.shape[2]]


def _attend_unfused(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: AttentionOptions
) -> tuple[Tensor, Tensor]:
    outputs, log_sum_exps = [], []
    for start in range(0, query.shape[2], _UNFUSED_QUERY_COUNT):
        rows = slice(start, start + _UNFUSED_QUERY_COUNT)
        scores = (query[:, :, rows].float() @ key.float().mT).float() * options.scale
        if options.softcap is not None:
            scores = torch.tanh(scores / options.softcap) * options.softcap
        if mask is not None:
            scores += mask[:, :, rows]
        outputs.append(scores.softmax(dim=-1).to(value.dtype) @ value)
        log_sum_exps.append(scores.logsumexp(dim=-1))
    return torch.cat(outputs, dim=2), torch.cat(log_sum_exps, dim=2)


def build_mask(is_visible: Tensor) -> Tensor:
    """Convert the boolean tensor `is_visible` to an additive mask."""
    return torch.where(is_visible, 0.0, -torch.inf)


class _Bucket(NamedTuple):
    """Segments of similar size, padded to one size by repeating their last query and key."""

    query_indices: Tensor
    key_slots: Tensor
    query_positions: Tensor


class Segments:
    """Runs of consecutive queries, each of which attends causally to a separate list of keys.

    The last query of a segment corresponds to its last key.

    Args:
        query_lengths: The number of queries in each segment.
        key_lengths: The number of keys in each segment.
        key_slots: The keys of all segments in order, as row indices of the key tensor.
        device: The device on which the index tensors are created.
    """

    def __init__(
        self,
        query_lengths: IntArray,
        key_lengths: IntArray,
        key_slots: IntArray,
        device: torch.device,
    ) -> None:
        self._query_lengths = query_lengths
        self._key_lengths = key_lengths
        self._key_slots = key_slots
        self._device = device
        self._query_offsets = np.concatenate([[0], query_lengths.cumsum()])
        self._key_offsets = np.concatenate([[0], key_lengths.cumsum()])
        self._masks: dict[int | None, list[Tensor]] = {}

    @property
    def query_positions(self) -> IntArray:
        """For each query, the index of its key within its segment."""
        shifts = np.repeat(self._key_lengths - self._query_offsets[1:], self._query_lengths)
        positions: IntArray = np.arange(len(shifts)) + shifts
        return positions

    def attend_padded(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> PartialAttention:
        """Compute attention on any device, with one dense kernel call per segment size."""
        if options.window not in self._masks:
            self._masks[options.window] = [
                self._build_bucket_mask(bucket, options.window) for bucket in self._buckets
            ]
        output = query.new_empty(query.shape)
        log_sum_exp = query.new_empty(query.shape[:2], dtype=torch.float32)
        for bucket, mask in zip(self._buckets, self._masks[options.window], strict=True):
            query_indices = bucket.query_indices.to(query.device)
            key_slots = bucket.key_slots.to(query.device)
            result = attend_dense(
                _gather_rows(query, query_indices),
                _gather_rows(key, key_slots),
                _gather_rows(value, key_slots),
                mask,
                options,
            )
            output.index_copy_(0, query_indices.flatten(), result.output.flatten(0, 1))
            log_sum_exp[query_indices] = result.log_sum_exp
        return PartialAttention(output, log_sum_exp)

    def attend_flash(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> PartialAttention:
        """Compute attention on CUDA, with one call of PyTorch's variable-length FlashAttention."""
        key_slots, query_offsets, key_offsets = (t.to(query.device) for t in self._flash_indices)
        max_query_length, max_key_length = self._max_lengths
        # The operator behind `torch.nn.attention.varlen`, whose signature differs between releases.
        output, log_sum_exp, *_ = torch.ops.aten._flash_attention_forward(
            query,
            key.index_select(0, key_slots),
            value.index_select(0, key_slots),
            query_offsets,
            key_offsets,
            max_query_length,
            max_key_length,
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=options.scale,
            window_size_left=options.window and options.window - 1,
            window_size_right=options.window and 0,
        )
        return PartialAttention(output, log_sum_exp.T)

    @cached_property
    def _max_lengths(self) -> tuple[int, int]:
        return int(self._query_lengths.max()), int(self._key_lengths.max())

    @cached_property
    def _flash_indices(self) -> list[Tensor]:
        arrays = (self._key_slots, self._query_offsets, self._key_offsets)
        return [copy_to_device(array.astype(np.int32), self._device) for array in arrays]

    @cached_property
    def _buckets(self) -> list[_Bucket]:
        # The lengths in a bucket differ by less than a factor of 1.6.
        lengths = np.stack([self._query_lengths, self._key_lengths.clip(min=64)])
        query_classes, key_classes = np.ceil(np.log2(lengths) * 1.5)
        size_classes = query_classes * 64 + key_classes
        buckets = []
        for size_class in np.unique(size_classes):
            indices = np.flatnonzero(size_classes == size_class)[:, None]
            query_lengths, key_lengths = self._query_lengths[indices], self._key_lengths[indices]
            query_steps = np.minimum(np.arange(query_lengths.max()), query_lengths - 1)
            key_steps = np.minimum(np.arange(key_lengths.max()), key_lengths - 1)
            arrays = (
                self._query_offsets[indices] + query_steps,
                self._key_slots[self._key_offsets[indices] + key_steps],
                key_lengths - query_lengths + query_steps,
            )
            buckets.append(_Bucket(*(copy_to_device(array, self._device) for array in arrays)))
        return buckets

    def _build_bucket_mask(self, bucket: _Bucket, window: int | None) -> Tensor:
        key_positions = torch.arange(bucket.key_slots.shape[1], device=self._device)
        query_positions = bucket.query_positions[..., None]
        is_visible = key_positions <= query_positions
        if window is not None:
            is_visible &= key_positions > query_positions - window
        return build_mask(is_visible)


def _gather_rows(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor.index_select(0, indices.flatten()).view(*indices.shape, *tensor.shape[1:])


def attend_dense_flash(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: AttentionOptions
) -> PartialAttention:
    """Compute `attend_dense` with the same arguments on CUDA. FlashAttention supports no `mask`."""
    if mask is not None:
        return attend_dense(query, key, value, mask, options)
    output, log_sum_exp, *_ = torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        None,
        None,
        query.shape[1],
        key.shape[1],
        dropout_p=0.0,
        is_causal=False,
        return_debug_mask=False,
        scale=options.scale,
    )
    return PartialAttention(output, log_sum_exp.transpose(1, 2))


def can_use_flash(query: Tensor, options: AttentionOptions) -> bool:
    """Return whether FlashAttention supports the device, dtype and width of `query`."""
    width = query.shape[-1]
    return (
        query.is_cuda
        and query.dtype in (torch.bfloat16, torch.float16)
        and options.softcap is None
        and width % 8 == 0
        and width <= 256
        and verify_flash(query.device, query.dtype, width)
    )


def _generate_test_inputs(device: torch.device, dtype: torch.dtype, width: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    shapes = [(40, 4, width), (40, 2, width), (40, 2, width)]
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


@cache
def verify_memory_efficient(device: torch.device, dtype: torch.dtype, width: int) -> bool:
    """Return whether memory-efficient attention works for `device`, `dtype` and head `width`."""
    query, key, value = (
        part[None, :37, :2].transpose(1, 2) for part in _generate_test_inputs(device, dtype, width)
    )
    mask = build_mask(torch.ones(1, 1, 37, 37, dtype=torch.bool).tril()).to(device, dtype)
    test_cases = [(query, key, value, m, AttentionOptions(width**-0.5)) for m in (None, mask)]
    return verify_kernel(
        "memory-efficient attention", _attend_memory_efficient, _attend_unfused, test_cases
    )


@cache
def verify_flash(device: torch.device, dtype: torch.dtype, width: int) -> bool:
    """Return whether FlashAttention works for `device`, `dtype` and head `width`."""
    query, key, value = _generate_test_inputs(device, dtype, width)
    options = AttentionOptions(width**-0.5)
    segment_cases = [
        (
            Segments(np.array(query_lengths), np.array([20, 5, 15]), np.arange(40), device),
            query[: sum(query_lengths)],
            key,
            value,
            options._replace(window=window),
        )
        for query_lengths in ([20, 1, 7], [1, 1, 1])
        for window in (None, 6)
    ]
    dense_cases = [(query[None, :count], key[None], value[None], None, options) for count in (1, 9)]
    return verify_kernel(
        "FlashAttention", Segments.attend_flash, Segments.attend_padded, segment_cases
    ) and verify_kernel("FlashAttention", attend_dense_flash, attend_dense, dense_cases)
