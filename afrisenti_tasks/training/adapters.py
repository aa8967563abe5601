"""New LoRA adapters, for a task or for a language."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save_file

from afrisenti_tasks.training.parameters import get_trainable_layers

_RANK, _ALPHA = 16, 32
_WEIGHTS_FILE = "adapter_model.safetensors"


def attach_adapter(
    model: Any, frozen_layers: int, head_weights: Iterable[str] | None = None
) -> Any:
    """Return a PEFT model with a new LoRA adapter on the linear modules of the trainable layers.

    For a classifier, `head_weights` names the newly initialized weights. Their modules are trained
    fully and saved with the adapter. Dropout is disabled, since it delays learning on small data.
    """
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    target_names = [
        name
        for layer_name, layer in get_trainable_layers(model, frozen_layers).items()
        for name, module in layer.named_modules(prefix=layer_name)
        if isinstance(module, torch.nn.Linear)
    ]
    # PEFT finds the output layer by itself, but would neither train nor save a new pooler.
    head_modules = {re.sub(r"(\.dense|\.out_proj)?\.\w+$", "", name) for name in head_weights or ()}
    config = peft.LoraConfig(
        task_type=None if head_weights is None else "SEQ_CLS",
        r=_RANK,
        lora_alpha=_ALPHA,
        target_modules="|".join(map(re.escape, target_names)),
        modules_to_save=sorted(head_modules) or None,
    )
    return peft.get_peft_model(model, config)


def concatenate_saved_adapter(directory: Path, language_directory: Path) -> None:
    """Concatenate the adapter in `language_directory` to the task adapter in `directory`.

    The result is a single adapter of twice the rank, which applies to the original base model.
    """
    path = directory / _WEIGHTS_FILE
    weights = load_file(path)
    for name, weight in load_file(language_directory / _WEIGHTS_FILE).items():
        weights[name] = torch.cat([weights[name], weight], dim=0 if ".lora_A." in name else 1)
    save_file(weights, path, {"format": "pt"})
    config: Any = peft.LoraConfig.from_pretrained(str(directory))
    config.r, config.lora_alpha = 2 * _RANK, 2 * _ALPHA
    config.save_pretrained(directory)
