import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from language_models import DEVICE

from afrisenti_tasks.backends.hf_fast.kernels import (
    AttentionOptions,
    Segments,
    attend_dense,
    merge_attention,
    verify_flash,
    verify_memory_efficient,
)

SLOT_COUNT = 150


def generate_inputs(query_count):
    torch.manual_seed(0)
    shapes = [(query_count, 4, 8), (SLOT_COUNT, 2, 8), (SLOT_COUNT, 2, 8)]
    return [torch.randn(shape).to(DEVICE) for shape in shapes]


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
    st.sampled_from([None, 1, 5]),
    st.sampled_from([None, 0.5]),
)
def test_segments_attend_causally_to_their_keys(lengths, window, softcap):
    query_lengths, earlier_counts = np.array(lengths).T
    key_lengths = query_lengths + earlier_counts
    slots = [
        np.random.default_rng(length).permutation(SLOT_COUNT)[:length] for length in key_lengths
    ]
    query, key, value = generate_inputs(query_lengths.sum())
    options = AttentionOptions(0.3, softcap, window)
    segments = Segments(query_lengths, key_lengths, np.concatenate(slots), query.device)
    result = segments.attend_padded(query, key, value, options)
    visible_slots = [
        segment_slots[: end + 1][-(window or SLOT_COUNT) :]
        for segment_slots, earlier_count in zip(slots, earlier_counts, strict=True)
        for end in range(earlier_count, len(segment_slots))
    ]
    for row, visible in enumerate(visible_slots):
        expected = compute_reference(query[row], key[visible], value[visible], options)
        torch.testing.assert_close((result.output[row], result.log_sum_exp[row]), expected)


def test_merged_parts_equal_attention_over_all_keys():
    query, key, value = generate_inputs(1)
    options = AttentionOptions(0.3)
    parts = [
        attend_dense(query[None], key[None, slots], value[None, slots], None, options)
        for slots in (slice(40), slice(40, None))
    ]
    expected, _ = compute_reference(query[0], key, value, options)
    torch.testing.assert_close(merge_attention(*parts)[0, 0], expected)


@pytest.mark.parametrize("device", sorted({"cpu", DEVICE}))
@pytest.mark.parametrize("verify", [verify_flash, verify_memory_efficient])
def test_cuda_kernels_are_rejected_where_they_cannot_run(verify, device, caplog):
    is_supported = device == "cuda" and (
        verify is verify_memory_efficient or torch.cuda.get_device_capability() >= (8, 0)
    )
    assert verify.__wrapped__(torch.device(device), torch.float16, 64) == is_supported
    assert ("hf-fast does not use" in caplog.text) != is_supported
