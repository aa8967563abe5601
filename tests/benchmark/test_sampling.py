from collections import Counter

import hypothesis
from hypothesis import strategies as st

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.benchmark.sampling import shuffle_stratified


def measure_max_deviation(documents, field):
    """Return the largest deviation, in documents, of any prefix from the proportions of `field`."""
    shares = {v: n / len(documents) for v, n in Counter(d[field] for d in documents).items()}
    seen, maximum = Counter(), 0
    for size, document in enumerate(documents, start=1):
        seen[document[field]] += 1
        maximum = max(
            maximum, *(abs(seen[value] - size * share) for value, share in shares.items())
        )
    return maximum


@hypothesis.given(st.lists(st.sampled_from(LABELS), min_size=1, max_size=200))
def test_every_prefix_keeps_the_label_proportions_for_any_file_order(labels):
    documents = [{"tweet": str(n), "language": "x", "label": v} for n, v in enumerate(labels)]
    ordered = shuffle_stratified(documents)
    assert sorted(ordered, key=lambda document: int(document["tweet"])) == documents
    assert ordered == shuffle_stratified(reversed(documents))
    assert measure_max_deviation(ordered, "label") <= 1


def test_subtask_b_keeps_the_language_proportions(official_data):
    ordered = shuffle_stratified(load_split("multilingual", "test"))
    assert measure_max_deviation(ordered, "label") <= 1
    assert measure_max_deviation(ordered, "language") <= 3
