"""Training of the character n-gram baseline: TF-IDF and class-balanced logistic regression.

Each language gets a separate model, which scores higher on dev than one model of all languages.
"""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize
from tqdm import tqdm

from afrisenti_tasks.benchmark.documents import LABELS, Document
from afrisenti_tasks.benchmark.sampling import group_documents
from afrisenti_tasks.classifiers.ngram import (
    ROUTER_KEY,
    LinearModel,
    create_vectorizer,
    route_tweets,
    save_ngram_models,
)
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training import linear
from afrisenti_tasks.training.dataset import TrainingDataset
from afrisenti_tasks.training.selection import score_logits, select_best_candidate
from afrisenti_tasks.training.staging import is_main_process

_SENTIMENT_NGRAM_RANGE, _ROUTER_NGRAM_RANGE = (1, 5), (1, 3)

_Candidates = dict[str, dict[str, LinearModel]]  # by the keys of `C_VALUES`, and by language


def train_ngram_models(
    dataset: TrainingDataset, refit: bool, output_directory: Path
) -> tuple[dict[str, float], dict[str, str]]:
    """Fit models for each value of C, and save those with the highest dev scores.

    Routed tweets use one value of C, selected on the pooled dev set. A language's track uses the
    value selected on that language's dev set, and so the model of a run on only that language.

    Args:
        dataset: The train and dev documents.
        refit: Whether to fit the saved sentiment models on train and dev together.
        output_directory: The existing directory to save the checkpoint in.

    Returns:
        The pooled dev weighted F1 of each candidate, by names such as `C=3`, and the candidate
        selected for each language's track. With one language, the second mapping is empty.
    """
    candidates = _fit_candidates(dataset.train)
    router, track_candidates = {}, {}
    if len(dataset.dev_by_language) > 1:
        for language, documents in dataset.dev_by_language.items():
            monolingual = {name: {language: candidates[name][language]} for name in candidates}
            scores = _score_candidates(monolingual, documents)
            track_candidates[language] = select_best_candidate(scores)
        router = {ROUTER_KEY: _fit_router(dataset.train)}
    routed_candidates = {name: models | router for name, models in candidates.items()}
    scores = _score_candidates(routed_candidates, dataset.dev)
    if refit:
        candidates = _fit_candidates(dataset.merge_splits())
    if is_main_process():
        routed_models = candidates[select_best_candidate(scores)] | router
        track_models = {track: candidates[name][track] for track, name in track_candidates.items()}
        save_ngram_models(output_directory, routed_models, track_models)
    return scores, track_candidates


def _score_candidates(candidates: _Candidates, documents: list[Document]) -> dict[str, float]:
    # The candidates share their router and vectorizers, so each tweet is processed once.
    shared_models = next(iter(candidates.values()))
    tweets = [document["tweet"] for document in documents]
    logits = {name: np.empty((len(tweets), len(LABELS))) for name in candidates}
    for language, indices in route_tweets(shared_models, tweets).items():
        features = shared_models[language].vectorizer.transform([tweets[i] for i in indices])
        for name, models in candidates.items():
            logits[name][indices] = models[language].head.compute_logits(features)
    return {name: score_logits(logits[name], documents) for name in candidates}


def _fit_candidates(documents: list[Document]) -> _Candidates:
    candidates: _Candidates = {name: {} for name in linear.C_VALUES}
    splits = group_documents("language", documents)
    for language, split in tqdm(splits.items(), unit="language", leave=False):
        labels = [document["label"] for document in split]
        vectorizer, features = _fit_vectorizer(split, _SENTIMENT_NGRAM_RANGE)
        # Rows are normalized last, so scaling the IDF is the same as scaling the features.
        relevance = _compute_label_relevance(features, labels)
        vectorizer.idf_ = vectorizer.idf_ * relevance
        features = normalize(features.multiply(relevance).tocsr(), copy=False)
        weights = linear.compute_balancing_weights(labels)
        heads = linear.fit_sentiment_heads(features, split, weights, linear.C_VALUES.values())
        for models, head in zip(candidates.values(), heads, strict=True):
            models[language] = LinearModel(vectorizer, head)
    return candidates


def _compute_label_relevance(features: Any, labels: list[str]) -> Any:
    """Return a weight per n-gram that grows with how much its frequency differs between labels.

    This extends the naive Bayes log-count ratio of Wang and Manning (2012) to three labels.
    """
    label_array, occurrences = np.array(labels), features > 0
    masks = (label_array == label for label in np.unique(label_array))
    counts = 1 + np.vstack([np.asarray(occurrences[mask].sum(axis=0)) for mask in masks])
    log_frequencies = np.log(counts / counts.sum(axis=1, keepdims=True))
    return np.sqrt(log_frequencies.std(axis=0)).astype(np.float32)


def _fit_router(documents: list[Document]) -> LinearModel:
    documents = linear.sample_router_documents(documents)
    vectorizer, features = _fit_vectorizer(documents, _ROUTER_NGRAM_RANGE)
    return LinearModel(vectorizer, linear.fit_router_head(features, documents))


def _fit_vectorizer(documents: list[Document], ngram_range: tuple[int, int]) -> tuple[Any, Any]:
    """Return the fitted vectorizer and the features of `documents`."""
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
