"""Selection of the text and label columns of a user's table."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.tables import format_cell

MAX_LABEL_COUNT = 100
_MAX_LISTED_VALUES = 20
_INTEGER = re.compile(r"\+?(-?\d+)(?:\.0+)?")


@dataclass(frozen=True)
class ColumnOptions:
    """How to read a table whose column names or label values are not the common ones.

    Attributes:
        text_column: The name or 1-based position of the text column. Default: a common name.
        label_column: The same for the label column.
        label_map: The label of each value in the label column, such as `{"-1": "negative"}`.
            The rows of a value that maps to `None` are dropped.
        labels: The label set. Default: AfriSenti's.
    """

    text_column: str | None = None
    label_column: str | None = None
    label_map: Mapping[str, str | None] | None = field(default=None, hash=False)
    labels: tuple[str, ...] | None = None


DEFAULT_COLUMNS = ColumnOptions()


def parse_column_options(
    text_column: object = None,
    label_column: object = None,
    label_map: object = None,
    labels: object = None,
) -> ColumnOptions:
    """Validate the values of command-line flags or `--metadata` keys.

    `label_map` is a mapping or its JSON. `labels` is a list, its JSON, or a comma-separated string.
    """
    label_set = None if labels is None else _parse_labels(labels)
    return ColumnOptions(
        text_column=None if text_column is None else str(text_column),
        label_column=None if label_column is None else str(label_column),
        label_map=None if label_map is None else _parse_label_map(label_map, label_set),
        labels=label_set,
    )


def _decode_json(value: object) -> object:
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _parse_labels(value: object) -> tuple[str, ...]:
    items = _decode_json(value)
    if not isinstance(items, list | tuple):
        items = value.split(",") if isinstance(value, str) else [value]
    labels = tuple(format_cell(item).strip() for item in items)
    keys = set(map(normalize_cell, labels)) - {""}
    if not 2 <= len(keys) == len(labels) <= MAX_LABEL_COUNT:
        raise AfriSentiError(
            f"labels must list 2 to {MAX_LABEL_COUNT} non-empty labels that differ in more than "
            f"letter case, got {len(labels)}: {_format_value_list(labels)}."
        )
    return labels


def _parse_label_map(value: object, labels: Sequence[str] | None) -> dict[str, str | None]:
    if not isinstance(mapping := _decode_json(value), Mapping):
        raise AfriSentiError(
            'label_map must be a JSON object such as {"-1": "negative", "1": "positive"}, '
            f"got {format_value_preview([value])}."
        )
    labels_by_key = {normalize_cell(label): label for label in labels or AFRISENTI_LABELS}
    targets = [target for target in mapping.values() if target is not None]
    if unknown := [target for target in targets if normalize_cell(target) not in labels_by_key]:
        raise AfriSentiError(
            f"label_map must map each value to one of {', '.join(labels_by_key.values())} or to "
            f"null, got {format_value_preview(unknown)}."
        )
    label_map = {
        str(key): labels_by_key.get(normalize_cell(target)) for key, target in mapping.items()
    }
    normalized_map = {normalize_cell(key): label for key, label in label_map.items()}
    if any(normalized_map[normalize_cell(key)] != label for key, label in label_map.items()):
        raise AfriSentiError(
            "label_map must give one label to keys that differ only in letter case or number "
            f"format, got {_format_value_list(label_map)}."
        )
    return label_map


def normalize_cell(value: object) -> str:
    """Return `value` as a comparison key: stripped, lower-cased, and with `7.0` or `+7` as `7`."""
    text = format_cell(value).strip().lower()
    return match[1] if (match := _INTEGER.fullmatch(text)) else text


@dataclass(frozen=True)
class ColumnSelector:
    """Finds one column by its name, ignoring letter case and surrounding spaces.

    Attributes:
        role: `text`, `label` or `id`.
        name_groups: The accepted names, in order of precedence. Two matches in one group are
            ambiguous.
    """

    role: str
    name_groups: Sequence[Sequence[str]]

    def override_name(self, name: str | None) -> "ColumnSelector":
        """Return a selector that accepts only `name`, or this selector if `name` is `None`."""
        return self if name is None else ColumnSelector(self.role, [[normalize_cell(name)]])

    def has_match(self, column_names: Iterable[str]) -> bool:
        """Return whether any of `column_names` is accepted."""
        return not set(map(normalize_cell, column_names)).isdisjoint(chain(*self.name_groups))

    def find_index(self, column_names: Sequence[str], location: str) -> int:
        """Return the index of the column in `column_names`. `location` starts an error message."""
        names = list(map(normalize_cell, column_names))
        for group in self.name_groups:
            indices = [index for index, name in enumerate(names) if name in group]
            if len(indices) == 1:
                return indices[0]
            if indices:
                matches = ", ".join(repr(column_names[index]) for index in indices)
                is_repeated = len({names[index] for index in indices}) == 1
                raise AfriSentiError(
                    f"{location}: expected one {self.role} column, got {matches}. "
                    + ("Rename one." if is_repeated else f"Choose with {self._format_options()}.")
                )
        expected_names = " or ".join(repr(group[0]) for group in self.name_groups[:2])
        raise AfriSentiError(
            f"{location}: expected a {self.role} column such as {expected_names}, got the columns "
            f"{_format_value_list(column_names)}. Name it with {self._format_options()}."
        )

    def _format_options(self) -> str:
        return f"--{self.role}-column (afrisenti_{self.role}_column in --metadata)"


class LabelParser:
    """Converts the cells of a label column to labels, and collects the values that are unknown.

    Attributes:
        labels_by_value: The label of each accepted value, by its `normalize_cell` key.
    """

    def __init__(self, columns: ColumnOptions) -> None:
        """Accept the labels and the keys of the label map."""
        self.labels = columns.labels or AFRISENTI_LABELS
        label_map = _parse_label_map(columns.label_map or {}, self.labels)
        pairs = [*zip(self.labels, self.labels, strict=True), *label_map.items()]
        self.labels_by_value = {normalize_cell(value): label for value, label in pairs}
        self._unknown_locations: dict[str, str] = {}

    def find_word_column(
        self, column_names: Sequence[str], values: Sequence[object], index: int
    ) -> int:
        """Return `index`, or the index of the column that spells out its unmapped numeric code.

        Args:
            column_names: The header, in which `label_text` or `label_name` accompanies `label`.
            values: One row.
            index: The index of the label column.
        """
        code = normalize_cell(values[index])
        if code in self.labels_by_value or not _INTEGER.fullmatch(code):
            return index
        names = list(map(normalize_cell, column_names))
        word_names = [names[index] + suffix for suffix in ("_text", "_name", "_str")]
        if names[index] in ("label", "labels"):
            word_names.append("sentiment")
        return next((names.index(name) for name in word_names if name in names), index)

    def parse_label(self, value: object, location: str) -> str:
        """Return the label of `value`, or "" if it has none. Call `validate_labels` last."""
        key = normalize_cell(value)
        if (label := self.labels_by_value.get(key, "")) == "":
            self._unknown_locations.setdefault(key, location)
            if len(self._unknown_locations) > _MAX_LISTED_VALUES:
                self.validate_labels()
        return label or ""

    def validate_labels(self) -> None:
        """Raise `AfriSentiError` that lists the unknown values, if there were any."""
        if not self._unknown_locations:
            return
        first_value, location = next(iter(self._unknown_locations.items()))
        expected = f"Expected one of {', '.join(self.labels)}"
        if not first_value:
            raise AfriSentiError(f"{location}: the label is empty. {expected}.")
        raise AfriSentiError(
            f"{location}: unknown label {_format_value_list(self._unknown_locations)}. "
            f"{expected}, or a key of --label-map (afrisenti_label_map in --metadata), which is "
            'JSON such as {"<value>": "negative"}.'
        )


def _format_value_list(values: Collection[str]) -> str:
    previews = [format_value_preview([value]) for value in islice(values, _MAX_LISTED_VALUES)]
    return ", ".join(previews) + (" and more" if len(values) > len(previews) else "")
