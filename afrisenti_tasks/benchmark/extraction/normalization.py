"""Conversion of a response to lower-case plain text in which each label is its English word."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

import regex

from afrisenti_tasks.benchmark.documents import LABELS

LABEL_PATTERN = rf"\b(?:{'|'.join(LABELS)})\b"
TOPIC_PATTERN = (
    r"(?:sentiment\w*|label\w*|answer|classif\w+|verdict|categor\w+|polarity|result|resposta"
    r"|assessment|decision|prediction|output|conclusion)"
)
TWEET_PATTERN = r"(?:tweet|statement|text|sentence|message|post|comment)"

_LABEL_BY_STEM = {label[:3]: label for label in LABELS}
_PORTUGUESE_LABEL = re.compile(r"\b(?:negativ|positiv|neutr)[oa]\b")
_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("“”„«»「」", '"')
    | dict.fromkeys("\u2013\u2014", " - ")
    | dict.fromkeys("。።।\u06d4", ". ")
    | dict.fromkeys("、،፣", ", ")
    | {"؟": "?", "፧": "?", "፦": ":", "→": ":", "፡": " "}
)
_BULLET = re.compile(r"^ ?(?:[*•]|\d{1,2}[.)]) (?=\S)", re.MULTILINE)
# Unicode normalization takes time quadratic in the length of a sequence of combining marks.
_LONG_MARK_SEQUENCE = regex.compile(r"(\p{M}{30})\p{M}+")
# Italic or code text of several words is a quotation if a verb phrase follows it.
_EMPHASIZED_QUOTATION = re.compile(
    r'(?<![^\s(])([*`])(?=[^\s*`]++ )([^\s*`"][^*`"\n]{0,400}+)\1'
    r"(?=,? (?:is|has|as|can|means|expresses|conveys)\b)"
)
_EMPHASIS = re.compile(r"[*`]")
_LABEL_TAG = re.compile(rf"<({LABEL_PATTERN})>")
_MARKUP = re.compile(
    r"<\|(?:open|close)\|>\w+|<[^<>\s]{1,30}>|\\[a-z]+(?=\{)|\\n|\[ \] *\w+|\[x\]|[_#${}\[\]]"
)
_SPACES = re.compile(r"[^\S\n]+")
# A word character of a script that separates words with spaces. In `regex`, marks are included.
_SPACED_LETTER = r"[\w--[\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Tibetan}]]"


def normalize_response(response: str, label_words: Mapping[str, str]) -> tuple[str, bool]:
    """Fold case, remove markup and replace each label word by its English label.

    Args:
        response: A response without its reasoning.
        label_words: The word or phrase for each English label.

    Returns:
        The text, and whether it contained a label word other than an English label.
    """
    text = _normalize_characters(response)
    replacement_count = 0
    label_by_word = {
        word: label
        for label, original_word in label_words.items()
        if (word := _normalize_characters(original_word).strip()) not in ("", label)
    }
    if label_by_word:
        text, replacement_count = _compile_word_pattern(tuple(label_by_word)).subn(
            lambda match: f" {label_by_word[match[0]]} ", text
        )
    text = _PORTUGUESE_LABEL.sub(lambda match: _LABEL_BY_STEM[match[0][:3]], text)
    text = _MARKUP.sub(" ", _LABEL_TAG.sub(r"\1", text))
    return _SPACES.sub(" ", text).strip(), replacement_count > 0


def _normalize_characters(text: str) -> str:
    text = _LONG_MARK_SEQUENCE.sub(r"\1", text)
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).casefold())
    text = _SPACES.sub(" ", text.translate(_PLAIN_PUNCTUATION))
    text = _EMPHASIZED_QUOTATION.sub(r'"\2"', _BULLET.sub("- ", text))
    return _EMPHASIS.sub("", text)


@lru_cache(maxsize=64)
def _compile_word_pattern(words: tuple[str, ...]) -> regex.Pattern[str]:
    """Match any of `words`, longest first, except inside a longer word."""
    boundary = rf"(?!(?<={_SPACED_LETTER}){_SPACED_LETTER})"
    alternatives = "|".join(map(regex.escape, sorted(words, key=len, reverse=True)))
    return regex.compile(f"{boundary}(?:{alternatives}){boundary}", regex.VERSION1)
