"""The aggregation functions that the YAML files name, besides `metrics.score_weighted_f1`."""

from collections.abc import Sequence

from afrisenti_tasks.benchmark import metrics

Outcome = tuple[str, str | None]  # the gold label and the prediction


def aggregate_weighted_f1_stderr(outcomes: Sequence[Outcome]) -> float:
    """Return the bootstrap standard error of the weighted F1 of `outcomes`."""
    return float(metrics.compute_weighted_f1_stderr(metrics.build_confusion_matrix(outcomes)))


def aggregate_macro_f1(outcomes: Sequence[Outcome]) -> float:
    """Return the macro F1 of `outcomes`."""
    return float(metrics.compute_macro_f1(metrics.build_confusion_matrix(outcomes)))
