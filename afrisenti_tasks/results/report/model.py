"""The content of a report, independent of its output format."""

from dataclasses import dataclass
from functools import cached_property
from statistics import stdev
from typing import Any, Literal, NamedTuple

import msgspec

from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.names import format_run_name
from afrisenti_tasks.results.records import RunScores
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.run import MEAN, Run, Track

MetricName = Literal["weighted_f1", "macro_f1", "acc", "nll"]
METRIC_TITLES = {
    "weighted_f1": "Weighted F1 x 100",
    "macro_f1": "Macro F1 x 100",
    "acc": "Accuracy x 100",
    "nll": "Negative log-likelihood (lower is better)",
}
Flag = Literal["collapsed", "low_label_probability"]


class Cell(msgspec.Struct, omit_defaults=True):
    score: float  # of a single run, or the mean over a group's prompts and seeds
    interval: list[float] | None = None  # the 95% bootstrap interval of a single run
    run_scores: list[float] | None = None  # of a group
    sd_seeds: float | None = None  # of the scores averaged over prompts
    sd_prompts: float | None = None  # of the scores averaged over seeds
    is_best: bool = False  # it beats the baseline, and no evaluated system beats it
    is_significant: bool = False  # it beats the second best in a paired test
    flags: tuple[Flag, ...] = ()  # of any run and track behind the score


class ReportRow(NamedTuple):
    """A row of the table. Its `title` is its `name` without the settings that all systems share."""

    name: str
    title: str
    kind: Literal["system", "baseline", "human", "published"]
    cells: dict[str, Cell]  # by column name
    source: str = ""


class ScoredRun(NamedTuple):
    name: str
    run: Run
    scores: RunScores
    tracks: dict[str, Track]  # by column name
    cells: dict[str, Cell]


class ScoredGroup(NamedTuple):
    group: RunGroup
    runs: list[ScoredRun]
    cells: dict[str, Cell]

    @property
    def name(self) -> str:
        return format_run_name(*self.group.runs)

    def compute_statistics(self) -> dict[str, dict[str, float]]:
        """Return the statistics of a group of several runs, by column name."""
        statistics = {}
        for name, cell in self.cells.items():
            scores = cell.run_scores or []
            statistics[name] = {
                "mean": cell.score, "sd": stdev(scores), "min": min(scores), "max": max(scores)
            }  # fmt: skip
            if cell.sd_seeds is not None and cell.sd_prompts is not None:
                statistics[name] |= {"sd_seeds": cell.sd_seeds, "sd_prompts": cell.sd_prompts}
        return statistics


@dataclass
class Report:
    metric: MetricName
    columns: list[Column]
    rows: list[ReportRow]  # the evaluated systems come first
    shared_settings: list[str]  # of every evaluated system
    runs: list[ScoredRun]
    groups: list[ScoredGroup]  # only those with several runs
    caveats: list[str]
    protocol_caveats: list[str]  # the caveats that describe differences between the runs
    curves: dict[str, dict[int, ReportRow]]  # the rows by step, or empty for a dot plot

    @cached_property
    def displayed_columns(self) -> list[Column]:
        """The columns without a `mean` that repeats another column."""
        members = [column.members for column in self.columns]
        return [c for c in self.columns if c.track_name != MEAN or members.count(c.members) == 1]

    @cached_property
    def sections(self) -> list[str]:
        return list(dict.fromkeys(column.section for column in self.columns))

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @property
    def baseline(self) -> ReportRow:
        return self.select_rows("baseline")[0]

    @property
    def scale(self) -> int:
        """The factor between a score and its displayed value."""
        return 1 if self.metric == "nll" else 100

    def format_score(self, score: float, digit_count: int = 1) -> str:
        """Format `score` with `digit_count` decimal places, or two more if it is not scaled."""
        return f"{self.scale * score:.{digit_count + 2 * (self.scale == 1)}f}"

    def select_rows(self, *kinds: str) -> list[ReportRow]:
        return [row for row in self.rows if row.kind in kinds]

    def to_dict(self) -> dict[str, Any]:
        """Return the report as the built-in types that `--json` prints."""
        return {
            "metric": self.metric,
            "columns": [column.name for column in self.columns],
            "table": [
                {"name": row.name, "cells": msgspec.to_builtins(row.cells)}
                for row in self.select_rows("system")
            ],
            "runs": list(map(_serialize_run, self.runs)),
            f"constant_{self.metric}": _get_scores(self.baseline),
            **{f"annotator_{self.metric}": _get_scores(row) for row in self.select_rows("human")},
            "spread": [
                {
                    "name": group.name,
                    "runs": [run.name for run in group.runs],
                    self.metric: group.compute_statistics(),
                }
                for group in self.groups
            ],
            "caveats": self.caveats,
            "published": [
                {"name": row.name, "source": row.source, self.metric: _get_scores(row)}
                for row in self.select_rows("published")
            ],
        }


def _serialize_run(run: ScoredRun) -> dict[str, Any]:
    record = {"name": run.name, **run.scores.to_dict()}
    if MEAN not in run.cells:  # one column must not hold means over different languages
        del record[MEAN]
    return record


def _get_scores(row: ReportRow) -> dict[str, float]:
    return {name: cell.score for name, cell in row.cells.items()}
