"""Device selection and CPU-specific performance settings."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

# Older versions of torch have no `get_capabilities`.
CPU: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
CPU_HAS_BFLOAT16 = bool(CPU.get("avx512_bf16") or CPU.get("amx_bf16"))


def resolve_device(requested: str) -> str:
    """Return the device to load a model on.

    lm-eval requests CUDA by default, also on a machine that has no GPU.

    Args:
        requested: A torch device name, such as `cuda:0`.

    Returns:
        `cpu` if `requested` is a CUDA device and CUDA is unavailable, otherwise `requested`.
    """
    return "cpu" if requested.startswith("cuda") and not torch.cuda.is_available() else requested


def get_default_batch_tokens(device: torch.device) -> int:
    """Return the number of tokens per forward pass that is efficient on `device`.

    A CPU is fastest when the activations fit in its cache, and a GPU with few, large kernels.
    """
    return 1024 if device.type == "cpu" else 8192


class Float32Products(TorchFunctionMode):
    """Computes bfloat16 matrix products in float32 and rounds the result to bfloat16.

    torch's bfloat16 kernels also accumulate in float32, so the arithmetic is the same.
    """

    _PRODUCTS = (linear, torch.addmm, scaled_dot_product_attention)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self._PRODUCTS or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs or {})
        upcast_arguments = (
            argument.float() if getattr(argument, "dtype", None) == torch.bfloat16 else argument
            for argument in args
        )
        return func(*upcast_arguments, **kwargs or {}).bfloat16()


def select_matmul_mode(model: Any) -> AbstractContextManager[Any]:
    """Return a context that avoids bfloat16 emulation for `model`, where its device emulates.

    An x86 CPU without bfloat16 instructions multiplies float32 matrices nine times as fast.
    """
    is_emulated = model.device.type == "cpu" and CPU.get("avx2") and not CPU_HAS_BFLOAT16
    return Float32Products() if is_emulated and model.dtype == torch.bfloat16 else nullcontext()


@cache
def raise_malloc_threshold() -> None:
    """Make glibc reuse freed tensor memory instead of returning it to the operating system.

    glibc raises its mmap threshold to the size of the largest block freed so far, up to 32 MiB.
    Below that threshold, each layer's activations would be paged in again.
    """
    torch.empty(30 << 20, dtype=torch.uint8, device="cpu")
