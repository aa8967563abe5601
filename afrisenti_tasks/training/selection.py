"""Scoring of candidates on dev, and selection of the one to save."""

from collections.abc import Iterable, Mapping

from afrisenti_tasks.benchmark.documents import LABELS, Document
from afrisenti_tasks.benchmark.metrics import Scores, score_weighted_f1


def score_logits(logits: Scores, documents: Iterable[Document]) -> float:
    """Return the weighted F1 of `logits`, which has a row for each of `documents`."""
    pairs = zip(documents, logits.argmax(axis=1), strict=True)
    return score_weighted_f1((document["label"], LABELS[index]) for document, index in pairs)


def select_best_candidate(scores: Mapping[str, float]) -> str:
    """Return the key with the highest score, and the first of several."""
    return max(scores, key=scores.__getitem__)
