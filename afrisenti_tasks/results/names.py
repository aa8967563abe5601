"""Display names of runs: the model, and the settings that a reader must know."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from more_itertools import map_reduce

from afrisenti_tasks.results.grouping import FACTORS, RunGroup
from afrisenti_tasks.results.run import Run

# Any other model argument may contain a credential, so it is never displayed.
_DISPLAYED_ARGUMENTS = (
    "dtype", "enable_thinking", "gguf_file", "load_in_4bit", "load_in_8bit", "quantization",
    "revision", "subfolder",
)  # fmt: skip
_FIELD_TITLES = {"v": "task version", "system": "system instruction"}
# The signature fields that a name shows in another form.
_NAMED_FIELDS = ("split", "prompt", "shots", "chat", "gen")


class GroupName(NamedTuple):
    """The `model` of a row, and the `parts` that name its settings, such as `6-shot` and `chat`."""

    model: str
    parts: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join(", ".join([self.model, *self.parts]).split())


def format_run_name(*runs: Run) -> str:
    """Return the model and the settings that all `runs` share."""
    return str(GroupName(runs[0].model, _list_shared_parts(runs)))


def build_group_names(groups: Sequence[RunGroup]) -> list[GroupName]:
    """Name `groups`. Equal names are extended by the settings in which their groups differ."""
    names = []
    for group in groups:
        counts = {factor: group.count_levels(factor) for factor in FACTORS}
        parts = (f"{count} {factor}s" for factor, count in counts.items() if count > 1)
        names.append(GroupName(group.runs[0].model, (*_list_shared_parts(group.runs), *parts)))
    for name, indices in map_reduce(range(len(groups)), names.__getitem__).items():
        runs = [groups[index].runs[0] for index in indices]
        for index, run in zip(indices, runs, strict=True):
            names[index] = name._replace(parts=(*name.parts, *_list_differences(run, runs)))
    return names


def format_group_names(groups: Sequence[RunGroup]) -> list[str]:
    """Return a distinct text for each of `groups`."""
    return list(number_duplicates(map(str, build_group_names(groups))))


def number_duplicates(names: Iterable[str]) -> Iterator[str]:
    """Yield `names`, with " (2)", " (3)" and so on appended to each repetition."""
    counts = Counter[str]()
    for name in names:
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name} ({counts[name]})"


def assign_prompt_names(runs: Sequence[Run]) -> None:
    """Set each run's `prompt_name` to the shortest suffix of its path that is unique in `runs`."""
    paths = [Path(run.first_track.identity.prompt_name).parts for run in runs]
    distinct_paths = set(paths)
    for run, parts in zip(runs, paths, strict=True):
        length = 1
        while any(other[-length:] == parts[-length:] for other in distinct_paths - {parts}):
            length += 1
        run.prompt_name = Path(*parts[-length:]).as_posix()


def get_natural_key(text: object) -> list[str | int]:
    """Return a sort key that orders the numbers in `text` by value: 100, 200, 1000."""
    parts = re.split(r"(\d{1,18})", str(text))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def sort_checkpoints(runs: Sequence[Run]) -> list[Run]:
    """Sort the models whose names differ only in numbers. Other models keep their order."""

    def get_model_key(run: Run) -> list[str | int]:
        return get_natural_key([run.model, *_list_model_parts(run)])

    families = map_reduce(runs, lambda run: tuple(get_model_key(run)[::2]))
    return [run for family in families.values() for run in sorted(family, key=get_model_key)]


def _list_shared_parts(runs: Sequence[Run]) -> tuple[str, ...]:
    first, *others = ([*_list_model_parts(run), *_list_protocol_parts(run)] for run in runs)
    return tuple(part for part in first if all(part in parts for parts in others))


def _list_model_parts(run: Run) -> list[str]:
    arguments = run.first_track.identity.model.arguments
    return [f"{name} {arguments[name]}" for name in _DISPLAYED_ARGUMENTS if name in arguments]


def _list_protocol_parts(run: Run) -> list[str]:
    track, tracks = run.first_track, run.tracks.values()
    shots = track.identity.shots
    sources = (t.identity.shots_from for t in tracks if t.identity.shots_from != t.name)
    shots_from = next(filter(None, sources), None)
    parts = {
        f"{shots.shot_count}-shot": run.is_prompted and "shots" in track.identity.protocol,
        f"shots from {shots_from}": shots_from,
        f"seed {shots.seed}": shots.shot_count,
        run.prompt_name: run.prompt_name != "default",
        "chat": track.identity.protocol.get("chat", "no") != "no",
        "gen": run.is_generation,
        "dev": any(track.split == "dev" for track in tracks),
        "partial": run.is_partial,
    }
    return [part for part, applies in parts.items() if applies]


def _list_differences(run: Run, runs: Sequence[Run]) -> Iterator[str]:
    """Each task version has its own fields and hashes, so those are compared within a version."""
    settings, all_settings = _describe_settings(run), list(map(_describe_settings, runs))
    same_version = [other for other in all_settings if other.get("v") == settings.get("v")]
    for field, value in settings.items():
        others = all_settings if field == "v" else same_version
        if any(other.get(field) != value for other in others):
            yield f"{_FIELD_TITLES.get(field, field)} {value}".strip()


def _describe_settings(run: Run) -> dict[str, str]:
    identity, settings = run.first_track.identity, run.first_track.settings
    values = {field: value for field, value in settings.items() if field not in _NAMED_FIELDS}
    if settings:
        values["prompt"] = identity.prompt_hash[:8]
    if identity.model.fingerprint:
        values["checkpoint"] = identity.model.fingerprint[:8]
    return values | dict.fromkeys(settings.get("gen", "").split(",") * run.is_generation, "")
