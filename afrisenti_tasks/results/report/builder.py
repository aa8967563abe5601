"""Computation of a report from runs."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import repeat
from statistics import fmean, mode, stdev

import numpy as np

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.grouping import Factor, RunGroup, group_runs
from afrisenti_tasks.results.names import format_group_names, format_run_name, number_duplicates
from afrisenti_tasks.results.notes import HIGH_FAILURE_RATE
from afrisenti_tasks.results.report import caveats
from afrisenti_tasks.results.report.model import (
    METRICS,
    Cell,
    MetricName,
    Report,
    Row,
    ScoredGroup,
    ScoredRun,
    Summary,
)
from afrisenti_tasks.results.report.ranking import mark_best_cells
from afrisenti_tasks.results.run import MEAN, MEAN_NAMES, Run, list_mean_members, sort_tracks
from afrisenti_tasks.results.score import resample_scores, score_run

MAX_RUN_COUNT = 200
BASELINE_NAME = "Majority-class baseline"


def build_report(
    runs: Sequence[Run],
    metric: MetricName = "weighted_f1",
    all_runs: bool = False,
    names: Sequence[str] = (),
) -> Report:
    """Score `runs` and arrange them in a table beside the baseline and the published systems.

    Args:
        runs: The result of `load_runs`.
        metric: The metric of the table. Published scores appear only with `weighted_f1`.
        all_runs: Whether the table has a row per run, not a row per model and setting.
        names: Texts of the form `OLD=NEW`, where `OLD` is the name of a model or of a row.

    Raises:
        AfriSentiError: There are too many runs, two runs score different data for one track, or
            an entry of `names` matches nothing.
    """
    if not 0 < len(runs) <= MAX_RUN_COUNT:
        raise AfriSentiError(f"A report takes 1 to {MAX_RUN_COUNT} runs, got {len(runs)}.")
    if metric not in METRICS:
        raise AfriSentiError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}.")
    tracks = sort_tracks({name: track for run in runs for name, track in run.tracks.items()})
    track_names = list(tracks)
    for name in track_names:
        _validate_same_data(name, runs)
    new_names = _parse_names(names, runs, all_runs)
    old_row_names = _format_row_names(runs, all_runs)
    runs = [replace(run, model=new_names.get(run.model, run.model)) for run in runs]
    scored_runs = [
        _score_run(name, run, metric, list_mean_members(tracks).get(MEAN, []))
        for name, run in zip(number_duplicates(map(format_run_name, runs)), runs, strict=True)
    ]
    groups = [_score_group(group, scored_runs) for group in group_runs(runs)]
    systems = [_score_group(RunGroup([r]), scored_runs) for r in runs] if all_runs else groups
    row_names = [
        new_names.get(old_name, name)
        for old_name, name in zip(old_row_names, _format_row_names(runs, all_runs), strict=True)
    ]
    systems_by_name = dict(zip(number_duplicates(row_names), systems, strict=True))
    means = [
        name
        for name in MEAN_NAMES
        if any(name in run.scores.rows and name in run.cells for run in scored_runs)
    ]
    columns = track_names + means
    mark_best_cells(systems, columns, METRICS[metric])
    is_test = all(track.split != "dev" for run in runs for track in run.tracks.values())
    rows = [
        *(_build_system_row(name, system, columns) for name, system in systems_by_name.items()),
        _build_baseline_row(scored_runs, columns, metric),
        *(load_published_rows(columns) if is_test and metric == "weighted_f1" else []),
    ]
    score_caveats, diagnostics = caveats.collect_run_notes(systems_by_name)
    protocol_caveats = list(caveats.find_protocol_differences(systems_by_name))
    return Report(
        metric,
        columns,
        rows,
        scored_runs,
        [_summarize_group(group, columns) for group in groups if len(group.runs) > 1],
        caveats=[*score_caveats, *protocol_caveats, *caveats.describe_averages(systems_by_name)],
        protocol_caveats=protocol_caveats,
        diagnostics=diagnostics,
    )


def load_published_rows(columns: Sequence[str]) -> list[Row]:
    """Return a row for each published system that has a weighted F1 in one of `columns`."""
    systems = tomllib.loads((files(__package__) / "published.toml").read_text(encoding="utf-8"))
    rows = []
    for name, system in systems.items():
        scores = system["scores"]
        if cells := {column: Cell(scores[column] / 100) for column in columns if column in scores}:
            rows.append(Row(name, "published", cells, system["source"]))
    return rows


def _validate_same_data(name: str, runs: Sequence[Run]) -> None:
    """A column has one baseline and invites comparison, so its runs must share their data."""
    tracks = {run.source: run.tracks[name] for run in runs if name in run.tracks}
    sources_by_data = {
        track.settings.get("data", source) if track.is_custom else track.split: source
        for source, track in tracks.items()
    }
    if len(sources_by_data) > 1:
        first, second, *_ = (f"{source} ({data})" for data, source in sources_by_data.items())
        advice = ", or name each with afrisenti_language" * next(iter(tracks.values())).is_custom
        raise AfriSentiError(
            f"{first} and {second} score different {name} data. Report them separately{advice}."
        )


def _format_row_names(runs: Sequence[Run], all_runs: bool) -> list[str]:
    return format_group_names([RunGroup([run]) for run in runs] if all_runs else group_runs(runs))


def _parse_names(names: Sequence[str], runs: Sequence[Run], all_runs: bool) -> dict[str, str]:
    """Both sides of `OLD=NEW` may contain "=", so `OLD` is the longest known name that matches."""
    known_names = dict.fromkeys([*(run.model for run in runs), *_format_row_names(runs, all_runs)])
    new_names = {}
    for text in names:
        matches = [name for name in known_names if text.startswith(f"{name}=")]
        old_name = max(matches, key=len, default="")
        new_names[old_name] = " ".join(text.removeprefix(f"{old_name}=").split())
        if "=" not in text or not new_names[old_name]:
            raise AfriSentiError(f"--name must be OLD=NEW, got {text!r}.")
        if not matches:
            raise AfriSentiError(
                f"--name: no model or row is named {text.rpartition('=')[0]!r}. The names are "
                f"{', '.join(map(repr, known_names))}."
            )
    return new_names


def _score_run(name: str, run: Run, metric: MetricName, mean_members: list[str]) -> ScoredRun:
    scores = score_run(run, unseen=False)
    members = {track: [track] for track in run.tracks} | list_mean_members(run.tracks)
    if members.get(MEAN) != mean_members or (
        len(mean_members) == 1 and mean_members[0] not in LANGUAGES
    ):
        members.pop(MEAN, None)
    rows = {MEAN: scores.mean, **scores.rows}
    members = {column: names for column, names in members.items() if column in rows}
    intervals = {column: rows[column].weighted_f1_interval for column in members}
    if metric != "weighted_f1":
        replicates = {n: resample_scores(n, t, METRICS[metric]) for n, t in run.tracks.items()}
        intervals = {
            column: metrics.compute_interval(np.mean([replicates[n] for n in tracks], axis=0))
            for column, tracks in members.items()
        }
    cells = {column: Cell(getattr(rows[column], metric), intervals[column]) for column in members}
    return ScoredRun(name, run, scores, cells)


def _score_group(group: RunGroup, scored_runs: Sequence[ScoredRun]) -> ScoredGroup:
    runs = [next(scored for scored in scored_runs if scored.run is run) for run in group.runs]
    if len(runs) == 1:
        cells = {column: Cell(cell.score, cell.interval) for column, cell in runs[0].cells.items()}
        return ScoredGroup(group, runs, cells)
    cells = {}
    for column in runs[0].cells:
        scores = [run.cells[column].score for run in runs]
        cells[column] = Cell(
            float(group.weights @ scores),
            run_scores=scores,
            sd_seeds=_compute_deviation(group, "seed", scores),
            sd_prompts=_compute_deviation(group, "prompt", scores),
        )
    return ScoredGroup(group, runs, cells)


def _compute_deviation(group: RunGroup, factor: Factor, scores: list[float]) -> float | None:
    means = [float(weights @ scores) for weights in group.get_level_weights(factor).values()]
    return stdev(means) if len(means) > 1 else None


def _summarize_group(group: ScoredGroup, columns: Sequence[str]) -> Summary:
    statistics = {}
    for column in filter(group.cells.__contains__, columns):
        cell = group.cells[column]
        scores = cell.run_scores or []
        values = {"mean": cell.score, "sd": stdev(scores), "min": min(scores), "max": max(scores)}
        if cell.sd_seeds is not None and cell.sd_prompts is not None:
            values |= {"sd_seeds": cell.sd_seeds, "sd_prompts": cell.sd_prompts}
        statistics[column] = values
    return Summary(format_run_name(*group.group.runs), [run.name for run in group.runs], statistics)


def _build_system_row(name: str, system: ScoredGroup, columns: Sequence[str]) -> Row:
    """A high unparsed rate is a part of the name, so that no format can omit it."""
    rates = [row.unparsed or 0 for run in system.runs for row in run.scores.languages.values()]
    if max(rates) >= HIGH_FAILURE_RATE:
        name += f", {'up to ' * (len(set(rates)) > 1)}{max(rates):.0%} unparsed"
    return Row(name, "system", {key: system.cells[key] for key in columns if key in system.cells})


def _build_baseline_row(runs: Sequence[ScoredRun], columns: Sequence[str], metric: str) -> Row:
    """Score the most frequent gold label, on the run that has most of each column's tweets."""
    cells = {}
    for column in columns:
        candidates = (run for run in runs if column in run.cells)
        run = max(candidates, key=lambda run: run.scores.rows[column].n).run
        scores = []
        for name in list_mean_members(run.tracks).get(column, [column]):
            gold_labels = run.tracks[name].gold_labels
            outcomes = zip(gold_labels, repeat(mode(gold_labels)))
            matrix = metrics.build_confusion_matrix(outcomes, run.tracks[name].labels)
            scores.append(float(METRICS[metric](matrix)))
        cells[column] = Cell(fmean(scores))
    return Row(BASELINE_NAME, "baseline", cells)
