"""Detection of verdicts: the clauses of a masked response that assign a label to something."""

import re
from collections.abc import Iterator
from itertools import dropwhile, filterfalse
from typing import NamedTuple

from afrisenti_tasks.benchmark.extraction.masking import MENTION, REFUSAL_MARKER, TERM_MASK
from afrisenti_tasks.benchmark.extraction.normalization import FUNCTION_WORD, LABEL, TOPIC, TWEET

# Sentences and clauses.
_WRAPPED_ANSWER = re.compile(rf": ?\n[\s>]{{0,8}}(?={LABEL}[^\w\n]{{0,8}}$)", re.MULTILINE)
# A closing marker that decoding removed leaves no space between two sentences.
_STRIPPED_MARKER = re.compile(
    rf"(?<=[a-z]{{2}}[.!?])(?={LABEL}|(?:the |this )?(?:{TOPIC}|{TWEET})[ :]|it(?: is|'s) )"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[a-z]\.)(?<!\b(?:mr|dr|vs|st)\.) ")
_CONTRAST = re.compile(r";|\b(?:but|yet|however|mas)\b")
_CONTRASTING_CLAUSE = re.compile(rf"(?:{_CONTRAST.pattern})(?:(?!{_CONTRAST.pattern})[^.!?\n])*")
_CLAUSE_END = re.compile(r",| - |\b(?=(?:so|because|since|while|(?:al)?though)\b)")
_GREETING = re.compile(  # contains no label token
    r"(?!.*L)\W*+(?:(?:(?:sure|hello|certainly|of course|thanks|thank you)\b[^.!?]*+|[^.!?]*+(?=!)"
    r"|i(?:(?:'d| would|'m| am)(?: be)? (?:happy|glad|here) to| can) (?:help|assist)[^.!?]*+"
    rf"|(?:(?:\w+, )?here(?:'s| is) [^.!?:]*+|{TOPIC}(?: analysis)?):?)\W*)?"
)

# A verdict is a label after a linking word, unless the label modifies an unrelated noun.
_CHOICE = r"(?:choose|pick|say|go(?:ing)? with|lean\w*(?: towards?)?)"
_LINK = (
    r"^\W*+(?:[a-c][.)] )?|[:=|>] ?|(?:'s|\b(?:is|as|be|seems|appears|sounds|looks|feels|remains"
    r"|ha(?:s|ve|ving)|(?:express|convey|carri|carry|show|reflect|indicat|suggest)\w*"
    rf"|{_CHOICE}|(?<!\bis )it|tweet|so|therefore|thus|hence"
    r"|is about|(?:under|into|belongs to)(?: the)?)) "
    # Any word links "a negative sentiment", and any third-person verb links "a negative tone".
    rf"|\b(?=an? {LABEL} (?:sentiment|label)\b)|s (?=an? {LABEL} tone\b)"
)
_MODIFIER = (
    r"(?:\w+ly|\w+ and|an?|very|quite|rather|somewhat|more|most|overall|best|strong|clear"
    r"|slight|still|considered|label+ed|classified)"
)
_PART = r"(?:words?|phrases?|terms?|emojis?|hashtags?|part|half|clause|greeting|opening|ending)\b"
# A noun that a verb follows is a subject, as in "negative sentiment would mean anger".
_VERDICT_NOUN = (
    rf"(?:tone|connotation|opinion|view|attitude|stance|emotion|feeling|speech|{TOPIC}|{TWEET})s?\b"
    rf"(?! (?!{FUNCTION_WORD})(?:are|[cw]ould|should|will|can|may|might|\w+s)\b)"
)
_VERDICT = re.compile(
    rf"(?:{_LINK})(?:{_MODIFIER} ){{0,4}}(?P<is_a>(?<=\bis a ))?(?P<label>{LABEL})"
    rf"(?(is_a)(?! {_PART})|(?![ -](?!{_VERDICT_NOUN}|{FUNCTION_WORD})[^\W\d]))"
)
# In a response that is not English, any mention is a verdict if its sentence has no other label.
_ENGLISH = re.compile(r"\b(?:the|this|that|it|is|has|are|not|but|and|or|of|with|would|you|let)\b")
_VERDICT_IN_ANY_LANGUAGE = re.compile(rf"(?P<label>{LABEL})")
_LABEL_ALONE = rf"\W*+{LABEL}(?: sentiment)?(?: ?\([^()]*\))?\W*"
_FIELD = re.compile(rf"\W*+(?:\w+ ){{0,2}}{TOPIC}(?: \w+)? ?[:=]{_LABEL_ALONE}")
_FIELD_IN_ANY_LANGUAGE = re.compile(rf"[^:]{{1,40}}:{_LABEL_ALONE}")

# A verdict is tentative if it is provisional, conditional, conceded or about a part of the tweet.
_PROVISIONAL = re.compile(
    r"\b(?:at first|first (?:guess|glance|impression|thought)|initial(?:ly)?|on the surface"
    r"|in isolation|on its own|at face value|so far|for now)\b|^ ?if "
)
_HEDGE = re.compile(
    r"\b(?:if|while|(?:al)?though|despite|apesar|embora|maybe|perhaps|guess"
    r"|(?:could|might|may)(?! be (?:label|classif|categor|consider)))\b"
)
_APPEARANCE = re.compile(r"\b(?:seems|appears|sounds|looks)\b(?! to )")
_SUBJECT = re.compile(
    rf"\b(?:(?P<part>{_PART})|(?:{TOPIC}|{TWEET}|i)\b(?! of the (?:first|last|word|emoji))"
    r"|the (?!first|second|last|final|key|opening)\w+ phrase\b)"  # as in "the Igbo phrase"
)
# After a refusal, a verdict must refer to the tweet, choose a label, or have no subject.
_ANSWER_PREFIX = re.compile(
    rf"\b(?:{TOPIC}|{TWEET}|{_PART}|{_CHOICE}|it|this|tone|writer|author|speaker)\b"
    rf"|^\W*(?:(?:so|therefore|{_MODIFIER}) )*$"
)

