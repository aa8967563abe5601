import pytest

from afrisenti_tasks.benchmark.reasoning import (
    contains_reasoning_marker,
    find_closing_marker,
    has_open_reasoning_block,
)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("<|im_start|>assistant\n<think>\n", "</think>"),
        ("assistant<Reasoning>", "</Reasoning>"),
        ("<seed:bos>assistant\n<seed:think>", "</seed:think>"),
        ("[/INST][THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|turn>model\n<|channel>thought\n", "<channel|>"),
        ("<|CHATBOT_TOKEN|><|START_THINKING|>", "<|END_THINKING|>"),
        ("<|inner_prefix|>", "<|inner_suffix|>"),
        ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        ("<think>\n\n</think>\n\n", None),
        ("<|channel>thought\n<channel|>", None),
        ("Tweet: <think>\nSentiment:", None),
        ("<|start|>assistant", None),
        ("<answer>", None),
        ("", None),
    ],
)
def test_closing_marker_of_the_block_that_the_prompt_opens(prompt, expected):
    assert find_closing_marker(prompt) == expected
    assert has_open_reasoning_block(prompt) == (expected is not None)


def test_contains_reasoning_marker():
    assert contains_reasoning_marker("assistant\n</think>\n")
    assert contains_reasoning_marker("<|start|>assistant<|channel|>final<|message|>")
    assert not contains_reasoning_marker("<|im_start|>assistant\nI think so")
