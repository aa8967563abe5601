"""Computation of a run's scores."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean
from typing import Any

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
    BaseScores,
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
    """
    if isinstance(run, list | tuple) and any(isinstance(value, Run) for value in run):
        raise AfriSentiError(
            f"run must be one Run or a path, got a list of {len(run)}. Score each run separately: "
            "[score_run(run) for run in load_runs(path)]."
        )
    run = run if isinstance(run, Run) else load_run(run)
    option_notes = [CALIBRATION_NOTE] * calibrate + [AGREEMENT_NOTE] * agreement
    unseen_tracks = {}
    try:
        for track in run.tracks.values():
            if unseen and (track.seen_ids is not None or not track.is_custom):
                unseen_tracks[track] = _select_unseen_documents(track)
    except AfriSentiError as error:
        option_notes.insert(0, f"No score without tweets seen in training. {error}")
    resample = partial(resample_scores, metric=metrics.compute_weighted_f1)
    score = partial(_score_track, calibrate=calibrate, agreement=agreement)
    names, tracks = run.tracks.keys(), run.tracks.values()
    with ThreadPoolExecutor(os.cpu_count()) as executor:  # a bootstrap releases the GIL
        replicates = dict(zip(names, executor.map(resample, names, tracks), strict=True))
        rows = executor.map(score, tracks, replicates.values(), map(unseen_tracks.get, tracks))
        scores = dict(zip(names, rows, strict=True))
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
    track: Track, replicates: metrics.Scores, unseen: Track | None, calibrate: bool, agreement: bool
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
        unseen_weighted_f1=_compute_optional_f1(unseen),
        unseen_n=len(unseen.documents) if unseen else None,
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
    functions = metrics.compute_precision, metrics.compute_recall, metrics.compute_f1
    columns = [f(track.confusion_matrix).tolist() for f in (*functions, metrics.compute_support)]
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
    """A score that any track lacks is `None` in the mean."""
    rows = scores.values()
    columns = {name: [getattr(row, name) for row in rows] for name in BaseScores.__struct_fields__}
    del columns["weighted_f1_interval"]
    values: dict[str, Any] = {
        "languages": list(scores),
        "n": sum(columns.pop("n")),
        "weighted_f1_stderr": float(np.linalg.norm(columns.pop("weighted_f1_stderr"))) / len(rows),
        **{name: None if None in column else fmean(column) for name, column in columns.items()},
    }
    mean_replicates = np.mean([replicates[name] for name in scores], axis=0)
    return MeanScores(**values, weighted_f1_interval=metrics.compute_interval(mean_replicates))
