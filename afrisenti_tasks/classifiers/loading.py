"""The options and the error handling of checkpoint loading. This module does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from safetensors import SafetensorError

from afrisenti_tasks.errors import AfriSentiError

_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")
_MAX_CAUSE_LENGTH = 300


@dataclass(frozen=True)
class LoadingOptions:
    """How to load an encoder. Each field name is also a `--model_args` key.

    Attributes:
        labels: The label of each output, for a checkpoint whose output names are not sentiments.
        peft: The directory or Hub name of an adapter to apply to the checkpoint.
        revision: The Hub revision of the adapter if there is one, and otherwise of the checkpoint.
        dtype: The name of a torch floating-point type, or `auto` for the stored type.
        device: The torch device. A CUDA device falls back to the CPU if CUDA is unavailable.
        trust_remote_code: Whether transformers may run the checkpoint's Python code.
    """

    labels: str | list[str] = ""
    peft: str = ""
    revision: str = "main"
    dtype: str = "auto"
    device: str = "cuda"
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in _DTYPES:
            raise AfriSentiError(f"dtype must be one of {', '.join(_DTYPES)}, got {self.dtype!r}.")


@contextmanager
def translate_load_errors(name: object) -> Iterator[None]:
    """Convert a library's error for the missing or corrupt checkpoint `name` to one line."""
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise AfriSentiError(f"Cannot load {name}: {cause}") from None
