"""Device selection, device memory and CPU-specific performance settings."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import psutil
import torch
from numpy.typing import NDArray
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

# Older versions of torch have no `get_capabilities`.
CPU: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
CPU_HAS_BFLOAT16 = bool(CPU.get("avx512_bf16") or CPU.get("amx_bf16"))


def resolve_device(requested: str) -> str:
    """Return `requested`, unless it is CUDA on a machine without it: then a Mac's GPU or the CPU.

    lm-eval requests CUDA by default on every machine.
    """
    if requested.startswith("cuda") and not torch.cuda.is_available():
        return "mps" if torch.backends.mps.is_available() else "cpu"
    return requested


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether a GPU raised `error` for lack of memory. MPS has no exception class for it."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def measure_free_memory(device: torch.device) -> int:
    """Return the number of bytes that torch can still allocate on `device`."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    reusable_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + reusable_bytes


def copy_to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy `array` to `device`. On CUDA the copy does not wait for queued kernels."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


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


class OneDnnLinear(TorchFunctionMode):
    """Computes float32 linear layers on few rows with oneDNN instead of MKL, without gradients."""

    _MAX_ROW_COUNT = 64

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            func is linear
            and type(args[1]) in (torch.Tensor, torch.nn.Parameter)
            and not torch.is_autocast_enabled("cpu")
            and args[0].dtype == args[1].dtype == torch.float32
            and 0 < args[0].shape[:-1].numel() <= self._MAX_ROW_COUNT
        ):
            return linear(args[0].to_mkldnn(), *args[1:], **kwargs or {}).to_dense()
        return func(*args, **kwargs or {})


def select_decoding_mode(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that speeds up decoding on an AMD CPU, where MKL is slow for few rows."""
    is_amd_cpu = device.type == "cpu" and "AMD" in str(CPU.get("cpu_name"))
    return OneDnnLinear() if is_amd_cpu and torch.backends.mkldnn.is_available() else nullcontext()


@cache
def raise_malloc_threshold() -> None:
    """Make glibc reuse freed tensor memory instead of returning it to the operating system.

    glibc raises its mmap threshold to the size of the largest block freed so far, up to 32 MiB.
    Below that threshold, each layer's activations would be paged in again.
    """
    torch.empty(30 << 20, dtype=torch.uint8, device="cpu")
