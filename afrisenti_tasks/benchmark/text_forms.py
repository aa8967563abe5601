"""Reduced forms of a tweet's text, for training classifiers. The tasks never alter a tweet."""

import re

import regex

# The test tweets of these languages are stripped, and their train and dev tweets are not.
STRIPPED_LANGUAGES = ("hau", "ibo", "yor")

# Stored n-gram models and probes depend on this pattern.
_MARKUP_PATTERN = re.compile(r"(?i)@(?a:\w+)|https?://\S+|\bwww\.\S+|&\w+;|\b(?:rt|url)\b")
HASHTAG_PATTERN = re.compile(r"#[\w\u0300-\u036f]+")
_NON_LETTER_PATTERN = regex.compile(r"[^\p{L}\p{Mn}\s]|\p{Variation_Selector}")


def remove_markup(tweet: str) -> str:
    """Return `tweet` without mentions, links, HTML entities and single quotes at its ends."""
    return " ".join(_MARKUP_PATTERN.sub(" ", tweet).split()).strip("' ")


def strip_tweet(tweet: str) -> str:
    """Return the lower-case words of `tweet`, the form of the `STRIPPED_LANGUAGES` test sets.

    Markup, hashtags, punctuation, digits and emoji are removed. Accents are kept.
    """
    text = HASHTAG_PATTERN.sub(" ", remove_markup(tweet)).lower()
    return " ".join(_NON_LETTER_PATTERN.sub("", text).split())
