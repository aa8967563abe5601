"""The identity of runs that did not record one: those of task versions 1 to 3.

Such a run names its model and its prompt file by path. Only a comparison with other runs can show
that the files at a path were replaced.
"""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
from more_itertools import map_reduce

from afrisenti_tasks.benchmark.data import parse_document_id
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.identity import RunIdentity
from afrisenti_tasks.benchmark.languages import CUSTOM, LANGUAGES, MULTILINGUAL
from afrisenti_tasks.benchmark.signature import (
    compute_short_hash,
    parse_signature,
    redact_signature,
)
from afrisenti_tasks.results.run import Run, Track
from afrisenti_tasks.utils.credentials import remove_credentials

# Another batch size or device changes a log-likelihood by less than this.
_NUMERICAL_TOLERANCE = 0.25


def build_identity(
    task: str, documents: list[Document], config: Mapping[str, Any], unknown: RunIdentity
) -> RunIdentity:
    """Complete `unknown` from the `documents` and, if the results file exists, the task's `config`.

    `task` is empty for a renamed samples file.
    """
    language, origin = documents[0]["language"], parse_document_id(documents[0]["id"])
    if task.endswith(CUSTOM) or language not in LANGUAGES or origin is None:
        data = compute_short_hash(sorted(documents, key=lambda document: document["id"]))
        dataset, protocol = CUSTOM, {"data": f"file#{data}", "split": CUSTOM}
    else:
        dataset, protocol = unknown.dataset, unknown.protocol | {"split": origin[1]}
        is_pooled = task.endswith("subtask_b") or any(d["language"] != language for d in documents)
        language = MULTILINGUAL if is_pooled or origin[0] == MULTILINGUAL else language
    identity = replace(unknown, dataset=dataset, language=language, protocol=protocol)
    if not config:
        return identity
    metadata = config["metadata"]
    protocol = parse_signature(redact_signature(metadata["signature"]))
    prompt = protocol["prompt"].partition("#")[0]
    if prompt == "file":
        prompt = str(metadata.get("afrisenti_prompt") or protocol["prompt"])
    generation_settings = remove_credentials(config.get("generation_kwargs") or {})
    identity = replace(
        identity,
        protocol=protocol,
        prompt_name=os.path.normpath(prompt),
        prompt_hash=_hash_prompt_path(prompt),
        generation_hash=compute_short_hash([config.get("output_type"), generation_settings]),
    )
    shots = identity.shots
    is_training_data = shots.source == language if identity.is_official else shots.split == CUSTOM
    return replace(identity, shots_from=None if is_training_data else shots.source)


def apply_sweep_prompts(track: Track, paths: list[str]) -> None:
    """Apply a sweep file of format 1. It has no `paths` if the prompt file was edited later."""
    track.sweep_prompts = frozenset(map(_hash_prompt_path, paths))
    if not paths:
        prompt_hash = compute_short_hash([track.identity.prompt_hash, "edited"])
        track.identity = replace(track.identity, prompt_hash=prompt_hash)


def separate_versions(runs: Sequence[Run]) -> None:
    """Give different identities to chronological `runs` that read different files from one path."""
    file_runs = (run for run in runs if "|prompt:file#" in (run.first_track.signature or ""))
    prompts = map_reduce(
        file_runs,
        attrgetter("first_track.identity.prompt_hash", "first_track.identity.setting_key"),
    )
    for track, version in _find_versions(prompts.values(), _have_different_prompts):
        prompt_hash = compute_short_hash([track.identity.prompt_hash, version])
        track.identity = replace(track.identity, prompt_hash=prompt_hash)
    unknown_runs = (run for run in runs if not run.first_track.identity.model.fingerprint)
    models = map_reduce(unknown_runs, lambda run: run.first_track.identity.model.key)
    for track, version in _find_versions(models.values(), _have_different_models):
        model = replace(track.identity.model, fingerprint=compute_short_hash(version))
        track.identity = replace(track.identity, model=model)


def _hash_prompt_path(path: str) -> str:
    return compute_short_hash(os.path.normpath(path))


def _find_versions(
    groups: Iterable[list[Run]], differ: Callable[[Track, Track], bool]
) -> Iterator[tuple[Track, Hashable]]:
    """Yield each track of `groups` with its version, if any two runs of its group `differ`.

    A file was replaced at some time between two runs that differ. Counting forwards assumes the
    latest possible time and counting backwards the earliest, so a run whose version is uncertain
    gets a version of its own.
    """
    for runs in groups:
        forwards, backwards = _count_changes(runs, differ), _count_changes(runs[::-1], differ)
        for run, *version in zip(runs, forwards, reversed(backwards), strict=True):
            yield from ((track, tuple(version)) for track in run.tracks.values() if forwards[-1])


def _count_changes(runs: Sequence[Run], differ: Callable[[Track, Track], bool]) -> list[int]:
    counts, count, start = [], 0, 0
    for index, run in enumerate(runs):
        if any(
            differ(run.tracks[name], other.tracks[name])
            for other in runs[start:index]
            for name in run.tracks.keys() & other.tracks.keys()
        ):
            count, start = count + 1, index
        counts.append(count)
    return counts


def _have_different_prompts(first: Track, second: Track) -> bool:
    is_old = first.version == second.version < 4
    return is_old and first.settings["prompt"] != second.settings["prompt"]


def _have_different_models(first: Track, second: Track) -> bool:
    """Return whether equal deterministic requests got different responses."""
    if first.settings | {"limit": ""} != second.settings | {"limit": ""} or _is_sampled(first):
        return False
    ids_a, ids_b = ([document["id"] for document in track.documents] for track in (first, second))
    _, indices_a, indices_b = np.intersect1d(ids_a, ids_b, return_indices=True)
    first = first.select_documents(indices_a.tolist())
    second = second.select_documents(indices_b.tolist())
    if first.log_likelihoods is None or second.log_likelihoods is None:
        return first.responses != second.responses
    return not np.allclose(first.log_likelihoods, second.log_likelihoods, 0, _NUMERICAL_TOLERANCE)


def _is_sampled(track: Track) -> bool:
    entries = set(track.settings.get("gen", "").split(","))
    temperatures = {entry for entry in entries if entry.startswith("temperature=")}
    return "do_sample=True" in entries or bool(temperatures - {"temperature=0", "temperature=0.0"})
