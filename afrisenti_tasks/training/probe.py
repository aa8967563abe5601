"""Training of a probe: logistic regression on the embeddings of a frozen encoder."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from sklearn.preprocessing import StandardScaler

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.sampling import group_documents
from afrisenti_tasks.classifiers.embedding_settings import (
    DEFAULT_DEPTHS,
    POOLED_LAYER_COUNT,
    EmbeddingSettings,
)
from afrisenti_tasks.classifiers.embeddings import Embeddings, TweetEmbedder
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
from afrisenti_tasks.training.config import ProbeConfig, TrainingConfig
from afrisenti_tasks.training.dataset import TrainingDataset
from afrisenti_tasks.training.embedding_cache import compute_embeddings
from afrisenti_tasks.training.selection import score_logits, select_best_candidate
from afrisenti_tasks.training.staging import is_main_process
from afrisenti_tasks.utils.paths import resolve_model_name

_MAX_TWEETS = 500_000  # LaBSE's embeddings of this many tweets take 6 GB
# Fully balanced labels lower the weighted F1 of a language's head on dev.
_LANGUAGE_BALANCING_EXPONENT = 0.5
_TRANSFER_C_VALUE = 0.3  # fixed, because the language to transfer to has few dev labels or none
_TRANSFER_DEPTHS = (9 / 12, 10 / 12, 11 / 12, 1.0)  # upper layers differ least between languages
_TRANSFER_WEIGHT = 0.25  # in each language's head, selected on dev in an ensemble with n-grams

_EmbeddingsByTweet = Mapping[str, Embeddings]
_Selection = tuple[dict[str, LinearHead], dict[str, float]]  # heads by key, scores by candidate


def train_probe(
    config: TrainingConfig,
    probe_config: ProbeConfig,
    dataset: TrainingDataset,
    model_directory: Path,
    checkpoint_directory: Path,
) -> dict[str, float]:
    """Save the heads of the best candidate, and return the pooled dev weighted F1 of each."""
    documents = dataset.merge_splits()
    if len(documents) > _MAX_TWEETS:
        raise AfriSentiError(
            f"--method probe supports at most {_MAX_TWEETS:,} train and dev tweets, got "
            f"{len(documents):,}. Pass --limit."
        )
    encoder = Repository(resolve_model_name(probe_config.model))
    depths = _TRANSFER_DEPTHS if config.dev_languages else DEFAULT_DEPTHS
    settings = EmbeddingSettings(probe_config.max_length, probe_config.prefix, depths)
    embedder = TweetEmbedder(encoder, settings, LoadingOptions())
    fingerprint = encoder.compute_fingerprint()
    tweets = (document["tweet"] for document in documents + dataset.dev)
    embeddings = compute_embeddings(tweets, embedder, fingerprint, checkpoint_directory / "task")

    if config.dev_languages:
        heads, scores = _select_transfer_head(dataset, embeddings, embedder.layers)
    else:
        heads, scores = _select_language_heads(dataset, embeddings, config.refit)
    probe_file = ProbeFile(
        **msgspec.structs.asdict(settings),
        model=encoder.name,
        revision=encoder.revision if encoder.is_local else fingerprint,
        languages=sorted(heads.keys() - {ROUTER_KEY, TRANSFER_KEY}),
    )
    if is_main_process():
        arrays = {REFERENCE_KEY: embedder.reference_embedding}
        save_probe(model_directory, probe_file, HeadsFile(dataset.labels, heads, arrays))
    return scores


def _select_language_heads(
    dataset: TrainingDataset, embeddings: _EmbeddingsByTweet, refit: bool
) -> _Selection:
    """Select C for the heads of the training languages."""
    labels, gold_labels = dataset.labels, [document["label"] for document in dataset.dev]
    candidates = _fit_candidates(dataset.train, labels, embeddings, linear.C_VALUES)
    scores = {}
    for name, heads in candidates.items():
        logits = [heads[d["language"]].compute_logits(embeddings[d["tweet"]]) for d in dataset.dev]
        scores[name] = score_logits(np.array(logits), gold_labels, labels)
    best_name = select_best_candidate(scores)
    if refit:
        candidates = _fit_candidates(dataset.merge_splits(), labels, embeddings, [best_name])
    return candidates[best_name] | {ROUTER_KEY: _fit_router(dataset.train, embeddings)}, scores


def _select_transfer_head(
    dataset: TrainingDataset, embeddings: _EmbeddingsByTweet, layers: Sequence[int]
) -> _Selection:
    """Select the layer, and then remove source languages one by one while the dev score rises."""
    features = np.stack([embeddings[document["tweet"]] for document in dataset.dev])
    gold_labels = [document["label"] for document in dataset.dev]
    heads, scores, settings = {}, {}, {}
    languages = {document["language"] for document in dataset.train}
    candidates = [(index, languages) for index in range(len(layers))]
    while candidates:
        for index, sources in candidates:
            name = f"layer {layers[index]} fitted on {'+'.join(sorted(sources))}"
            documents = [d for d in dataset.train if d["language"] in sources]
            heads[name] = _fit_transfer_head(documents, dataset.labels, embeddings, index)
            logits = heads[name].compute_logits(features)
            scores[name] = score_logits(logits, gold_labels, dataset.labels)
            settings[name] = index, sources
        best_name = select_best_candidate(scores)
        index, sources = settings[best_name]
        can_remove = (index, sources) in candidates and len(sources) > 1
        candidates = [(index, sources - {code}) for code in sorted(sources) if can_remove]
    return {TRANSFER_KEY: heads[best_name]}, scores


def _fit_candidates(
    documents: list[Document],
    labels: Sequence[str],
    embeddings: _EmbeddingsByTweet,
    candidate_names: Iterable[str],
) -> linear.Candidates:
    transfer_head = _fit_transfer_head(documents, labels, embeddings, POOLED_LAYER_COUNT - 1)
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
    documents: list[Document], labels: Sequence[str], embeddings: _EmbeddingsByTweet, index: int
) -> LinearHead:
    """Fit one head for all languages on the pooled layer with `index`, and zero the others."""
    width = len(embeddings[documents[0]["tweet"]])
    start, stop = (i * width // POOLED_LAYER_COUNT for i in (index, index + 1))
    splits = group_documents("language", documents).values()
    documents = [document for split in splits for document in split]
    # Balancing within each language keeps the head from inferring a label from the language.
    weights = np.concatenate(
        [linear.compute_balancing_weights([d["label"] for d in split]) for split in splits]
    )
    scaler, features = _fit_features(embeddings, documents, slice(start, stop))
    (head,) = linear.fit_label_heads(features, documents, labels, weights, [_TRANSFER_C_VALUE])
    weight, bias = _merge_scaler(scaler, head)
    return LinearHead(np.pad(weight, [(start, width - stop), (0, 0)]), bias)


def _fit_router(documents: list[Document], embeddings: _EmbeddingsByTweet) -> LinearHead:
    if len({document["language"] for document in documents}) == 1:
        return LinearHead(np.zeros((len(embeddings[documents[0]["tweet"]]), 1)), np.zeros(1))
    return _merge_scaler(*linear.fit_router(documents, partial(_fit_features, embeddings)))


def _fit_features(
    embeddings: _EmbeddingsByTweet, documents: list[Document], columns: slice = slice(None)
) -> tuple[StandardScaler, Embeddings]:
    """Give the columns equal variances, and the rows a mean squared norm of 1, like TF-IDF."""
    features = np.stack([embeddings[document["tweet"]][columns] for document in documents])
    scaler = StandardScaler(copy=False).fit(features)
    scaler.scale_ *= np.sqrt(features.shape[1])
    return scaler, scaler.transform(features)


def _merge_scaler(scaler: StandardScaler, head: LinearHead) -> LinearHead:
    """Return a head that gives raw features the logits that `head` gives the scaled ones."""
    weight = head.weight / scaler.scale_[:, None]
    return LinearHead(weight, head.bias - scaler.mean_ @ weight)
