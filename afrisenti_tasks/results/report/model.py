"""The content of a report, independent of its output format."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.languages import MULTILINGUAL
from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.records import RunScores
from afrisenti_tasks.results.run import MEAN, Run

MetricName = Literal["weighted_f1", "macro_f1", "acc"]
METRICS: dict[str, metrics.Metric] = {
    "weighted_f1": metrics.compute_weighted_f1,
    "macro_f1": metrics.compute_macro_f1,
    "acc": metrics.compute_accuracy,
}
_METRIC_TITLES = {"weighted_f1": "Weighted F1", "macro_f1": "Macro F1", "acc": "Accuracy"}
_COLUMN_TITLES = {MULTILINGUAL: "B", "subtask_a": "mean A", "subtask_c": "mean C"}


class Cell(msgspec.Struct, omit_defaults=True):
    """One row's score on one track or mean.

    Attributes:
        score: The score of a single run, or the mean over a group's prompts and seeds.
        interval: The 95% bootstrap interval of a single run's score.
        run_scores: The score of each run of a group.
        sd_seeds: The standard deviation over seeds of the score averaged over prompts.
        sd_prompts: The standard deviation over prompts of the score averaged over seeds.
        is_best: Whether no other evaluated system in the column has a higher score.
        is_significant: Whether the best score is significantly higher than the second best.
    """

    score: float
    interval: list[float] | None = None
    run_scores: list[float] | None = None
    sd_seeds: float | None = None
    sd_prompts: float | None = None
    is_best: bool = False
    is_significant: bool = False


class Row(NamedTuple):
    """A row of a table: its `name`, its `cells` by column, and the `source` of published scores."""

    name: str
    kind: Literal["system", "baseline", "published"]
    cells: dict[str, Cell]
    source: str = ""


class ScoredRun(NamedTuple):
    """A `run` with its distinct `name`, its `scores`, and its `cells` in the report's metric."""

    name: str
    run: Run
    scores: RunScores
    cells: dict[str, Cell]


class ScoredGroup(NamedTuple):
    """A `group` with its scored `runs`, and its `cells` in the report's metric."""

    group: RunGroup
    runs: list[ScoredRun]
    cells: dict[str, Cell]


class Summary(NamedTuple):
    """The `statistics` by column (mean, sd, min, max and so on) of the runs `run_names`."""

    name: str
    run_names: list[str]
    statistics: dict[str, dict[str, float]]


@dataclass
class Report:
    """The scores of several runs.

    Attributes:
        metric: The metric of every cell.
        columns: The tracks, and then the means.
        rows: The main table: the evaluated systems, the majority-class baseline, and the
            published systems.
        runs: Every run.
        summaries: The statistics of each group of several runs.
        caveats: The sentences that every format prints with the table.
        protocol_caveats: The `caveats` that describe differences between the runs.
        diagnostics: Further sentences on single runs, which only the page prints.
    """

    metric: MetricName
    columns: list[str]
    rows: list[Row]
    runs: list[ScoredRun]
    summaries: list[Summary]
    caveats: list[str]
    protocol_caveats: list[str]
    diagnostics: list[str]

    @property
    def title(self) -> str:
        """The metric and its scale."""
        return f"{_METRIC_TITLES[self.metric]} x 100"

    @property
    def column_titles(self) -> dict[str, str]:
        """The title of each displayed column. `mean` is omitted if it repeats a subtask's mean."""
        repeats_subtask = all(
            run.scores.mean in (run.scores.subtask_a, run.scores.subtask_c)
            for run in self.runs
            if MEAN in run.cells
        )
        return {
            column: _COLUMN_TITLES.get(column, " ".join(column.split()))
            for column in self.columns
            if column != MEAN or not repeats_subtask
        }

    @property
    def baseline(self) -> Row:
        """The row of the majority-class baseline."""
        return next(row for row in self.rows if row.kind == "baseline")

    @property
    def published_rows(self) -> list[Row]:
        """The rows of the published systems."""
        return [row for row in self.rows if row.kind == "published"]

    def to_dict(self) -> dict[str, Any]:
        """Return the report as the built-in types that `--json` prints."""
        return {
            "metric": self.metric,
            "columns": self.columns,
            "table": [
                {"name": row.name, "cells": msgspec.to_builtins(row.cells)}
                for row in self.rows
                if row.kind == "system"
            ],
            "runs": list(map(self._serialize_run, self.runs)),
            f"constant_{self.metric}": _get_scores(self.baseline),
            "spread": [
                {"name": summary.name, "runs": summary.run_names, self.metric: summary.statistics}
                for summary in self.summaries
            ],
            "caveats": self.caveats,
            "published": [
                {"name": row.name, "source": row.source, self.metric: _get_scores(row)}
                for row in self.published_rows
            ],
        }

    def _serialize_run(self, run: ScoredRun) -> dict[str, Any]:
        record = {"name": run.name, **run.scores.to_dict()}
        if MEAN not in run.cells:  # one column must not hold means over different languages
            del record[MEAN]
        return record


def _get_scores(row: Row) -> dict[str, float]:
    return {column: cell.score for column, cell in row.cells.items()}
