"""Reading of predictions files, such as the shared task's `pred_<code>.tsv`, and of their zip."""

import re
import zipfile
from collections import Counter
from pathlib import Path

from afrisenti_tasks.benchmark.columns import (
    DEFAULT_COLUMNS,
    ColumnOptions,
    ColumnSelector,
    LabelParser,
)
from afrisenti_tasks.benchmark.custom import TEXT_COLUMN
from afrisenti_tasks.benchmark.data import load_split, parse_document_id
from afrisenti_tasks.benchmark.languages import MULTILINGUAL, TRACK_BY_CODE
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.results.readers.row_order import INDEX_COLUMN_NAMES, KeyColumn, RowMatcher
from afrisenti_tasks.results.run import Track
from afrisenti_tasks.utils.files import InputPath, open_binary, validate_size
from afrisenti_tasks.utils.tables import TableLayout, normalize_cell, read_table

_PREDICTION_NAMES = ("prediction", "predictions", "predicted", "predicted_label", "pred")
# In a file with both kinds of column, these hold the gold labels.
_LABEL_NAMES = ("label", "labels")
_PREDICTION_COLUMN = ColumnSelector(
    "label", [[name] for name in (*_PREDICTION_NAMES, *_LABEL_NAMES)]
)
# The largest track, Subtask B's test set, has about 30,000 tweets.
_MAX_ROW_COUNT = 200_000
_FILE_PREFIX = "pred_"
_OFFICIAL_ID = re.compile(rb"[a-z]_(test|dev)_\d{5}", re.IGNORECASE)


def read_predictions(
    path: InputPath, track: str | None, columns: ColumnOptions = DEFAULT_COLUMNS
) -> tuple[str, Track]:
    """Return the track's name and its predictions, in the order of an official test or dev split.

    By default, the file name or the IDs give the `track`. Tweets are recognised under any name, so
    `columns.text_column` only requires them. A value that is mapped to null is unparsed.
    """
    selector = _PREDICTION_COLUMN.override_name(columns.label_column)
    parser = LabelParser(columns)
    layout = TableLayout([selector.names], parser.labels_by_value, max_row_count=_MAX_ROW_COUNT)
    table = read_table(path, layout)
    rows = table.list_filled_rows()
    is_label_list = table.column_names == ["1"]
    named_index = 0 if is_label_list else selector.find_index(table)
    index = parser.find_name_column(table, named_index, rows[0])
    predictions = parser.parse_column(table, index, rows)
    all_columns = [KeyColumn.from_table(table, index, rows) for index in range(len(table.columns))]
    other_columns = [c for i, c in enumerate(all_columns) if i not in (index, named_index)]

    id_column = _find_id_column(other_columns)
    track, split = _identify_split(path, track, id_column)
    documents = load_split(track, split)
    matcher = RowMatcher(
        str(path), track, documents, predictions, other_columns, id_column, parser.labels_by_value
    )
    if (name := columns.text_column) is not None:
        text_column = all_columns[TEXT_COLUMN.override_name(name).find_index(table)]
        if text_column not in matcher.tweet_columns:
            raise AfriSentiError(
                f"{path}: expected official {track} tweets in column {name!r}, got "
                f"{format_value_preview(text_column.texts)}."
            )
    pairs = matcher.match_rows()
    result = Track(
        documents=[documents[document_index] for document_index in pairs],
        predictions=[predictions[row_index] for row_index in pairs.values()],
        split=split,
        full_size=len(documents),
        has_ids=matcher.is_identified,
    )
    label_name = normalize_cell(table.column_names[named_index])
    if columns.label_column is None and label_name in _LABEL_NAMES and _has_gold_labels(result):
        for column in other_columns:
            is_metadata = column in matcher.tweet_columns or _is_metadata(column)
            if not is_metadata and column.keys != predictions:
                raise AfriSentiError(
                    f"{path}: column {label_name!r} holds the gold labels. If {column.name!r} "
                    f"holds the predictions, pass --label-column {column.name!r}."
                )
    return track, result


def read_submission_archive(
    path: Path, columns: ColumnOptions = DEFAULT_COLUMNS
) -> dict[str, Track]:
    """Read the `pred_<code>` files of a zip archive, or else its files that have official IDs."""
    tracks: dict[str, Track] = {}
    with open_binary(path) as stream, zipfile.ZipFile(stream) as archive:
        archive.filename = str(path)
        validate_size(sum(member.file_size for member in archive.infolist()), path)
        paths = (zipfile.Path(archive, name) for name in archive.namelist())
        files = [file for file in paths if file.is_file() and not file.name.startswith(".")]
        try:
            members = [file for file in files if file.name.lower().startswith(_FILE_PREFIX)]
            for member in members or filter(_has_official_ids, files):
                name, track = read_predictions(member, None, columns)
                if tracks.setdefault(name, track) is not track:
                    raise AfriSentiError(
                        f"{path}: expected one predictions file for {name}, got two."
                    )
        except RuntimeError as error:  # an encrypted member, or an unsupported compression
            raise AfriSentiError(f"Cannot read {path}: {error}.") from None
    if not tracks:
        raise AfriSentiError(
            f"{path}: expected files named {_FILE_PREFIX}<code>.tsv or text files with official "
            f"IDs, got {format_value_preview(file.name for file in files) or 'an empty archive'}."
        )
    return tracks


def _has_official_ids(member: zipfile.Path) -> bool:
    with member.open("rb") as stream:
        return bool(_OFFICIAL_ID.search(stream.read(1 << 16)))


def _find_id_column(columns: list[KeyColumn]) -> KeyColumn | None:
    """Find official IDs under any name, or else an `id` column that is not the row number."""
    official_columns = (column for column in columns if column.has_official_ids)
    named_columns = (c for c in columns if c.name == "id" and not c.has_row_numbers)
    return next(official_columns, None) or next(named_columns, None)


def _identify_split(path: InputPath, track: str | None, ids: KeyColumn | None) -> tuple[str, str]:
    id_track, split = (ids and parse_document_id(ids.keys[0])) or (None, "test")
    if (id_track, split) == (MULTILINGUAL, "dev"):
        raise AfriSentiError(
            f"{path}: mul_dev IDs cannot be scored, because the shared task's Subtask B dev file "
            "contains 1,114 training tweets and is not used. Predict the 12 languages' dev sets "
            "under their own IDs, and pass --language multilingual."
        )
    file_code = path.name.lower().partition(".")[0].removeprefix(_FILE_PREFIX)
    if not (track := track or TRACK_BY_CODE.get(file_code) or id_track):
        raise AfriSentiError(
            f"{path}: neither the file name nor the IDs name a language. Pass --language."
        )
    return track, split


def _has_gold_labels(track: Track) -> bool:
    """Return whether the predictions are the gold labels, in any order if rows have no IDs."""
    if track.has_ids:
        return track.predictions == track.gold_labels
    return Counter(track.predictions) == Counter(track.gold_labels)


def _is_metadata(column: KeyColumn) -> bool:
    names = ("language", *INDEX_COLUMN_NAMES, *TEXT_COLUMN.names)
    return column.has_official_ids or column.has_row_numbers or column.name in names
