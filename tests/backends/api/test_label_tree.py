"""Label probabilities from top lists, against exhaustive enumeration."""

import math
import random
from itertools import pairwise
from unittest.mock import patch

import hypothesis
import pytest
from hypothesis import strategies as st

from afrisenti_tasks.backends.api.label_tree import LabelTree

LABELS = {
    spelling: label
    for label in ("negative", "positive", "neutral")
    for spelling in (label, label.title())
}


def tokenize_spellings(rng):
    """Split each spelling at fixed offsets, so that spellings may share their first tokens."""
    offsets = [0, *sorted(rng.sample(range(1, 7), rng.randint(0, 2))), None]
    return {
        spelling: [spelling[start:end].encode() for start, end in pairwise(offsets)]
        for spelling in LABELS
    }


@hypothesis.given(seed=st.integers(0, 10_000))
@patch("afrisenti_tasks.backends.api.label_tree.MIN_TOTAL_PROBABILITY", 0)
def test_argmax_equals_exhaustive_argmax(seed):
    rng = random.Random(seed)
    tokenizations, top_lists = tokenize_spellings(rng), {}
    for tokens in tokenizations.values():
        for index, token in enumerate(tokens):
            top_lists.setdefault(b"".join(tokens[:index]), {b"?": 0})[token] = 0
    for top_list in top_lists.values():
        weights = [rng.random() ** 3 for _ in top_list]
        top_list.update(zip(top_list, (weight / sum(weights) for weight in weights), strict=True))
    exact_probabilities = dict.fromkeys(LABELS.values(), 0)
    for spelling, tokens in tokenizations.items():
        exact_probabilities[LABELS[spelling]] += math.prod(
            top_lists[b"".join(tokens[:index])][token] for index, token in enumerate(tokens)
        )

    tree = LabelTree(LABELS)
    tree.add_steps(b"", [(b"?", top_lists[b""])])
    while prefix := tree.find_deciding_prefix():
        tree.add_steps(prefix.text, [(b"?", top_lists[prefix.text])])
    estimated_probabilities = dict.fromkeys(exact_probabilities, 0)
    for spelling, value in tree.compute_log_likelihoods().items():
        estimated_probabilities[LABELS[spelling]] += math.exp(value)
    assert max(estimated_probabilities, key=estimated_probabilities.get) == max(
        exact_probabilities, key=exact_probabilities.get
    )
    assert all(
        estimated_probabilities[label] >= exact_probabilities[label] * (1 - 1e-9)
        for label in exact_probabilities
    )


def test_phrase_in_another_script_is_matched_across_byte_tokens():
    tree = LabelTree({" ጥሩ ነው": "positive", " ጥሩ አይደለም": "negative", " ገለልተኛ": "neutral"})
    first_word = " ጥሩ".encode()
    steps = [
        (first_word[:3], {first_word[:3]: 0.8, " ገለልተኛ".encode(): 0.1}),
        (first_word[3:], {first_word[3:]: 0.5}),
        (" ነው".encode(), {" ነው".encode(): 0.6, " አይደለም".encode(): 0.3}),
    ]
    tree.add_steps(b"", steps)
    probabilities = [math.exp(value) for value in tree.compute_log_likelihoods().values()]
    assert probabilities == pytest.approx([0.24, 0.12, 0.1])
