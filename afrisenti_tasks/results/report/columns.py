"""The columns of a report: one for each distinct set of documents, and the means of those."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from afrisenti_tasks.benchmark.labels import AFRISENTI
from afrisenti_tasks.benchmark.languages import MULTILINGUAL
from afrisenti_tasks.errors import escape_control_characters
from afrisenti_tasks.results.run import (
    MEAN,
    Run,
    Track,
    format_mean_name,
    list_mean_members,
    sort_tracks,
)

_TITLES = {MULTILINGUAL: "B", "subtask_a": "mean A", "subtask_c": "mean C"}


class Column(NamedTuple):
    name: str  # unique, as the JSON and the CSV show it
    title: str  # within its section
    section: str  # the name of a dataset, with its split unless that is test
    track_name: str  # the name of the track or the mean, without the split
    members: tuple[str, ...]  # the names of the columns that a mean covers, or a track's own
    key: Hashable = None  # a track's `column_key`


def list_columns(runs: Sequence[Run]) -> list[Column]:
    """Return each section's tracks and means. Other data under a used name starts a new section."""
    tracks = {track.column_key: track for run in runs for track in run.tracks.values()}
    sections = defaultdict[tuple[str, bool, int], dict[str, Track]](dict)
    version_counts = Counter[Hashable]()
    for track in tracks.values():
        is_dev = track.split == "dev"
        version_counts[track.name, is_dev] += 1
        sections[track.dataset, is_dev, version_counts[track.name, is_dev]][track.name] = track
    datasets = {dataset for dataset, _, _ in sections}
    has_several_splits = len({is_dev for _, is_dev, _ in sections}) > 1
    columns = []
    for key in sorted(sections, key=lambda key: (key[0] != AFRISENTI, key)):
        dataset, is_dev, version = key
        version_suffix = f" ({version})" * (version > 1)
        section = _format_text(dataset + " dev" * is_dev + version_suffix)
        suffix = " (dev)" * (is_dev and has_several_splits) + version_suffix
        names = {name: _format_text(name + suffix) for name in sections[key]}
        for name, track in sort_tracks(sections[key]).items():
            title = _TITLES.get(name, _format_text(track.identity.language))
            columns.append(
                Column(names[name], title, section, name, (names[name],), track.column_key)
            )
        for mean, track_names in list_mean_members(sections[key]).items():
            name = format_mean_name(dataset, len(datasets)) if mean == MEAN else mean
            members = tuple(map(names.__getitem__, track_names))
            title = _TITLES.get(mean, mean)
            columns.append(Column(_format_text(name + suffix), title, section, mean, members))
    return columns


def _format_text(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))
