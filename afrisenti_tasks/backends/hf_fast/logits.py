"""Computes logits in float32, and only at the positions that are read."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from afrisenti_tasks.backends.hf_fast.device import verify_kernel

# The number of weights that are converted to float32 at a time.
_WEIGHTS_PER_CHUNK = 1 << 21


def _multiply_upcast(rows: Tensor, weight: Tensor) -> Tensor:
    rows, chunks = rows.float(), weight.split(_WEIGHTS_PER_CHUNK // weight.shape[1])
    return torch.cat([linear(rows, chunk.float()) for chunk in chunks], dim=1)


def _multiply_fused(rows: Tensor, weight: Tensor) -> Tensor:
    return torch.mm(rows, weight.T, out_dtype=torch.float32)


@cache
def _verify_fused(device: torch.device, dtype: torch.dtype) -> bool:
    matrices = torch.linspace(-1, 1, 512).view(2, 8, 32).to(device, dtype).unbind()
    return verify_kernel("mm with a float32 output", _multiply_fused, _multiply_upcast, [matrices])


def _apply_linear_in_float32(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = input.flatten(0, -2)
    with torch.autocast(rows.device.type, enabled=False):
        if weight.dtype == torch.float32:
            output = linear(rows.float(), weight)
        elif rows.is_cuda and rows.dtype == weight.dtype and _verify_fused(rows.device, rows.dtype):
            output = _multiply_fused(rows, weight)
        else:
            output = _multiply_upcast(rows, weight)
    if bias is not None:
        output += bias
    return output.view(*input.shape[:-1], len(weight))


class _Float32Linear(TorchFunctionMode):
    """Makes `linear` return float32. Quantized and sharded weights keep their kernels."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is linear and type(args[1]) in (Tensor, torch.nn.Parameter):
            func = _apply_linear_in_float32
        return func(*args, **kwargs or {})


def override_output_layer(
    model: Any, read_indices: Tensor | None = None
) -> AbstractContextManager[Any]:
    """Return a context in which the output layer of `model` computes in float32.

    In bfloat16, logits have so few distinct values that the best two labels often tie. Scaling
    and soft-capping that the model applies after its output layer remain in effect.

    Args:
        model: A language model.
        read_indices: Indices into the flattened batch and position dimensions. The logits then
            have shape (1, len(read_indices), vocabulary). `None` keeps every position.
    """
    output_layer = model.get_output_embeddings()
    if output_layer is None:
        return nullcontext()
    original_forward = output_layer.forward

    def forward(hidden_states: Tensor) -> Any:
        if read_indices is not None:
            hidden_states = hidden_states.flatten(0, 1)[read_indices.to(hidden_states.device)][None]
        with _Float32Linear():
            return original_forward(hidden_states)

    return patch.object(output_layer, "forward", forward)
