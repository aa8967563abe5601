import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS

LABELS = (*AFRISENTI_LABELS, "mixed")
OUTCOMES = st.tuples(st.sampled_from(LABELS), st.sampled_from([*LABELS, None]))


@hypothesis.given(st.lists(OUTCOMES, min_size=1, max_size=60))
def test_metrics_agree_with_scikit_learn(outcomes):
    matrix = metrics.build_confusion_matrix(outcomes, LABELS)
    gold, predicted = ([str(label) for label in side] for side in zip(*outcomes, strict=True))
    options = {"labels": sorted({*gold, *predicted} - {"None"}), "zero_division": 0}
    for compute_metric, average in (
        (metrics.compute_weighted_f1, "weighted"),
        (metrics.compute_macro_f1, "macro"),
    ):
        assert compute_metric(matrix) == pytest.approx(
            f1_score(gold, predicted, average=average, **options)
        )
    assert metrics.compute_accuracy(matrix) == pytest.approx(accuracy_score(gold, predicted))
    np.testing.assert_allclose(
        [
            compute_metric(matrix)
            for compute_metric in (
                metrics.compute_precision,
                metrics.compute_recall,
                metrics.compute_f1,
                metrics.compute_support,
            )
        ],
        precision_recall_fscore_support(gold, predicted, labels=LABELS, zero_division=0),
    )


def test_the_standard_error_agrees_with_a_row_bootstrap():
    rng = np.random.default_rng(1)
    gold = rng.choice(3, 400, p=[0.6, 0.3, 0.1])
    predicted = np.where(rng.random(400) < 0.5, gold, rng.choice(3, 400))
    resampled = [
        f1_score(gold[rows], predicted[rows], average="weighted")
        for rows in rng.integers(400, size=(1500, 400))
    ]
    matrix = metrics.build_confusion_matrix(
        zip(np.take(LABELS, gold), np.take(LABELS, predicted), strict=True), LABELS
    )
    assert metrics.compute_weighted_f1_stderr(matrix) == pytest.approx(np.std(resampled), rel=0.05)
    assert metrics.compute_weighted_f1_stderr(matrix) == metrics.compute_weighted_f1_stderr(matrix)
