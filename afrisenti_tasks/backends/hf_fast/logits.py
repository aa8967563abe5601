"""Computes logits in float32, and only at the positions that are read."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

# The number of weights that are converted to float32 at a time.
_WEIGHTS_PER_CHUNK = 1 << 21


def _has_float32_output(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _apply_linear_in_float32(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = input.flatten(0, -2)
    with torch.autocast(rows.device.type, enabled=False):
        if weight.dtype == torch.float32:
            output = linear(rows.float(), weight)
        elif rows.dtype == weight.dtype and _has_float32_output(rows.device):
            output = torch.mm(rows, weight.T, out_dtype=torch.float32)
        else:
            rows, chunks = rows.float(), weight.split(_WEIGHTS_PER_CHUNK // weight.shape[1])
            output = torch.cat([linear(rows, chunk.float()) for chunk in chunks], dim=1)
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

    `read_indices` selects from the flattened batch and position dimensions. The logits then have
    shape (1, len(read_indices), vocabulary).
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
