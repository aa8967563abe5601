"""Merging of runs that evaluate one model under one protocol on different languages."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from afrisenti_tasks.results.run import Run

# The signature fields that do not depend on the language.
_SHARED_FIELDS = ("v", "chat", "template", "system", "logprobs")


def merge_runs(runs: Iterable[Run]) -> list[Run]:
    """Merge each of `runs` into the first compatible run that has none of its tracks."""
    merged_runs: list[Run] = []
    for run in runs:
        for index, candidate in enumerate(merged_runs):
            if _can_merge(candidate, run):
                merged_runs[index] = _merge_pair(candidate, run)
                break
        else:
            merged_runs.append(run)
    return merged_runs


def _can_merge(first: Run, second: Run) -> bool:
    tracks = [*first.tracks.values(), *second.tracks.values()]
    return (
        first.tracks.keys().isdisjoint(second.tracks)
        and all(track.signature for track in tracks)
        and _get_protocol_key(first) == _get_protocol_key(second)
        and len({first.weights_hash, second.weights_hash} - {None}) <= 1
        and len({track.split for track in tracks if not track.is_custom}) <= 1
        and (first.limit == second.limit or not (first.is_partial or second.is_partial))
    )


def _get_protocol_key(run: Run) -> object:
    track_settings = {
        (track.shots.shot_count, track.shots.seed, *map(track.settings.get, _SHARED_FIELDS))
        for track in run.tracks.values()
    }
    options = run.is_generation, run.generation_hash, run.prompt, run.shots_from
    return run.model_hash, options, track_settings, run.is_superseded


def _merge_pair(first: Run, second: Run) -> Run:
    token_usage = Counter(first.token_usage)
    token_usage.update(second.token_usage)
    return replace(
        first,
        source=_find_common_directory(first.source, second.source),
        tracks=first.tracks | second.tracks,
        weights_hash=first.weights_hash or second.weights_hash,
        sweep_prompts=first.sweep_prompts & second.sweep_prompts,
        token_usage=dict(token_usage) or None,
    )


def _find_common_directory(first: str, second: str) -> str:
    if Path(first).is_absolute() == Path(second).is_absolute():
        return os.path.commonpath([first, second]) or "."
    return os.path.commonpath([Path(first).resolve(), Path(second).resolve()])
