"""Logistic regression for the sentiment heads and routers of n-gram models and probes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from afrisenti_tasks.benchmark.documents import LABELS, Document
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.sampling import group_documents
from afrisenti_tasks.classifiers.checkpoint import MIN_LOG_PROBABILITY, LinearHead

# The inverse regularization strengths to select from, by candidate name.
C_VALUES = {f"C={value}": value for value in (1, 3, 10)}
_ROUTER_C_VALUE = 10
_ROUTER_TWEETS_PER_LANGUAGE = 1000  # approximate, and sufficient for language identification


def fit_sentiment_heads(
    features: Any, documents: list[Document], weights: Scores, c_values: Iterable[float]
) -> Iterator[LinearHead]:
    """Yield a head for each of `c_values`, with a column for each of `LABELS`.

    Args:
        features: A dense or sparse matrix with a row per tweet.
        documents: The tweets. A label that they lack is never predicted.
        weights: The weight of each tweet in the loss.
        c_values: Inverse regularization strengths. Each fit starts from the previous solution.
    """
    targets = [LABELS.index(document["label"]) for document in documents]
    columns = sorted(set(targets))
    for head in _fit_heads(features, targets, weights, c_values):
        weight = np.zeros((len(head.weight), len(LABELS)), head.weight.dtype)
        bias = np.full(len(LABELS), MIN_LOG_PROBABILITY, head.bias.dtype)
        weight[:, columns], bias[columns] = head.weight, head.bias
        yield LinearHead(weight, bias)


def sample_router_documents(documents: list[Document]) -> list[Document]:
    """Return an evenly spaced sample of each language in `documents`."""
    return [
        document
        for split in group_documents("language", documents).values()
        for document in split[:: len(split) // _ROUTER_TWEETS_PER_LANGUAGE or 1]
    ]


def fit_router_head(features: Any, documents: list[Document]) -> LinearHead:
    """Return a head with a column for each language of `documents`, in alphabetical order."""
    languages = [document["language"] for document in documents]
    weights = compute_balancing_weights(languages)
    return next(_fit_heads(features, languages, weights, [_ROUTER_C_VALUE]))


def compute_balancing_weights(groups: Sequence[str], exponent: float = 1) -> Scores:
    """Return weights with mean 1, proportional to the size of each group to the `-exponent`."""
    _, indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    weights = counts[indices] ** -float(exponent)
    return np.asarray(weights / weights.mean())


def _fit_heads(
    features: Any, targets: Sequence[object], weights: Scores, c_values: Iterable[float]
) -> Iterator[LinearHead]:
    """Yield a head for each of `c_values`, with a column for each distinct target, sorted."""
    estimator = LogisticRegression(solver="newton-cg", warm_start=True)
    for c_value in c_values:
        # scikit-learn 1.10 deprecates C in favour of its inverse, alpha.
        penalty = {"alpha": 1 / c_value} if hasattr(estimator, "alpha") else {"C": c_value}
        estimator.set_params(**penalty).fit(features, targets, sample_weight=weights)
        # With two classes, scikit-learn stores only the weights of the second.
        signs = np.array([-1, 1] if len(estimator.classes_) == 2 else [1], np.float32)
        yield LinearHead(estimator.coef_.T * signs, estimator.intercept_ * signs)
