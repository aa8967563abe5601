"""The cells of a run, of a group of runs, and of the baseline."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import numpy as np

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.grouping import FACTORS, RunGroup
from afrisenti_tasks.results.notes import COLLAPSE_THRESHOLD
from afrisenti_tasks.results.records import BaseScores, MeanScores, TrackScores
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import Cell, Flag, MetricName, ScoredGroup, ScoredRun
from afrisenti_tasks.results.run import Run
from afrisenti_tasks.results.score import resample_scores, score_run

CONFUSION_METRICS: dict[str, metrics.Metric] = {
    "weighted_f1": metrics.compute_weighted_f1,
    "macro_f1": metrics.compute_macro_f1,
    "acc": metrics.compute_accuracy,
}
_MIN_LABEL_PROBABILITY = 0.01
FLAGS: dict[Flag, tuple[str, str]] = {  # the mark and its definition
    "collapsed": ("‡", f"Collapsed to one answer for at least {COLLAPSE_THRESHOLD:.0%} of texts"),
    "low_label_probability": ("§", f"Total label probability below {_MIN_LABEL_PROBABILITY:.0%}"),
}


def score_columns(name: str, run: Run, columns: Sequence[Column], metric: MetricName) -> ScoredRun:
    """Score `run` in each of `columns` of which it has all the tracks."""
    scores = score_run(run, unseen=False)
    rows: dict[tuple[str, ...], BaseScores] = {
        tuple(row.languages) if isinstance(row, MeanScores) else (row_name,): row
        for row_name, row in scores.rows.items()
    }
    tracks_by_key = {track.column_key: track for track in run.tracks.values()}
    tracks = {c.name: tracks_by_key[c.key] for c in columns if c.key in tracks_by_key}
    replicates = {
        track_name: resample_scores(track_name, track, CONFUSION_METRICS[metric])
        for track_name, track in run.tracks.items()
        if metric in ("macro_f1", "acc")
    }
    cells = {}
    for column in columns:
        members = tuple(tracks[name].name if name in tracks else "" for name in column.members)
        if (row := rows.get(members)) is None:
            continue
        if (score := getattr(row, metric)) is None:
            raise AfriSentiError(
                f"--metric {metric} needs a log-likelihood for every gold label, which "
                f"{run.source} lacks in {column.name}. Omit that run, or use --only likelihood."
            )
        interval = row.weighted_f1_interval if metric == "weighted_f1" else None
        if replicates:
            interval = metrics.compute_interval(np.mean([replicates[m] for m in members], axis=0))
        flags = _merge_flags(_find_flags(scores.languages[member]) for member in members)
        cells[column.name] = Cell(score, interval, flags=flags)
    return ScoredRun(name, run, scores, tracks, cells)


def average_runs(runs: list[ScoredRun], columns: Sequence[Column]) -> ScoredGroup:
    group = RunGroup([run.run for run in runs])
    weights = group.weights
    level_weights = [np.array(list(group.get_level_weights(f).values())) for f in FACTORS]
    cells = {}
    for name in (c.name for c in columns if all(c.name in run.cells for run in runs)):
        run_cells = [run.cells[name] for run in runs]
        scores = [cell.score for cell in run_cells]
        sd_prompts, sd_seeds = (
            float(np.std(matrix @ scores, ddof=1)) if len(matrix) > 1 else None
            for matrix in level_weights
        )
        cells[name] = Cell(
            float(weights @ scores),
            interval=run_cells[0].interval if len(runs) == 1 else None,
            run_scores=scores if len(runs) > 1 else None,
            sd_seeds=sd_seeds,
            sd_prompts=sd_prompts,
            flags=_merge_flags(cell.flags for cell in run_cells),
        )
    return ScoredGroup(group, runs, cells)


def score_baselines(
    runs: Sequence[ScoredRun], columns: Sequence[Column], metric: MetricName
) -> dict[str, Cell]:
    """Score the baseline of each column, on the run that has most of the column's tweets."""
    cells = {}
    for column in columns:
        candidates = (_list_supports(run, column) for run in runs if column.name in run.cells)
        supports = max(candidates, key=lambda supports: sum(map(sum, supports)))
        cells[column.name] = Cell(fmean(score_baseline(support, metric) for support in supports))
    return cells


def score_baseline(support: Sequence[int], metric: MetricName) -> float:
    """Return the score of always predicting the most frequent label, given each label's count.

    For `nll` the prediction is the labels' frequencies, which is the best constant one.
    """
    if metric == "nll":
        return -sum(n * float(np.log(n / sum(support))) for n in support if n) / sum(support)
    matrix = np.zeros((len(support), len(support) + 1), np.int64)
    matrix[:, np.argmax(support)] = support
    return float(CONFUSION_METRICS[metric](matrix))


def _list_supports(run: ScoredRun, column: Column) -> list[list[int]]:
    return [run.tracks[name].confusion_matrix.sum(axis=1).tolist() for name in column.members]


def _find_flags(scores: TrackScores) -> Iterator[Flag]:
    if np.sum(scores.confusion, axis=0).max() >= COLLAPSE_THRESHOLD * scores.n > 1:
        yield "collapsed"
    if scores.label_probability is not None and scores.label_probability < _MIN_LABEL_PROBABILITY:
        yield "low_label_probability"


def _merge_flags(flags: Iterable[Iterable[Flag]]) -> tuple[Flag, ...]:
    return tuple(sorted(set[Flag]().union(*flags)))
