import hypothesis
import numpy as np
import torch
from hypothesis import strategies as st
from language_models import DEVICE

from afrisenti_tasks.backends.hf_fast.kernels import (
    AttentionOptions,
    attend_dense,
    merge_attention,
)
from afrisenti_tasks.backends.hf_fast.segments import RESERVED_SLOTS, RowCache, Segments

SLOT_COUNT = 150
# On CUDA, float16 selects FlashAttention.
DTYPES = st.sampled_from([torch.float32, torch.float16])
WINDOWS = st.sampled_from([None, 1, 5])
SOFTCAPS = st.sampled_from([None, 0.5])


def assert_close(result, row, expected):
    tolerance = 1e-5 if result.output.dtype == torch.float32 else 5e-3
    actual = result.output[row].float(), result.log_sum_exp[row]
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def generate_inputs(query_count, dtype=torch.float32):
    torch.manual_seed(0)
    shapes = [(query_count, 4, 8), (SLOT_COUNT, 2, 8), (SLOT_COUNT, 2, 8)]
    return [torch.randn(shape).to(DEVICE, dtype) for shape in shapes]


def compute_reference(query, key, value, options):
    """Return the output and log-sum-exp of one query, in float64."""
    key, value = (part.double().repeat_interleave(2, dim=1) for part in (key, value))
    scores = torch.einsum("hw,khw->hk", query.double(), key) * options.scale
    if options.softcap:
        scores = (scores / options.softcap).tanh() * options.softcap
    output = torch.einsum("hk,khw->hw", scores.softmax(dim=1), value)
    return output.float(), scores.logsumexp(dim=1).float()


@hypothesis.given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 120)), min_size=1, max_size=6),
    WINDOWS,
    SOFTCAPS,
    DTYPES,
)
def test_segments_attend_causally_to_their_keys(lengths, window, softcap, dtype):
    query_lengths, earlier_counts = np.array(lengths).T
    key_lengths = query_lengths + earlier_counts
    slots = [
        np.random.default_rng(length).permutation(SLOT_COUNT)[:length] for length in key_lengths
    ]
    query, key, value = generate_inputs(query_lengths.sum(), dtype)
    options = AttentionOptions(0.3, softcap, window)
    segments = Segments(query_lengths, slots, query.device)
    result = segments.attend(0, query, key, value, options)
    visible_slots = [
        segment_slots[: end + 1][-(window or SLOT_COUNT) :]
        for segment_slots, earlier_count in zip(slots, earlier_counts, strict=True)
        for end in range(earlier_count, len(segment_slots))
    ]
    for row, visible in enumerate(visible_slots):
        expected = compute_reference(query[row], key[visible], value[visible], options)
        assert_close(result, row, expected)


@hypothesis.given(st.lists(st.integers(1, 140), min_size=1, max_size=6), WINDOWS, SOFTCAPS, DTYPES)
def test_decoding_steps_attend_to_the_cache_of_their_row(lengths, window, softcap, dtype):
    query, key, value = generate_inputs(len(lengths), dtype)
    options = AttentionOptions(0.3, softcap, window)
    rng = np.random.default_rng(0)
    slots = [rng.integers(SLOT_COUNT, size=length + RESERVED_SLOTS) for length in lengths]
    cache = RowCache(query.device)
    cache.rebuild([row_slots[:-RESERVED_SLOTS] for row_slots in slots], [(key, value)])
    for step in range(RESERVED_SLOTS):
        cache.start_step(torch.tensor(lengths, device=query.device) + step)
        new_slots = [row_slots[step - RESERVED_SLOTS] for row_slots in slots]
        result = cache.attend(0, query, key[new_slots], value[new_slots], options)
    for row, row_slots in enumerate(slots):
        visible = row_slots[-(window or len(row_slots)) :]
        assert_close(
            result, row, compute_reference(query[row], key[visible], value[visible], options)
        )


def test_merged_parts_equal_attention_over_all_keys():
    query, key, value = generate_inputs(1)
    options = AttentionOptions(0.3)
    parts = [
        attend_dense(query[None], key[None, slots], value[None, slots], None, options)
        for slots in (slice(40), slice(40, None))
    ]
    expected, _ = compute_reference(query[0], key, value, options)
    merge_attention(*parts)
    torch.testing.assert_close(parts[0].output[0, 0], expected)
