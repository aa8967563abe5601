import math

import pytest

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.benchmark.likelihoods import select_argmax_label


def test_a_tie_goes_to_the_first_label_without_a_key():
    assert select_argmax_label([-2.0, -1.0, -1.0], None, LABELS) == "positive"


def test_a_key_selects_among_the_tied_labels_only():
    labels = [select_argmax_label([-math.inf, -1.0, -1.0], str(key), LABELS) for key in range(400)]
    assert labels.count("positive") == pytest.approx(200, abs=30)
    assert "negative" not in labels


def test_nan_raises_an_error():
    with pytest.raises(AfriSentiError, match="NaN"):
        select_argmax_label([math.nan, -1.0, -1.0], None, LABELS)
