"""The identity of the model behind a backend, for cache keys.

Reason: lm-eval's `--use_cache` keys do not include the model, and `LM` does not identify it.
Remove when: `CachingLM` includes the model in its keys.
"""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from afrisenti_tasks.benchmark.options import OPTION_PREFIX
from afrisenti_tasks.utils.credentials import remove_credentials
from afrisenti_tasks.utils.identity import RUNTIME_ARGUMENTS, compute_files_fingerprint
from afrisenti_tasks.utils.paths import expand_user_path

NAME_ARGUMENTS = ("pretrained", "model", "model_path", "path")
PATH_ARGUMENTS = (*NAME_ARGUMENTS, "peft", "delta", "lora_local_path", "tokenizer")
# A backend that was constructed in Python is described by its attributes only.
_DESCRIPTIVE_ATTRIBUTES = (
    *PATH_ARGUMENTS, "base_url", "revision", "add_bos_token", "think_end_token", "top_logprobs",
    "softmax_dtype", "mixed_precision_dtype",
)  # fmt: skip


def compute_model_identity(backend: Any, model_arguments: Mapping[str, Any]) -> str | None:
    """Return a digest that differs between models, or `None` if the model is unknown.

    Args:
        backend: The `LM`. Its `get_cache_identity` method, if it has one, provides the result.
        model_arguments: The value of `--model_args`.
    """
    if hasattr(backend, "get_cache_identity"):
        identity: str | None = backend.get_cache_identity()
        return identity
    attributes = {name: vars(backend).get(name) for name in _DESCRIPTIVE_ATTRIBUTES}
    attributes["lora_local_path"] = getattr(
        getattr(backend, "lora_request", None), "lora_path", None
    )
    settings = {
        name: value
        for source in (attributes, getattr(backend, "model_args", {}), model_arguments)
        for name, value in remove_credentials(source).items()
        if isinstance(value, str | int | float | dict | list)
        and name not in RUNTIME_ARGUMENTS
        and not name.startswith(OPTION_PREFIX)
    }
    model = getattr(backend, "model", None)
    weights_checksum = _compute_weights_checksum(model)
    if not weights_checksum and not any(map(settings.get, NAME_ARGUMENTS)):
        return None
    names = [expand_user_path(str(settings[key])) for key in PATH_ARGUMENTS if settings.get(key)]
    config = getattr(model, "config", None) or getattr(backend, "_config", None)
    return compute_files_fingerprint(
        filter(os.path.exists, names),
        type(backend).__qualname__,
        sorted(settings.items()),
        weights_checksum,
        getattr(config, "_commit_hash", None),
        getattr(model, "generation_config", None),
        getattr(vars(backend).get("tokenizer"), "name_or_path", None),
    )


def _compute_weights_checksum(model: Any) -> str | None:
    """Hash the row sums of the parameters, which detects a model that was trained in memory."""
    if not hasattr(model, "named_parameters"):
        return None
    import torch

    digest = hashlib.sha256()
    for name, parameter in model.named_parameters():
        digest.update(f"{name} {parameter.dtype}".encode())
        # Offloaded, sharded and quantized weights are identified by their files instead.
        if type(parameter) is torch.nn.Parameter and not parameter.is_meta:
            digest.update(parameter.detach().float().sum(dim=-1).cpu().numpy().tobytes())
    for module in model.modules():
        if hasattr(module, "merged_adapters"):  # a PEFT layer, whose adapters can be switched
            digest.update(repr([module.active_adapters, module.disable_adapters]).encode())
    return digest.hexdigest()
