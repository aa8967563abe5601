"""Computation of a report from runs."""

from collections.abc import Sequence
from pathlib import Path

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.grouping import group_runs
from afrisenti_tasks.results.names import format_run_name
from afrisenti_tasks.results.notes import HIGH_FAILURE_RATE
from afrisenti_tasks.results.readers.harness_output import find_harness_files
from afrisenti_tasks.results.report import caveats, scoring
from afrisenti_tasks.results.report.agreement import add_agreement_cells
from afrisenti_tasks.results.report.columns import list_columns
from afrisenti_tasks.results.report.curves import find_curves
from afrisenti_tasks.results.report.model import (
    METRIC_TITLES,
    MetricName,
    Report,
    ReportRow,
    ScoredGroup,
)
from afrisenti_tasks.results.report.naming import format_names, name_rows
from afrisenti_tasks.results.report.published import load_published_rows
from afrisenti_tasks.results.report.ranking import mark_best_cells
from afrisenti_tasks.results.run import Run

MAX_RUN_COUNT = 10_000


def validate_run_count(paths: Sequence[Path]) -> None:
    """Count the runs in `paths` without reading them, and raise an error if there are too many."""
    count = sum(len(find_harness_files(path)) or 1 for path in paths)
    if count > MAX_RUN_COUNT:
        raise AfriSentiError(f"A report takes at most {MAX_RUN_COUNT:,} runs, got {count:,}.")


def build_report(
    runs: Sequence[Run],
    metric: MetricName = "weighted_f1",
    all_runs: bool = False,
    names: Sequence[str] = (),
    *,
    published: bool = True,
    curve: bool = False,
    agreement: bool = False,
) -> Report:
    """Score `runs` and arrange them in a table. The other arguments are `afrisenti report`'s."""
    if not runs:
        raise AfriSentiError("A report needs at least one run, got none.")
    if metric not in METRIC_TITLES:
        raise AfriSentiError(f"metric must be one of {', '.join(METRIC_TITLES)}, got {metric!r}.")
    if agreement and metric != "weighted_f1":
        raise AfriSentiError(f"--agreement needs --metric weighted_f1, got {metric!r}.")
    indices = {id(run): index for index, run in enumerate(runs)}
    group_indices = [[indices[id(run)] for run in group.runs] for group in group_runs(runs)]
    row_indices = [[index] for index in range(len(runs))] if all_runs else group_indices
    runs, row_names = name_rows(runs, row_indices, names)

    columns = list_columns(runs)
    scored_runs = [
        scoring.score_columns(name, run, columns, metric)
        for name, run in zip(format_names(map(format_run_name, runs)), runs, strict=True)
    ]
    scored_names = {name for run in scored_runs for name in run.cells}
    columns = [c for c in columns if c.name in scored_names and (c.key or len(c.members) > 1)]
    baselines = scoring.score_baselines(scored_runs, columns, metric)
    baseline_name = "Label-frequency baseline" if metric == "nll" else "Majority-class baseline"
    references = [ReportRow(baseline_name, baseline_name, "baseline", baselines)]
    if agreement:
        case_columns, human_row = add_agreement_cells(scored_runs, columns)
        columns += case_columns
        references.append(human_row)
    systems, groups = (
        [scoring.average_runs([scored_runs[index] for index in row], columns) for row in rows]
        for rows in (row_indices, [row for row in group_indices if len(row) > 1])
    )
    mark_best_cells(systems, columns, baselines, metric)

    system_rows = list(map(_build_system_row, row_names.names, row_names.titles, systems))
    rows = system_rows + references
    if published:
        rows += load_published_rows(metric, columns, [system.group for system in systems])
    systems_by_title = dict(zip(row_names.titles, systems, strict=True))
    return Report(
        metric,
        columns,
        rows,
        row_names.shared_settings,
        scored_runs,
        groups,
        caveats=caveats.list_caveats(systems_by_title, rows),
        protocol_caveats=list(caveats.find_protocol_differences(systems_by_title)),
        curves=find_curves(system_rows, row_names.titles) if curve else {},
    )


def _build_system_row(name: str, title: str, system: ScoredGroup) -> ReportRow:
    """A high unparsed rate is a part of the name, so that no format can omit it."""
    rates = [row.unparsed or 0 for run in system.runs for row in run.scores.languages.values()]
    suffix = f", {'up to ' * (len(set(rates)) > 1)}{max(rates):.0%} unparsed"
    suffix *= max(rates) >= HIGH_FAILURE_RATE
    return ReportRow(name + suffix, title + suffix, "system", system.cells)
