"""Training of the character n-gram baseline: TF-IDF and class-balanced logistic regression.

Each language gets a separate model, which scores higher on dev than one model of all languages.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.classifiers.heads import LinearHead
from afrisenti_tasks.classifiers.ngram import (
    ROUTER_KEY,
    TRACK_SUFFIX,
    create_vectorizer,
    route_tweets,
    save_ngram_model,
)
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training import linear
from afrisenti_tasks.training.dataset import TrainingDataset
from afrisenti_tasks.training.selection import score_logits, select_best_candidate
from afrisenti_tasks.training.staging import is_main_process

_LABEL_NGRAM_RANGE, _ROUTER_NGRAM_RANGE = (1, 5), (1, 3)


def train_ngram_model(
    dataset: TrainingDataset, refit: bool, model_directory: Path
) -> tuple[dict[str, float], dict[str, str]]:
    """Fit heads for each value of C, and save those with the highest dev scores.

    Routed tweets use one value of C, selected on the pooled dev set. A language's track uses the
    value selected on that language's dev set, and so the model of a run on only that language.

    Returns:
        The pooled dev weighted F1 of each candidate, and with several languages the candidate of
        each language's track.
    """
    labels = dataset.labels
    fit_heads = partial(
        linear.fit_language_heads, labels=labels, fit_features=_fit_features, balancing_exponent=1
    )
    vectorizers, candidates = fit_heads(dataset.train)
    router, track_candidates = {}, {}
    if len(vectorizers) > 1:
        for language, documents in dataset.dev_by_language.items():
            track_vectorizers = {language: vectorizers[language]}
            scores = _score_candidates(track_vectorizers, {}, candidates, documents, labels)
            track_candidates[language] = select_best_candidate(scores)
        fit_features = partial(_fit_vectorizer, ngram_range=_ROUTER_NGRAM_RANGE)
        vectorizers[ROUTER_KEY], router[ROUTER_KEY] = linear.fit_router(dataset.train, fit_features)
    scores = _score_candidates(vectorizers, router, candidates, dataset.dev, labels)
    if refit:
        refitted_vectorizers, candidates = fit_heads(dataset.merge_splits())
        vectorizers |= refitted_vectorizers
    heads = candidates[select_best_candidate(scores)] | router
    for track, name in track_candidates.items():
        heads[track + TRACK_SUFFIX] = candidates[name][track]
    if is_main_process():
        save_ngram_model(model_directory, labels, vectorizers, heads)
    return scores, track_candidates


def _score_candidates(
    vectorizers: Mapping[str, Any],
    router: Mapping[str, LinearHead],
    candidates: linear.Candidates,
    documents: list[Document],
    labels: Sequence[str],
) -> dict[str, float]:
    tweets, gold_labels = [d["tweet"] for d in documents], [d["label"] for d in documents]
    logits = {name: np.empty((len(tweets), len(labels))) for name in candidates}
    for language, indices in route_tweets(vectorizers, router, tweets).items():
        features = vectorizers[language].transform([tweets[index] for index in indices])
        for name, heads in candidates.items():
            logits[name][indices] = heads[language].compute_logits(features)
    return {name: score_logits(logits[name], gold_labels, labels) for name in candidates}


def _fit_features(documents: list[Document]) -> tuple[Any, Any]:
    vectorizer, features = _fit_vectorizer(documents, _LABEL_NGRAM_RANGE)
    # Rows are normalized last, so scaling the IDF is the same as scaling the features.
    relevance = _compute_label_relevance(features, [document["label"] for document in documents])
    vectorizer.idf_ = vectorizer.idf_ * relevance
    return vectorizer, normalize(features.multiply(relevance).tocsr(), copy=False)


def _compute_label_relevance(features: Any, labels: list[str]) -> Any:
    """Return a weight per n-gram that grows with how much its frequency differs between labels.

    This extends the naive Bayes log-count ratio of Wang and Manning (2012) to more than two labels.
    """
    label_array, occurrences = np.array(labels), features > 0
    masks = (label_array == label for label in np.unique(label_array))
    counts = 1 + np.vstack([np.asarray(occurrences[mask].sum(axis=0)) for mask in masks])
    log_frequencies = np.log(counts / counts.sum(axis=1, keepdims=True))
    return np.sqrt(log_frequencies.std(axis=0)).astype(np.float32)


def _fit_vectorizer(documents: list[Document], ngram_range: tuple[int, int]) -> tuple[Any, Any]:
    vectorizer = create_vectorizer(
        preprocess=True,
        analyzer="char",
        ngram_range=ngram_range,
        min_df=2,
        sublinear_tf=True,
        dtype=np.float32,
    )
    features = vectorizer.fit_transform([document["tweet"] for document in documents])
    if not "".join(vectorizer.vocabulary_).strip():  # every tweet is padded with spaces
        raise AfriSentiError(
            "--method ngram requires a character n-gram that occurs in two training tweets, got "
            f"none in {len(documents)} tweets. Add more tweets to --train-file."
        )
    return vectorizer, features
