"""Aggregations in the YAML files, besides `metrics.score_weighted_f1`. Tasks pass `labels`."""

from collections.abc import Sequence

from afrisenti_tasks.benchmark import metrics

Outcomes = Sequence[tuple[str, str | None]]  # the gold label and the prediction of each document


def aggregate_weighted_f1_stderr(outcomes: Outcomes, labels: Sequence[str]) -> float:
    matrix = metrics.build_confusion_matrix(outcomes, labels)
    return float(metrics.compute_weighted_f1_stderr(matrix))


def aggregate_macro_f1(outcomes: Outcomes, labels: Sequence[str]) -> float:
    return float(metrics.compute_macro_f1(metrics.build_confusion_matrix(outcomes, labels)))
