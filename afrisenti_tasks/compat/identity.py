"""The identity of the model behind a backend.

Reason: `LM` does not identify its model, and lm-eval's results and cache keys name it by path only.
Remove when: `LM` provides a fingerprint of its weights.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from afrisenti_tasks.benchmark.identity import ModelIdentity, select_model_arguments
from afrisenti_tasks.benchmark.signature import compute_digest
from afrisenti_tasks.utils.fingerprints import (
    WEIGHT_SUFFIXES,
    compute_files_fingerprint,
    list_model_files,
)
from afrisenti_tasks.utils.paths import expand_user_path

NAME_ARGUMENTS = ("pretrained", "model", "model_path", "path")
_PATH_ARGUMENTS = (*NAME_ARGUMENTS, "peft", "delta", "lora_local_path", "tokenizer")
# A backend that was constructed in Python is described by its attributes only.
_DESCRIPTIVE_ATTRIBUTES = (
    *_PATH_ARGUMENTS, "base_url", "revision", "add_bos_token", "think_end_token", "top_logprobs",
    "softmax_dtype", "mixed_precision_dtype",
)  # fmt: skip


def identify_model(backend: Any, model_arguments: Mapping[str, Any]) -> ModelIdentity:
    """Return the identity of `backend`, which was constructed with `model_arguments`.

    A backend can have a `get_fingerprint` method, which covers its `fingerprinted_arguments`.
    """
    from afrisenti_tasks.compat.api import identify_served_model  # avoids a circular import

    attributes = {name: vars(backend).get(name) for name in _DESCRIPTIVE_ATTRIBUTES}
    adapter_request = getattr(backend, "lora_request", None)
    attributes["lora_local_path"] = getattr(adapter_request, "lora_path", None)
    settings = select_model_arguments(
        {
            name: value
            for source in (attributes, getattr(backend, "model_args", {}), model_arguments)
            for name, value in source.items()
            if isinstance(value, str | int | float | dict | list)
        }
    )
    paths: dict[str, Any] = dict.fromkeys(getattr(backend, "fingerprinted_arguments", ()))
    if hasattr(backend, "get_fingerprint"):
        evidence = backend.get_fingerprint()
    elif not (evidence := identify_served_model(backend, model_arguments)):
        names = _PATH_ARGUMENTS if settings.keys() & NAME_ARGUMENTS else settings
        paths = {name: expand_user_path(settings[name]) for name in names if settings.get(name)}
        paths = {name: path for name, path in paths.items() if list_model_files(path)}
        evidence = _describe_local_model(backend, paths)
    class_name = type(backend).__name__
    if not evidence:
        return ModelIdentity(class_name, settings)
    other_settings = {name: value for name, value in settings.items() if name not in paths}
    arguments = {name: other_settings[name] for name in other_settings if name in model_arguments}
    return ModelIdentity(class_name, arguments, compute_digest([evidence, other_settings]))


def is_known_model(identity: ModelIdentity) -> bool:
    """Return whether `identity` distinguishes its model from others, as a cache key must."""
    return bool(identity.fingerprint or identity.arguments.keys() & NAME_ARGUMENTS)


def _describe_local_model(backend: Any, paths: Mapping[str, Any]) -> list[Any] | None:
    model = getattr(backend, "model", None)
    checksum, is_complete = _compute_weights_checksum(model)
    config = getattr(model, "config", None) or getattr(backend, "_config", None)
    commit = getattr(config, "_commit_hash", None)
    if not (checksum or commit or paths):
        return None
    files = compute_files_fingerprint(paths.values(), WEIGHT_SUFFIXES if is_complete else ())
    tokenizer = vars(backend).get("tokenizer")
    tokenizer_name = None if paths else getattr(tokenizer, "name_or_path", None)
    return [checksum, commit, list(paths), files, tokenizer_name, read_generation_config(backend)]


def read_generation_config(backend: Any) -> dict[str, Any]:
    """Return the settings in which the model's `generation_config` differs from the defaults."""
    config = getattr(getattr(backend, "model", None), "generation_config", None)
    settings = config.to_diff_dict() if config else {}
    return {name: settings[name] for name in sorted(settings) if name != "transformers_version"}


def _compute_weights_checksum(model: Any) -> tuple[str | None, bool]:
    """Hash the parameters in memory, and return whether that covered all of them.

    Each row is summed as integers, which gives the same result on every device.
    """
    if not hasattr(model, "named_parameters"):
        return None, False
    import torch

    integer_types = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    digest, is_complete = hashlib.sha256(), True
    for name, parameter in model.named_parameters():
        digest.update(f"{name} {parameter.dtype}".encode())
        # Offloaded, sharded and quantized weights are identified by their files instead.
        if type(parameter) is torch.nn.Parameter and not parameter.is_meta:
            bits = parameter.detach().view(integer_types[parameter.element_size()])
            digest.update(bits.sum(dim=-1, dtype=bits.dtype).cpu().numpy().tobytes())
        else:
            is_complete = False
    for module in model.modules():
        if hasattr(module, "merged_adapters"):  # a PEFT layer, whose adapters can be switched
            digest.update(repr([module.active_adapters, module.disable_adapters]).encode())
    return digest.hexdigest(), is_complete
