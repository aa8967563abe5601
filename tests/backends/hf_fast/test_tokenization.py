"""Batched tokenization against `HFLM`, which tokenizes each request separately."""

from copy import deepcopy
from functools import cache
from unittest.mock import patch

import hypothesis
import pytest
from hypothesis import strategies as st
from language_models import build_model, build_tokenizer
from lm_eval.models.huggingface import HFLM
from stubs import FLAN, SAMPLE, SMOL
from tokenizers import processors
from transformers import AutoTokenizer

from afrisenti_tasks.backends.hf_fast.tokenization import QueryEncoder, encode_prompts

# These fragments merge with each other in many ways.
FRAGMENTS = st.sampled_from(
    [*"aeN1:.'\n ", "  ", "\n\n", "neg", "ative", "Sentiment", "ሰላም", "😂", "e\u0301", "</s>"]
)
TEXTS = st.lists(FRAGMENTS, min_size=1, max_size=5).map("".join)
# A long prefix that repeats one text, such as a digit, has no unambiguous token boundary.
PREFIXES = st.just("") | st.builds(
    lambda text, length: (text * length)[:length], TEXTS, st.integers(256, 300)
)


@cache
def build_backend(tokenizer_name, model_name="llama", add_bos_token=None):
    if tokenizer_name == "bos":
        tokenizer = deepcopy(build_tokenizer())
        tokenizer.bos_token = "</s>"
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single="</s> $A", special_tokens=[("</s>", 1)]
        )
    else:
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    return HFLM(
        build_model(model_name), tokenizer=tokenizer, add_bos_token=add_bos_token, max_length=4096
    )


@pytest.mark.parametrize(
    "arguments",
    [(SMOL,), (FLAN, "llama", False), (FLAN,), (FLAN, "t5")]
    + [("bos", name, add) for name in ("llama", "t5") for add in (None, True, False)],
    ids=str,
)
@hypothesis.given(
    PREFIXES,
    st.lists(TEXTS, min_size=3, max_size=6),
    TEXTS,
    st.lists(TEXTS, min_size=1, max_size=3),
)
def test_tokens_equal_those_of_hf(arguments, prefix, beginnings, ending, continuations):
    backend = build_backend(*arguments)
    contexts = list(dict.fromkeys(prefix + beginning + ending for beginning in beginnings))
    pairs = [(context, continuation) for context in contexts for continuation in continuations]
    requests = {context: {} for context in contexts}
    for index, (context, continuation) in enumerate(pairs):
        requests[context][index] = continuation
    encoded = {
        index: (query.context.tolist(), list(continuation))
        for query in QueryEncoder(backend).encode_queries(requests)
        for index, continuation in zip(query.request_indices, query.continuations, strict=True)
    }
    assert encoded == {index: backend._encode_pair(*pair) for index, pair in enumerate(pairs)}
    assert [tokens.tolist() for tokens in encode_prompts(backend, contexts)] == [
        backend.tok_batch_encode([context])[0][0].tolist() for context in contexts
    ]


def test_each_context_is_tokenized_once():
    backend = build_backend(SMOL)
    labels = [" negative", " Negative", " neutral", " Neutral", " positive", " Positive"]
    requests = {
        f"Tweet: {number}\nSentiment:": dict(enumerate(labels, 6 * number)) for number in range(50)
    }
    encoder = QueryEncoder(backend)
    with patch.object(backend, "tokenizer", wraps=backend.tokenizer) as tokenizer:
        encoder.encode_queries(requests)
    assert sum(len(call.args[0]) for call in tokenizer.call_args_list) == 50 + len(labels)


def test_long_common_prefix_is_tokenized_once():
    backend = build_backend(SMOL)
    prefix = SAMPLE.read_text("utf-8")
    prompts = [f"{prefix}Tweet: {number}" for number in range(50)]
    expected = [backend.tok_encode(prompt) for prompt in prompts]
    with patch.object(backend, "tokenizer", wraps=backend.tokenizer, bos_token=None) as tokenizer:
        assert [tokens.tolist() for tokens in encode_prompts(backend, prompts)] == expected
    assert len("".join(tokenizer.call_args.args[0])) < len(prefix) + 50 * 140 < 10 * len(prefix)
