"""Selection of the best system in each column of a report."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.pairing import align_tracks
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import Cell, MetricName, ScoredGroup
from afrisenti_tasks.results.report.scoring import CONFUSION_METRICS, score_baselines
from afrisenti_tasks.results.significance import SIGNIFICANCE_LEVEL, estimate_differences


def mark_best_cells(
    systems: Sequence[ScoredGroup],
    columns: Sequence[Column],
    baselines: Mapping[str, Cell],
    metric: MetricName,
) -> None:
    """Set `is_best` and `is_significant` in each of `columns` that two or more `systems` have.

    The best score must beat the column's baseline, and also the baseline on its own tweets, which
    differs for a partial run.
    """
    sign = -1 if metric == "nll" else 1

    def is_better(a: Cell, b: Cell) -> bool:
        return sign * a.score > sign * b.score and not math.isclose(a.score, b.score)

    contests = defaultdict[tuple[int, int], list[Column]](list)
    for column in columns:
        cells = {i: s.cells[column.name] for i, s in enumerate(systems) if column.name in s.cells}
        if len(cells) < 2 or column.name not in baselines:
            continue
        best, second, *_ = sorted(cells, key=lambda index: -sign * cells[index].score)
        for index, cell in cells.items():
            cell.is_best = (
                not is_better(cells[best], cell)
                and is_better(cell, baselines[column.name])
                and is_better(
                    cell, score_baselines(systems[index].runs, [column], metric)[column.name]
                )
            )
        if cells[best].is_best and is_better(cells[best], cells[second]):
            contests[best, second].append(column)
    if metric in CONFUSION_METRICS:
        for (best, second), pair_columns in contests.items():
            _mark_significant_cells(systems[best], systems[second], pair_columns, metric)


def _mark_significant_cells(
    best: ScoredGroup, second: ScoredGroup, columns: Sequence[Column], metric: MetricName
) -> None:
    """Test all `columns` at once, so that a mean reuses the draws of its tracks."""
    runs = [*best.runs, *second.runs]
    members = {c.name: [runs[0].tracks[name].name for name in c.members] for c in columns}
    aligned = {}
    for name in set().union(*members.values()):
        with suppress(AfriSentiError):  # the tweets differ, so no paired test exists
            aligned[name] = align_tracks(name, [run.run.tracks[name] for run in runs])
    aligned_runs = [
        replace(run.run, tracks={name: tracks[index] for name, tracks in aligned.items()})
        for index, run in enumerate(runs)
    ]
    groups = RunGroup(aligned_runs[: len(best.runs)]), RunGroup(aligned_runs[len(best.runs) :])
    members = {key: names for key, names in members.items() if aligned.keys() >= set(names)}
    estimates = estimate_differences(
        *groups, members, CONFUSION_METRICS[metric], with_interval=False
    )
    for key, estimate in estimates.items():
        best.cells[key].is_significant = estimate.p_value < SIGNIFICANCE_LEVEL
