"""Computation of a run's scores."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import numpy as np

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.overlap import collect_fingerprints, compute_fingerprints
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.agreement import AGREEMENT_NOTE, score_agreement
from afrisenti_tasks.results.calibration import CALIBRATION_NOTE, calibrate_track
from afrisenti_tasks.results.loading import RunPaths, load_run
from afrisenti_tasks.results.notes import find_notes
from afrisenti_tasks.results.records import (
    ClassScores,
    MeanScores,
    RunScores,
    TrackScores,
    arrange_means,
)
from afrisenti_tasks.results.run import Run, Track, get_track_seed, list_mean_members


def score_run(
    run: Run | RunPaths, calibrate: bool = False, unseen: bool = True, agreement: bool = False
) -> RunScores:
    """Score a saved run with the tasks' own metrics.

    Args:
        run: The result of `load_run`, a path to load, or the result of `simple_evaluate`.
        calibrate: Whether to compute `calibrated_weighted_f1`. Needs a likelihood task.
        unseen: Whether to compute `unseen_weighted_f1`, which reads the official train and dev
            data. If that data is unavailable, the score is `None` and a note says why.
        agreement: Whether to compare each track with its annotators, which reads their labels.

    Raises:
        AfriSentiError: `run` is not one run, or `calibrate` is set and the run has no
            log-likelihoods.
    """
    if isinstance(run, list | tuple) and any(isinstance(value, Run) for value in run):
        raise AfriSentiError(
            f"run must be one Run or a path, got a list of {len(run)}. Score each run separately: "
            "[score_run(run) for run in load_runs(path)]."
        )
    run = run if isinstance(run, Run) else load_run(run)
    option_notes = []
    unseen_tracks: dict[str, Track] = {}
    try:
        for name, track in run.tracks.items():
            if unseen and (track.seen_ids is not None or not track.is_custom):
                unseen_tracks[name] = _select_unseen_documents(track)
    except AfriSentiError as error:
        option_notes.append(f"No score without tweets seen in training. {error}")
    if calibrate:
        option_notes.append(CALIBRATION_NOTE)
    if agreement:
        option_notes.append(AGREEMENT_NOTE)

    def score_track(name: str) -> tuple[TrackScores, metrics.Scores]:
        track = run.tracks[name]
        replicates = resample_scores(name, track, metrics.compute_weighted_f1)
        return _score_track(
            track, replicates, unseen_tracks.get(name), calibrate, agreement
        ), replicates

    with ThreadPoolExecutor(os.cpu_count()) as executor:  # the bootstrap releases the GIL
        results = dict(zip(run.tracks, executor.map(score_track, run.tracks), strict=True))
    scores = {name: result[0] for name, result in results.items()}
    replicates = {name: result[1] for name, result in results.items()}
    means = {
        mean_name: _average_scores({name: scores[name] for name in members}, replicates)
        for mean_name, members in list_mean_members(run.tracks).items()
    }
    attributes = arrange_means(means, run.tracks)
    return RunScores(
        model=run.model,
        source=run.source,
        token_usage=run.token_usage,
        languages=scores,
        notes=[*map(str, find_notes(run, scores, attributes["mean"])), *option_notes],
        **attributes,
    )


def resample_scores(name: str, track: Track, metric: metrics.Metric) -> metrics.Scores:
    """Return bootstrap replicates of the `metric` of `track`, seeded by its `name`."""
    return metrics.compute_bootstrap_scores(track.confusion_matrix, metric, get_track_seed(name))


def _score_track(
    track: Track,
    replicates: metrics.Scores,
    unseen_track: Track | None,
    calibrate: bool,
    agreement: bool,
) -> TrackScores:
    matrix, values, nlls = track.confusion_matrix, track.log_likelihoods, track.compute_nlls()
    can_be_unparsed = values is None or track.version >= 3
    return TrackScores(
        n=len(track.documents),
        full_size=track.full_size,
        split=track.split,
        signature=track.signature,
        weighted_f1=float(metrics.compute_weighted_f1(matrix)),
        weighted_f1_stderr=float(metrics.compute_weighted_f1_stderr(matrix)),
        weighted_f1_interval=metrics.compute_interval(replicates),
        macro_f1=float(metrics.compute_macro_f1(matrix)),
        acc=float(metrics.compute_accuracy(matrix)),
        unparsed=float(metrics.compute_unparsed_rate(matrix)) if can_be_unparsed else None,
        truncated=fmean(track.truncated) if track.truncated else None,
        label_probability=None if values is None else float(np.exp(values).sum(axis=1).mean()),
        nll=None if nlls is None else float(nlls.mean()),
        constant_weighted_f1=float(metrics.compute_majority_baseline(matrix)),
        unseen_weighted_f1=_compute_optional_f1(unseen_track),
        unseen_n=len(unseen_track.documents) if unseen_track else None,
        calibrated_weighted_f1=_compute_optional_f1(calibrate_track(track) if calibrate else None),
        per_class=_score_classes(track),
        confusion=matrix.tolist(),
        agreement=score_agreement(track.name, track) if agreement else None,
    )


def _compute_optional_f1(track: Track | None) -> float | None:
    if track is None or not track.documents:
        return None
    return float(metrics.compute_weighted_f1(track.confusion_matrix))


def _score_classes(track: Track) -> dict[str, ClassScores]:
    functions = (
        metrics.compute_precision,
        metrics.compute_recall,
        metrics.compute_f1,
        metrics.compute_support,
    )
    columns = (function(track.confusion_matrix).tolist() for function in functions)
    return dict(zip(track.labels, map(ClassScores, *columns), strict=True))


def _select_unseen_documents(track: Track) -> Track:
    """Drop the documents that the model recorded as seen, or else the likely ones.

    Those are the near-duplicates of train tweets and, in a test split, of dev tweets.
    """
    if track.seen_ids is not None:
        ids = (document["id"] for document in track.documents)
        return track.select_documents([i for i, key in enumerate(ids) if key not in track.seen_ids])
    seen_splits = ("train", "dev") if track.split == "test" else ("train",)
    seen_fingerprints = {
        language: collect_fingerprints(
            document for split in seen_splits for document in load_split(language, split)
        )
        for language in {document["language"] for document in track.documents}
    }
    indices = [
        index
        for index, document in enumerate(track.documents)
        if seen_fingerprints[document["language"]].isdisjoint(
            compute_fingerprints(document["tweet"])
        )
    ]
    return track.select_documents(indices)


def _average_scores(
    scores: dict[str, TrackScores], replicates: dict[str, metrics.Scores]
) -> MeanScores:
    rows = scores.values()
    stderr = float(np.linalg.norm([row.weighted_f1_stderr for row in rows])) / len(rows)
    mean_replicates = np.mean([replicates[name] for name in scores], axis=0)
    return MeanScores(
        languages=list(scores),
        n=sum(row.n for row in rows),
        weighted_f1=fmean(row.weighted_f1 for row in rows),
        weighted_f1_stderr=stderr,
        weighted_f1_interval=metrics.compute_interval(mean_replicates),
        macro_f1=fmean(row.macro_f1 for row in rows),
        acc=fmean(row.acc for row in rows),
        unparsed=_average_optional(row.unparsed for row in rows),
        truncated=_average_optional(row.truncated for row in rows),
        label_probability=_average_optional(row.label_probability for row in rows),
        nll=_average_optional(row.nll for row in rows),
        constant_weighted_f1=fmean(row.constant_weighted_f1 for row in rows),
        unseen_weighted_f1=_average_optional(row.unseen_weighted_f1 for row in rows),
        calibrated_weighted_f1=_average_optional(row.calibrated_weighted_f1 for row in rows),
    )


def _average_optional(values: Iterable[float | None]) -> float | None:
    """Return the mean of `values`, or `None` if any is `None`."""
    all_values = list(values)
    known_values = [value for value in all_values if value is not None]
    return fmean(known_values) if len(known_values) == len(all_values) else None
