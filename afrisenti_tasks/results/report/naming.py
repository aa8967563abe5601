"""The names of a report's rows, and the `--name` option that replaces them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from more_itertools import flatten

from afrisenti_tasks.errors import AfriSentiError, escape_control_characters
from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.names import build_group_names, number_duplicates
from afrisenti_tasks.results.run import Run

_MAX_LISTED_NAME_COUNT = 20


class RowNames(NamedTuple):
    """The full name of each row, and its title, which omits the `shared_settings`."""

    names: list[str]
    titles: list[str]
    shared_settings: list[str]


def name_rows(
    runs: Sequence[Run], row_indices: Sequence[Sequence[int]], options: Sequence[str]
) -> tuple[list[Run], RowNames]:
    """Apply the `OLD=NEW` `options` to the models of `runs`, and to the rows of those runs."""
    models = dict.fromkeys(run.model for run in runs)
    old = _build_row_names(runs, row_indices)
    new_names = _parse_options(options, dict.fromkeys(flatten([models, old.titles, old.names])))
    runs = [replace(run, model=new_names.get(run.model, run.model)) for run in runs]
    names, titles, shared_settings = _build_row_names(runs, row_indices)
    for index, old_names in enumerate(zip(old.names, old.titles, strict=True)):
        for old_name in old_names:
            if old_name in new_names and old_name not in models:
                names[index] = titles[index] = new_names[old_name]
    return runs, RowNames(format_names(names), format_names(titles), shared_settings)


def format_names(names: Iterable[object]) -> list[str]:
    """Return `names` as distinct texts without control characters."""
    return list(number_duplicates(escape_control_characters(str(name)) for name in names))


def _build_row_names(runs: Sequence[Run], row_indices: Sequence[Sequence[int]]) -> RowNames:
    names = build_group_names([RunGroup([runs[index] for index in row]) for row in row_indices])
    shared = [part for part in names[0].parts if all(part in name.parts for name in names)]
    titles = (
        name._replace(parts=tuple(p for p in name.parts if p not in shared)) for name in names
    )
    settings = (part for part in shared if part != "dev")  # a section's name states its split
    return RowNames(format_names(names), format_names(titles), format_names(settings))


def _parse_options(options: Sequence[str], known_names: dict[str, None]) -> dict[str, str]:
    """Both sides of `OLD=NEW` may contain "=", so `OLD` is the longest known name that matches."""
    new_names = {}
    for text in options:
        matches = [name for name in known_names if text.startswith(f"{name}=")]
        old_name = max(matches, key=len, default="")
        new_names[old_name] = " ".join(text.removeprefix(f"{old_name}=").split())
        if "=" not in text or not new_names[old_name]:
            raise AfriSentiError(f"--name must be OLD=NEW, got {text!r}.")
        if not matches:
            raise AfriSentiError(
                f"--name: no model or row is named {text.rpartition('=')[0]!r}. The names include "
                f"{', '.join(map(repr, list(known_names)[:_MAX_LISTED_NAME_COUNT]))}."
            )
    return new_names
