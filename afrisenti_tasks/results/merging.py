"""Merging of runs that evaluate one model under one protocol on different tracks."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path

from afrisenti_tasks.results.run import Run


def merge_runs(runs: Iterable[Run], is_one_command: bool = False) -> list[Run]:
    """Merge each of `runs` into the first run whose identities allow it."""
    merged_runs: list[Run] = []
    for run in runs:
        for index, candidate in enumerate(merged_runs):
            if candidate.tracks.keys().isdisjoint(run.tracks) and all(
                first.identity.can_merge(second.identity, is_one_command)
                for first, second in product(candidate.tracks.values(), run.tracks.values())
            ):
                merged_runs[index] = _merge_pair(candidate, run)
                break
        else:
            merged_runs.append(run)
    return merged_runs


def _merge_pair(first: Run, second: Run) -> Run:
    token_usage = Counter(first.token_usage)
    token_usage.update(second.token_usage)
    return replace(
        first,
        source=_find_common_directory(first.source, second.source),
        tracks=first.tracks | second.tracks,
        token_usage=dict(token_usage) or None,
    )


def _find_common_directory(first: str, second: str) -> str:
    if Path(first).is_absolute() == Path(second).is_absolute():
        return os.path.commonpath([first, second]) or "."
    return os.path.commonpath([Path(first).resolve(), Path(second).resolve()])
