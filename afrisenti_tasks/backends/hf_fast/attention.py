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
    attend_dense,
    build_mask,
    merge_attention,
)
from afrisenti_tasks.backends.hf_fast.segments import KeysAndValues, SequenceAttention
from afrisenti_tasks.backends.hf_fast.sequences import IntArray

_IMPLEMENTATION_NAME = "afrisenti_packed"
# Tensors that models pass to every attention function, and that do not affect its result.
_IGNORED_ARGUMENTS = ("position_ids", "cache_position")


@dataclass(eq=False)
class Prefix:
    """Tokens with which several sequences start, and their keys and values."""

    tokens: IntArray
    layers: KeysAndValues


@dataclass
class ForwardPassState:
    """What the attention of every layer needs to know about one forward pass."""

    sequences: SequenceAttention
    prefixes: list[tuple[Prefix, slice]]  # each prefix, and the tokens of the pass that follow it
    positions: Tensor  # the position of each token in its sequence, including the prefix
    max_position: int
    new_layers: KeysAndValues | None  # receives the keys and values of the pass
    layer_count: int = 0
    prefix_masks: dict[tuple[int, int], tuple[Tensor, Tensor]] = field(default_factory=dict)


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

    if state.new_layers is not None:
        state.new_layers.append((key, value))
    output, log_sum_exp = state.sequences.attend(layer_index, query, key, value, options)
    for prefix, tokens in state.prefixes:
        if len(prefix.tokens):
            sequence_part = PartialAttention(output[tokens], log_sum_exp[tokens])
            prefix_part = _attend_prefix(query, prefix.layers[layer_index], tokens, state, options)
            merge_attention(sequence_part, prefix_part)
            if s_aux is not None:
                log_sum_exp[tokens] = sequence_part.log_sum_exp.logaddexp(prefix_part.log_sum_exp)
    if s_aux is not None:  # attention sinks: one additional score per head, with a value of zero
        output *= (log_sum_exp - s_aux).sigmoid_()[..., None]
    return output[None, ..., :value_width].contiguous(), None


def _attend_prefix(
    query: Tensor,
    layer: tuple[Tensor, Tensor],
    tokens: slice,
    state: ForwardPassState,
    options: AttentionOptions,
) -> PartialAttention:
    end, window = len(layer[0]), options.window
    start = 0 if window is None else max(0, end - window)
    key, value = (part[None, start:] for part in layer)
    if window is None:
        output, log_sum_exp = attend_dense(query[None, tokens], key, value, None, options)
        return PartialAttention(output[0], log_sum_exp[0])
    if (window, tokens.start) not in state.prefix_masks:
        first_visible = state.positions[tokens, None] - window + 1
        key_positions = torch.arange(start, end, device=first_visible.device)
        # A query whose window starts after the prefix keeps one key, which avoids a NaN.
        mask = build_mask(key_positions >= first_visible.clamp(max=end - 1))[None]
        state.prefix_masks[window, tokens.start] = mask, build_mask(first_visible < end)
    mask, query_mask = state.prefix_masks[window, tokens.start]
    output, log_sum_exp = attend_dense(query[None, tokens], key, value, mask, options)
    return PartialAttention(output[0], log_sum_exp[0] + query_mask.to(query.device))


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
