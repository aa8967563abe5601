"""Selection of the text and label columns of a user's table."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS, UNPARSED
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.tables import Table, format_cell, normalize_cell

MAX_LABEL_COUNT = 100
_MAX_LISTED_VALUES = 20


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
    label_set = None if labels is None else parse_labels(labels)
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


def parse_labels(value: object) -> tuple[str, ...]:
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
    if UNPARSED in labels:
        raise AfriSentiError(f"labels must not include {UNPARSED!r}, which means no prediction.")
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


@dataclass(frozen=True)
class ColumnSelector:
    """Finds the `text`, `label` or `id` column by name, ignoring letter case and padding.

    `name_groups` are in order of precedence. Two matches in one group are ambiguous.
    """

    role: str
    name_groups: Sequence[Sequence[str]]

    @property
    def names(self) -> list[str]:
        return list(chain(*self.name_groups))

    def override_name(self, name: str | None) -> "ColumnSelector":
        return self if name is None else ColumnSelector(self.role, [[normalize_cell(name)]])

    def list_indices(self, table: Table) -> list[int]:
        """Return the index of every column that has an accepted name."""
        names = map(normalize_cell, table.column_names)
        return [index for index, name in enumerate(names) if name in self.names]

    def find_index(self, table: Table) -> int:
        names = list(map(normalize_cell, table.column_names))
        options = f"--{self.role}-column (afrisenti_{self.role}_column in --metadata)"
        for group in self.name_groups:
            indices = [index for index, name in enumerate(names) if name in group]
            if len(indices) == 1:
                return indices[0]
            if indices:
                matches = ", ".join(repr(table.column_names[index]) for index in indices)
                is_repeated = len({names[index] for index in indices}) == 1
                raise AfriSentiError(
                    f"{table.source}: expected one {self.role} column, got {matches}. "
                    + ("Rename one." if is_repeated else f"Choose with {options}.")
                )
        expected_names = " or ".join(repr(group[0]) for group in self.name_groups[:2])
        raise AfriSentiError(
            f"{table.source}: expected a {self.role} column such as {expected_names}, got the "
            f"columns {_format_value_list(table.column_names)}. Name it with {options}. If the "
            "file has no header, give the position of each column, counted from 1."
        )


class LabelParser:
    """Converts the cells of a label column to labels."""

    def __init__(self, columns: ColumnOptions) -> None:
        self._may_read_names = columns.label_column is None
        self._labels = columns.labels or AFRISENTI_LABELS
        label_map = _parse_label_map(columns.label_map or {}, self._labels)
        pairs = [*zip(self._labels, self._labels, strict=True), *label_map.items()]
        self.labels_by_value = {normalize_cell(value): label for value, label in pairs}

    def find_name_column(self, table: Table, index: int, row_index: int) -> int:
        """Return `index`, or the column that spells out its code if `row_index` has no mapping."""
        code = normalize_cell(table.columns[index][row_index])
        is_unmapped_code = code.lstrip("-").isdecimal() and code not in self.labels_by_value
        if not (is_unmapped_code and self._may_read_names):
            return index
        names = list(map(normalize_cell, table.column_names))
        word_names = [names[index] + suffix for suffix in ("_text", "_name", "_str")]
        if names[index] in ("label", "labels"):
            word_names.append("sentiment")
        return next((names.index(name) for name in word_names if name in names), index)

    def parse_column(self, table: Table, index: int, rows: Sequence[int]) -> list[str | None]:
        """Return the label in column `index` of each of `rows`, or `None` if it maps to null."""
        labels, unknown_rows = [], dict[str, int]()
        for row_index in rows:
            if (key := normalize_cell(table.columns[index][row_index])) in self.labels_by_value:
                labels.append(self.labels_by_value[key])
            else:
                unknown_rows.setdefault(key, row_index)
        if not unknown_rows:
            return labels
        first_key, row_index = next(iter(unknown_rows.items()))
        cause = f"unknown label {_format_value_list(unknown_rows)}"
        raise AfriSentiError(
            f"{table.format_location(row_index)}: {cause if first_key else 'the label is empty'}. "
            f"Expected one of {', '.join(self._labels)}. For a custom file, list its labels with "
            "--labels (afrisenti_labels in --metadata). To translate or ignore values, pass "
            f'--label-map (afrisenti_label_map), such as {{"1": "{self._labels[0]}", "x": null}}.'
        )


def _format_value_list(values: Collection[str]) -> str:
    previews = [format_value_preview([value]) for value in islice(values, _MAX_LISTED_VALUES)]
    return ", ".join(previews) + (" and more" if len(values) > len(previews) else "")
