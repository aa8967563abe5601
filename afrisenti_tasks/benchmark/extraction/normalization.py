"""Conversion of a response to lower-case plain text in which label 7 is the token `L007`."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

import regex

LabelWords = tuple[tuple[str, str], ...]  # each word with its label's token

LABEL = r"\bL\d+\b"  # case folding removes every other capital letter
TOPIC = (
    r"(?:sentiment\w*|label\w*|answer|classif\w+|verdict|categor\w+|polarity|result|topic"
    r"|assessment|decision|prediction|output|conclusion)"
)
TWEET = r"(?:tweet|statement|text|sentence|message|post|comment|headline|article|review)"
FUNCTION_WORD = (
    r"(?:and|as|at|because|due|since|with|in|on|for|from|to|towards?|about|given|based|overall"
    r"|here|or|rather|if|the|this|it)\b"
)

_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("“”„«»「」", '"')
    | dict.fromkeys("\u2013\u2014", " - ")
    | dict.fromkeys("。።।\u06d4", ". ")
    | dict.fromkeys("、،፣", ", ")
    | {"؟": "?", "፧": "?", "፦": ":", "→": ":", "፡": " "}
)
_BULLET = re.compile(r"^ ?[*•] (?=\S)", re.MULTILINE)
_ITEM_NUMBER = re.compile(r"^ ?\d{1,2}[.)] (?=\S)", re.MULTILINE)
# Unicode normalization takes time quadratic in the length of a sequence of combining marks.
_LONG_MARK_SEQUENCE = regex.compile(r"(\p{M}{30})\p{M}+")
# Italic or code text of several words is a quotation if a verb phrase follows it.
_EMPHASIZED_QUOTATION = re.compile(
    r'(?<![^\s(])([*`])(?=[^\s*`]++ )([^\s*`"][^*`"\n]{0,400}+)\1'
    r"(?=,? (?:is|has|as|can|means|expresses|conveys)\b)"
)
_JOINED_TOKEN = re.compile(r"(?<=\w)(?=L)|(?<=L\d{3})(?=\w)")  # in a script without spaces
_LABEL_TAG = re.compile(rf"<({LABEL})>")
_MARKUP = re.compile(r"<[^<>\s]{1,30}>|\\[a-z]+(?=\{)|\[ \] *\w+|[_#${}\[\]]")
_SPACES = re.compile(r"[^\S\n]+")

# A word character of a script that separates words with spaces. In `regex`, marks are included.
_LETTER = r"[\w--[_\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Tibetan}]]"
_BOUNDARY = rf"(?!(?<={_LETTER}){_LETTER})"
_JOINED_WORD = regex.compile(r"(?<=[\p{Ll}\d])(?=\p{Lu}\p{Ll})")  # as in "negativeExplanation"
_WORD_SEPARATOR = re.compile(r"(?<=\w)[-_/& ]+(?=\w)")
_SHORT_WORD = regex.compile(r"[\p{LC}\d]{1,2}")
# A short word is ordinary text inside "0.1" or "I'm". It is also ordinary before a content word
# ("a blessing"), unless it is a capital in the middle of a sentence.
_AFTER_SHORT_WORD = (
    r"(?<!\w['.-]\w{1,2})(?!['.-][\p{Ll}\d])"
    rf"(?:(?<=\p{{Ll}} [\p{{Lu}}--I])|(?! (?!is\b|{FUNCTION_WORD})\p{{Ll}}))"
)


def list_label_words(labels: Sequence[str], label_words: Mapping[str, str]) -> LabelWords:
    """List the prompt's words, then the labels themselves, except codes such as `0`."""
    tokens = {label: f"L{index:03}" for index, label in enumerate(labels)}
    words = [(label_words.get(label, label), token) for label, token in tokens.items()]
    names = [(label, token) for label, token in tokens.items() if not _SHORT_WORD.fullmatch(label)]
    return tuple(dict.fromkeys(words + names))


def normalize_response(response: str, words: LabelWords) -> str:
    """Replace each of `words` by its label's token, fold case and remove markup."""
    text = _normalize_characters(response)
    if len(_ITEM_NUMBER.findall(text)) > 1:  # a single number can be a label
        text = _ITEM_NUMBER.sub("- ", text)
    segments, end = [], 0
    for match in _compile_word_pattern(words).finditer(text):
        line_break = "\n" if _JOINED_WORD.match(text, match.end()) else ""
        segments.append(f"{text[end : match.start()].casefold()}{match.lastgroup}{line_break}")
        end = match.end()
    text = _JOINED_TOKEN.sub(" ", "".join(segments) + text[end:].casefold())
    text = _MARKUP.sub(" ", _LABEL_TAG.sub(r"\1", text))
    return _SPACES.sub(" ", text).strip()


def _normalize_characters(text: str) -> str:
    text = unicodedata.normalize("NFKC", _LONG_MARK_SEQUENCE.sub(r"\1", text))
    text = _SPACES.sub(" ", text.translate(_PLAIN_PUNCTUATION))
    text = _EMPHASIZED_QUOTATION.sub(r'"\2"', _BULLET.sub("- ", text))
    return text.replace("*", "").replace("`", "")


@lru_cache(maxsize=64)
def _compile_word_pattern(words: LabelWords) -> regex.Pattern[str]:
    """Match any of `words`, longest first, in a group that is named after its token."""
    ordered_words = sorted(words, key=lambda pair: -len(pair[0]))
    groups = "|".join(f"(?P<{token}>{_build_word_pattern(word)})" for word, token in ordered_words)
    return regex.compile(f"(?V1){_BOUNDARY}(?:{groups})(?:{_BOUNDARY}|{_JOINED_WORD.pattern})")


def _build_word_pattern(word: str) -> str:
    """Match `word` in any case, with any separator between its parts, and in Portuguese."""
    word = _normalize_characters(word).strip()
    parts = map(regex.escape, _WORD_SEPARATOR.split(word))
    pattern = "(?:[-_/& ]{1,3}| and )".join(parts) or "(?!)"  # an empty word never matches
    pattern = re.sub(r"(?i)((?<=iv)e|(?<=tr)al)$", r"(?:\1|[oa])", pattern)
    return f"(?i:{pattern}){_AFTER_SHORT_WORD if _SHORT_WORD.fullmatch(word) else ''}"
