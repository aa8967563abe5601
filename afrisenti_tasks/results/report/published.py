"""The rows of published systems."""

import tomllib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from statistics import fmean
from typing import Any

from more_itertools import flatten

from afrisenti_tasks.benchmark.labels import AFRISENTI
from afrisenti_tasks.benchmark.languages import MULTILINGUAL
from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import Cell, MetricName, ReportRow

_AFROBENCH_PROMPTS = tuple(f"afrobench_{number}" for number in range(1, 6))


def load_published_rows(
    metric: MetricName, columns: Sequence[Column], groups: Sequence[RunGroup] = ()
) -> list[ReportRow]:
    """Return the published systems that have a score in `metric` on one of `columns`."""
    columns = [column for column in columns if column.section == AFRISENTI]
    rows = []
    if metric == "weighted_f1":
        for name, system in _read_toml("published.toml").items():
            scores = {column.name: system["scores"].get(column.track_name) for column in columns}
            cells = {column: Cell(score / 100) for column, score in scores.items() if score}
            rows.append(ReportRow(name, name, "published", cells, system["source"]))
    elif metric == "acc":
        # Each group is compared on its own prompts if they are AfroBench's, and else on all five.
        prompt_sets = ({run.prompt_name for run in group.runs} for group in groups)
        selections = {
            tuple(sorted(prompts)) if prompts <= set(_AFROBENCH_PROMPTS) else _AFROBENCH_PROMPTS
            for prompts in prompt_sets
        }
        rows += flatten(_load_afrobench_rows(columns, prompts) for prompts in sorted(selections))
    return [row for row in rows if row.cells]


def _load_afrobench_rows(columns: Sequence[Column], prompts: Sequence[str]) -> Iterator[ReportRow]:
    afrobench, indices = _read_toml("afrobench.toml"), list(map(_AFROBENCH_PROMPTS.index, prompts))
    languages = {column.name: column.track_name for column in columns}
    setting = "mean of 5 prompts" if prompts == _AFROBENCH_PROMPTS else " + ".join(prompts)
    for model, scores in afrobench["models"].items():
        cells = {
            c.name: Cell(fmean(scores[languages[m]][i] for m in c.members for i in indices) / 100)
            for c in columns
            if c.track_name != MULTILINGUAL
        }
        name = f"{model}, 0-shot, {setting}"
        yield ReportRow(name, name, "published", cells, afrobench["source"])


def _read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / name).read_text(encoding="utf-8"))
