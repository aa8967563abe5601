"""Extraction of the label that a generated response commits to.

Every pattern either consumes what it scans or has a bounded repetition, so time is linear in the
length of the response.
"""

from collections.abc import Mapping, Sequence

from afrisenti_tasks.benchmark.extraction.masking import REFUSAL_MARKER, mask_non_answers
from afrisenti_tasks.benchmark.extraction.normalization import list_label_words, normalize_response
from afrisenti_tasks.benchmark.extraction.verdicts import Verdict, find_only_label, find_verdicts
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.reasoning import remove_reasoning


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
        labels: The label set, in any script and letter case.
        label_words: The word or phrase that the prompt uses for each label. The label itself
            counts as well, unless it is a code of one or two characters.
        item_prefix: The field name that starts an item of the prompt, such as `Headline:`. An
            item that follows the answer is ignored, as is one that starts with `Tweet:` or `Text:`.
        truncated: Whether generation ended at the token limit. A truncated response has a label
            only if its first sentence after any closed reasoning is the verdict.
        starts_in_reasoning: Whether the prompt opened a reasoning block. If `response` has no
            closing marker, it has no label when `truncated`, and otherwise its last verdict counts.

    Returns:
        An element of `labels`, or None if the response commits to no label.
    """
    answer, includes_reasoning = remove_reasoning(response, starts_in_reasoning)
    if truncated and includes_reasoning:
        return None
    words = list_label_words(labels, label_words or {})
    text = normalize_response(answer, words)
    text = mask_non_answers(text, normalize_response(item_prefix, words))
    token = _select_label_token(text, truncated, includes_reasoning)
    return labels[int(token[1:])] if token else None


def _select_label_token(text: str, truncated: bool, includes_reasoning: bool) -> str | None:
    verdicts = find_verdicts(text)
    definite = [verdict for verdict in verdicts if not verdict.is_tentative]
    if not definite:
        is_refusal = REFUSAL_MARKER in text and not verdicts
        return None if truncated or is_refusal else find_only_label(text)
    uncorrected = [verdict for verdict in definite if verdict.revision == definite[-1].revision]
    if truncated:  # the opening verdict counts, unless a correction contradicts it
        first = definite[0]
        return first.label if first.is_opening and first.label == uncorrected[0].label else None
    return _select_verdict(uncorrected, includes_reasoning).label


def _select_verdict(verdicts: list[Verdict], includes_reasoning: bool) -> Verdict:
    """Select the closing answer line, the opening verdict, the last conclusion or the first."""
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
