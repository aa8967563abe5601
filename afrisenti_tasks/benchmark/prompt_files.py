"""Loading of a prompt by name, or from a user's text or YAML file."""

import logging
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.prompts import (
    ENGLISH_LABELS,
    PROMPTS,
    TWEET_PLACEHOLDER,
    Prompt,
    get_language_name,
)
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.files import read_text
from afrisenti_tasks.utils.paths import expand_user_path

logger = logging.getLogger("lm_eval.afrisenti")

MAX_PROMPT_BYTES = 1_000_000
_LANGUAGE_PLACEHOLDER = re.compile(r"\{\{ *language *\}\}|\{language\}", re.IGNORECASE)
_DIVIDER = re.compile(r"^ *-{3,} *$", re.MULTILINE)
_YAML_KEYS = ("template", "instruction", "labels")


def load_prompt(name: str, language: str | None) -> Prompt:
    """Load a prompt.

    Args:
        name: A key of `PROMPTS`, or the path of a text or YAML file.
        language: A language code, the name of a custom language, or `None` for no single language.

    Raises:
        AfriSentiError: The prompt does not exist, is invalid, or needs a language and has none.
    """
    if name in PROMPTS:
        return PROMPTS[name](language)
    path = expand_user_path(name)
    if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises an error for a long name)
        raise AfriSentiError(
            f"Unknown afrisenti_prompt {name[:200]!r}, expected the path of a file or one of "
            f"{', '.join(PROMPTS)}."
        )
    text = read_text(path, MAX_PROMPT_BYTES)
    # Notepad saves `prompt.yaml` as `prompt.yaml.txt`.
    is_yaml = not {".yaml", ".yml"}.isdisjoint(map(str.lower, path.suffixes[-2:]))
    prompt = _parse_yaml_prompt(text, path) if is_yaml else _parse_text_prompt(text)
    if not TWEET_PLACEHOLDER.search(prompt.template):
        raise AfriSentiError(f"{path}: expected a {{tweet}} placeholder in the template, got none.")
    if TWEET_PLACEHOLDER.search(prompt.instruction):
        raise AfriSentiError(f"{path}: expected {{tweet}} in template only, got it in instruction.")
    # With a space at the end of the template, each label would be scored after two spaces.
    instruction, template = (
        _LANGUAGE_PLACEHOLDER.sub(lambda _: get_language_name(language, name), part).strip()
        for part in (prompt.instruction, prompt.template)
    )
    if unknown := re.findall(r"\{ *\w+ *\}", instruction + TWEET_PLACEHOLDER.sub("", template)):
        logger.warning(
            "%s contains %s, which is sent unchanged. Only {tweet} and {language} are filled in.",
            path,
            format_value_preview(unknown),
        )
    return replace(prompt, instruction=instruction, template=template)


def _parse_text_prompt(text: str) -> Prompt:
    placeholder = TWEET_PLACEHOLDER.search(text)
    divider = _DIVIDER.search(text, 0, placeholder.start() if placeholder else 0)
    start, end = divider.span() if divider else (0, 0)
    return Prompt(text[:start], text[end:])


def _parse_yaml_prompt(text: str, path: Path) -> Prompt:
    try:
        # BaseLoader reads every scalar as text, so a label word such as "no" is not a boolean.
        fields = _normalize_keys(yaml.load(text, Loader=yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise AfriSentiError(
            f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}. Quote text that "
            "contains ': ' or starts with '{', or write it as a block after '|'."
        ) from None
    if "template" not in fields or fields.keys() - set(_YAML_KEYS):
        raise AfriSentiError(
            f"{path}: expected the key template, and optionally instruction and labels, "
            f"got {format_value_preview(fields) or 'no keys'}."
        )
    for key in ("template", "instruction"):
        if not isinstance(fields.setdefault(key, ""), str):
            raise AfriSentiError(
                f"{path}: {key} must be text, got {format_value_preview([fields[key]])}. "
                "Put it in quotation marks."
            )
    labels = _parse_label_words(fields["labels"], path) if "labels" in fields else ENGLISH_LABELS
    return Prompt(fields["instruction"], fields["template"], labels)


def _parse_label_words(value: object, path: Path) -> Mapping[str, str]:
    words = {
        label: unicodedata.normalize("NFC", word.strip())
        for label, word in _normalize_keys(value).items()
        if isinstance(word, str) and word.strip()
    }
    if words.keys() != set(LABELS) or len({word.casefold() for word in words.values()}) < 3:
        raise AfriSentiError(
            f"{path}: labels must give a different word for each of {', '.join(LABELS)}, "
            f"got {str(value)[:200]}."
        )
    return {label: words[label] for label in LABELS}


def _normalize_keys(value: object) -> dict[str, Any]:
    """Return the mapping `value` with lower-case keys, or no entries if it is not a mapping."""
    items = value.items() if isinstance(value, dict) else ()
    return {key.strip().lower(): item for key, item in items}
