"""Training of a probe: logistic regression on the embeddings of a frozen encoder."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.preprocessing import StandardScaler

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.sampling import group_documents
from afrisenti_tasks.classifiers.embeddings import POOLED_LAYER_COUNT, Embeddings, TweetEmbedder
from afrisenti_tasks.classifiers.heads import HeadsFile, LinearHead
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.probe import (
    REFERENCE_KEY,
    ROUTER_KEY,
    TRANSFER_KEY,
    ProbeFile,
    save_probe,
)
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training import linear
from afrisenti_tasks.training.config import ProbeConfig
from afrisenti_tasks.training.dataset import TrainingDataset
from afrisenti_tasks.training.embedding_cache import compute_embeddings
from afrisenti_tasks.training.selection import score_logits, select_best_candidate
from afrisenti_tasks.training.staging import is_main_process
from afrisenti_tasks.utils.paths import resolve_model_name

_MAX_TWEETS = 500_000  # LaBSE's embeddings of this many tweets take 6 GB
# Fully balanced labels lower the weighted F1 of a language's head on dev.
_LANGUAGE_BALANCING_EXPONENT = 0.5
_TRANSFER_C_VALUE = 0.3  # fixed, because the language to transfer to has no dev labels
_TRANSFER_WEIGHT = 0.25  # in each language's head, selected on dev in an ensemble with n-grams

_EmbeddingsByTweet = Mapping[str, Embeddings]


def train_probe(
    config: ProbeConfig,
    dataset: TrainingDataset,
    refit: bool,
    model_directory: Path,
    checkpoint_directory: Path,
) -> dict[str, float]:
    """Save the heads of the best value of C, and return the pooled dev weighted F1 of each."""
    documents = dataset.merge_splits()
    if len(documents) > _MAX_TWEETS:
        raise AfriSentiError(
            f"--method probe supports at most {_MAX_TWEETS:,} train and dev tweets, got "
            f"{len(documents):,}. Pass --limit."
        )
    encoder = Repository(resolve_model_name(config.model))
    embedder = TweetEmbedder(encoder, config.max_length, LoadingOptions())
    fingerprint = encoder.compute_fingerprint()
    tweets = (document["tweet"] for document in documents + dataset.dev)
    embeddings = compute_embeddings(tweets, embedder, fingerprint, checkpoint_directory / "task")

    labels, gold_labels = dataset.labels, [document["label"] for document in dataset.dev]
    candidates = _fit_candidates(dataset.train, labels, embeddings, linear.C_VALUES)
    scores = {}
    for name, heads in candidates.items():
        logits = [heads[d["language"]].compute_logits(embeddings[d["tweet"]]) for d in dataset.dev]
        scores[name] = score_logits(np.array(logits), gold_labels, labels)
    best_name = select_best_candidate(scores)
    if refit:
        candidates = _fit_candidates(documents, labels, embeddings, [best_name])
    heads = candidates[best_name] | {ROUTER_KEY: _fit_router(dataset.train, embeddings)}
    revision = encoder.revision if encoder.is_local else fingerprint
    languages = sorted(dataset.dev_by_language)
    if is_main_process():
        save_probe(
            model_directory,
            ProbeFile(encoder.name, revision, config.max_length, languages),
            HeadsFile(labels, heads, {REFERENCE_KEY: embedder.reference_embedding}),
        )
    return scores


def _fit_candidates(
    documents: list[Document],
    labels: Sequence[str],
    embeddings: _EmbeddingsByTweet,
    candidate_names: Iterable[str],
) -> linear.Candidates:
    transfer_head = _fit_transfer_head(documents, labels, embeddings)
    fit_features = partial(_fit_features, embeddings)
    scalers, candidates = linear.fit_language_heads(
        documents, labels, fit_features, _LANGUAGE_BALANCING_EXPONENT, candidate_names
    )
    for heads in candidates.values():
        for language, head in heads.items():
            raw_head = _merge_scaler(scalers[language], head)
            heads[language] = _interpolate_heads(raw_head, transfer_head)
        heads[TRANSFER_KEY] = transfer_head
    return candidates


def _interpolate_heads(language_head: LinearHead, transfer_head: LinearHead) -> LinearHead:
    pairs = zip(language_head, transfer_head, strict=True)
    return LinearHead(*(a + _TRANSFER_WEIGHT * (b - a) for a, b in pairs))


def _fit_transfer_head(
    documents: list[Document], labels: Sequence[str], embeddings: _EmbeddingsByTweet
) -> LinearHead:
    """Fit one head for all languages on the last layer, which differs least between languages."""
    width = len(embeddings[documents[0]["tweet"]])
    start = width - width // POOLED_LAYER_COUNT
    splits = group_documents("language", documents).values()
    documents = [document for split in splits for document in split]
    # Balancing within each language keeps the head from inferring a label from the language.
    weights = np.concatenate(
        [linear.compute_balancing_weights([d["label"] for d in split]) for split in splits]
    )
    scaler, features = _fit_features(embeddings, documents, start)
    (head,) = linear.fit_label_heads(features, documents, labels, weights, [_TRANSFER_C_VALUE])
    weight, bias = _merge_scaler(scaler, head)
    return LinearHead(np.pad(weight, [(start, 0), (0, 0)]), bias)


def _fit_router(documents: list[Document], embeddings: _EmbeddingsByTweet) -> LinearHead:
    if len({document["language"] for document in documents}) == 1:
        return LinearHead(np.zeros((len(embeddings[documents[0]["tweet"]]), 1)), np.zeros(1))
    return _merge_scaler(*linear.fit_router(documents, partial(_fit_features, embeddings)))


def _fit_features(
    embeddings: _EmbeddingsByTweet, documents: list[Document], start_column: int = 0
) -> tuple[StandardScaler, Embeddings]:
    """Give the columns equal variances, and the rows a mean squared norm of 1, like TF-IDF."""
    features = np.stack([embeddings[document["tweet"]][start_column:] for document in documents])
    scaler = StandardScaler(copy=False).fit(features)
    scaler.scale_ *= np.sqrt(features.shape[1])
    return scaler, scaler.transform(features)


def _merge_scaler(scaler: StandardScaler, head: LinearHead) -> LinearHead:
    """Return a head that gives raw features the logits that `head` gives the scaled ones."""
    weight = head.weight / scaler.scale_[:, None]
    return LinearHead(weight, head.bias - scaler.mean_ @ weight)