# The subject of the sentence is a short quotation or one word that is not a pronoun.
_TERM_SUBJECT = re.compile(
    rf"[- ]*(?:\w+, )?(?:{TERM_MASK}|(?!(?:it|this|that|there|here|{TOPIC}|{TWEET}|tone)\b)\w+)"
    r"(?: \([^()]*\))? (?:is|has|means|translates)\b"
)
_RELATIVE_CLAUSE = re.compile(rf"\b(?:which|that) is (?:{_MODIFIER} ){{0,4}}$")
_NEXT_PART = re.compile(
    rf"(?:(?:but|and|however),? )?(?:(?:next|then|the (?:next|second|rest))\b"
    rf"|{_TERM_SUBJECT.pattern})"
)
_OBJECTION = re.compile(
    r"(?:but|yet|however|wait|hmm+|let(?: me|'s)(?! know| explain)|i (?:should|need to))\b"
)

_CORRECTION = re.compile(
    rf"^(?:but )?(?:wait(?! [a-z])|actually(?=.*{LABEL})|hmm+|correction|on reflection"
    r"|on second thoughts?)\b"
    rf"|\bfinal(?: {TOPIC})? ?(?::|is\b|would\b)"
)
_CONCLUSION = re.compile(
    r"\b(?:overall|in (?:conclusion|summary)|on balance|therefore|thus|hence|portanto|so)\b"
    r"(?!,? (?:the )?tone\b)"
    rf"|\bi(?:'d| would| will)? (?:label|classify|categori[sz]e|rate|{_CHOICE})\b"
    rf"|(?:^|, )the (?:\w+ )?(?:{TOPIC}(?: of \w+ {TWEET})?|{TWEET}) is {LABEL}\W*$"
)
# The rest of a sentence that is about the model or the conversation.
_CONVERSATION = re.compile(r"\b(?:i(?:'m| am| can| must| \w+ to)|we|let's|please)\b[^.!?\n]*")


class Verdict(NamedTuple):
    """A clause that assigns a label."""

    label: str  # the label's token
    is_tentative: bool
    is_opening: bool  # in the first sentence after any greeting, unless that starts an analysis
    is_answer_line: bool  # a label alone on its line, or a field (`Label: neutral`)
    is_conclusion: bool  # such as `Overall, …` or `The sentiment is negative.`
    revision: int  # the number of corrections, such as `Wait, …`, that precede it


def find_verdicts(text: str) -> list[Verdict]:
    """Find the verdicts of a normalized and masked response, in order."""
    any_language = not _ENGLISH.search(text)
    field = _FIELD_IN_ANY_LANGUAGE if any_language else _FIELD
    sentences = list(dropwhile(lambda item: _GREETING.fullmatch(item.text), _split_sentences(text)))
    starts_with_analysis = _starts_with_analysis([sentence.text for sentence in sentences[:2]])
    verdicts = []
    revision = 0
    follows_refusal = False
    for index, sentence in enumerate(sentences):
        revision += bool(_CORRECTION.search(sentence.text))
        follows_refusal |= REFUSAL_MARKER in MENTION.split(sentence.text)[0]
        is_answer_line = sentence.is_label_line or bool(field.fullmatch(sentence.text))
        is_opening = index == 0 and not starts_with_analysis
        is_conclusion = is_answer_line or any_language or bool(_CONCLUSION.search(sentence.text))
        verdicts += [
            Verdict(label, is_tentative, is_opening, is_answer_line, is_conclusion, revision)
            for label, prefix, is_tentative in _parse_sentence(sentence, any_language)
            if not follows_refusal or _ANSWER_PREFIX.search(prefix)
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
            yield _Sentence(sentence, is_label_line, line.startswith("- "))


def _starts_with_analysis(sentences: list[str]) -> bool:
    """Return whether the first of at most two `sentences` is a step that the text continues."""
    first, second = [*sentences, "", ""][:2]
    prefix = MENTION.split(first)[0]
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
    clauses = filterfalse(_HEDGE.search, _CLAUSE_END.split(sentence.text))
    has_one_label = len(set(MENTION.findall(" ".join(clauses)))) == 1
    pattern = _VERDICT_IN_ANY_LANGUAGE if any_language and has_one_label else _VERDICT
    segments = _CONTRAST.split(sentence.text)
    for segment, contrast in zip(segments, [*segments[1:], ""], strict=True):
        is_provisional = False
        for clause in _CLAUSE_END.split(segment):
            is_provisional |= bool(_PROVISIONAL.search(clause))
            if not (match := pattern.search(clause)):
                continue
            prefix = clause[: match.start("label")]
            subject = _SUBJECT.search(prefix)
            is_about_part = subject["part"] if subject else sentence.is_list_item
            is_contradicted = contrast and _APPEARANCE.search(prefix)
            is_hedged = is_provisional or is_contradicted or _HEDGE.search(prefix)
            yield match["label"], prefix, bool(is_about_part or is_hedged)


def find_only_label(text: str) -> str | None:
    """Return the only label that `text` mentions after a contrast, or else the only one at all."""
    text = _CONVERSATION.sub("", text)
    contrasts = filterfalse(_HEDGE.search, _CONTRASTING_CLAUSE.findall(text))
    for passage in (" ".join(contrasts), text):
        labels: set[str] = set(MENTION.findall(passage))
        if len(labels) == 1:
            return labels.pop()
    return None
