"""Matching of the rows of a predictions file to the official documents.

An order is a list that gives, for each official document, the index of its row. It comes from
official IDs, else from tweets, else from an index column, else from the file. Every other column
that carries information about the order must then agree with it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from more_itertools import all_equal, duplicates_everseen, is_sorted

from afrisenti_tasks.benchmark.data import normalize_document_id, parse_document_id
from afrisenti_tasks.benchmark.documents import LABELS, Document
from afrisenti_tasks.benchmark.overlap import collect_fingerprints, compute_fingerprints
from afrisenti_tasks.errors import AfriSentiError, format_value_preview

# All but "index" and "idx" are names that pandas gives to its index.
INDEX_COLUMN_NAMES = ("index", "idx", "", "unnamed: 0", "level_0", "__index_level_0__")
_GOLD_COLUMN_NAMES = ("label", "labels", "gold", "gold_label", "true_label", "target", "y_true")
# Cleaning can turn a tweet into a near-duplicate of another, and a user can correct gold labels.
_MAX_COLLISION_SHARE = 0.005
_MAX_RELABELLED_SHARE = 0.05


class Column(NamedTuple):
    """One column of a predictions file.

    Attributes:
        name: The column name, as a `normalize_cell` key.
        texts: The cells, unchanged.
        keys: The cells, as `normalize_cell` keys.
    """

    name: str
    texts: list[str]
    keys: list[str]

    @property
    def has_official_ids(self) -> bool:
        """Whether the first cell is an official ID."""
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
    """Finds and verifies the order of one predictions file.

    Attributes:
        source: The name of the file, for error messages.
        track: The track that `documents` belong to.
        documents: The official documents, in official order.
        predictions: The predicted label of each row.
        columns: The columns of the file, except for the predictions.
    """

    source: str
    track: str
    documents: Sequence[Document]
    predictions: Sequence[str]
    columns: Sequence[Column]

    def match_rows(self, id_column: Column | None) -> tuple[list[int], bool]:
        """Return the order, and whether IDs or tweets identify the rows.

        Args:
            id_column: The column of official IDs, if the file has one.

        Raises:
            AfriSentiError: If the rows are not exactly the documents, or a column contradicts
                the order.
        """
        tweet_columns = [column for column in self.columns if self.has_tweets(column)]
        reorderable_tweets: set[str] = set()
        if id_column:
            order = self._join_on_ids(id_column)
        else:
            order = self._join_on_index(has_tweets=bool(tweet_columns))
            if tweet_columns and not self._confirms_tweets(tweet_columns[0], order):
                order = self._join_on_tweets(tweet_columns[0])
                tweets = (_normalize_tweet(document["tweet"]) for document in self.documents)
                reorderable_tweets = set(duplicates_everseen(tweets))
        is_identified = bool(id_column or tweet_columns)
        for column in self.columns:
            keys = [column.keys[row_index] for row_index in order]
            if column.has_official_ids:
                is_confirmed = self._confirms_ids(keys)
            elif column in tweet_columns:
                is_confirmed = self._confirms_tweets(column, order)
            elif column.has_row_numbers:
                # Numbers that ascend in the file are rewritten by `reset_index` after a shuffle.
                is_confirmed = is_identified or _is_ascending(keys) or _is_ascending(column.keys)
            else:
                is_confirmed = self._confirms_categories(column, keys, reorderable_tweets) and (
                    is_identified or self._confirms_edited_labels(column.name, keys)
                )
            if not is_confirmed:
                raise self._create_order_error(column, id_column)
        return order, is_identified

    def _create_order_error(self, column: Column, id_column: Column | None) -> AfriSentiError:
        if id_column:
            return AfriSentiError(
                f"{self.source}: column {column.name!r} contradicts the IDs in column "
                f"{id_column.name!r}. Expected each row to describe one official tweet."
            )
        return AfriSentiError(
            f"{self.source}: column {column.name!r} shows that the rows are not in the official "
            f"order of {self.track}. Add a column of official IDs."
        )

    def _join_on_ids(self, column: Column) -> list[int]:
        expected_ids = [document["id"] for document in self.documents]
        return self._join_on_keys("ID", list(map(normalize_document_id, column.keys)), expected_ids)

    def _join_on_index(self, *, has_tweets: bool) -> list[int]:
        """Return the order of the first index column that is not ascending, or the file's order."""
        row_count = len(self.predictions)
        if row_count != len(self.documents):
            raise AfriSentiError(
                f"{self.source}: expected {len(self.documents):,} rows as in the {self.track} "
                f"test set, got {row_count:,}."
            )
        order = list(range(row_count))
        # An invalid index is an error, unless the tweets can determine the order without it.
        columns = [
            column
            for column in self.columns
            if (
                _is_permutation(column.keys) if has_tweets else any(map(str.isdecimal, column.keys))
            )
        ]
        for name in INDEX_COLUMN_NAMES:
            for column in columns:
                if column.name == name and order == sorted(order):
                    order = self._join_on_keys("index", column.keys, _list_row_numbers(column.keys))
        return order

    def _join_on_keys(self, name: str, keys: list[str], expected_keys: list[str]) -> list[int]:
        row_indices, expected_set = (
            {key: index for index, key in enumerate(keys)},
            set(expected_keys),
        )
        invalid_keys = {
            f"is not in {self.track}": [key for key in keys if key not in expected_set],
            "is repeated": list(duplicates_everseen(keys)),
            "is missing": [key for key in expected_keys if key not in row_indices],
        }
        if problems := [
            f"{name} {format_value_preview(values)} {problem}"
            for problem, values in invalid_keys.items()
            if values
        ]:
            raise AfriSentiError(f"{self.source}: {'; '.join(problems)}.")
        return [row_indices[key] for key in expected_keys]

    def _join_on_tweets(self, column: Column) -> list[int]:
        """Match identical tweets first, and the remaining rows under less specific keys."""
        row_by_document: dict[int, int] = {}
        for keys, expected_keys in self._iterate_tweet_keys(column):
            row_groups = _group_indices(keys, set(row_by_document.values()))
            for key, document_indices in _group_indices(expected_keys, row_by_document).items():
                row_indices = row_groups.get(key, [])
                # Rows with one key are interchangeable if their predictions or labels are equal.
                if len(row_indices) == len(document_indices) and (
                    all_equal(self.predictions[index] for index in row_indices)
                    or all_equal(self.documents[index]["label"] for index in document_indices)
                ):
                    row_by_document.update(zip(document_indices, row_indices, strict=True))
            if len(row_by_document) == len(self.documents):
                return [row_by_document[index] for index in range(len(self.documents))]
        raise self._create_order_error(column, None)

    def _iterate_tweet_keys(
        self, column: Column
    ) -> Iterator[tuple[Sequence[Hashable], Sequence[Hashable]]]:
        """Yield join keys for the rows and the documents, from the most specific to the least."""
        gold_labels = [document["label"] for document in self.documents]
        normalizers: list[Callable[[str], str]] = [str, _normalize_tweet, _extract_letters]
        for normalize in normalizers:
            tweets = list(map(normalize, column.texts))
            expected_tweets = [normalize(document["tweet"]) for document in self.documents]
            for label_column in self.columns:
                if Counter(label_column.keys) == Counter(gold_labels):
                    yield (
                        list(zip(tweets, label_column.keys, strict=True)),
                        list(zip(expected_tweets, gold_labels, strict=True)),
                    )
            yield tweets, expected_tweets

    def _confirms_ids(self, keys: list[str]) -> bool:
        # Subtask B's tweets also have IDs in their own languages, which cannot be compared.
        expected_ids = [document["id"] for document in self.documents]
        ids = list(map(normalize_document_id, keys))
        return ids == expected_ids or set(ids).isdisjoint(expected_ids)

    def has_tweets(self, column: Column) -> bool:
        """Return whether most of a sample of `column` are official tweets, possibly cleaned."""
        if column.has_official_ids or column.has_row_numbers:
            return False
        sample = column.texts[:: max(1, len(column.texts) // 100)]
        matches = {text for text in sample if compute_fingerprints(text) & self._fingerprints}
        return len(matches) > len(sample) / 2

    @cached_property
    def _fingerprints(self) -> set[str]:
        return collect_fingerprints(self.documents)

    def _confirms_tweets(self, column: Column, order: list[int]) -> bool:
        """Return whether no row holds another document's tweet, allowing for cleaned text."""
        official_tweets = {_normalize_tweet(document["tweet"]) for document in self.documents}
        near_mismatch_count = 0
        is_verbatim = official_tweets.issuperset(map(_normalize_tweet, column.texts))
        for row_index, document in zip(order, self.documents, strict=True):
            text = column.texts[row_index]
            if _normalize_tweet(text) == _normalize_tweet(document["tweet"]):
                continue
            if is_verbatim:
                return False
            fingerprints = compute_fingerprints(text)
            if fingerprints.isdisjoint(compute_fingerprints(document["tweet"])):
                near_mismatch_count += not fingerprints.isdisjoint(self._fingerprints)
        return near_mismatch_count <= _MAX_COLLISION_SHARE * len(order)

    def _confirms_categories(
        self, column: Column, keys: list[str], ignored_tweets: set[str]
    ) -> bool:
        """Return whether `keys`, if they are gold labels or languages, match the documents.

        A column is recognised in any coding by the number of times that each value occurs.
        """
        pair_count = len(set(zip(column.keys, self.predictions, strict=True)))
        repeats_predictions = pair_count == len(set(self.predictions))
        if "pred" in column.name or (repeats_predictions and column.name not in _GOLD_COLUMN_NAMES):
            return True
        is_compared = [
            not ignored_tweets or _normalize_tweet(document["tweet"]) not in ignored_tweets
            for document in self.documents
        ]
        gold_labels = [document["label"] for document in self.documents]
        for expected in (gold_labels, [document["language"] for document in self.documents]):
            if sorted(Counter(keys).values()) == sorted(Counter(expected).values()):
                pairs = set(compress(zip(keys, expected, strict=True), is_compared))
                return len(pairs) <= len(set(expected))
        return True

    def _confirms_edited_labels(self, name: str, keys: list[str]) -> bool:
        """Return whether `keys`, if `name` marks them as gold labels, match nearly everywhere."""
        if name not in _GOLD_COLUMN_NAMES or len(set(keys) & set(LABELS)) < 2:
            return True
        gold_labels = (document["label"] for document in self.documents)
        return sum(map(str.__ne__, keys, gold_labels)) <= _MAX_RELABELLED_SHARE * len(keys)


def _group_indices(
    keys: Sequence[Hashable], excluded_indices: Container[int]
) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        if index not in excluded_indices:
            groups[key].append(index)
    return groups


def _normalize_tweet(text: str) -> str:
    """Undo changes to letter case and whitespace, and a spreadsheet's leading apostrophe."""
    return " ".join(text.lower().lstrip("'").split())


def _extract_letters(text: str) -> str:
    return max(compute_fingerprints(text), key=len)


def _list_row_numbers(keys: list[str]) -> list[str]:
    start = 0 if "0" in keys else 1
    return [str(number) for number in range(start, start + len(keys))]


def _is_permutation(keys: list[str]) -> bool:
    return set(keys) == set(_list_row_numbers(keys))


def _is_ascending(keys: list[str]) -> bool:
    return is_sorted(map(int, keys))
