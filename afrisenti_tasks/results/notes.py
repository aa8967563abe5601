"""The conditions that a reader should know before citing a run's scores."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.results.records import BaseScores, MeanScores, TrackScores
from afrisenti_tasks.results.run import MEAN, Run

COLLAPSE_THRESHOLD = 0.95
HIGH_FAILURE_RATE = 0.05  # of unparsed tweets, and of truncated responses

PARTIAL = "Partial run, not comparable with published scores"
DEV_SPLIT = "Scored on the dev split, not on test"
DEV_SHOTS = "Shots from the language's own dev set, so not zero-shot Subtask C"
UNPARSED = f"At least {HIGH_FAILURE_RATE:.0%} of tweets are unparsed and count as wrong"
TRUNCATED = f"At least {HIGH_FAILURE_RATE:.0%} of responses reached the token limit"
TOP_K = "Scores come from an API's list of top log-probabilities"


class Note(NamedTuple):
    """A `condition` that is worded identically for every run, and the `details` of one run."""

    condition: str
    details: str = ""

    def __str__(self) -> str:
        return f"{self.condition}: {self.details}." if self.details else f"{self.condition}."


def find_notes(run: Run, scores: Mapping[str, TrackScores], mean: MeanScores) -> Iterator[Note]:
    """Yield the notes on `run`, given the `scores` of its tracks and their `mean`."""
    yield from _find_coverage_notes(run, mean)
    rows = {**scores, MEAN: mean} if len(mean.languages) > 1 else scores
    findings = ((condition, name) for name, row in rows.items() for condition in _check_scores(row))
    for condition, names in map_reduce(findings, lambda f: f[0], lambda f: f[1]).items():
        yield Note(condition, ", ".join(names))
    yield from _find_failure_notes(scores)
    yield from _find_protocol_notes(run)


def _find_coverage_notes(run: Run, mean: MeanScores) -> Iterator[Note]:
    if run.is_partial:
        counts = (
            f"{name} {len(track.documents):,} of {track.full_size:,}"
            for name, track in run.tracks.items()
            if track.is_partial
        )
        yield Note(PARTIAL, f"{', '.join(counts)} tweets")
    if any(track.full_size is None and not track.is_custom for track in run.tracks.values()):
        yield Note("Possibly a partial run, as its results file and the official data are missing")
    if 1 < len(LANGUAGES.keys() & mean.languages) < len(LANGUAGES):
        yield Note(f"The mean covers {len(mean.languages)} of the {len(LANGUAGES)} languages")
    if any(track.split == "dev" for track in run.tracks.values()):
        yield Note(DEV_SPLIT)


def _check_scores(scores: BaseScores) -> Iterator[str]:
    if isinstance(scores, TrackScores):
        counts = np.sum(scores.confusion, axis=0)
        for label, count in zip([*scores.per_class, None], counts, strict=True):
            if count >= COLLAPSE_THRESHOLD * scores.n > 1:
                outcome = f"one label, {label}" if label else "responses with no label"
                yield f"Collapsed to {outcome} ({COLLAPSE_THRESHOLD:.0%} of tweets or more)"
    if scores.weighted_f1 <= scores.constant_weighted_f1:
        yield "No better than the majority-class baseline"
    elif scores.weighted_f1_interval[0] <= scores.constant_weighted_f1:
        yield "Within noise of the majority-class baseline"


def _find_failure_notes(scores: Mapping[str, TrackScores]) -> Iterator[Note]:
    for condition, attribute in ((UNPARSED, "unparsed"), (TRUNCATED, "truncated")):
        rates = {name: getattr(row, attribute) or 0 for name, row in scores.items()}
        high_rates = {name: rate for name, rate in rates.items() if rate >= HIGH_FAILURE_RATE}
        if high_rates:
            details = (f"{name} {rate:.0%}" for name, rate in high_rates.items())
            yield Note(condition, ", ".join(details))


def _find_protocol_notes(run: Run) -> Iterator[Note]:
    if not all(track.has_ids for track in run.tracks.values()):
        yield Note(
            "The predictions have no IDs, so were matched to the official order by row number"
        )
    if dev_shot_names := [
        name
        for name, track in run.tracks.items()
        if (track.identity.shots.source, track.identity.shots.split) == (name, "dev")
    ]:
        yield Note(DEV_SHOTS, ", ".join(dev_shot_names))
    if (logprobs := run.first_track.settings.get("logprobs", "")).startswith("top"):
        yield Note(TOP_K, logprobs)
