"""Training of a language adapter with the masked-LM objective, on unlabelled text."""

import zlib
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from numpy.typing import NDArray
from transformers import AutoModelForMaskedLM, DataCollatorForLanguageModeling, set_seed

from afrisenti_tasks.classifiers.language_adapter import compute_encoder_digest
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.pretrained import (
    get_max_input_length,
    load_model,
    load_tokenizer,
    validate_full_model,
)
from afrisenti_tasks.classifiers.recipe_file import write_recipe_file
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.adapters import attach_adapter
from afrisenti_tasks.training.config import AdaptationConfig
from afrisenti_tasks.training.parameters import collect_token_ids
from afrisenti_tasks.training.staging import is_main_process
from afrisenti_tasks.training.trainer import FLOAT32_OPTIONS, run_trainer, save_model
from afrisenti_tasks.utils.paths import resolve_model_name

_IGNORE_INDEX = -100  # the label of a token that is not masked
_TOKENIZATION_CHUNK_SIZE = 1000  # lines. The tokenizer's output takes over 100 bytes per token.


def train_language_adapter(
    config: AdaptationConfig, texts: list[str], adapter_directory: Path, checkpoint_directory: Path
) -> tuple[int, float]:
    """Save the adapter, and return the number of tokens per epoch and the last epoch's loss."""
    set_seed(config.seed)
    model, tokenizer = _load_masked_lm(config.base_model)
    max_length = min(config.encoder.max_length, get_max_input_length(model, tokenizer))
    sequences = split_texts(texts, tokenizer, max_length)
    indices = np.random.default_rng(config.seed).permutation(len(sequences))[: config.limit]
    sequences = [sequences[index] for index in indices]
    encoder_digest = compute_encoder_digest(model)
    # Predict only the tokens in `texts`: a full-vocabulary head costs more than all the layers.
    token_ids = collect_token_ids(sequence.tolist() for sequence in sequences)
    head = model.get_output_embeddings()
    for name, parameter in list(head.named_parameters()):
        setattr(head, name, torch.nn.Parameter(parameter.detach()[token_ids]))

    def compute_loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any) -> Any:
        mask = labels != _IGNORE_INDEX
        targets = torch.searchsorted(token_ids.to(labels.device), labels[mask])
        loss = torch.nn.functional.cross_entropy(outputs.logits[mask], targets, reduction="sum")
        return loss / num_items_in_batch.clamp(min=1)  # the masked tokens of all processes

    peft_model = attach_adapter(model, config.encoder.frozen_layers)
    trainer = run_trainer(
        checkpoint_directory,
        config.encoder,
        config.seed,
        model=peft_model,
        train_dataset=[{"input_ids": sequence} for sequence in sequences],
        data_collator=partial(_mask_batch, DataCollatorForLanguageModeling(tokenizer), config.seed),
        compute_loss_func=compute_loss,
    )
    token_count = sum(map(len, sequences))
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    if is_main_process():
        save_model(peft_model, adapter_directory)
        results = {"encoder_digest": encoder_digest, "tokens": token_count, "losses": losses}
        write_recipe_file(adapter_directory, asdict(config), **results)
    trainer.accelerator.wait_for_everyone()  # with `--adapt-to`, every process loads the adapter
    return token_count, losses[-1]


def split_texts(texts: list[str], tokenizer: Any, max_length: int) -> list[NDArray[np.int64]]:
    """Return all tokens of `texts`, in sequences of at most `max_length` with special tokens."""
    # Not `return_overflowing_tokens`, with which a tokenizer written in Python still truncates.
    start_id, *end_ids = tokenizer("")["input_ids"]
    return [
        np.array([start_id, *piece, *end_ids], np.int64)
        for chunk in chunked(texts, _TOKENIZATION_CHUNK_SIZE)
        for token_ids in tokenizer(chunk, add_special_tokens=False, verbose=False)["input_ids"]
        for piece in chunked(token_ids, max_length - 1 - len(end_ids))
    ]


def _mask_batch(collator: Any, seed: int, rows: list[dict[str, Any]]) -> Any:
    """Seed the masks by the batch, which the Trainer loads before it saves the previous step."""
    token_bytes = np.concatenate([row["input_ids"] for row in rows]).tobytes()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(zlib.crc32(token_bytes, seed))
        return collator(rows)


def _load_masked_lm(name: str) -> tuple[Any, Any]:
    repository = Repository(resolve_model_name(name))
    with translate_load_errors(name):
        validate_full_model(repository)
        model, missing_weights = load_model(AutoModelForMaskedLM, repository, FLOAT32_OPTIONS)
        tokenizer = load_tokenizer(repository, FLOAT32_OPTIONS)
    if missing_weights or len(model.get_output_embeddings().weight) != model.config.vocab_size:
        raise AfriSentiError(
            "A language adapter requires a --model with a masked-LM head, such as "
            f"FacebookAI/xlm-roberta-base, got {name}."
        )
    return model, tokenizer
