"""Attention kernels that also return the log-sum-exp of the scores, so results can be merged.

Queries have shape (..., tokens, heads, width). Keys and values have shape
(..., tokens, key heads, width).
"""

from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_efficient_attention, can_use_flash_attention
from torch.nn.functional import pad

from afrisenti_tasks.utils.hardware import CPU

_CUDA_MASK_ALIGNMENT = 16
_UNFUSED_QUERY_COUNT = 2048
# The operator behind `torch.nn.attention.varlen`, whose signature differs between releases.
_flash_attention = partial(
    torch.ops.aten._flash_attention_forward, dropout_p=0.0, return_debug_mask=False
)


class AttentionOptions(NamedTuple):
    """The attention settings of one layer."""

    scale: float
    softcap: float | None = None  # the bound of the tanh that limits the scores
    window: int | None = None  # the number of keys that a query attends to, including its own


class PartialAttention(NamedTuple):
    """Attention over a subset of the keys."""

    output: Tensor
    log_sum_exp: Tensor  # the logarithm of the softmax denominator, for each token and head


def merge_attention(first: PartialAttention, second: PartialAttention) -> None:
    """Update the output of `first` to cover the disjoint keys of `second` too."""
    second_weight = (second.log_sum_exp - first.log_sum_exp).sigmoid_().to(first.output.dtype)
    first.output.lerp_(second.output, second_weight[..., None])


def build_mask(is_visible: Tensor) -> Tensor:
    """Convert the boolean tensor `is_visible` to an additive mask."""
    return torch.where(is_visible, 0.0, -torch.inf)


def attend_dense(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: AttentionOptions
) -> PartialAttention:
    """Compute attention for a batch of equal-sized sequences, on any device.

    `mask` holds 0 or -inf for each sequence, query and key, and at least one 0 for each query.
    It must include the window.
    """
    if mask is None and can_use_flash(query, options):
        layout = None, None, query.shape[1], key.shape[1]
        output, log_sum_exp, *_ = _flash_attention(
            query, key, value, *layout, is_causal=False, scale=options.scale
        )
        return PartialAttention(output, log_sum_exp.transpose(1, 2))
    batch_size, query_count, head_count, width = query.shape
    output_dtype, key_head_count = query.dtype, key.shape[2]
    # Without AMX, the fused CPU kernel is faster in float32.
    dtype = torch.float32 if query.is_cpu and not CPU.get("amx_bf16") else output_dtype
    # The heads that share a key head become additional query rows.
    query = query.transpose(1, 2).reshape(batch_size, key_head_count, -1, width).to(dtype)
    key, value = key.transpose(1, 2).to(dtype), value.transpose(1, 2).to(dtype)
    if mask is not None:
        mask = mask.to(query.device, dtype).repeat(1, head_count // key_head_count, 1)[:, None]

    if options.softcap is None and query.is_cpu:
        output, log_sum_exp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, attn_mask=mask, scale=options.scale
        )
    elif _is_supported(can_use_efficient_attention, query.device, dtype, width, options.softcap):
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


class RaggedLayout(NamedTuple):
    """Where each sequence starts in the queries and in the keys, as int32, and where they end."""

    query_offsets: Tensor
    key_offsets: Tensor
    max_query_length: int
    max_key_length: int


def attend_ragged(
    query: Tensor, key: Tensor, value: Tensor, layout: RaggedLayout, options: AttentionOptions
) -> PartialAttention:
    """Compute causal attention for sequences of any lengths, where `can_use_flash` allows it."""
    offsets = (part.to(query.device) for part in (layout.query_offsets, layout.key_offsets))
    output, log_sum_exp, *_ = _flash_attention(
        query,
        key,
        value,
        *offsets,
        layout.max_query_length,
        layout.max_key_length,
        is_causal=True,
        scale=options.scale,
        window_size_left=options.window and options.window - 1,
        window_size_right=options.window and 0,
    )
    return PartialAttention(output, log_sum_exp.T)


def can_use_flash(query: Tensor, options: AttentionOptions) -> bool:
    """Return whether FlashAttention supports the device, dtype and width of `query`."""
    width = query.shape[-1]
    return _is_supported(can_use_flash_attention, query.device, query.dtype, width, options.softcap)


@cache
def _is_supported(
    can_use_kernel: Any, device: torch.device, dtype: torch.dtype, width: int, softcap: float | None
) -> bool:
    # `scaled_dot_product_attention` would pad any other width before it calls the kernel.
    if device.type != "cuda" or softcap is not None or width % 8:
        return False
    sample = torch.empty(1, 1, 8, width, device=device, dtype=dtype)
    return bool(can_use_kernel(SDPAParams(sample, sample, sample, None, 0.0, False, False)))
