"""Parsing of a prompt file, which is plain text or YAML."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.files import read_text

MAX_PROMPT_BYTES = 1_000_000
TWEET_PLACEHOLDER = re.compile(r"\{\{ *tweet *\}\}|\{tweet\}", re.IGNORECASE)
_DIVIDER = re.compile(r"^ *-{3,} *$", re.MULTILINE)
_TEXT_KEYS = ("template", "instruction", "answer_prefix", "reasoning_token_limit")
_MAPPING_KEYS = ("labels", "definitions")


def read_prompt_file(path: Path) -> dict[str, Any]:
    """Return the arguments of the `Prompt` in `path`."""
    text = read_text(path, MAX_PROMPT_BYTES)
    # Notepad saves `prompt.yaml` as `prompt.yaml.txt`.
    is_yaml = not {".yaml", ".yml"}.isdisjoint(map(str.lower, path.suffixes[-2:]))
    fields = _parse_yaml_prompt(text, path) if is_yaml else _parse_text_prompt(text)
    # With a space at the end of the template, each label would be scored after two spaces.
    fields |= {key: fields.get(key, "").strip() for key in ("instruction", "template")}
    if not TWEET_PLACEHOLDER.search(fields["template"]):
        raise AfriSentiError(f"{path}: expected a {{tweet}} placeholder in the template, got none.")
    if TWEET_PLACEHOLDER.search(fields["instruction"]):
        raise AfriSentiError(f"{path}: expected {{tweet}} in template only, got it in instruction.")
    return fields


def _parse_text_prompt(text: str) -> dict[str, Any]:
    placeholder = TWEET_PLACEHOLDER.search(text)
    divider = _DIVIDER.search(text, 0, placeholder.start() if placeholder else 0)
    start, end = divider.span() if divider else (0, 0)
    return {"instruction": text[:start], "template": text[end:]}


def _parse_yaml_prompt(text: str, path: Path) -> dict[str, Any]:
    try:
        # BaseLoader reads every scalar as text, so a label word such as "no" is not a boolean.
        fields = _normalize_keys(yaml.load(text, Loader=yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise AfriSentiError(
            f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}. Quote text that "
            "contains ': ' or starts with '{', or write it as a block after '|'."
        ) from None
    if "template" not in fields or fields.keys() - {*_TEXT_KEYS, *_MAPPING_KEYS}:
        raise AfriSentiError(
            f"{path}: expected the key template, and optionally "
            f"{', '.join(_TEXT_KEYS[1:] + _MAPPING_KEYS)}, got "
            f"{format_value_preview(fields) or 'no keys'}."
        )
    for key, value in fields.items():
        if key in _MAPPING_KEYS:
            fields[key] = _parse_label_texts(value, f"{path}: {key}")
        elif not isinstance(value, str):
            raise AfriSentiError(
                f"{path}: {key} must be text, got {format_value_preview([value])}. "
                "Put it in quotation marks."
            )
        elif key == "reasoning_token_limit":
            if not re.fullmatch(r"[1-9]\d{0,6}", value):
                raise AfriSentiError(f"{path}: {key} must be a positive integer, got {value!r}.")
            fields[key] = int(value)
    return fields


def _parse_label_texts(value: object, location: str) -> dict[str, str]:
    texts = {
        label: unicodedata.normalize("NFC", text.strip()) if isinstance(text, str) else ""
        for label, text in _normalize_keys(value).items()
    }
    if not 0 < len(texts) == len({text.casefold() for text in texts.values() if text}):
        raise AfriSentiError(
            f"{location} must give a different word for each label, got {str(value)[:200]}."
        )
    return texts


def _normalize_keys(value: object) -> dict[str, Any]:
    """Return the mapping `value` with lower-case keys, or no entries if it is not a mapping."""
    items = value.items() if isinstance(value, dict) else ()
    return {key.strip().lower(): item for key, item in items}
