"""Analysis of a chat template: where the final answer starts, and whether the model reasons.

A template is known only by what it renders for probe messages, so the rules need no list of models.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from afrisenti_tasks.benchmark.reasoning import contains_reasoning_marker, find_closing_marker

Message = dict[str, str]
# lm-eval's `apply_chat_template`. Without a generation prompt, it continues the final message.
ChatTemplate = Callable[..., Any]

_USER, _REASONING, _ANSWER = "AfriSentiUserText", "AfriSentiReasoningText", "AfriSentiAnswerText"
_REASONING_FIELDS = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], _REASONING)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}[-/年]\d\d?[-/月]\d\d?|\d\d?[/.-]\d\d?[/.-]\d{{4}}|\d\d? {_MONTH},? \d{{4}}"
    rf"|{_MONTH} (?:\d\d?,? )?\d{{4}}|\d\d?:\d\d(?::\d\d)?(?: [AP]M)?"
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
)


def render_assistant_header(template: ChatTemplate, history: Sequence[Message] = ()) -> str | None:
    """Return what follows the last user message, or `None` if `template` omits that message."""
    text = template([*history, {"role": "user", "content": _USER}])
    return text.rpartition(_USER)[2] if _USER in text else None


def find_answer_header(template: ChatTemplate, history: Sequence[Message] = ()) -> str | None:
    """Return the text between the last user message and a final answer given without reasoning.

    The result is `None` if the template does not establish where the answer starts.
    """
    prompt = render_assistant_header(template, history)
    answer = _render_until_answer(template, history)
    if prompt is None or answer is None or find_closing_marker(answer):
        return None
    reasoned = _render_until_answer(template, history, **_REASONING_FIELDS) or ""
    before_reasoning, has_reasoning, after_reasoning = reasoned.partition(_REASONING)
    closing_marker = find_closing_marker(prompt)
    opens_reasoning = closing_marker or (
        has_reasoning and before_reasoning.strip() == prompt.strip()
    )

    if answer.startswith(prompt.rstrip()) and not (opens_reasoning and answer == prompt):
        return answer  # A finished turn shows the channel marker or the empty block, if any.
    if not opens_reasoning:
        # The generation prompt has a block that finished turns drop. It must be a closed one.
        extra = prompt.removeprefix(answer.rstrip()).strip()
        return prompt if prompt.startswith(answer.rstrip()) and _closes_block(extra) else None
    if closing_marker and answer.rstrip().endswith(closing_marker):
        return answer  # The template has its own form for a turn without reasoning.
    if has_reasoning:
        return before_reasoning + after_reasoning
    line_break = "\n" if prompt.endswith("\n") else ""
    return f"{prompt}{line_break}{closing_marker}\n\n"


def has_reasoning_block(template: ChatTemplate, source: str = "") -> bool:
    """Return whether a response can start with reasoning. `source` is the Jinja of `template`."""
    reasoned = _render_until_answer(template, (), **_REASONING_FIELDS) or ""
    prompt = render_assistant_header(template) or ""
    return _REASONING in reasoned or contains_reasoning_marker(f"{source} {reasoned} {prompt}")


def mask_dates(text: str) -> str:
    """Replace the dates and times in `text`, since some templates insert the current one."""
    return _DATE.sub("<date>", text)


def _render_until_answer(
    template: ChatTemplate, history: Sequence[Message], **fields: str
) -> str | None:
    """Render a finished turn, and return the text between the user message and the answer."""
    turn = [{"role": "user", "content": _USER}, {"role": "assistant", "content": _ANSWER, **fields}]
    try:
        text: str = template([*history, *turn], add_generation_prompt=False)
    except Exception:  # A template can raise any error for a message that it does not support.
        return None
    header, has_answer, _ = text.rpartition(_USER)[2].partition(_ANSWER)
    return header if has_answer else None


def _closes_block(text: str) -> bool:
    """Return whether `text` is empty, or ends with a marker that closes a block."""
    closing_tag = re.search(r"(</[^<>]+>|\[/[^\[\]]+\])$", text)
    return not text or bool(closing_tag) or contains_reasoning_marker(text)
