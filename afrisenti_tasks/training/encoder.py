"""Fine-tuning of an encoder, either fully or through a LoRA adapter."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, DataCollatorWithPadding, set_seed

from afrisenti_tasks.benchmark.documents import LABELS, Document
from afrisenti_tasks.benchmark.metrics import score_weighted_f1
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.pretrained import (
    get_max_input_length,
    load_model,
    load_tokenizer,
    validate_full_model,
)
from afrisenti_tasks.training import adapters
from afrisenti_tasks.training.config import EncoderConfig, TrainingConfig
from afrisenti_tasks.training.dataset import TrainingDataset, load_unlabelled_texts
from afrisenti_tasks.training.parameters import (
    collect_token_ids,
    freeze_lower_layers,
    restrict_embedding_rows,
)
from afrisenti_tasks.training.staging import StagingDirectory, is_main_process
from afrisenti_tasks.training.trainer import run_trainer
from afrisenti_tasks.utils.paths import resolve_model_name


def train_encoder(
    config: TrainingConfig,
    encoder_config: EncoderConfig,
    dataset: TrainingDataset,
    staging: StagingDirectory,
) -> dict[str, float]:
    """Fine-tune an encoder, and save the epoch with the highest dev score.

    Args:
        config: The method and the seed.
        encoder_config: The value of `config.encoder`.
        dataset: The train and dev documents.
        staging: The directories for checkpoints and for the saved model.

    Returns:
        The dev weighted F1 of each epoch, by names such as `epoch 1`.
    """
    texts = load_unlabelled_texts(encoder_config.adapt_to) if encoder_config.adapt_to else None
    encoder_config = replace(encoder_config, model=resolve_model_name(encoder_config.model))
    frozen_layers = encoder_config.frozen_layers
    set_seed(config.seed)
    model, tokenizer, head_weights = _load_pretrained_encoder(encoder_config)
    language_weights = None
    if texts:
        language_weights = adapters.train_language_adapter(
            texts, tokenizer, encoder_config, config.seed, staging.language_checkpoints
        )
        model = adapters.merge_language_adapter(model, language_weights, frozen_layers)
    if config.method == "lora":
        model = adapters.attach_adapter(model, frozen_layers, head_weights)
    elif frozen_layers:
        freeze_lower_layers(model, frozen_layers)

    train_rows = _tokenize_documents(dataset.train, tokenizer)
    dev_rows = _tokenize_documents(dataset.dev, tokenizer)
    sequences = (row["input_ids"] for row in train_rows + dev_rows)
    token_ids = collect_token_ids(sequences, tokenizer.pad_token_id)
    # An encoder-decoder shares its embedding between several modules.
    can_restrict = config.method == "full" and not model.config.is_encoder_decoder
    embedding = model.get_input_embeddings()
    with restrict_embedding_rows(embedding, token_ids) if can_restrict else nullcontext():
        trainer = run_trainer(
            staging.task_checkpoints,
            encoder_config,
            config.seed,
            model=model,
            train_dataset=train_rows,
            eval_dataset=dev_rows,
            data_collator=DataCollatorWithPadding(tokenizer),
            preprocess_logits_for_metrics=_select_label_indices,
            compute_metrics=_compute_dev_metrics,
        )
    if is_main_process():
        model.save_pretrained(staging.model)  # `Trainer.save_model` would add a pickle file
        tokenizer.save_pretrained(staging.model)
        (staging.model / "README.md").unlink(missing_ok=True)  # PEFT's empty model card
        if language_weights and config.method == "lora":
            adapters.concatenate_saved_adapter(staging.model, language_weights)
    evaluations = (entry for entry in trainer.state.log_history if "eval_weighted_f1" in entry)
    return {f"epoch {entry['epoch']:.0f}": entry["eval_weighted_f1"] for entry in evaluations}


def _load_pretrained_encoder(config: EncoderConfig) -> tuple[Any, Any, set[str]]:
    """Return the model, its tokenizer and the names of the newly initialized weights."""
    with translate_load_errors(config.model):
        validate_full_model(config.model)
        tokenizer = load_tokenizer(config.model)
        model, head_weights = load_model(
            AutoModelForSequenceClassification,
            config.model,
            dtype=torch.float32,
            id2label=dict(enumerate(LABELS)),
            label2id={label: index for index, label in enumerate(LABELS)},
            problem_type="single_label_classification",
            pad_token_id=tokenizer.pad_token_id,
            ignore_mismatched_sizes=True,  # replaces a head that has another number of outputs
        )
    # Otherwise checkpoints keep legacy weight names, which the Trainer fails to load again.
    model._weight_conversions = []
    # The tokenizer saves this length, so scoring truncates tweets as training did.
    tokenizer.model_max_length = min(config.max_length, get_max_input_length(model, tokenizer))
    return model, tokenizer, head_weights


def _tokenize_documents(documents: list[Document], tokenizer: Any) -> list[dict[str, Any]]:
    tweets = [document["tweet"] for document in documents]
    sequences = tokenizer(tweets, truncation=True)["input_ids"]
    return [
        {"input_ids": sequence, "labels": LABELS.index(document["label"])}
        for sequence, document in zip(sequences, documents, strict=True)
    ]


def _select_label_indices(outputs: Any, _labels: torch.Tensor) -> Any:
    return (outputs[0] if isinstance(outputs, tuple) else outputs).argmax(dim=-1)


def _compute_dev_metrics(evaluation: Any) -> dict[str, float]:
    index_pairs = zip(evaluation.label_ids, evaluation.predictions, strict=True)
    outcomes = ((LABELS[gold], LABELS[prediction]) for gold, prediction in index_pairs)
    return {"weighted_f1": score_weighted_f1(outcomes)}
