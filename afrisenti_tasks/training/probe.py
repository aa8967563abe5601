"""Training of a probe: logistic regression on the embeddings of a frozen encoder."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.sampling import group_documents
from afrisenti_tasks.classifiers.checkpoint import LinearHead
from afrisenti_tasks.classifiers.embeddings import POOLED_LAYER_COUNT, Embeddings, TweetEmbedder
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.probe import ROUTER_KEY, TRANSFER_KEY, ProbeFile, save_probe
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training import linear
from afrisenti_tasks.training.config import ProbeConfig
from afrisenti_tasks.training.dataset import TrainingDataset
from afrisenti_tasks.training.embedding_cache import compute_embeddings
from afrisenti_tasks.training.selection import score_logits, select_best_candidate
from afrisenti_tasks.training.staging import StagingDirectory, is_main_process
from afrisenti_tasks.utils.paths import resolve_model_name

_MAX_TWEETS = 500_000  # LaBSE's embeddings of this many tweets take 6 GB
# Fully balanced labels lower the weighted F1 of a language's head on dev.
_LANGUAGE_BALANCING_EXPONENT = 0.5
_TRANSFER_C_VALUE = 0.3  # fixed, because the language to transfer to has no dev labels
_TRANSFER_WEIGHT = 0.25  # in each language's head, selected on dev in an ensemble with n-grams

_EmbeddingsByTweet = Mapping[str, Embeddings]


def train_probe(
    config: ProbeConfig, dataset: TrainingDataset, refit: bool, staging: StagingDirectory
) -> dict[str, float]:
    """Fit each language's head for each value of C, and save the probe with the best dev score.

    Args:
        config: The encoder settings.
        dataset: The train and dev documents.
        refit: Whether to fit the saved heads on train and dev together.
        staging: The directories for the embeddings and for the saved model.

    Returns:
        The pooled dev weighted F1 of each candidate, by names such as `C=3`.

    Raises:
        AfriSentiError: `dataset` is too large, or the encoder cannot be loaded.
    """
    documents = dataset.merge_splits()
    if len(documents) > _MAX_TWEETS:
        raise AfriSentiError(
            f"--method probe supports at most {_MAX_TWEETS:,} train and dev tweets, got "
            f"{len(documents):,}. Pass --limit."
        )
    model_name = resolve_model_name(config.model)
    embedder = TweetEmbedder(model_name, config.max_length, LoadingOptions())
    tweets = (document["tweet"] for document in documents + dataset.dev)
    embeddings = compute_embeddings(tweets, embedder, staging.task_checkpoints)

    candidates = _fit_candidates(dataset.train, embeddings, list(linear.C_VALUES))
    scores = {name: _score_heads(candidates[name], dataset.dev, embeddings) for name in candidates}
    best_name = select_best_candidate(scores)
    if refit:
        candidates = _fit_candidates(documents, embeddings, [best_name])
    heads = candidates[best_name] | {ROUTER_KEY: _fit_router(dataset.train, embeddings)}
    languages = sorted(dataset.dev_by_language)
    probe_file = ProbeFile(model_name, embedder.revision, config.max_length, languages)
    if is_main_process():
        save_probe(staging.model, probe_file, heads, embedder.reference_embedding)
    return scores


def _fit_candidates(
    documents: list[Document], embeddings: _EmbeddingsByTweet, candidate_names: Sequence[str]
) -> dict[str, dict[str, LinearHead]]:
    """Return the transfer and language heads for each of `candidate_names`, keys of `C_VALUES`."""
    c_values = [linear.C_VALUES[name] for name in candidate_names]
    transfer_head = _fit_transfer_head(documents, embeddings)
    candidates = {name: {TRANSFER_KEY: transfer_head} for name in candidate_names}
    splits = group_documents("language", documents)
    for language, split in tqdm(splits.items(), desc="Fitting", unit="language", leave=False):
        features, scaler = _standardize_features(_stack_embeddings(split, embeddings))
        labels = [document["label"] for document in split]
        weights = linear.compute_balancing_weights(labels, _LANGUAGE_BALANCING_EXPONENT)
        heads = linear.fit_sentiment_heads(features, split, weights, c_values)
        for name, head in zip(candidate_names, heads, strict=True):
            candidates[name][language] = _interpolate_heads(
                _merge_scaler(head, scaler), transfer_head
            )
    return candidates


def _interpolate_heads(language_head: LinearHead, transfer_head: LinearHead) -> LinearHead:
    pairs = zip(language_head, transfer_head, strict=True)
    return LinearHead(*(a + _TRANSFER_WEIGHT * (b - a) for a, b in pairs))


def _fit_transfer_head(documents: list[Document], embeddings: _EmbeddingsByTweet) -> LinearHead:
    """Fit one head for all languages on the last layer, which differs least between languages."""
    width = len(embeddings[documents[0]["tweet"]])
    start = width - width // POOLED_LAYER_COUNT
    splits = group_documents("language", documents).values()
    documents = [document for split in splits for document in split]
    # Balancing within each language keeps the head from inferring a label from the language.
    weights = np.concatenate(
        [linear.compute_balancing_weights([d["label"] for d in split]) for split in splits]
    )
    features, scaler = _standardize_features(_stack_embeddings(documents, embeddings, start))
    (head,) = linear.fit_sentiment_heads(features, documents, weights, [_TRANSFER_C_VALUE])
    weight, bias = _merge_scaler(head, scaler)
    return LinearHead(np.pad(weight, [(start, 0), (0, 0)]), bias)


def _fit_router(documents: list[Document], embeddings: _EmbeddingsByTweet) -> LinearHead:
    documents = linear.sample_router_documents(documents)
    features = _stack_embeddings(documents, embeddings)
    if len({document["language"] for document in documents}) == 1:
        return LinearHead(np.zeros((features.shape[1], 1)), np.zeros(1))
    features, scaler = _standardize_features(features)
    return _merge_scaler(linear.fit_router_head(features, documents), scaler)


def _score_heads(
    heads: Mapping[str, LinearHead], documents: list[Document], embeddings: _EmbeddingsByTweet
) -> float:
    logits = [heads[d["language"]].compute_logits(embeddings[d["tweet"]]) for d in documents]
    return score_logits(np.array(logits), documents)


def _stack_embeddings(
    documents: list[Document], embeddings: _EmbeddingsByTweet, start_column: int = 0
) -> Embeddings:
    return np.stack([embeddings[document["tweet"]][start_column:] for document in documents])


def _standardize_features(features: Embeddings) -> tuple[Embeddings, StandardScaler]:
    """Give the columns equal variances, and the rows a mean squared norm of 1, like TF-IDF."""
    scaler = StandardScaler(copy=False).fit(features)
    scaler.scale_ *= np.sqrt(features.shape[1])
    return scaler.transform(features), scaler


def _merge_scaler(head: LinearHead, scaler: StandardScaler) -> LinearHead:
    """Return a head that gives raw features the logits that `head` gives the scaled ones."""
    weight = head.weight / scaler.scale_[:, None]
    return LinearHead(weight, head.bias - scaler.mean_ @ weight)
