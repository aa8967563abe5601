"""Attention for packed sequences, registered through transformers' `AttentionInterface`.

Attention over the shared prefix and attention within each sequence are computed separately and
merged by log-sum-exp, so the prefix is never copied and no query visits another sequence's keys.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface

from afrisenti_tasks.backends.hf_fast.engine import UnsupportedModelError
from afrisenti_tasks.backends.hf_fast.kernels import (
    AttentionOptions,
    PartialAttention,
    Segments,
    attend_dense,
    attend_dense_flash,
    build_mask,
    can_use_flash,
    merge_attention,
)

_IMPLEMENTATION_NAME = "afrisenti_packed"
# Tensors that models pass to every attention function, and that do not affect its result.
_IGNORED_ARGUMENTS = ("position_ids", "cache_position")


class KeyValueStore:
    """The keys and values of each layer. A slot is a row index and holds one token."""

    def __init__(self) -> None:
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}

    def write(self, layer_index: int, first_slot: int, key: Tensor, value: Tensor) -> None:
        """Store `key` and `value` from `first_slot` on. Later slots become invalid."""
        end_slot = first_slot + len(key)
        keys, values = self.layers.get(layer_index, (key[:0], value[:0]))
        if len(keys) < end_slot:
            capacity = end_slot * 5 // 4
            keys, values = (
                torch.cat([old[:first_slot], old.new_empty(capacity - first_slot, *old.shape[1:])])
                for old in (keys, values)
            )
            self.layers[layer_index] = keys, values
        keys[first_slot:end_slot] = key
        values[first_slot:end_slot] = value


@dataclass
class ForwardPassState:
    """What the attention of every layer needs to know about one forward pass.

    Attributes:
        store: The keys and values of earlier passes. The first slots hold the prefix.
        prefix_length: The number of tokens that precede every sequence.
        segments: The keys that each token attends to after the prefix.
        positions: The position of each token in its sequence, including the prefix.
        max_position: The maximum of `positions`.
        first_slot: The slot in which this pass starts to store its tokens. With `None` nothing is
            stored, and the slots in `segments` are indices of this pass's tokens.
        layer_count: The number of attention calls so far.
        prefix_masks: The mask over the visible part of the prefix, by window size.
    """

    store: KeyValueStore
    prefix_length: int
    segments: Segments
    positions: Tensor
    max_position: int
    first_slot: int | None
    layer_count: int = 0
    prefix_masks: dict[int, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class _CausalMask:
    """Replaces the mask tensor that the model would build for a layer."""

    window: int | None


def _describe_mask(
    local_size: int | None = None, use_vmap: bool = False, **_: object
) -> _CausalMask:
    if use_vmap:  # transformers sets it when the model adds a mask function
        raise UnsupportedModelError("the attention mask is neither causal nor a sliding window")
    return _CausalMask(local_size)


def _attend_packed(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: object,
    *,
    forward_pass_state: ForwardPassState,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **arguments: object,
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, _CausalMask):
        raise UnsupportedModelError("the model builds its attention mask itself")
    for name, argument in arguments.items():
        if isinstance(argument, Tensor) and name not in _IGNORED_ARGUMENTS:
            raise UnsupportedModelError(f"the attention depends on the argument {name}")
    state, layer_index = forward_pass_state, forward_pass_state.layer_count
    state.layer_count += 1
    width, value_width = query.shape[-1], value.shape[-1]
    if value_width < width:  # latent attention; the fused kernels require equal widths
        value = pad(value, (0, width - value_width))
    query, key, value = (part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value))
    window = attention_mask.window
    if window is not None and window > state.max_position:
        window = None
    options = AttentionOptions(scaling or width**-0.5, softcap, window)

    if state.first_slot is not None:
        state.store.write(layer_index, state.first_slot, key, value)
        key, value = state.store.layers[layer_index]
    use_flash = can_use_flash(query, options)
    attend_segments = state.segments.attend_flash if use_flash else state.segments.attend_padded
    segment_part = attend_segments(query, key, value, options)
    output, log_sum_exp = segment_part
    if state.prefix_length:
        prefix_part = _attend_prefix(query, state, layer_index, options, use_flash)
        output = merge_attention(segment_part, prefix_part)
        if s_aux is not None:
            log_sum_exp = torch.logaddexp(log_sum_exp, prefix_part.log_sum_exp)
    if s_aux is not None:  # attention sinks: one additional score per head, with a value of zero
        output *= (log_sum_exp - s_aux).sigmoid_()[..., None]
    return output[None, ..., :value_width].contiguous(), None


def _attend_prefix(
    query: Tensor,
    state: ForwardPassState,
    layer_index: int,
    options: AttentionOptions,
    use_flash: bool,
) -> PartialAttention:
    end, window = state.prefix_length, options.window
    start = 0 if window is None else max(0, end - window)
    key, value = (part[start:end] for part in state.store.layers[layer_index])
    if window is not None and window not in state.prefix_masks:
        # A query whose window ends after the prefix keeps one key, which avoids a NaN.
        first_visible = (state.positions - window + 1).clamp(max=end - 1)
        key_positions = torch.arange(start, end, device=first_visible.device)
        state.prefix_masks[window] = build_mask(key_positions >= first_visible[None, :, None])
    mask = None if window is None else state.prefix_masks[window]
    attend = attend_dense_flash if use_flash else attend_dense
    output, log_sum_exp = attend(query[None], key[None], value[None], mask, options)
    if window is not None:
        is_past_prefix = (state.positions - window + 1 >= end).to(query.device)
        log_sum_exp = log_sum_exp.masked_fill(is_past_prefix[:, None], -torch.inf)
    return PartialAttention(output[0], log_sum_exp[0])


AttentionInterface.register(_IMPLEMENTATION_NAME, _attend_packed)
AttentionMaskInterface.register(_IMPLEMENTATION_NAME, _describe_mask)


@contextmanager
def use_packed_attention(model: Any) -> Iterator[None]:
    """Replace the attention of the text decoder of `model`, and restore it on exit."""
    config = model.config.get_text_config(decoder=True)
    original_implementation = config._attn_implementation
    config._attn_implementation = _IMPLEMENTATION_NAME
    try:
        yield
    finally:
        config._attn_implementation = original_implementation
