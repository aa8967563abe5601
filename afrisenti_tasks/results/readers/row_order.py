"""Matching of the rows of a predictions file to the official documents.

Rows are joined on official IDs, else on tweets, else on an index column, else on their order.
Every other column that carries information about the documents must then agree with the join.
"""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from operator import ne
from typing import NamedTuple, Self, TypeAlias

from more_itertools import all_equal, all_unique, duplicates_everseen, is_sorted, map_reduce

from afrisenti_tasks.benchmark.data import normalize_document_id, parse_document_id
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.overlap import collect_fingerprints, compute_fingerprints
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.tables import Table, format_cell, normalize_cell

# All but "index" and "idx" are names that pandas gives to its index.
INDEX_COLUMN_NAMES = ("index", "idx", "", "unnamed: 0", "level_0", "__index_level_0__")
_GOLD_COLUMN_NAMES = ("label", "labels", "gold", "gold_label", "true_label", "target", "y_true")
# Cleaning can turn a tweet into a near-duplicate of another, and a user can correct gold labels.
_MAX_COLLISION_SHARE = 0.005
_MAX_RELABELLED_SHARE = 0.05

# The row index of each matched document, by document index in ascending order.
Pairs: TypeAlias = dict[int, int]


class KeyColumn(NamedTuple):
    """One column of a predictions file. `name` and `keys` are `normalize_cell` keys."""

    name: str
    texts: list[str]
    keys: list[str]

    @classmethod
    def from_table(cls, table: Table, index: int, rows: Sequence[int]) -> Self:
        texts = [format_cell(table.columns[index][row_index]) for row_index in rows]
        keys = list(map(normalize_cell, texts))
        return cls(normalize_cell(table.column_names[index]), texts, keys)

    @property
    def has_official_ids(self) -> bool:
        return parse_document_id(self.keys[0]) is not None

    @property
    def has_row_numbers(self) -> bool:
        """Whether the cells are distinct integers, most of them row numbers of this file."""
        row_count = len(self.keys)
        return (
            all(key.isdecimal() and len(key) < 10 for key in self.keys)
            and len(set(self.keys)) == row_count
            and sum(int(key) <= row_count for key in self.keys) > row_count / 2
        )


