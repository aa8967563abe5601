"""The scores and the predictions of every run, for a spreadsheet."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.extraction import UNPARSED
from afrisenti_tasks.results.report.model import Cell, Report, Row
from afrisenti_tasks.results.text import format_percent
from afrisenti_tasks.utils.tables import Table, escape_formula

# Scripts find rows and columns by name and position, so these stay as version 0.2 wrote them.
_BASELINE_NAME = "Best constant label"
_APPENDED_COLUMNS = ("subtask_c",)
_COLUMN_SUFFIXES = ("", "_low", "_high")
_STATISTIC_NAMES = {
    "mean": "mean",
    "sd": "sd",
    "sd_seeds": "sd over seeds",
    "sd_prompts": "sd over prompts",
}


def render_csv(report: Report) -> str:
    """Render a row for each run, each statistic of a group, the baseline and each publication."""
    first_columns = [column for column in report.columns if column not in _APPENDED_COLUMNS]
    last_columns = [column for column in report.columns if column in _APPENDED_COLUMNS]
    header = ["system", *_add_suffixes(first_columns), "source", "notes"]
    lines = [header + _add_suffixes(last_columns)]
    for row, notes in _list_rows(report):
        first_values, last_values = (_format_cells(row, c) for c in (first_columns, last_columns))
        lines.append([row.name, *first_values, row.source, notes, *last_values])
    text = io.StringIO()
    csv.writer(text).writerows(map(escape_formula, line) for line in lines)
    return text.getvalue()


def build_predictions_table(report: Report) -> Table:
    """Return a row for each tweet, with its gold label and a column of predictions for each run.

    A run's cell is empty if it did not score the tweet, and `unparsed` if it has no prediction.
    """
    documents: dict[tuple[str, str], Document] = {}
    predictions: list[dict[tuple[str, str], str]] = [{} for _ in report.runs]
    for track_name in report.columns:
        for run, run_predictions in zip(report.runs, predictions, strict=True):
            if track := run.run.tracks.get(track_name):
                for document, prediction in zip(track.documents, track.predictions, strict=True):
                    documents[track_name, document["id"]] = document
                    run_predictions[track_name, document["id"]] = prediction or UNPARSED
    fields = ("id", "language", "tweet", "label")
    columns: list[list[Any]] = [
        [track_name for track_name, _ in documents],
        *([dict(document)[field] for document in documents.values()] for field in fields),
        *([run_predictions.get(key) for key in documents] for run_predictions in predictions),
    ]
    return Table("predictions", ["track", *fields, *(run.name for run in report.runs)], columns)


def _list_rows(report: Report) -> Iterator[tuple[Row, str]]:
    for run in report.runs:
        notes = " ".join([*run.scores.notes, *report.protocol_caveats])
        yield Row(run.name, "system", run.cells), notes
    for name, run_names, statistics in report.summaries:
        for key, title in _STATISTIC_NAMES.items():
            if cells := {c: Cell(values[key]) for c, values in statistics.items() if key in values}:
                yield Row(f"{name}: {title} of {len(run_names)} runs", "system", cells), ""
    yield report.baseline._replace(name=_BASELINE_NAME), ""
    yield from ((row, "") for row in report.published_rows)


def _add_suffixes(columns: list[str]) -> list[str]:
    return [column + suffix for column in columns for suffix in _COLUMN_SUFFIXES]


def _format_cells(row: Row, columns: list[str]) -> list[str]:
    values: list[float | None] = []
    for cell in map(row.cells.get, columns):
        values += [cell.score, *(cell.interval or (None, None))] if cell else [None] * 3
    return list(map(format_percent, values))
