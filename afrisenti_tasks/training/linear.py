"""Logistic regression for the label heads and routers of n-gram models and probes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.sampling import group_documents
from afrisenti_tasks.classifiers.checkpoint import MIN_LOG_PROBABILITY
from afrisenti_tasks.classifiers.heads import LinearHead

# The inverse regularization strengths to select from, by candidate name.
C_VALUES = {f"C={value}": value for value in (1, 3, 10)}
_ROUTER_C_VALUE = 10
_ROUTER_TWEETS_PER_LANGUAGE = 1000  # approximate, and sufficient for language identification

# Returns a transformer that it fitted on the documents, and their dense or sparse features.
FeatureFitter = Callable[[list[Document]], tuple[Any, Any]]
Candidates = dict[str, dict[str, LinearHead]]  # by the keys of `C_VALUES`, and by head


def fit_language_heads(
    documents: list[Document],
    labels: Sequence[str],
    fit_features: FeatureFitter,
    balancing_exponent: float,
    candidate_names: Iterable[str] = C_VALUES,
) -> tuple[dict[str, Any], Candidates]:
    """Return the feature transformer of each language, and its head for each candidate."""
    transformers = {}
    candidates: Candidates = {name: {} for name in candidate_names}
    splits = group_documents("language", documents)
    for language, split in tqdm(splits.items(), desc="Fitting", unit="language", leave=False):
        transformers[language], features = fit_features(split)
        weights = compute_balancing_weights([d["label"] for d in split], balancing_exponent)
        c_values = [C_VALUES[name] for name in candidates]
        heads = fit_label_heads(features, split, labels, weights, c_values)
        for name, head in zip(candidates, heads, strict=True):
            candidates[name][language] = head
    return transformers, candidates


def fit_label_heads(
    features: Any,
    documents: list[Document],
    labels: Sequence[str],
    weights: Scores,
    c_values: Iterable[float],
) -> Iterator[LinearHead]:
    """Yield a head for each of `c_values`. A label that `documents` lack is never predicted."""
    targets = [labels.index(document["label"]) for document in documents]
    columns = sorted(set(targets))
    scale = 0.5 if len(columns) == 2 else 1  # two logits must differ by the log-odds
    for head in _fit_heads(features, targets, weights, c_values):
        weight = np.zeros((len(head.weight), len(labels)), head.weight.dtype)
        bias = np.full(len(labels), MIN_LOG_PROBABILITY, head.bias.dtype)
        weight[:, columns], bias[columns] = scale * head.weight, scale * head.bias
        yield LinearHead(weight, bias)


def fit_router(documents: list[Document], fit_features: FeatureFitter) -> tuple[Any, LinearHead]:
    """Return a feature transformer, and a head with a column per language in alphabetical order."""
    sample = [
        document
        for split in group_documents("language", documents).values()
        for document in split[:: len(split) // _ROUTER_TWEETS_PER_LANGUAGE or 1]
    ]
    languages = [document["language"] for document in sample]
    transformer, features = fit_features(sample)
    weights = compute_balancing_weights(languages)
    return transformer, next(_fit_heads(features, languages, weights, [_ROUTER_C_VALUE]))


def compute_balancing_weights(groups: Sequence[str], exponent: float = 1) -> Scores:
    """Return weights with mean 1, proportional to the size of each group to the `-exponent`."""
    _, indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    weights = counts[indices] ** -float(exponent)
    return np.asarray(weights / weights.mean())


def _fit_heads(
    features: Any, targets: Sequence[object], weights: Scores, c_values: Iterable[float]
) -> Iterator[LinearHead]:
    """Yield heads with a column per distinct target, sorted. Each fit starts from the last."""
    estimator = LogisticRegression(solver="newton-cg", warm_start=True)
    for c_value in c_values:
        # scikit-learn 1.10 deprecates C in favour of its inverse, alpha.
        penalty = {"alpha": 1 / c_value} if hasattr(estimator, "alpha") else {"C": c_value}
        estimator.set_params(**penalty).fit(features, targets, sample_weight=weights)
        # With two classes, scikit-learn stores only the weights of the second.
        signs = np.array([-1, 1] if len(estimator.classes_) == 2 else [1], np.float32)
        yield LinearHead(estimator.coef_.T * signs, estimator.intercept_ * signs)