@dataclass(frozen=True)
class RowMatcher:
    """Joins the file `source`, which has `predictions` and other `columns`, to the `documents`."""

    source: str
    track: str
    documents: Sequence[Document]
    predictions: Sequence[str | None]
    columns: Sequence[KeyColumn]
    id_column: KeyColumn | None
    labels_by_value: Mapping[str, str | None]

    @cached_property
    def tweet_columns(self) -> list[KeyColumn]:
        """The columns in which most of a sample are official tweets, possibly cleaned."""
        columns = []
        for column in self.columns:
            sample = column.texts[:: max(1, len(column.texts) // 100)]
            matches = {text for text in sample if compute_fingerprints(text) & self._fingerprints}
            if len(matches) > len(sample) / 2 and not column.has_row_numbers:
                columns.append(column)
        return columns

    @property
    def is_identified(self) -> bool:
        return bool(self.id_column or self.tweet_columns)

    def match_rows(self) -> Pairs:
        """Give each row its own document. Only IDs or tweets can select a subset of them."""
        pairs = self._join_rows()
        for column in self.columns:
            if not self._confirms_pairs(column, pairs):
                raise self._create_order_error(column)
        return pairs

    @cached_property
    def _fingerprints(self) -> set[str]:
        return collect_fingerprints(self.documents)

    def _list_field(self, name: str, indices: Iterable[int] | None = None) -> list[str]:
        values = [str(document.get(name)) for document in self.documents]
        return values if indices is None else [values[index] for index in indices]

    def _create_order_error(self, column: KeyColumn) -> AfriSentiError:
        cause = (
            f"contradicts the IDs in column {self.id_column.name!r}. Expected each row to describe "
            "one official tweet"
            if self.id_column
            else f"shows that the rows are not in the official order of {self.track}, and no "
            "column identifies them all. Add a column of official IDs"
        )
        return AfriSentiError(f"{self.source}: column {column.name!r} {cause}.")

    def _join_rows(self) -> Pairs:
        if self.id_column:
            ids = list(map(normalize_document_id, self.id_column.keys))
            return self._join_on_keys("ID", ids, self._list_field("id"))
        if len(self.predictions) == len(self.documents):
            pairs = self._join_on_index()
            if all(self._confirms_tweets(column, pairs) for column in self.tweet_columns):
                return pairs
        if not self.tweet_columns:
            raise AfriSentiError(
                f"{self.source}: expected {len(self.documents):,} rows as in the {self.track} test "
                f"set, got {len(self.predictions):,}. To score a subset, add its IDs or tweets."
            )
        return self._join_on_tweets(self.tweet_columns[0])

    def _join_on_keys(self, name: str, keys: list[str], expected_keys: list[str]) -> Pairs:
        rows, known_keys = {key: index for index, key in enumerate(keys)}, set(expected_keys)
        if preview := format_value_preview(key for key in keys if key not in known_keys):
            raise AfriSentiError(f"{self.source}: {name} {preview} is not in {self.track}.")
        if preview := format_value_preview(duplicates_everseen(keys)):
            raise AfriSentiError(f"{self.source}: {name} {preview} is repeated.")
        return {index: rows[key] for index, key in enumerate(expected_keys) if key in rows}

    def _join_on_index(self) -> Pairs:
        """Join on the first index column that is not ascending, or else on the file's order."""
        for column in (c for name in INDEX_COLUMN_NAMES for c in self.columns if c.name == name):
            start = 0 if "0" in column.keys else 1
            numbers = list(map(str, range(start, start + len(column.keys))))
            # An invalid index is an error, unless the tweets can determine the order without it.
            is_required = not self.tweet_columns and any(map(str.isdecimal, column.keys))
            if column.keys != numbers and (is_required or set(column.keys) == set(numbers)):
                return self._join_on_keys("index", column.keys, numbers)
        return {index: index for index in range(len(self.documents))}

    def _join_on_tweets(self, column: KeyColumn) -> Pairs:
        """Match identical tweets first, and the remaining rows under less specific keys."""
        pairs: Pairs = {}
        labels = self._list_field("label")
        gold_keys = [
            (other.keys, labels)
            for other in self.columns
            if other.name in _GOLD_COLUMN_NAMES or Counter(other.keys) == Counter(labels)
        ]
        normalizers: list[Callable[[str], str]] = [str, _normalize_tweet, _extract_letters]
        no_keys = ([""] * len(self.predictions), [""] * len(labels))
        for normalize, (keys, expected_keys) in product(normalizers, [*gold_keys, no_keys]):
            groups = _group_indices(map(normalize, self._list_field("tweet")), expected_keys, pairs)
            row_groups = _group_indices(map(normalize, column.texts), keys, set(pairs.values()))
            for key, rows in row_groups.items():
                indices = groups.get(key, [])
                # Duplicates are interchangeable if their gold labels or predictions are equal.
                if (len(rows) <= len(indices) and all_equal(labels[i] for i in indices)) or (
                    len(rows) == len(indices) and all_equal(self.predictions[row] for row in rows)
                ):
                    pairs.update(zip(indices, rows, strict=False))
            if len(pairs) == len(self.predictions):
                return dict(sorted(pairs.items()))
        raise self._create_order_error(column)

    def _confirms_pairs(self, column: KeyColumn, pairs: Pairs) -> bool:
        keys = [column.keys[row_index] for row_index in pairs.values()]
        if column.has_official_ids:
            # Subtask B's tweets also have IDs in their own languages, which cannot be compared.
            ids = list(map(normalize_document_id, keys))
            return ids == self._list_field("id", pairs) or {*ids}.isdisjoint(self._list_field("id"))
        if column in self.tweet_columns:
            return self._confirms_tweets(column, pairs)
        if column.has_row_numbers:
            # Numbers that ascend in the file are rewritten by `reset_index` after a shuffle.
            return self.is_identified or is_sorted(keys, key=int) or is_sorted(column.keys, key=int)
        pair_count = len(set(zip(column.keys, self.predictions, strict=True)))
        is_recoded = pair_count == len(set(self.predictions))
        if "pred" in column.name or (is_recoded and column.name not in _GOLD_COLUMN_NAMES):
            return True
        return self._confirms_categories(column.name, keys, pairs)

    def _confirms_tweets(self, column: KeyColumn, pairs: Pairs) -> bool:
        """Return whether no row holds another document's tweet, allowing for cleaned text."""
        tweets = list(map(_normalize_tweet, self._list_field("tweet")))
        texts = list(map(_normalize_tweet, column.texts))
        mismatches = [(tweets[i], texts[j]) for i, j in pairs.items() if tweets[i] != texts[j]]
        if set(texts) <= set(tweets):
            return not mismatches
        collision_count = sum(
            fingerprints.isdisjoint(expected) and not fingerprints.isdisjoint(self._fingerprints)
            for expected, fingerprints in (map(compute_fingerprints, pair) for pair in mismatches)
        )
        return collision_count <= _MAX_COLLISION_SHARE * len(pairs)

    def _confirms_categories(self, name: str, keys: list[str], pairs: Pairs) -> bool:
        """Return whether `keys`, if they are gold labels or languages, match the documents.

        A complete column is recognised in any coding by the number of times that each value occurs.
        """
        is_gold, is_complete = name in _GOLD_COLUMN_NAMES, len(pairs) == len(self.documents)
        labels, tolerance = self._list_field("label", pairs), _MAX_RELABELLED_SHARE * len(keys)
        for expected in (labels, self._list_field("language", pairs)):
            if is_complete and sorted(Counter(keys).values()) == sorted(Counter(expected).values()):
                if _infer_coding(keys, expected, tolerance if self.is_identified else 0) is None:
                    return False
                is_gold |= expected is labels
        words = set(self._list_field("label")).intersection(keys)
        decoded = [key if key in words else self.labels_by_value.get(key) for key in keys]
        mismatch_count = sum(map(ne, decoded, labels)) - decoded.count(None)
        if not is_gold or len(set(decoded) - {None}) < 2 or mismatch_count <= tolerance:
            return True
        coding = _infer_coding(keys, labels, tolerance)
        if coding and all_unique(coding.values()) and None not in decoded:
            raise AfriSentiError(
                f"{self.source}: column {name!r} holds the gold labels as "
                f"{json.dumps(coding, sort_keys=True)}, which contradicts --label-map or the "
                "labels' names. Correct that, or remove the column if the predictions differ in "
                "their coding."
            )
        return (self.is_identified and is_complete) or not words


def _infer_coding(keys: list[str], values: list[str], tolerance: float) -> dict[str, str] | None:
    """Return each key's most common value, or `None` if over `tolerance` rows have another."""
    counts = Counter(zip(keys, values, strict=True))
    coding = dict(sorted(counts, key=counts.__getitem__))
    return coding if sum(map(ne, map(coding.get, keys), values)) <= tolerance else None


def _group_indices(
    tweets: Iterable[str], keys: list[str], excluded_indices: Container[int]
) -> dict[tuple[str, str], list[int]]:
    group_keys = list(zip(tweets, keys, strict=True))
    indices = (index for index in range(len(keys)) if index not in excluded_indices)
    return map_reduce(indices, group_keys.__getitem__)


def _normalize_tweet(text: str) -> str:
    """Undo changes to letter case and whitespace, and a spreadsheet's leading apostrophe."""
    return " ".join(text.lower().lstrip("'").split())


def _extract_letters(text: str) -> str:
    return max(compute_fingerprints(text), key=len)
