"""Reading of predictions files, such as the shared task's `pred_<code>.tsv`, and of their zip."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath

from afrisenti_tasks.benchmark.columns import (
    DEFAULT_COLUMNS,
    ColumnOptions,
    ColumnSelector,
    LabelParser,
    normalize_cell,
)
from afrisenti_tasks.benchmark.custom import TEXT_COLUMN
from afrisenti_tasks.benchmark.data import load_split, parse_document_id
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.languages import MULTILINGUAL, TRACK_BY_CODE
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.results.readers.row_order import INDEX_COLUMN_NAMES, Column, RowMatcher
from afrisenti_tasks.results.run import Track
from afrisenti_tasks.utils.files import InputPath, open_binary, validate_size
from afrisenti_tasks.utils.tables import Row, Table, TableLayout, format_cell, iterate_rows

_PREDICTION_NAMES = ("prediction", "predictions", "predicted", "predicted_label", "pred")
# In a file with both kinds of column, these hold the gold labels.
_LABEL_NAMES = ("label", "labels")
_PREDICTION_COLUMN = ColumnSelector(
    "label", [[name] for name in (*_PREDICTION_NAMES, *_LABEL_NAMES)]
)
# The largest track, Subtask B's test set, has about 30,000 tweets.
_MAX_ROW_COUNT = 200_000
_FILE_PREFIX = "pred_"


def read_predictions(
    path: InputPath, track: str | None, columns: ColumnOptions = DEFAULT_COLUMNS
) -> tuple[str, Track]:
    """Read one file of predictions for an official test or dev split.

    Args:
        path: A table with a prediction per row, or a list of labels without a header.
        track: The track, or `None` to infer it from the file name or the IDs.
        columns: `label_column` names the column of predictions, and `label_map` decodes it.
            Tweets are recognised under any name, so `text_column` only requires them.

    Returns:
        The name of the track, and its predictions in official order.

    Raises:
        AfriSentiError: If the file is malformed or its rows cannot be matched to the documents.
    """
    prediction_name, predictions, other_columns = _read_columns(path, columns)
    id_column = _find_id_column(other_columns)
    id_track, split = (id_column and parse_document_id(id_column.keys[0])) or (None, "test")
    if (id_track, split) == (MULTILINGUAL, "dev"):
        raise AfriSentiError(
            f"{path}: mul_dev IDs cannot be scored, because the shared task's Subtask B dev file "
            "contains 1,114 training tweets and is not used. Predict the 12 languages' dev sets "
            "under their own IDs, and pass --language multilingual."
        )
    file_code = path.name.lower().partition(".")[0].removeprefix(_FILE_PREFIX)
    track = track or TRACK_BY_CODE.get(file_code) or id_track
    if track is None:
        raise AfriSentiError(
            f"{path}: neither the file name nor the IDs name a language. Pass --language."
        )
    documents = load_split(track, split)
    matcher = RowMatcher(str(path), track, documents, predictions, other_columns)
    if columns.text_column is not None:
        _validate_text_column(matcher, columns.text_column)
    order, is_identified = matcher.match_rows(id_column)
    labels = [predictions[row_index] for row_index in order]
    may_be_gold = columns.label_column is None and prediction_name in _LABEL_NAMES
    if may_be_gold and _are_gold_labels(labels, documents, is_identified=is_identified):
        candidates = [column for column in other_columns if not matcher.has_tweets(column)]
        _validate_no_prediction_column(path, prediction_name, predictions, candidates)
    return track, Track(documents, list(labels), split, len(documents), has_ids=is_identified)


def read_submission_archive(
    path: Path, columns: ColumnOptions = DEFAULT_COLUMNS
) -> dict[str, Track]:
    """Read the `pred_<code>` files in any directory of a zip archive, without extracting them.

    Args:
        path: The zip archive.
        columns: As for `read_predictions`, applied to every file.

    Returns:
        The predictions of each track, by its name.

    Raises:
        AfriSentiError: If the archive is unreadable or too large, has no predictions file, or has
            two for one track.
    """
    tracks: dict[str, Track] = {}
    with open_binary(path) as stream, zipfile.ZipFile(stream) as archive:
        archive.filename = str(path)
        members = [
            member
            for member in archive.infolist()
            if PurePosixPath(member.filename).name.lower().startswith(_FILE_PREFIX)
            and not member.is_dir()
        ]
        if not members:
            raise AfriSentiError(
                f"{path}: expected files named {_FILE_PREFIX}<code>.tsv, got "
                f"{format_value_preview(archive.namelist()) or 'an empty archive'}."
            )
        validate_size(sum(member.file_size for member in members), path)
        for member in members:
            try:
                name, track = read_predictions(
                    zipfile.Path(archive, member.filename), None, columns
                )
            except RuntimeError as error:  # an encrypted member, or an unsupported compression
                raise AfriSentiError(f"Cannot read {member.filename} in {path}: {error}.") from None
            if tracks.setdefault(name, track) is not track:
                raise AfriSentiError(f"{path}: expected one predictions file for {name}, got two.")
    return tracks


def _read_columns(path: InputPath, options: ColumnOptions) -> tuple[str, list[str], list[Column]]:
    """Return the name of the column of predictions, its labels, and the other columns."""
    selector = _PREDICTION_COLUMN.override_name(options.label_column)
    parser = LabelParser(options)

    def is_label_list(names: Sequence[str]) -> bool:
        return len(names) == 1 and normalize_cell(names[0]) in parser.labels_by_value

    layout = TableLayout(
        lambda names: selector.has_match(names) or is_label_list(names), parser.labels_by_value
    )
    rows = list(
        islice((row for row in iterate_rows(path, layout) if not row.is_blank), _MAX_ROW_COUNT + 1)
    )
    if len(rows) > _MAX_ROW_COUNT:
        raise AfriSentiError(f"{path} is over the limit of {_MAX_ROW_COUNT:,} predictions.")
    header = rows[0].column_names
    is_code_list = len(header) == 1 and normalize_cell(header[0]).lstrip("-").isdecimal()
    if not selector.has_match(header) and (is_label_list(header) or is_code_list):
        rows = [Row(f"{path}, first row", header, header), *rows]
        selector = selector.override_name(header[0])
    # The keys of JSON objects can differ in letter case from row to row.
    table = Table.from_rows(
        str(path), (row._replace(column_names=_normalize_names(row.column_names)) for row in rows)
    )
    index = named_index = selector.find_index(table.column_names, str(path))
    if options.label_column is None:
        first_values = [values[0] for values in table.columns]
        index = parser.find_word_column(table.column_names, first_values, index)
    predictions = [
        parser.parse_label(value, row.location)
        for value, row in zip(table.columns[index], rows, strict=True)
    ]
    parser.validate_labels()
    other_columns = [
        Column(name, list(map(format_cell, values)), list(map(normalize_cell, values)))
        for other_index, (name, values) in enumerate(
            zip(table.column_names, table.columns, strict=True)
        )
        if other_index not in (index, named_index)
    ]
    return table.column_names[named_index], predictions, other_columns


@lru_cache(maxsize=1)
def _normalize_names(column_names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(normalize_cell, column_names))


def _find_id_column(columns: Sequence[Column]) -> Column | None:
    """Find official IDs under any name, or else an `id` column that is not the row number."""
    official_columns = (column for column in columns if column.has_official_ids)
    named_columns = (
        column for column in columns if column.name == "id" and not column.has_row_numbers
    )
    return next(official_columns, None) or next(named_columns, None)


def _validate_text_column(matcher: RowMatcher, name: str) -> None:
    names = [column.name for column in matcher.columns]
    index = TEXT_COLUMN.override_name(name).find_index(names, matcher.source)
    if not matcher.has_tweets(matcher.columns[index]):
        raise AfriSentiError(
            f"{matcher.source}: expected official {matcher.track} tweets in column {name!r}, got "
            f"{format_value_preview(matcher.columns[index].texts)}."
        )


def _are_gold_labels(labels: list[str], documents: list[Document], *, is_identified: bool) -> bool:
    """Return whether `labels` are the gold labels, in any order if the rows are unidentified."""
    gold_labels = [document["label"] for document in documents]
    return labels == gold_labels if is_identified else Counter(labels) == Counter(gold_labels)


def _validate_no_prediction_column(
    path: InputPath, label_name: str, labels: list[str], columns: Sequence[Column]
) -> None:
    """Raise an error if the predictions could be in `columns` while the gold labels are scored."""
    for column in columns:
        is_metadata = (
            column.has_official_ids
            or column.has_row_numbers
            or column.name in ("language", *INDEX_COLUMN_NAMES)
            or TEXT_COLUMN.has_match([column.name])
        )
        if not is_metadata and column.keys != labels:
            raise AfriSentiError(
                f"{path}: column {label_name!r} holds the gold labels. If {column.name!r} holds "
                f"the predictions, pass --label-column {column.name!r}."
            )
