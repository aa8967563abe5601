"""Frozen language adapters below a task adapter, selected separately for each row of a batch.

PEFT selects adapters per row only in inference, and would save the frozen ones in every checkpoint.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from afrisenti_tasks.classifiers.language_adapter import LanguageAdapter
from afrisenti_tasks.errors import AfriSentiError

ADAPTER_INDEX_KEY = "adapter_index"  # the model input with each row's index into the adapters
# Not an attribute of the model, whose replicas on several GPUs run in threads.
_adapter_indices: ContextVar[torch.Tensor] = ContextVar(ADAPTER_INDEX_KEY)


def stack_language_adapters(model: Any, adapters: Sequence[LanguageAdapter]) -> None:
    """Make each adapted linear module of `model` add the update of its row's adapter."""
    for index, adapter in enumerate(adapters):
        peft_model = adapter.apply_to_model(model)
        for layer in peft_model.modules():
            if isinstance(layer, LoraLayer):
                _store_factors(layer, index, len(adapters))
        peft_model.unload()


def accept_adapter_indices(model: torch.nn.Module) -> None:
    """Make the outermost module `model` take `ADAPTER_INDEX_KEY` among its inputs."""

    def pop_indices(_: object, arguments: Any, inputs: dict[str, Any]) -> Any:
        _adapter_indices.set(inputs.pop(ADAPTER_INDEX_KEY))
        return arguments, inputs

    model.register_forward_pre_hook(pop_indices, with_kwargs=True)


def _store_factors(layer: Any, index: int, adapter_count: int) -> None:
    module, (name,) = layer.get_base_layer(), layer.active_adapters
    down, up = layer.lora_A[name].weight.T, layer.lora_B[name].weight.T * layer.scaling[name]
    if not hasattr(module, "language_down"):
        for key, factor in {"language_down": down, "language_up": up}.items():
            module.register_buffer(key, torch.zeros(adapter_count, *factor.shape), persistent=False)
        module.register_forward_hook(_add_language_update)
    module.language_down[index], module.language_up[index] = down.detach(), up.detach()


def _add_language_update(module: Any, inputs: Any, output: torch.Tensor) -> Any:
    indices = _adapter_indices.get()
    if inputs[0].ndim != 3 or len(inputs[0]) != len(indices):
        raise AfriSentiError(
            "--language-adapter requires an encoder whose linear layers read one row per text, got "
            f"the shape {tuple(inputs[0].shape)} for {len(indices)} texts. Use --adapt-to."
        )
    return output + inputs[0] @ module.language_down[indices] @ module.language_up[indices]
