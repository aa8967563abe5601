"""Detection of verdicts: the clauses of a masked response that assign a label to something."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

from afrisenti_tasks.benchmark.extraction.masking import REFUSAL_MARKER, TERM_MASK
from afrisenti_tasks.benchmark.extraction.normalization import LABEL_PATTERN as _LABEL
from afrisenti_tasks.benchmark.extraction.normalization import TOPIC_PATTERN as _TOPIC
from afrisenti_tasks.benchmark.extraction.normalization import TWEET_PATTERN as _TWEET

_MENTION = re.compile(_LABEL)

# Sentences and clauses.
_WRAPPED_ANSWER = re.compile(rf": ?\n[\s>]{{0,8}}(?={_LABEL}[^\w\n]{{0,8}}$)", re.MULTILINE)
# A closing marker that decoding removed leaves no space between two sentences.
_STRIPPED_MARKER = re.compile(
    rf"(?<=[a-z]{{2}}[.!?])"
    rf"(?={_LABEL}|(?:the |this )?(?:{_TOPIC}|{_TWEET})[ :]|it(?: is|'s) )"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[a-z]\.)(?<!\b(?:mr|dr|vs|st)\.) ")
_CONTRAST = re.compile(r";|\b(?:but|yet|however|mas)\b")
_CLAUSE_END = re.compile(r",| - |\b(?=(?:so|because|since|while|(?:al)?though)\b)")
_GREETING = re.compile(
    r"\W*+(?:(?:(?:sure|hello|certainly|of course|thanks|thank you)\b[^.!?]*+|[^.!?]*+(?=!)"
    r"|i(?:(?:'d| would|'m| am)(?: be)? (?:happy|glad|here) to| can) (?:help|assist)[^.!?]*+"
    rf"|(?:(?:\w+, )?here(?:'s| is) [^.!?:]*+|{_TOPIC}(?: analysis)?):?)\W*)?"
)

# A verdict is a label after a linking word, unless the label modifies an unrelated noun.
_CHOICE = r"(?:choose|pick|say|go(?:ing)? with|lean\w*(?: towards?)?)"
_LINK = (
    r"^\W*+(?:[a-c][.)] )?|[:=|>] ?|(?:'s|\b(?:is|as|be|seems|appears|sounds|looks|feels|remains"
    r"|ha(?:s|ve|ving)|(?:express|convey|carri|carry|show|reflect|indicat|suggest)\w*"
    rf"|{_CHOICE}|(?<!\bis )it|tweet|(?:under|into) the|so|therefore|thus|hence|é|como|tem)) "
    # Any word links "a negative sentiment", and any third-person verb links "a negative tone".
    rf"|\b(?=an? {_LABEL} (?:sentiment|label)\b)|s (?=an? {_LABEL} tone\b)"
)
_MODIFIER = (
    r"(?:\w+ly|\w+ and|an?|very|quite|rather|somewhat|more|most|overall|best|strong|clear"
    r"|slight|still|considered|label+ed|classified|um|sentimento)"
)
_PART = r"(?:words?|phrases?|terms?|emojis?|hashtags?|part|half|clause|greeting|opening|ending)\b"
_FUNCTION_WORD = (
    r"(?:and|as|at|because|due|since|with|in|on|for|from|to|towards?|about|given|based|overall"
    r"|here|or|rather|if|the|this|it|pois|porque)\b"
)
# A noun that a verb follows is a subject, as in "negative sentiment would mean anger".
_VERDICT_NOUN = (
    r"(?:sentiment|tone|connotation|opinion|view|attitude|stance|emotion|feeling|label|category"
    rf"|{_TWEET})s?\b"
    rf"(?! (?!{_FUNCTION_WORD})(?:are|[cw]ould|should|will|can|may|might|\w+s)\b)"
)
_VERDICT = re.compile(
    rf"(?:{_LINK})(?:{_MODIFIER} ){{0,4}}(?P<is_a>(?<=\bis a ))?(?P<label>{_LABEL})"
    rf"(?(is_a)(?! {_PART})|(?![ -](?!{_VERDICT_NOUN}|{_FUNCTION_WORD})[a-z]))"
)
_VERDICT_IN_ANY_LANGUAGE = re.compile(rf"(?P<label>{_LABEL})")
_LABEL_ALONE = rf"\W*+{_LABEL}(?: sentiment)?(?: ?\([^()]*\))?\W*"
_FIELD = re.compile(rf"\W*+(?:\w+ ){{0,2}}{_TOPIC}(?: \w+)? ?[:=]{_LABEL_ALONE}")
_FIELD_IN_ANY_LANGUAGE = re.compile(rf"[^:]{{1,40}}:{_LABEL_ALONE}")

# A verdict is tentative if it is provisional, conditional, conceded or about a part of the tweet.
_PROVISIONAL = re.compile(
    r"\b(?:at first|first (?:guess|glance|impression|thought)|initial(?:ly)?|on the surface"
    r"|in isolation|on its own|at face value|so far|for now)\b"
)
_HEDGE = re.compile(
    r"\b(?:if|while|(?:al)?though|despite|apesar|embora|maybe|perhaps|guess"
    r"|(?:could|might|may)(?! be (?:label|classif|categor|consider)))\b"
)
_APPEARANCE = re.compile(r"\b(?:seems|appears|sounds|looks)\b(?! to )")
_DELIBERATION = r"(?:wait|hmm+|let(?: me|'s)(?! know| explain)|i (?:should|need to))\b"
_RECONSIDERATION = re.compile(rf"\b(?:(?:actually|really|in fact) {_LABEL}|{_DELIBERATION})")
_SUBJECT = re.compile(
    rf"\b(?:(?P<part>{_PART})|(?:{_TOPIC}|{_TWEET}|i)\b(?! of the (?:first|last|word|emoji))"
    r"|the (?!first|second|last|final|key|opening)\w+ phrase\b)"  # as in "the Igbo phrase"
)
# After a refusal, a verdict must refer to the tweet, choose a label, or have no subject.
_ANSWER_PREFIX = re.compile(
    rf"\b(?:{_TOPIC}|{_TWEET}|{_PART}|{_CHOICE}|it|this|tone|writer|author|speaker)\b"
    rf"|^\W*(?:(?:so|therefore|{_MODIFIER}) )*$"
)

# The subject of the sentence is a short quotation or one word that is not a pronoun.
_TERM_SUBJECT = re.compile(
    rf"[- ]*(?:\w+, )?(?:{TERM_MASK}|(?!(?:it|this|that|there|here|{_TOPIC}|{_TWEET}|tone)\b)\w+)"
    r"(?: \([^()]*\))? (?:is|has|means|translates)\b"
)
_RELATIVE_CLAUSE = re.compile(rf"\b(?:which|that) is (?:{_MODIFIER} ){{0,4}}$")
_NEXT_PART = re.compile(
    rf"(?:(?:but|and|however),? )?(?:(?:next|then|the (?:next|second|rest))\b"
    rf"|{_TERM_SUBJECT.pattern})"
)
_OBJECTION = re.compile(rf"(?:but|yet|however)\b|{_DELIBERATION}")

_CORRECTION = re.compile(
    rf"^(?:but )?(?:wait(?! [a-z])|actually(?=.*{_LABEL})|hmm+|correction|on reflection"
    r"|on second thoughts?)\b"
    rf"|\bfinal(?: {_TOPIC})? ?(?::|is\b|would\b)"
)
_CONCLUSION = re.compile(
    r"\b(?:overall|in (?:conclusion|summary)|on balance|therefore|thus|hence|portanto|so)\b"
    r"(?!,? (?:the )?tone\b)"
    rf"|\bi(?:'d| would| will)? (?:label|classify|categori[sz]e|rate|{_CHOICE})\b|^\W*{_TOPIC} ?:"
    rf"|(?:^|, )the (?:\w+ )?(?:{_TOPIC}(?: of \w+ {_TWEET})?|{_TWEET}) is {_LABEL}\W*$"
)
# The rest of a sentence that is about the model or the conversation.
_CONVERSATION = re.compile(r"\b(?:i(?:'m| am| can| must| \w+ to)|we|let's|please)\b[^.!?\n]*")


@dataclass(frozen=True)
class Verdict:
    """A clause that assigns a label.

    Attributes:
        label: The English label.
        is_tentative: Whether the clause is provisional, conditional, conceded or about a part of
            the tweet.
        is_opening: Whether the clause is in the first sentence that is not a greeting, and that
            sentence is not the first step of an analysis.
        is_answer_line: Whether it is a label alone on its line, or a field (`Label: neutral`).
        is_conclusion: Whether a word such as `overall` introduces it, or it has the form `the
            sentiment is negative.`
        correction_count: The number of corrections, such as `Wait, …`, that precede it.
    """

    label: str
    is_tentative: bool
    is_opening: bool
    is_answer_line: bool
    is_conclusion: bool
    correction_count: int


def find_verdicts(text: str, any_language: bool) -> list[Verdict]:
    """Find the verdicts of a response, in order.

    Args:
        text: The normalized and masked response.
        any_language: Whether the grammar is unknown, so that every label counts as a verdict.
    """
    field = _FIELD_IN_ANY_LANGUAGE if any_language else _FIELD
    sentences = list(dropwhile(_is_greeting, _split_sentences(text)))
    starts_with_analysis = _starts_with_analysis([sentence.text for sentence in sentences[:2]])
    verdicts = []
    correction_count = 0
    follows_refusal = False
    for index, sentence in enumerate(sentences):
        correction_count += bool(_CORRECTION.search(sentence.text))
        follows_refusal |= REFUSAL_MARKER in _remove_from_first_label(sentence.text)
        is_answer_line = sentence.is_label_line or bool(field.fullmatch(sentence.text))
        is_conclusion = is_answer_line or bool(_CONCLUSION.search(sentence.text))
        verdicts += [
            Verdict(
                label=label,
                is_tentative=is_tentative,
                is_opening=index == 0 and not starts_with_analysis,
                is_answer_line=is_answer_line,
                is_conclusion=is_conclusion,
                correction_count=correction_count,
            )
            for label, prefix, is_tentative in _parse_sentence(sentence, any_language)
            if not follows_refusal or any_language or _ANSWER_PREFIX.search(prefix)
        ]
        follows_refusal |= REFUSAL_MARKER in sentence.text
    return verdicts


class _Sentence(NamedTuple):
    text: str
    is_label_line: bool
    is_list_item: bool


def _split_sentences(text: str) -> Iterator[_Sentence]:
    text = _STRIPPED_MARKER.sub("\ncorrection: ", _WRAPPED_ANSWER.sub(": ", text))
    for line in filter(None, map(str.strip, text.splitlines())):
        is_label_line = bool(re.fullmatch(_LABEL_ALONE, line))
        for sentence in _SENTENCE_END.split(line):
            yield _Sentence(sentence, is_label_line, line.startswith("- ") and not is_label_line)


def _is_greeting(sentence: _Sentence) -> bool:
    return not _MENTION.search(sentence.text) and bool(_GREETING.fullmatch(sentence.text))


def _remove_from_first_label(sentence: str) -> str:
    return _MENTION.split(sentence, maxsplit=1)[0]


def _starts_with_analysis(sentences: list[str]) -> bool:
    """Return whether the first of at most two `sentences` is a step that the text continues."""
    if not sentences:
        return False
    first, second = sentences[0], "".join(sentences[1:])
    prefix = _remove_from_first_label(first)
    if not second:  # an unfinished sentence that has a contrast or starts with a part of the tweet
        subject = _SUBJECT.search(prefix)
        is_argument = _CONTRAST.search(first) or (subject and subject["part"])
        return bool(is_argument) and not first.endswith((".", "!", "?"))
    is_remark = _TERM_SUBJECT.match(first) or _RELATIVE_CLAUSE.search(prefix)
    is_impression = _APPEARANCE.search(prefix)
    return bool(
        (is_remark and _NEXT_PART.match(second)) or (is_impression and _OBJECTION.match(second))
    )


def _parse_sentence(sentence: _Sentence, any_language: bool) -> Iterator[tuple[str, str, bool]]:
    """Yield each verdict's label, its clause before the label, and whether it is tentative."""
    pattern = _VERDICT_IN_ANY_LANGUAGE if any_language else _VERDICT
    segments = _CONTRAST.split(sentence.text)
    for segment, contrast in zip(segments, [*segments[1:], ""], strict=True):
        is_reconsidered = _RECONSIDERATION.search(contrast)
        is_provisional = _PROVISIONAL.search(segment) or segment.lstrip().startswith("if ")
        for clause in _CLAUSE_END.split(segment):
            if not (match := pattern.search(clause)):
                continue
            prefix = clause[: match.start("label")]
            subject = _SUBJECT.search(prefix)
            is_about_part = subject["part"] if subject else sentence.is_list_item
            is_contradicted = is_reconsidered or (contrast and _APPEARANCE.search(prefix))
            is_hedged = is_provisional or is_contradicted or _HEDGE.search(prefix)
            yield match["label"], prefix, bool(is_about_part or is_hedged)


def find_only_label(text: str) -> str | None:
    """Return the only label that `text` mentions after a contrast, or else the only one at all."""
    text = _CONVERSATION.sub("", text)
    contrasts = [
        segment
        for sentence in re.split(r"[.!?\n]", text)
        for segment in _CONTRAST.split(sentence)[1:]
        if not _HEDGE.search(segment)
    ]
    for passage in (" ".join(contrasts), text):
        labels: set[str] = set(_MENTION.findall(passage))
        if len(labels) == 1:
            return labels.pop()
    return None
