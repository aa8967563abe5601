"""The options and the error handling of checkpoint loading. This module does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

from safetensors import SafetensorError

from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.errors import AfriSentiError

_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")
_LOAD_ERRORS = (OSError, EOFError, ValueError, KeyError, RuntimeError, BadZipFile, SafetensorError)
_MAX_CAUSE_LENGTH = 300


@dataclass(frozen=True)
class LoadingOptions:
    """How to load an encoder. The fields are the `--model_args` in docs/classifiers.md."""

    labels: str | list[str] = ""
    peft: str = ""
    language_adapter: str = ""
    revision: str = "main"
    dtype: str = "auto"
    device: str = "cuda"
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in _DTYPES:
            raise AfriSentiError(f"dtype must be one of {', '.join(_DTYPES)}, got {self.dtype!r}.")

    def get_hub_options(self, repository: Repository) -> dict[str, Any]:
        return {"revision": repository.revision, "trust_remote_code": self.trust_remote_code}


@contextmanager
def translate_load_errors(name: object) -> Iterator[None]:
    """Convert a library's error for the missing or corrupt checkpoint `name` to one line."""
    try:
        yield
    except _LOAD_ERRORS as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise AfriSentiError(f"Cannot load {name}: {cause}") from None
