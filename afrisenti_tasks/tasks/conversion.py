"""lm-eval's `description` and `doc_to_…` keys, applied to the rows of any dataset.

The protocol needs a fixed template around one text per document. That text is the part of the
rendered `doc_to_text` that differs between rows, and it becomes the document's `tweet`.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from lm_eval.utils import env

from afrisenti_tasks.benchmark.columns import parse_labels
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.languages import CUSTOM
from afrisenti_tasks.benchmark.prompts import Prompt, list_placeholder_values
from afrisenti_tasks.benchmark.task import DataSource, get_prompt_language
from afrisenti_tasks.errors import AfriSentiError, format_value_preview

_Row = Mapping[str, Any]
_PLAIN_VARIABLE = re.compile(r"\{\{ *(?:subject|labels|[cC]ategory) *\}\}")
_TWEET_VARIABLE = re.compile(r"\{\{ *tweet *\}\}")
_PROBE_VALUE = "\0"


def read_choices(config: Any, rows: Sequence[_Row]) -> tuple[str, ...]:
    """Return the label set in `doc_to_choice`, which must be the same for all `rows`."""
    read_value = _compile_key(config, "doc_to_choice", {})
    is_constant = isinstance(config.doc_to_choice, list | dict)
    choices = _read_constant(config, "doc_to_choice", read_value, rows[:1] if is_constant else rows)
    try:
        choices = ast.literal_eval(choices) if isinstance(choices, str) else choices
        choices = list(choices.values() if isinstance(choices, dict) else choices)
        if list(labels := parse_labels(choices)) != choices:  # YAML reads an unquoted no as False
            raise ValueError(f"Expected quoted text without spaces at its ends, got {choices}.")
        return labels
    except (AfriSentiError, SyntaxError, TypeError, ValueError) as error:
        raise AfriSentiError(
            f"{config.task}: doc_to_choice must list the labels. {error}"
        ) from None


def read_plain_prompt(config: Any, labels: Sequence[str], source: DataSource) -> Prompt | None:
    """Return the prompt in `config` if it leaves the documents of `source` as they are."""
    keeps_labels = source.split == CUSTOM or set(labels) == set(AFRISENTI_LABELS)
    if config.process_docs or config.doc_to_target != "label" or not keeps_labels:
        return None
    instruction, template = config.description or "", str(config.doc_to_text)
    template = "{{tweet}}" if template == "tweet" else template
    text, tweet_count = _TWEET_VARIABLE.subn("", template)
    if not tweet_count or "{" in _PLAIN_VARIABLE.sub("", instruction + text):
        return None
    return Prompt(instruction, _remove_double_space(config, template))


class RowConverter:
    """Derives the prompt from the scored rows in `source`, and converts rows to documents."""

    def __init__(
        self, config: Any, labels: Sequence[str], language: str, source: DataSource
    ) -> None:
        self._config, self._labels, self._language = config, labels, language
        variables = list_placeholder_values(
            get_prompt_language(language), {label: label for label in labels}
        )
        self._render_text, self._read_target, render_description = (
            _compile_key(config, key, variables)
            for key in ("doc_to_text", "doc_to_target", "description")
        )
        rows: Sequence[_Row] = source.documents
        self._prefix, self._suffix = self._find_affixes(rows)
        instruction = _read_constant(config, "description", render_description, rows) or ""
        template = _remove_double_space(config, f"{self._prefix}{{tweet}}{self._suffix}")
        if name := variables.get("language_name"):  # so that all languages have one `prompt_hash`
            pattern = re.compile(rf"\b{re.escape(name)}\b")
            instruction, template = (pattern.sub("{language}", t) for t in (instruction, template))
        self.prompt = Prompt(instruction, template)

    def convert_source(self, source: DataSource) -> DataSource:
        """Return the documents of `source`. They are official only if nothing in them changed."""
        rows: Sequence[_Row] = source.documents
        ids = [str(row.get("id")) for row in rows]
        if "id" not in rows[0] or len(set(ids)) < len(ids):
            ids = [f"row_{number}" for number in range(1, len(rows) + 1)]
        documents = [
            Document(
                id=document_id,
                language=self._language if source.track == CUSTOM else row["language"],
                tweet=self._extract_text(row),
                label=self._read_label(row, document_id),
            )
            for document_id, row in zip(ids, rows, strict=True)
        ]
        track = source.track if documents == rows else CUSTOM
        return replace(source, documents=documents, track=track)

    def _find_affixes(self, rows: Sequence[_Row]) -> tuple[str, str]:
        """Return the start and the end of `doc_to_text` that no field of a row affects."""
        texts = [str(self._render_text(row)) for row in rows]
        if len(rows) > 1 and len(set(texts)) == 1:
            raise AfriSentiError(
                f"{self._config.task}: doc_to_text must name a field of the data, as in "
                f"{{{{text}}}}, got {format_value_preview(texts)} for every row."
            )
        if (target := str(self._config.doc_to_target)) in rows[0] and any(
            self._render_text({**rows[0], target: row[target]}) != texts[0]
            for row in rows[:: len(rows) // 20 + 1]
        ):
            raise AfriSentiError(
                f"{self._config.task}: doc_to_text shows the model {target}, the gold label."
            )
        probe = {
            name: value
            if len(rows) > 1 and all(r.get(name) == value for r in rows)
            else _PROBE_VALUE
            for name, value in rows[0].items()
        }
        try:
            texts.append(str(self._render_text(probe)))
        except AfriSentiError:  # The template computes with a field, so no part of it is fixed.
            return "", ""
        prefix = commonprefix(texts).partition(_PROBE_VALUE)[0]  # noqa: RUF071
        suffix = commonprefix([text[len(prefix) :][::-1] for text in texts])[::-1]  # noqa: RUF071
        return prefix, suffix.rpartition(_PROBE_VALUE)[2]

    def _extract_text(self, row: _Row) -> str:
        text = str(self._render_text(row))
        if not (text.startswith(self._prefix) and text.endswith(self._suffix)):
            raise AfriSentiError(
                f"{self._config.task}: doc_to_text must start and end alike for shots and for "
                f"scored rows, got {format_value_preview([text])} for a shot."
            )
        return text.removeprefix(self._prefix).removesuffix(self._suffix)

    def _read_label(self, row: _Row, document_id: str) -> str:
        """As in lm-eval, a target is a choice or its index, which a template renders as digits."""
        target, key = self._read_target(row), self._config.doc_to_target
        if isinstance(key, str) and key not in row and target.isdecimal():
            target = int(target)
        if isinstance(target, int) and 0 <= target < len(self._labels):
            return self._labels[target]
        if target not in self._labels:
            raise AfriSentiError(
                f"{self._config.task}: doc_to_target must be one of {', '.join(self._labels)} or "
                f"its index, got {format_value_preview([target])} for {document_id}."
            )
        return str(target)


def _compile_key(config: Any, key: str, variables: _Row) -> Callable[[_Row], Any]:
    """Return the function of a row that `key` defines: a field, a template or a constant."""
    value = getattr(config, key)
    template = None

    def evaluate_key(row: _Row) -> Any:
        nonlocal template
        try:
            if not isinstance(value, str):
                return value(row) if callable(value) else value
            template = template or env.from_string(value)
            return row[value] if value in row else template.render({**variables, **row})
        except Exception as error:  # A user's template or function can raise any error.
            raise AfriSentiError(
                f"{config.task}: {key} failed with {type(error).__name__}: {error}. The fields "
                f"are {', '.join(row)}."
            ) from error

    return evaluate_key


def _read_constant(
    config: Any, key: str, read_value: Callable[[_Row], Any], rows: Sequence[_Row]
) -> Any:
    first_value = read_value(rows[0])
    if any(read_value(row) != first_value for row in rows):
        raise AfriSentiError(f"{config.task}: {key} must be the same for every row.")
    return first_value


def _remove_double_space(config: Any, template: str) -> str:
    """A label must not be scored after the spaces of both `template` and `target_delimiter`."""
    return template.rstrip(" ") if config.target_delimiter.startswith(" ") else template
