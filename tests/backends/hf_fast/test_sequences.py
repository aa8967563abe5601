import hypothesis
import numpy as np
from hypothesis import strategies as st
from more_itertools import longest_common_prefix

from afrisenti_tasks.backends.hf_fast.sequences import Query, group_by_prefix

SEQUENCES = st.lists(st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=8), max_size=20)


@hypothesis.given(SEQUENCES, st.integers(0, 10))
def test_groups_partition_the_sequences_by_their_common_prefix(sequences, min_saved_tokens):
    groups = group_by_prefix([np.array(tokens) for tokens in sequences], min_saved_tokens)
    assert sorted(index for _, indices in groups for index in indices) == [*range(len(sequences))]
    for prefix_length, indices in groups:
        prefix = longest_common_prefix(sequences[index][:-1] for index in indices)
        assert prefix_length == len(list(prefix))


def test_unrelated_sequences_form_one_group_beside_those_with_a_long_prefix():
    related = [[1] * 50 + [number, 0] for number in range(10)]
    unrelated = [[number] * 30 for number in range(10)]
    groups = group_by_prefix([np.array(tokens) for tokens in related + unrelated], 100)
    assert [(length, sorted(indices)) for length, indices in groups] == [
        (50, list(range(10))),
        (0, list(range(10, 20))),
    ]


@hypothesis.given(SEQUENCES.filter(bool))
def test_branches_contain_the_input_of_every_target_token(continuations):
    query = Query(np.array([7]), tuple(map(tuple, continuations)), range(len(continuations)))
    inputs, target_tokens, input_indices, offsets = query.branches
    assert [
        [*inputs[index][:offset], token]
        for token, index, offset in zip(target_tokens, input_indices, offsets, strict=True)
    ] == [tokens[: end + 1] for tokens in continuations for end in range(len(tokens))]
