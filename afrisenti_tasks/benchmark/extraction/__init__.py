"""Extraction of the label that a generated response commits to. docs/tasks.md lists the rules.

Every pattern either consumes what it scans or has a bounded repetition, so time is linear in the
length of the response.
"""

from collections.abc import Mapping, Sequence

from afrisenti_tasks.benchmark.extraction.masking import REFUSAL_MARKER, mask_non_answers
from afrisenti_tasks.benchmark.extraction.normalization import normalize_response
from afrisenti_tasks.benchmark.extraction.verdicts import Verdict, find_only_label, find_verdicts
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.reasoning import remove_reasoning

UNPARSED = "unparsed"  # the logged prediction of a response without a label


def extract_label(
    response: str,
    *,
    labels: Sequence[str] = AFRISENTI_LABELS,
    label_words: Mapping[str, str] | None = None,
    item_prefix: str = "",
    truncated: bool = False,
    starts_in_reasoning: bool = False,
) -> str | None:
    """Extract the label that a response commits to.

    Args:
        response: The generated text, with any reasoning.
        label_words: The word or phrase that the prompt uses for each English label, in any script
            and Unicode normal form. The English and Portuguese words count as well.
        truncated: Whether generation ended at the token limit. A truncated response has a label
            only if its first sentence after any closed reasoning is the verdict.
        starts_in_reasoning: Whether the prompt opened a reasoning block. If `response` has no
            closing marker, it has no label when `truncated`, and otherwise its last verdict counts.

    Returns:
        "negative", "positive" or "neutral", or None if the response commits to no label.
    """
    answer, includes_reasoning = remove_reasoning(response, starts_in_reasoning)
    if truncated and includes_reasoning:
        return None
    text, uses_label_words = normalize_response(answer, label_words or {})
    text = mask_non_answers(text)
    verdicts = find_verdicts(text, any_language=uses_label_words)
    definite_verdicts = [verdict for verdict in verdicts if not verdict.is_tentative]
    if truncated:
        return _select_truncated_label(definite_verdicts)
    if definite_verdicts:
        return _select_verdict(definite_verdicts, includes_reasoning).label
    if REFUSAL_MARKER in text:
        return find_only_label(text) if verdicts else None
    return find_only_label(text) or (verdicts[0].label if verdicts else None)


def _select_truncated_label(verdicts: list[Verdict]) -> str | None:
    """Return the label of the opening verdict, unless a correction contradicts it."""
    if not verdicts or not verdicts[0].is_opening:
        return None
    opening = verdicts[0]
    return opening.label if _drop_corrected(verdicts)[0].label == opening.label else None


def _drop_corrected(verdicts: list[Verdict]) -> list[Verdict]:
    last_count = verdicts[-1].correction_count
    return [verdict for verdict in verdicts if verdict.correction_count == last_count]


def _select_verdict(verdicts: list[Verdict], includes_reasoning: bool) -> Verdict:
    """Select the closing answer line, the opening verdict, the last conclusion or the first."""
    verdicts = _drop_corrected(verdicts)
    first, last = verdicts[0], verdicts[-1]
    if first.is_opening and first.is_answer_line:
        return first
    if includes_reasoning:
        return last
    answer_lines = [verdict for verdict in verdicts if verdict.is_answer_line]
    # Several answer lines after an opening verdict label the words of the tweet one by one.
    if last.is_answer_line and not (first.is_opening and len(answer_lines) > 1):
        return last
    if first.is_opening:
        return first
    return next((verdict for verdict in reversed(verdicts) if verdict.is_conclusion), first)
