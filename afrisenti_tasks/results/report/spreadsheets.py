"""The scores and the predictions of every run, for a spreadsheet."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.labels import UNPARSED
from afrisenti_tasks.errors import escape_control_characters
from afrisenti_tasks.results.report.caveats import get_row_caveat
from afrisenti_tasks.results.report.model import Cell, Report
from afrisenti_tasks.utils.tables import Table, escape_formula

_BASELINE_NAME = "Best constant label"  # documented, so scripts select the row by this name
_STATISTIC_NAMES = {
    "mean": "mean",
    "sd": "sd",
    "sd_seeds": "sd over seeds",
    "sd_prompts": "sd over prompts",
}


def render_csv(report: Report) -> str:
    """Render a row for each run, each statistic of a group, and each reference of the table.

    Flags have their own columns, so that every score is a number.
    """
    names = [column.name for column in report.columns]
    score_names = [name + suffix for name in names for suffix in ("", "_low", "_high")]
    lines = [["system", *score_names, "source", "notes", *(f"{name}_flags" for name in names)]]
    for row_name, cells, source, notes in _list_rows(report):
        scores, flags = [], []
        for cell in map(cells.get, names):
            values = [cell.score, *(cell.interval or ())] if cell else []
            scores += [report.format_score(v, 2) for v in values] + [""] * (3 - len(values))
            flags.append(" ".join(cell.flags) if cell else "")
        lines.append([row_name, *scores, source, notes, *flags])
    text = io.StringIO()
    csv.writer(text).writerows(
        map(escape_formula, map(escape_control_characters, line)) for line in lines
    )
    return text.getvalue()


def build_predictions_table(report: Report) -> Table:
    """Return a row for each tweet, with its gold label and a column of predictions for each run.

    A run's cell is empty if it did not score the tweet, and `unparsed` if it has no prediction.
    """
    documents: dict[tuple[str, str], Document] = {}
    predictions: list[dict[tuple[str, str], str]] = [{} for _ in report.runs]
    for name in (column.name for column in report.columns):
        for run, run_predictions in zip(report.runs, predictions, strict=True):
            if track := run.tracks.get(name):
                for document, prediction in zip(track.documents, track.predictions, strict=True):
                    documents[name, document["id"]] = document
                    run_predictions[name, document["id"]] = prediction or UNPARSED
    fields = ("id", "language", "tweet", "label")
    columns: list[list[Any]] = [
        [name for name, _ in documents],
        *([dict(document)[field] for document in documents.values()] for field in fields),
        *([run_predictions.get(key) for key in documents] for run_predictions in predictions),
    ]
    return Table("predictions", ["track", *fields, *(run.name for run in report.runs)], columns)


def _list_rows(report: Report) -> Iterator[tuple[str, dict[str, Cell], str, str]]:
    """Yield the name, the cells, the source and the notes of each row."""
    for run in report.runs:
        yield run.name, run.cells, "", " ".join([*run.scores.notes, *report.protocol_caveats])
    for group in report.groups:
        statistics = group.compute_statistics()
        for key, title in _STATISTIC_NAMES.items():
            if cells := {
                name: Cell(values[key], flags=group.cells[name].flags)
                for name, values in statistics.items()
                if key in values
            }:
                yield f"{group.name}: {title} of {len(group.runs)} runs", cells, "", ""
    yield _BASELINE_NAME, report.baseline.cells, "", ""
    for row in report.select_rows("human", "published"):
        yield row.name, row.cells, row.source, get_row_caveat(row)
