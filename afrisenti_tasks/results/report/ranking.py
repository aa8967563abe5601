"""Selection of the best system in each column of a report."""

import math
from collections.abc import Sequence
from dataclasses import replace

from afrisenti_tasks.benchmark.metrics import Metric
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.pairing import align_runs
from afrisenti_tasks.results.report.model import ScoredGroup
from afrisenti_tasks.results.run import list_mean_members
from afrisenti_tasks.results.significance import SIGNIFICANCE_LEVEL, estimate_differences


def mark_best_cells(systems: Sequence[ScoredGroup], columns: Sequence[str], metric: Metric) -> None:
    """Set `is_best` and `is_significant` in each of `columns` that two or more `systems` have.

    The best score is tested against the second best in `metric`, if both are on the same tweets.
    """
    for column in columns:
        candidates = [system for system in systems if column in system.cells]
        if len(candidates) < 2:
            continue
        best, second, *_ = sorted(candidates, key=lambda system: -system.cells[column].score)
        for cell in (system.cells[column] for system in candidates):
            cell.is_best = math.isclose(cell.score, best.cells[column].score)
        if not second.cells[column].is_best:
            best.cells[column].is_significant = _is_significant(best, second, column, metric)


def _is_significant(best: ScoredGroup, second: ScoredGroup, column: str, metric: Metric) -> bool:
    track_names = list_mean_members(best.group.runs[0].tracks).get(column, [column])
    runs = [
        replace(run, tracks={name: run.tracks[name] for name in track_names})
        for run in best.group.runs + second.group.runs
    ]
    try:
        runs = align_runs(runs[: len(best.runs)], runs[len(best.runs) :])
    except AfriSentiError:  # the tweets differ, so no paired test exists
        return False
    groups = RunGroup(runs[: len(best.runs)]), RunGroup(runs[len(best.runs) :])
    estimate = estimate_differences(*groups, {column: track_names}, metric)[column]
    return estimate.p_value < SIGNIFICANCE_LEVEL
