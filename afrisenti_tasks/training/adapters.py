"""LoRA adapters: a task adapter, and an optional language adapter trained on unlabelled text."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForMaskedLM, DataCollatorForLanguageModeling

from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.pretrained import load_model
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import LORA_LEARNING_RATE, EncoderConfig
from afrisenti_tasks.training.parameters import collect_token_ids, get_trainable_layers
from afrisenti_tasks.training.trainer import FLOAT32_OPTIONS, run_trainer

AdapterWeights = dict[str, torch.Tensor]

_RANK, _ALPHA = 16, 32
_IGNORE_INDEX = -100  # the label of a token that is not masked


def attach_adapter(
    model: Any, frozen_layers: int, head_weights: Iterable[str] | None = None
) -> Any:
    """Return a PEFT model with a new LoRA adapter on the linear modules of the trainable layers.

    For a classifier, `head_weights` names the newly initialized weights. Their modules are trained
    fully and saved with the adapter.
    """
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


def train_language_adapter(
    texts: list[str], tokenizer: Any, config: EncoderConfig, seed: int, checkpoint_directory: Path
) -> AdapterWeights:
    """Train an adapter with the masked-LM objective at `LORA_LEARNING_RATE`."""
    repository = Repository(config.model)
    with translate_load_errors(config.model):
        model, missing_weights = load_model(AutoModelForMaskedLM, repository, FLOAT32_OPTIONS)
    if missing_weights:
        raise AfriSentiError(
            "--adapt-to requires a --model with a masked-LM head, such as "
            f"FacebookAI/xlm-roberta-base, got {config.model}."
        )
    sequences = tokenizer(texts, truncation=True, return_attention_mask=False)["input_ids"]
    # Predict only the tokens in `texts`: a full-vocabulary head costs more than all the layers.
    token_ids, head = collect_token_ids(sequences), model.get_output_embeddings()
    for name, parameter in list(head.named_parameters()):
        setattr(head, name, torch.nn.Parameter(parameter.detach()[token_ids]))

    def compute_loss(outputs: Any, labels: torch.Tensor, **_: object) -> torch.Tensor:
        mask = labels != _IGNORE_INDEX
        targets = torch.searchsorted(token_ids.to(labels.device), labels[mask])
        loss = torch.nn.functional.cross_entropy(outputs.logits[mask], targets, reduction="sum")
        return loss / mask.sum().clamp(min=1)

    peft_model = attach_adapter(model, config.frozen_layers)
    run_trainer(
        checkpoint_directory,
        replace(config, learning_rate=LORA_LEARNING_RATE),
        seed,
        model=peft_model,
        train_dataset=[{"input_ids": sequence} for sequence in sequences],
        data_collator=DataCollatorForLanguageModeling(tokenizer),
        compute_loss_func=compute_loss,
    )
    weights = peft.get_peft_model_state_dict(peft_model, save_embedding_layers=False)
    return {name: weight.cpu() for name, weight in weights.items()}


def merge_language_adapter(model: Any, weights: AdapterWeights, frozen_layers: int) -> Any:
    """Return `model` with the adapter `weights`, trained with `frozen_layers`, merged into it."""
    peft_model = attach_adapter(model, frozen_layers)
    peft.set_peft_model_state_dict(peft_model, weights)
    return peft_model.merge_and_unload().requires_grad_()


def concatenate_saved_adapter(directory: Path, language_weights: AdapterWeights) -> None:
    """Concatenate `language_weights` to the task adapter saved in `directory`.

    The result is a single adapter of twice the rank, which applies to the original base model.
    """
    path = directory / "adapter_model.safetensors"
    weights = load_file(path)
    for name, weight in language_weights.items():
        weights[name] = torch.cat([weights[name], weight], dim=0 if ".lora_A." in name else 1)
    save_file(weights, path, {"format": "pt"})
    config: Any = peft.LoraConfig.from_pretrained(str(directory))
    config.r, config.lora_alpha = 2 * _RANK, 2 * _ALPHA
    config.save_pretrained(directory)
