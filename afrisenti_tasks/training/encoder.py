"""Fine-tuning of an encoder, either fully or through a LoRA adapter."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, DataCollatorWithPadding, set_seed

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.classifiers.language_adapter import LanguageAdapter
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.pretrained import (
    get_max_input_length,
    load_model,
    load_tokenizer,
    validate_full_model,
)
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.training import adapters
from afrisenti_tasks.training.adapter_stack import (
    ADAPTER_INDEX_KEY,
    accept_adapter_indices,
    stack_language_adapters,
)
from afrisenti_tasks.training.config import (
    LORA_LEARNING_RATE,
    AdaptationConfig,
    EncoderConfig,
    TrainingConfig,
)
from afrisenti_tasks.training.dataset import TrainingDataset, load_unlabelled_texts
from afrisenti_tasks.training.masked_lm import train_language_adapter
from afrisenti_tasks.training.parameters import (
    collect_token_ids,
    freeze_lower_layers,
    restrict_embedding_rows,
)
from afrisenti_tasks.training.selection import score_logits
from afrisenti_tasks.training.staging import is_main_process
from afrisenti_tasks.training.trainer import FLOAT32_OPTIONS, run_trainer, save_model
from afrisenti_tasks.utils.paths import resolve_model_name


def train_encoder(
    config: TrainingConfig,
    encoder_config: EncoderConfig,
    dataset: TrainingDataset,
    model_directory: Path,
    checkpoint_directory: Path,
) -> dict[str, float]:
    """Save the epoch with the highest dev weighted F1, and return the score of each epoch."""
    encoder_config = replace(encoder_config, model=resolve_model_name(encoder_config.model))
    frozen_layers, pattern = encoder_config.frozen_layers, encoder_config.language_adapter
    languages = sorted({document["language"] for document in dataset.train + dataset.dev})
    language_adapters = [LanguageAdapter.from_pattern(pattern, c) for c in languages if pattern]
    merged_directory = checkpoint_directory / "language-adapter"
    if source := encoder_config.adapt_to:
        settings = replace(encoder_config, learning_rate=LORA_LEARNING_RATE)
        adaptation = AdaptationConfig(source, settings, seed=config.seed)
        texts = load_unlabelled_texts(source)
        train_language_adapter(
            adaptation, texts, merged_directory, checkpoint_directory / "language"
        )
    set_seed(config.seed)
    model, tokenizer, head_weights = _load_pretrained_encoder(encoder_config, dataset.labels)
    if source:
        adapter = LanguageAdapter.from_directory(merged_directory)
        model = adapter.apply_to_model(model).merge_and_unload().requires_grad_()
    stack_language_adapters(model, language_adapters)
    if config.method == "lora":
        model = adapters.attach_adapter(model, frozen_layers, head_weights)
    elif frozen_layers:
        freeze_lower_layers(model, frozen_layers)

    train_rows = _tokenize_documents(dataset.train, dataset.labels, tokenizer)
    dev_rows = _tokenize_documents(dataset.dev, dataset.labels, tokenizer)
    if language_adapters:
        accept_adapter_indices(model)
        for row, document in zip(train_rows + dev_rows, dataset.train + dataset.dev, strict=True):
            row[ADAPTER_INDEX_KEY] = languages.index(document["language"])
    sequences = (row["input_ids"] for row in train_rows + dev_rows)
    token_ids = collect_token_ids(sequences, tokenizer.pad_token_id)
    # An encoder-decoder shares its embedding between several modules.
    can_restrict = config.method == "full" and not model.config.is_encoder_decoder
    embedding = model.get_input_embeddings()
    with restrict_embedding_rows(embedding, token_ids) if can_restrict else nullcontext():
        trainer = run_trainer(
            checkpoint_directory / "task",
            encoder_config,
            config.seed,
            model=model,
            train_dataset=train_rows,
            eval_dataset=dev_rows,
            data_collator=DataCollatorWithPadding(tokenizer),
            preprocess_logits_for_metrics=_select_logits,
            compute_metrics=partial(_compute_dev_metrics, dataset.labels),
        )
    if is_main_process():
        save_model(model, model_directory)
        tokenizer.save_pretrained(model_directory)
        if source and config.method == "lora":
            adapters.concatenate_saved_adapter(model_directory, merged_directory)
    evaluations = (entry for entry in trainer.state.log_history if "eval_weighted_f1" in entry)
    return {f"epoch {entry['epoch']:.0f}": entry["eval_weighted_f1"] for entry in evaluations}


def _load_pretrained_encoder(
    config: EncoderConfig, labels: Sequence[str]
) -> tuple[Any, Any, set[str]]:
    """Return the model, its tokenizer and the names of the newly initialized weights."""
    repository = Repository(config.model)
    with translate_load_errors(config.model):
        validate_full_model(repository)
        tokenizer = load_tokenizer(repository, FLOAT32_OPTIONS)
        model, head_weights = load_model(
            AutoModelForSequenceClassification,
            repository,
            FLOAT32_OPTIONS,
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
            problem_type="single_label_classification",
            pad_token_id=tokenizer.pad_token_id,
            ignore_mismatched_sizes=True,  # replaces a head that has another number of outputs
        )
    # Otherwise checkpoints keep legacy weight names, which the Trainer fails to load again.
    model._weight_conversions = []
    # The tokenizer saves this length, so scoring truncates tweets as training did.
    tokenizer.model_max_length = min(config.max_length, get_max_input_length(model, tokenizer))
    return model, tokenizer, head_weights


def _tokenize_documents(
    documents: list[Document], labels: Sequence[str], tokenizer: Any
) -> list[dict[str, Any]]:
    tweets = [document["tweet"] for document in documents]
    sequences = tokenizer(tweets, truncation=True)["input_ids"]
    return [
        {"input_ids": sequence, "labels": labels.index(document["label"])}
        for sequence, document in zip(sequences, documents, strict=True)
    ]


def _select_logits(outputs: Any, _labels: torch.Tensor) -> Any:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _compute_dev_metrics(labels: Sequence[str], evaluation: Any) -> dict[str, float]:
    gold_labels = (labels[index] for index in evaluation.label_ids)
    return {"weighted_f1": score_logits(evaluation.predictions, gold_labels, labels)}
