"""Scoring of candidates on dev, and selection of the one to save."""

from collections.abc import Iterable, Mapping, Sequence

from afrisenti_tasks.benchmark.metrics import Scores, score_weighted_f1


def score_logits(logits: Scores, gold_labels: Iterable[str], labels: Sequence[str]) -> float:
    """Return the weighted F1 of `logits`, with a row per tweet and a column per label."""
    predictions = (labels[index] for index in logits.argmax(axis=1))
    return score_weighted_f1(zip(gold_labels, predictions, strict=True), labels)


def select_best_candidate(scores: Mapping[str, float]) -> str:
    """Return the key with the highest score, and the first of several."""
    return max(scores, key=scores.__getitem__)
