"""Detection of a server that shortens prompts, against simulated tokenizers and servers."""

import asyncio
import random

import hypothesis
import pytest
from hypothesis import strategies as st

from afrisenti_tasks.backends.api.failures import TokenLimitError
from afrisenti_tasks.backends.api.prompts import list_texts, validate_prompts_fit


def count_tokens(texts):
    """Count a token per ASCII word and per other byte, so that bytes do not rank the prompts."""
    words = " ".join(texts).split()
    return sum(1 if word.isascii() else len(word.encode()) for word in words) + 4 * len(texts)


def create_prompts(rng, is_chat):
    shots = [{"role": role, "content": "word " * 30} for role in ("system", *["user"] * 5)]
    tweets = [rng.choice(["sentence ", "ሰ "]) * rng.randint(1, 30) for _ in range(6)]
    prompts = [[*shots, {"role": "user", "content": f"Tweet: {tweet}"}] for tweet in tweets]
    return prompts if is_chat else [" ".join(list_texts(prompt)) for prompt in prompts]


@hypothesis.settings(max_examples=300)
@hypothesis.given(seed=st.integers(0, 10_000), is_chat=st.booleans(), slack=st.integers(-60, 300))
def test_error_is_raised_exactly_if_longest_prompt_fills_context(seed, is_chat, slack):
    prompts = create_prompts(random.Random(seed), is_chat)
    context_length = max(count_tokens(list_texts(prompt)) for prompt in prompts) + slack

    async def read_prompt(prompt):
        texts = list_texts(prompt)
        while count_tokens(texts) > context_length and len(texts) > 2:
            del texts[1]  # Ollama keeps the system message and the last message
        return min(count_tokens(texts), context_length)

    if slack > 0:
        asyncio.run(validate_prompts_fit(read_prompt, prompts))
    else:
        with pytest.raises(TokenLimitError, match="read only"):
            asyncio.run(validate_prompts_fit(read_prompt, prompts))


@pytest.mark.parametrize("count", [None, 0, 50])
def test_missing_or_constant_count_is_no_evidence(count):
    received_prompts = []

    async def read_prompt(prompt):
        received_prompts.append(prompt)
        return count

    asyncio.run(validate_prompts_fit(read_prompt, create_prompts(random.Random(0), is_chat=True)))
    assert 1 <= len(received_prompts) <= 6
