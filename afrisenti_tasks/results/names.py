"""Display names of runs: the model, and the settings that a reader must know."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from more_itertools import map_reduce

from afrisenti_tasks.results.grouping import FACTORS, RunGroup
from afrisenti_tasks.results.run import Run

# The signature fields that a name shows only if two groups would otherwise have the same name.
_DISTINGUISHING_FIELDS = {
    "v": "task version",
    "system": "system instruction",
    "template": "template",
    "logprobs": "logprobs",
    "limit": "limit",
    "prompt": "prompt",
}


def format_run_name(*runs: Run) -> str:
    """Return the model and the settings that all `runs` share."""
    first_parts, *other_parts = map(_list_name_parts, runs)
    settings = [part for part in first_parts if all(part in parts for parts in other_parts)]
    return " ".join(", ".join([runs[0].model, *settings]).split())


def format_group_names(groups: Sequence[RunGroup]) -> list[str]:
    """Return a distinct name for each of `groups`, with its number of prompts and seeds."""
    names = list(map(_format_group_name, groups))
    for indices in map_reduce(range(len(groups)), names.__getitem__).values():
        runs = [groups[index].runs[0] for index in indices]
        settings = [_list_distinguishing_settings(run, runs) for run in runs]
        shared_settings = set.intersection(*map(set, settings))
        for index, parts in zip(indices, settings, strict=True):
            names[index] += "".join(f", {part}" for part in parts if part not in shared_settings)
    return list(number_duplicates(names))


def format_prompt_name(run: Run) -> str:
    """Return the name of the built-in prompt of `run`, or the name of its prompt file."""
    signed_prompt = run.first_track.settings.get("prompt", "default")
    name = signed_prompt.partition("#")[0]
    if name != "file":
        return name
    return signed_prompt if run.prompt == "default" else run.prompt_name or Path(run.prompt).name


def assign_prompt_names(runs: Sequence[Run]) -> None:
    """Set each run's `prompt_name` to the shortest suffix of its path that is unique in `runs`."""
    paths = {Path(prompt).parts for run in runs for prompt in (run.prompt, *run.sweep_prompts)}
    for run in runs:
        parts, length = Path(run.prompt).parts, 1
        while any(other[-length:] == parts[-length:] for other in paths - {parts}):
            length += 1
        run.prompt_name = Path(*parts[-length:]).as_posix()


def number_duplicates(names: Iterable[str]) -> Iterator[str]:
    """Yield `names`, with " (2)", " (3)" and so on appended to each repetition."""
    counts = Counter[str]()
    for name in names:
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name} ({counts[name]})"


def _format_group_name(group: RunGroup) -> str:
    counts = {factor: group.count_levels(factor) for factor in FACTORS}
    parts = (f"{count} {factor}s" for factor, count in counts.items() if count > 1)
    return ", ".join([format_run_name(*group.runs), *parts])


def _list_name_parts(run: Run) -> list[str]:
    flags = {
        "gen": run.is_generation,
        "dev": any(track.split == "dev" for track in run.tracks.values()),
        "partial": run.is_partial,
        "superseded": run.is_superseded,
    }
    return [
        *(f"{key} {value}" for key, value in run.model_arguments.items()),
        *_list_protocol_parts(run),
        *filter(flags.get, flags),
    ]


def _list_protocol_parts(run: Run) -> list[str]:
    settings, shots = run.first_track.settings, run.first_track.shots
    if not settings:
        return []
    prompt_name = format_prompt_name(run)
    has_foreign_shots = run.shots_from and run.tracks.keys() != {run.shots_from}
    parts = {
        f"{shots.shot_count}-shot": run.is_prompted,
        f"shots from {run.shots_from}": shots.shot_count and has_foreign_shots,
        f"seed {shots.seed}": shots.shot_count,
        prompt_name: prompt_name != "default",
        "chat": settings.get("chat", "no") != "no",
    }
    return [part for part, applies in parts.items() if applies]


def _list_distinguishing_settings(run: Run, runs: Sequence[Run]) -> list[str]:
    """A field that another task version lacks does not distinguish `run` from that version."""
    settings, all_settings = run.first_track.settings, [r.first_track.settings for r in runs]
    parts = [
        f"{title} {settings[field]}"
        for field, title in _DISTINGUISHING_FIELDS.items()
        if field in settings
        and any(
            other.get(field) != settings[field]
            for other in all_settings
            if field in other or other.get("v") == settings.get("v")
        )
    ]
    return parts + (settings["gen"].split(",") if run.is_generation and settings else [])
