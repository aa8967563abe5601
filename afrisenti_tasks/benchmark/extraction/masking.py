"""Masking of the passages of a normalized response in which a label word is not an answer."""

import re

from afrisenti_tasks.benchmark.extraction.normalization import LABEL, TOPIC, TWEET

MENTION = re.compile(LABEL)

# NFKC normalization replaces these characters, so a normalized response contains none of them.
_MASK = "…"
TERM_MASK = "\N{TWO DOT LEADER}"  # replaces a quotation of at most _MAX_TERM_WORD_COUNT words
REFUSAL_MARKER = "\N{DOUBLE EXCLAMATION MARK}"  # precedes the word that makes a clause a refusal
_MAX_TERM_WORD_COUNT = 3

# A quoted tweet can contain quotations, and quotation marks without a partner.
_INNER_QUOTATION = r'(?<=[\s"(])"[\w@][^"\n]{0,300}+"'
_UNMATCHED_CLOSING_MARK = r'[^"\n]{0,300}+(?<![\s(:,])"(?!\w)'
_QUOTATION = re.compile(
    rf'"(?:(?:[^"\n]{{0,1000}}+{_INNER_QUOTATION}){{1,8}}+[^"\n]{{0,1000}}+"(?!\w)'
    rf'|[^"\n]{{0,1000}}+")(?:{_UNMATCHED_CLOSING_MARK}){{0,8}}'
    r'|(?:(?<=statement )|(?<=tweet ))"[^"]{0,1000}+"(?!\w)'  # a tweet of several lines
    r"|(?<!\w)'[^\n]{1,400}?'(?!\w)"
)
# The second alternative is a verdict that an unclosed quotation contains.
_QUOTED_ANSWER = re.compile(
    rf"^\W*(?:\w+ly |very )?{LABEL}(?: sentiment)?\W*$| has an? {LABEL} sentiment"
)
_SENTENCE_START = re.compile(r"(?<=[.!?].) (?:it|the|this|that|i|so|based)\b")

_SEPARATOR = r" ?[,\n][-\s]{0,8}"
_CONJUNCTION = r"(?: ?,? ?\b(?:or|nor|and|to|ou|nem|e)\b(?: an?\b| \w+ly\b)? ?| ?[/|] ?)"
# In a list of three or more labels, any word can be the conjunction of the response's language.
_LAST_SEPARATOR = rf"(?:{_CONJUNCTION}|{_SEPARATOR}|,? \w{{1,6}} )"
_OPTIONS = re.compile(
    rf"{LABEL}(?:(?:(?:{_SEPARATOR}|{_CONJUNCTION}){LABEL})+{_LAST_SEPARATOR}|{_CONJUNCTION})"
    rf"{LABEL}"
)
_HEADING = re.compile(rf"(?<![a-z] )({LABEL}) ?[:=] ?(\d+(?:\.\d+)?)?[^\n,]*")

# A refusal is a negated first-person clause.
_REFUSAL = re.compile(
    r"(?:^|[.,;!?] |\b(?:but|so|\w+ly) )i(?:'\w+)? (?:\w+ ){0,4}?"
    r"(?=(?:not|\w+n't|cannot|unable|decline|refuse|apologi[sz]e|sorry)\b(?! (?:think|see|sure)\b))"
    r"|\b(?=não (?:posso|consigo)\b)",
    re.MULTILINE,
)

_NEGATOR = re.compile(
    r"\b(?:not|no|nothing|never|neither|nor|cannot|lacks?|than|instead of|whether|n[aã]o|nem|sem"
    r"|if(?= it| the| you)|without(?! (?:\w+ ){0,2}(?:context|information)))\b|n't\b"
)
# The words between a subject and its verb, as in "the tweet [about not having water] is".
_SUBJECT_MODIFIER = re.compile(
    rf"\b(?:{TOPIC}|{TWEET}) "
    r"(?!(?:\w+(?:s|ed|ly|n't)|did|can(?:not|'t)?|[cw]ould|should|may|might|will|never|itself)\b)"
    r"(?:(?!\b(?:is|has|does|doesn't)\b)[^.,;:!?\n]){1,200}+"
    r"(?<!\bit )(?<!\bthat )(?<!\bwhich )(?=is\b|has\b)"
)
_NEGATION_END = (
    rf"[.,;:!?()\n\"{_MASK}{TERM_MASK}]| - "
    r"|\b(?:but|so|and|because|as it|since|which|making|hence|just|mas)\b"
    r"|(?<!\bit )(?<!\btweet )(?<!\bstatement )\bhas a\b"
)
_NEGATION = re.compile(
    rf"(?:{_NEGATOR.pattern})(?! (?:doubt|only)\b)(?:(?!{_NEGATION_END}).)*"
    rf"|\bnon[- ]{LABEL}|{LABEL}(?: ?\?|(?: \w+)? ?: no(?:ne)?\b(?! \w))"
)
_IDIOM = re.compile(rf"\b(?:test(?:ed|s|ing)|stay|important to be|keep(?: \w+){{1,3}}) {LABEL}")


def mask_non_answers(text: str, item_prefix: str) -> str:
    """Mask run-on examples, quotations, lists of options, negated labels and idioms in `text`.

    Negation masking removes the words of a refusal, so `REFUSAL_MARKER` records its position.
    """
    text = _mask_options(_mask_quotations(_remove_run_on(text, item_prefix)))
    text = _REFUSAL.sub(rf"\g<0>{REFUSAL_MARKER}", text)
    text = _SUBJECT_MODIFIER.sub(lambda match: _NEGATOR.sub(_MASK, match[0]), text)
    return _IDIOM.sub(_MASK, _NEGATION.sub(_MASK, text))


def _remove_run_on(text: str, item_prefix: str) -> str:
    """Truncate at the first item after an answer. An earlier item repeats the input."""
    field = re.escape(item_prefix[:-1]) if item_prefix.endswith(":") else "tweet"
    start = rf"(?:^(?:[a-z]+ )?|(?<=L\d{{3}}))[. ]{{0,2}}(?:{field}|tweet|text) ?:"
    segments = []
    for segment in re.split(rf"(?m){start}(?:(?!\b{TOPIC} ?:).)*", text):
        segments.append(segment)
        if MENTION.search(segment) or segment.strip().isalnum():  # one word is an answer too
            break
    return "".join(segments).strip()


def _mask_quotations(text: str) -> str:
    """Mask each quotation, but unquote a label or the complete response."""

    def replace_quotation(match: re.Match[str]) -> str:
        content = match[0][1:-1]
        if len(match[0]) == len(text) or _QUOTED_ANSWER.search(content):
            return content
        mask = TERM_MASK if len(content.split()) <= _MAX_TERM_WORD_COUNT else _MASK
        return f"{mask}." if _SENTENCE_START.match(text, match.end()) else mask

    return _QUOTATION.sub(replace_quotation, text)


def _mask_options(text: str) -> str:
    """Mask `positive or negative`, and lists that define or score the labels, except the best."""
    headings: list[tuple[str, str]] = _HEADING.findall(text)
    if len({label for label, _ in headings}) > 1:
        scores = {label: float(score) for label, score in headings if score}
        best_labels = [label for label, score in scores.items() if score == max(scores.values())]
        text = _HEADING.sub(_MASK, text)
        if len(best_labels) == 1 and not MENTION.search(text):
            return best_labels[0]
    return _OPTIONS.sub(_MASK, text)
