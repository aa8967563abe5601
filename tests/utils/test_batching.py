import hypothesis
from hypothesis import strategies as st

from afrisenti_tasks.utils.batching import iter_padded_batches


@hypothesis.given(st.lists(st.text(min_size=1, max_size=12)), st.integers(1, 40))
def test_batches_contain_every_item_and_fit_the_token_limit(items, max_batch_tokens):
    batches = list(iter_padded_batches(items, len, max_batch_tokens))
    assert sorted(item for batch in batches for item in batch) == sorted(items)
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(map(len, batch)) <= max_batch_tokens
