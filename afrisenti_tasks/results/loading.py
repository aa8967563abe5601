"""Loading of runs from the paths that a user passes."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from more_itertools import unique_everseen

from afrisenti_tasks.benchmark.columns import DEFAULT_COLUMNS, ColumnOptions
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.identity import ModelIdentity
from afrisenti_tasks.benchmark.languages import CUSTOM, TRACK_BY_CODE, resolve_track
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.merging import merge_runs
from afrisenti_tasks.results.names import assign_prompt_names, sort_checkpoints
from afrisenti_tasks.results.readers.harness_output import (
    convert_harness_results,
    find_harness_files,
    get_timestamp,
    is_harness_file,
    read_harness_runs,
)
from afrisenti_tasks.results.readers.legacy import separate_versions
from afrisenti_tasks.results.readers.predictions import read_predictions, read_submission_archive
from afrisenti_tasks.results.readers.samples import DocumentCache
from afrisenti_tasks.results.run import Run, Track, sort_tracks
from afrisenti_tasks.utils.paths import expand_user_path

_Source = Path | Mapping[str, Any]
RunPaths = str | _Source | Iterable[str | _Source]


def load_run(
    path: RunPaths,
    language: str | None = None,
    only: str | None = None,
    columns: ColumnOptions = DEFAULT_COLUMNS,
) -> Run:
    """Load one saved run. Those of one model and protocol on different tracks are merged.

    Args:
        path: An lm-eval output directory, results file or samples file; a predictions file, a
            directory of `pred_<code>` files or a submission zip; the result of `simple_evaluate`;
            or several of these.
        language: The track to select, or the track of a predictions file: an ISO code, a code of
            the shared task, `multilingual`, `custom`, or the name of a language or a dataset.
        only: The tasks to select: `likelihood`, `gen`, or those with a prompt of this name.
        columns: The column names and label values of a predictions file.

    Raises:
        AfriSentiError: `path` contains no matching run, several runs or an invalid file.
    """
    runs = load_runs(path, language, only, columns)
    if len(runs) > 1:
        first, second = (run.source for run in runs[-2:])
        advice = "with --only or --language" if first == second else f"such as {first} or {second}"
        raise AfriSentiError(
            f"Expected one run, got {len(runs)} that differ in model or protocol or repeat a "
            f"language. List them with `afrisenti report`, or select one, {advice}"
        )
    return runs[0]


def load_runs(
    path: RunPaths,
    language: str | None = None,
    only: str | None = None,
    columns: ColumnOptions = DEFAULT_COLUMNS,
) -> list[Run]:
    """Load every run in `path`, such as all runs of a sweep. The arguments are `load_run`'s."""
    runs: list[Run] = []
    documents: DocumentCache = {}
    for source in _parse_sources(path):
        name = str(source) if isinstance(source, Path) else "The result of simple_evaluate"
        try:
            found = list(_read_runs(source, language, columns, documents))
        except OSError as error:
            cause = error.strerror or error
            raise AfriSentiError(f"Cannot read {error.filename or name}: {cause}.") from None
        runs += _select_runs(name, found, language, only)
    runs = list(unique_everseen(runs, _get_run_key))
    for run in runs:
        _fill_full_sizes(run)
    separate_versions(sorted(runs, key=lambda run: get_timestamp(run.source)))
    assign_prompt_names(runs)
    return sort_checkpoints(merge_runs(runs))


def _parse_sources(path: RunPaths) -> list[_Source]:
    is_list = isinstance(path, Iterable) and not isinstance(path, str | Mapping)
    values: list[Any] = list(path) if is_list else [path]  # type: ignore[arg-type]
    if not values:
        raise AfriSentiError("path must name at least one run, got an empty list.")
    for value in values:
        if not isinstance(value, str | os.PathLike | Mapping):
            raise AfriSentiError(f"path must be a str or a Path, got {type(value).__name__}.")
    return [value if isinstance(value, Mapping) else expand_user_path(value) for value in values]


def _read_runs(
    source: _Source, language: str | None, columns: ColumnOptions, documents: DocumentCache
) -> Iterator[Run]:
    if not isinstance(source, Path):
        yield from convert_harness_results(source)
    elif source.is_dir():
        if harness_files := find_harness_files(source):
            yield from (run for file in harness_files for run in read_harness_runs(file, documents))
        elif files := sorted(source.glob("pred_*")):
            tracks = dict(read_predictions(file, None, columns) for file in files)
            if len(tracks) < len(files):
                raise AfriSentiError(
                    f"{source}: expected one predictions file per language, got duplicates."
                )
            yield _build_predictions_run(source, tracks)
    elif source.suffix.lower() == ".zip":
        yield _build_predictions_run(source, read_submission_archive(source, columns))
    elif is_harness_file(source):
        yield from read_harness_runs(source, documents)
    else:
        name, track = read_predictions(source, language and resolve_track(language), columns)
        yield _build_predictions_run(source, {name: track})


def _build_predictions_run(path: Path, tracks: dict[str, Track]) -> Run:
    model = ModelIdentity("file", {"path": str(path.resolve())})
    for name, track in tracks.items():
        protocol = track.identity.protocol | {"split": track.split}
        track.identity = replace(track.identity, model=model, language=name, protocol=protocol)
    return Run(str(path), str(path), tracks)


def _get_run_key(run: Run) -> Hashable:
    """Identify a run that two of the paths contain. One from `simple_evaluate` has no path."""
    identity = run.first_track.identity
    source = Path(run.source).resolve() if Path(run.source).exists() else id(run)
    return source, identity.row_key, identity.prompt_name, identity.prompt_hash, run.is_generation


def _select_runs(name: str, runs: list[Run], language: str | None, only: str | None) -> list[Run]:
    if not runs:
        raise AfriSentiError(
            f"{name} contains no samples of afrisenti tasks and no pred_<code> files. "
            "Run lm_eval with --log_samples and --output_path."
        )
    if only:
        choices = ", ".join(unique_everseen(value for run in runs for value in _list_kinds(run)))
        if not (runs := [run for run in runs if only in _list_kinds(run)]):
            raise AfriSentiError(f"--only must be one of {choices} for {name}, got {only!r}.")
    if not language:
        return runs
    selected_runs = [
        replace(run, tracks=tracks) for run in runs if (tracks := _select_tracks(run, language))
    ]
    if not selected_runs:
        tracks = sort_tracks({key: track for run in runs for key, track in run.tracks.items()})
        raise AfriSentiError(
            f"--language must be a track of {name} ({', '.join(tracks)}), got {language!r}."
        )
    return selected_runs


def _list_kinds(run: Run) -> tuple[str, str]:
    return "gen" if run.is_generation else "likelihood", run.first_track.identity.prompt_name


def _select_tracks(run: Run, language: str) -> dict[str, Track]:
    key = language.strip().casefold()
    if (official_name := TRACK_BY_CODE.get(key, "")) in run.tracks:
        return {official_name: run.tracks[official_name]}
    return {
        name: track
        for name, track in run.tracks.items()
        if key in map(str.casefold, (name, track.dataset, track.identity.language))
        or (key == CUSTOM and track.is_custom)
    }


def _fill_full_sizes(run: Run) -> None:
    """Read the split sizes from the official data if there was no results file."""
    with suppress(AfriSentiError):  # a note reports that the size is unknown
        for name, track in run.tracks.items():
            if track.full_size is None and not track.is_custom:
                track.full_size = len(load_split(name, track.split))
