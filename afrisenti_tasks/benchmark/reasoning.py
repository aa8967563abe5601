"""The markers that delimit a model's reasoning, in prompts and in responses."""

import re

# Opening marker to closing marker, for the families whose markers are not a pair of tags.
REASONING_MARKERS = {
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",  # Kimi K3
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|content_thinking|>": "<|end_message|><|message_model|><|content_text|>",  # Inkling
    # gpt-oss
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}

# A tag such as <think>, <seed:think>, [THINK] or ◁think▷ closes with a slash before its name.
# Other names in square brackets, such as [Reasoning], are headings and open no block.
_TAG_NAME = r"(?:\w{1,20}[:_])?(?:think(?:ing)?|thoughts?|reasoning|scratchpad)(?:_\w{1,20})?"
_OPENING_MARKER = re.compile(
    "|".join(map(re.escape, REASONING_MARKERS)) + rf"|[<◁]{_TAG_NAME}[>▷]|\[think\]", re.IGNORECASE
)
_CLOSING_MARKER = re.compile(
    "|".join(map(re.escape, [*REASONING_MARKERS.values(), "<|channel|>final"]))
    + rf"|[<\[◁]/{_TAG_NAME}[>\]▷]",
    re.IGNORECASE,
)
_MAX_MARKER_LENGTH = 64

# Decoding without special tokens leaves only the channel names of gpt-oss and Gemma 4.
_STRIPPED_ANALYSIS_CHANNEL = re.compile(r"\s*analysis(?=[\w\"“*])")
_STRIPPED_FINAL_CHANNEL = re.compile(r"assistantfinal|\A\s*final(?!ly\b|mente\b|i[sz]|[\s:,.]|$)")
_STRIPPED_THOUGHT_CHANNEL = re.compile(r"\s*thought\n")


def find_closing_marker(prompt: str) -> str | None:
    """Return the marker that closes the reasoning block which `prompt` opens at its end, if any."""
    suffix = prompt.rstrip()[-_MAX_MARKER_LENGTH:]
    for match in _OPENING_MARKER.finditer(suffix):
        if match.end() == len(suffix):
            return REASONING_MARKERS.get(match[0], f"{match[0][0]}/{match[0][1:]}")
    return None


def create_empty_block(response: str) -> str:
    """Return the reasoning block that `response` starts with, closed and empty, or else ""."""
    if not (match := _OPENING_MARKER.match(text := response.lstrip())):
        return ""
    line_breaks = "\n\n" if text.startswith("\n", match.end()) else ""
    return f"{match[0]}{line_breaks}{find_closing_marker(match[0])}\n\n"


def has_open_reasoning_block(prompt: str) -> bool:
    """Return whether `prompt` ends in an opening marker, ignoring trailing whitespace."""
    return find_closing_marker(prompt) is not None


def contains_reasoning_marker(text: str) -> bool:
    """Return whether `text` contains an opening or a closing reasoning marker."""
    return bool(_OPENING_MARKER.search(text) or _CLOSING_MARKER.search(text))


def remove_reasoning(response: str, starts_in_reasoning: bool = False) -> tuple[str, bool]:
    """Remove the delimited reasoning from a response, whose prompt may have opened a block.

    Also return whether the remaining text starts in a block whose closing marker is absent, so that
    its reasoning and its answer cannot be separated.
    """
    response = _STRIPPED_FINAL_CHANNEL.sub("</think>", response)
    first_segment, *later_segments = _CLOSING_MARKER.split(response)
    prefix, *blocks = _OPENING_MARKER.split(first_segment, maxsplit=1)
    if later_segments:
        answer = _OPENING_MARKER.split(later_segments[-1], maxsplit=1)[0]
        answer_precedes_block = blocks and not starts_in_reasoning and not answer.strip()
        return (prefix if answer_precedes_block else answer), False
    if _STRIPPED_ANALYSIS_CHANNEL.match(prefix) or (blocks and starts_in_reasoning):
        return "", False
    if channel_name := _STRIPPED_THOUGHT_CHANNEL.match(prefix):
        return prefix[channel_name.end() :], True
    return prefix, starts_in_reasoning
