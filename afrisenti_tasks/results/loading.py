"""Loading of runs from the paths that a user passes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from more_itertools import unique_everseen

from afrisenti_tasks.benchmark.columns import DEFAULT_COLUMNS, ColumnOptions
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.languages import CUSTOM, TRACK_BY_CODE, resolve_track
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.merging import merge_runs
from afrisenti_tasks.results.names import assign_prompt_names
from afrisenti_tasks.results.readers.harness_output import (
    find_harness_files,
    is_harness_file,
    read_harness_runs,
)
from afrisenti_tasks.results.readers.predictions import read_predictions, read_submission_archive
from afrisenti_tasks.results.run import Run, Track, sort_track_names
from afrisenti_tasks.utils.paths import expand_user_path

RunPaths = str | Path | Iterable[str | Path]
TaskKind = Literal["likelihood", "gen"]


def load_run(
    path: RunPaths,
    language: str | None = None,
    only: TaskKind | None = None,
    columns: ColumnOptions = DEFAULT_COLUMNS,
) -> Run:
    """Load one saved run.

    Runs of one model and protocol on different languages are merged into one.

    Args:
        path: An lm-eval output directory, results file or samples file; a predictions file, a
            directory of `pred_<code>` files or a submission zip; or several of these.
        language: The track to select, or the track of a predictions file: an ISO code, a code of
            the shared task, `multilingual`, `custom` or the name of a custom language.
        only: The kind of task to select if one command ran both `likelihood` and `gen` tasks.
        columns: The column names and label values of a predictions file.

    Returns:
        The run's documents and predictions, by track.

    Raises:
        AfriSentiError: `path` contains no matching run, several runs or an invalid file.
    """
    runs = load_runs(path, language, only, columns)
    validate_single_task_kind(runs)
    if len(runs) > 1:
        raise AfriSentiError(
            f"Expected one run, got {len(runs)} that differ in model or protocol or repeat a "
            f"language. List them with `afrisenti report`, or select one, such as "
            f"{runs[-2].source} or {runs[-1].source}"
        )
    return runs[0]


def load_runs(
    path: RunPaths,
    language: str | None = None,
    only: TaskKind | None = None,
    columns: ColumnOptions = DEFAULT_COLUMNS,
) -> list[Run]:
    """Load every run in `path`, such as all runs of a sweep.

    Args:
        path: As for `load_run`. A directory is searched recursively.
        language: As for `load_run`.
        only: As for `load_run`.
        columns: As for `load_run`.

    Raises:
        AfriSentiError: A path contains no matching run, or an invalid file.
    """
    if only not in (None, "likelihood", "gen"):
        raise AfriSentiError(f"only must be 'likelihood' or 'gen', got {only!r}.")
    runs: list[Run] = []
    for run_path in _parse_paths(path):
        try:
            runs += _select_runs(run_path, _read_runs(run_path, language, columns), language, only)
        except OSError as error:
            cause = error.strerror or error
            raise AfriSentiError(f"Cannot read {error.filename or run_path}: {cause}.") from None
    runs = list(unique_everseen(runs, lambda run: (Path(run.source).resolve(), run.is_generation)))
    for run in runs:
        _fill_full_sizes(run)
    assign_prompt_names(runs)
    return merge_runs(runs)


def validate_single_task_kind(runs: list[Run]) -> None:
    """Raise `AfriSentiError` if `runs` has both likelihood and `gen` tasks from one command."""
    likelihood_sources = {run.source for run in runs if not run.is_generation}
    for run in runs:
        if run.is_generation and run.source in likelihood_sources:
            raise AfriSentiError(
                f"{run.source} contains both likelihood and gen tasks. Select one kind with --only."
            )


def _parse_paths(path: RunPaths) -> list[Path]:
    paths = list(path) if isinstance(path, Iterable) and not isinstance(path, str) else [path]
    if not paths:
        raise AfriSentiError("path must name at least one run, got an empty list.")
    for value in paths:
        if not isinstance(value, str | os.PathLike):
            raise AfriSentiError(f"path must be a str or a Path, got {type(value).__name__}.")
    return list(map(expand_user_path, paths))


def _read_runs(path: Path, language: str | None, columns: ColumnOptions) -> list[Run]:
    if not path.is_dir():
        if path.suffix.lower() == ".zip":
            return [Run(str(path), str(path), read_submission_archive(path, columns))]
        if is_harness_file(path):
            return read_harness_runs(path)
        track_name = resolve_track(language) if language else None
        return [_read_predictions_run(path, [path], track_name, columns)]
    if harness_files := find_harness_files(path):
        return [run for file in harness_files for run in read_harness_runs(file)]
    if predictions_files := sorted(path.glob("pred_*")):
        return [_read_predictions_run(path, predictions_files, None, columns)]
    raise AfriSentiError(
        f"{path} contains no samples of afrisenti tasks and no pred_<code> files. "
        "Run lm_eval with --log_samples and --output_path."
    )


def _read_predictions_run(
    path: Path, files: list[Path], track_name: str | None, columns: ColumnOptions
) -> Run:
    tracks = dict(read_predictions(file, track_name, columns) for file in files)
    if len(tracks) < len(files):
        raise AfriSentiError(f"{path}: expected one predictions file per language, got duplicates.")
    return Run(str(path), str(path), tracks)


def _select_runs(
    path: Path, runs: list[Run], language: str | None, only: TaskKind | None
) -> list[Run]:
    if only:
        runs = [run for run in runs if run.is_generation == (only == "gen")]
        if not runs:
            raise AfriSentiError(f"{path} contains no {only} task, but --only is {only!r}.")
    if not language:
        return runs
    selected_runs = [
        replace(run, tracks=tracks) for run in runs if (tracks := _select_tracks(run, language))
    ]
    if not selected_runs:
        names = sort_track_names(name for run in runs for name in run.tracks)
        raise AfriSentiError(
            f"--language must be a track of {path} ({', '.join(names)}), got {language!r}."
        )
    return selected_runs


def _select_tracks(run: Run, language: str) -> dict[str, Track]:
    key = language.strip().casefold()
    if (official_name := TRACK_BY_CODE.get(key, "")) in run.tracks:
        return {official_name: run.tracks[official_name]}
    return {
        name: track
        for name, track in run.tracks.items()
        if track.is_custom
        and key in (CUSTOM, name.casefold(), track.documents[0]["language"].casefold())
    }


def _fill_full_sizes(run: Run) -> None:
    """Read the split sizes from the official data if there was no results file."""
    with suppress(AfriSentiError):  # a note reports that the size is unknown
        for name, track in run.tracks.items():
            if track.full_size is None and not track.is_custom:
                track.full_size = len(load_split(name, track.split))
