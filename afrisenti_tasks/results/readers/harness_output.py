"""Discovery and reading of lm-eval's output: its files, and the result of `simple_evaluate`."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from afrisenti_tasks.benchmark.identity import ModelIdentity, RunIdentity, select_model_arguments
from afrisenti_tasks.benchmark.signature import format_signature
from afrisenti_tasks.errors import AfriSentiError, escape_control_characters
from afrisenti_tasks.results.merging import merge_runs
from afrisenti_tasks.results.names import get_natural_key
from afrisenti_tasks.results.readers import legacy
from afrisenti_tasks.results.readers.builtin import (
    BUILTIN_TASK_PATTERN,
    BUILTIN_VERSION,
    join_builtin_samples,
)
from afrisenti_tasks.results.readers.samples import (
    DocumentCache,
    Sample,
    build_track,
    read_samples_file,
)
from afrisenti_tasks.results.run import UNKNOWN_IDENTITY, Run, Track
from afrisenti_tasks.utils.credentials import remove_credentials
from afrisenti_tasks.utils.files import read_text

_TIMESTAMP_PATTERN = re.compile(r"_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?$")
_SAMPLES_NAME_PATTERN = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT")
# A task is recognised by its identity. Those without one had these names.
_TASK_NAME_PATTERN = re.compile(r"afrisenti_(?:gen_)?(?:[a-z]{3}|subtask_b|custom)(?:_prompt_\d)?")
_FILE_START_PATTERN = re.compile(rb'"(doc|results)": *\{')


class _SampleCounts(msgspec.Struct):
    original: int | None = None
    effective: int = 0  # also 0 with --predict_only


class _RunConfig(msgspec.Struct):
    model: Any = None
    model_args: dict[str, Any] | str | None = None
    classifier: str | None = None
    limit: float | None = None
    fewshot_seed: int | None = None
    token_usage: dict[str, int] | None = None
    seen_ids: dict[str, frozenset[str]] = {}


class _Results(msgspec.Struct):
    configs: dict[str, Any]
    config: _RunConfig = msgspec.field(default_factory=_RunConfig)
    sample_counts: dict[str, _SampleCounts] = msgspec.field(name="n-samples", default_factory=dict)
    model_name: str | None = None
    model_source: str | None = None
    chat_template_sha: str | None = None
    system_instruction_sha: str | None = None
    fewshot_as_multiturn: bool | None = None


class _SweepFile(msgspec.Struct):
    format: int = 2
    prompt_hashes: frozenset[str] = frozenset()
    # Format 1 has the paths of the prompts, or none after a prompt file was edited.
    prompts: list[str] | None = None
    model: str | None = None


def is_harness_file(path: Path) -> bool:
    """Return whether `path` is a results file or a samples file of lm-eval."""
    with path.open("rb") as file:
        first_bytes = file.read(100)
    return path.name.startswith("samples_") or bool(_FILE_START_PATTERN.search(first_bytes))


def find_harness_files(directory: Path) -> list[Path]:
    """Return one file for each command below `directory`: its results file, or else its samples.

    Hidden and `.unfinished` subdirectories, in which a run may be incomplete, are skipped.
    """
    paths = set()
    for path in directory.rglob("samples_*"):
        parts = path.relative_to(directory).parts
        if not any(name.startswith(".") or name.endswith(".unfinished") for name in parts):
            if results_path := _find_results_file(path):
                paths.add(results_path)
            elif _TASK_NAME_PATTERN.fullmatch(_get_task_name(path)):
                paths.add(path)
    return sorted(paths, key=get_natural_key)


def get_timestamp(path: str | Path) -> str:
    """Return the time in the name of a results file or samples file, or an empty string."""
    return match[1] if (match := _TIMESTAMP_PATTERN.search(str(path))) else ""


def read_harness_runs(path: Path, documents: DocumentCache) -> list[Run]:
    """Return the runs in the results file or samples file `path`, or none for other tasks."""
    is_results_file = path.suffix == ".json"
    results_path = path if is_results_file else _find_results_file(path)
    results = _read_results_file(results_path) if results_path else _Results({})
    if is_results_file:
        paths = {task: _get_samples_file(path, task) for task in results.configs}
    else:
        paths = {_get_task_name(path): path}
        results.config.token_usage = None  # it is not recorded per task
    results.model_source = results.model_source or path.resolve().parent.name
    samples = ((task, read_samples_file(file, documents), file) for task, file in paths.items())
    return _build_runs(results, samples, str(path), _read_sweep_file(path.with_name("sweep.json")))


def convert_harness_results(value: Mapping[str, Any]) -> list[Run]:
    """Return the runs in the dictionary that `simple_evaluate` returns."""
    try:
        results = _convert_results(value)
        samples = [
            (task, msgspec.convert(value["samples"][task], list[Sample], strict=False), task)
            for task in results.configs
        ]
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError):
        raise AfriSentiError(
            "Expected the result of simple_evaluate with log_samples=True, got another dictionary."
        ) from None
    arguments = _parse_model_arguments(results.config.model_args)
    names = map(arguments.get, ("peft", "delta", "pretrained", "model", "path"))
    results.model_source = next(filter(None, names), str(results.config.model))
    return _build_runs(results, samples, "simple_evaluate", _SweepFile())


def _build_runs(
    results: _Results,
    samples: Iterable[tuple[str, list[Sample], object]],
    source: str,
    sweep: _SweepFile,
) -> list[Run]:
    """Merge the tasks of one command. Likelihood tasks and `gen` tasks, for one, stay separate."""
    config = results.config
    name = remove_credentials(config.classifier or results.model_name or results.model_source)
    # lm-eval invents a random name if no argument names the model, so prefer the arguments.
    arguments = _parse_model_arguments(config.model_args) or {"model": name}
    backend = config.classifier or "unknown" if results.configs else source
    model = ModelIdentity(backend, arguments, sweep.model)
    unknown = replace(UNKNOWN_IDENTITY, model=model, limit=config.limit)
    tracks = [_build_track(results, *entry, unknown) for entry in samples]
    hashes = frozenset(track.identity.prompt_hash for track in tracks)
    for track in tracks:
        if sweep.prompts is not None:
            legacy.apply_sweep_prompts(track, sweep.prompts)
        elif track.settings.get("v") == BUILTIN_VERSION:
            track.sweep_prompts = hashes  # one command ran them, as a sweep would
        elif not sweep.prompt_hashes <= hashes:  # the sweep listed several prompts
            track.sweep_prompts = sweep.prompt_hashes
    runs = (Run(name, source, {track.name: track}, not config.classifier) for track in tracks)
    merged_runs = sorted(merge_runs(runs, is_one_command=True), key=lambda run: run.is_generation)
    return [replace(run, token_usage=config.token_usage) for run in merged_runs]


def _build_track(
    results: _Results, task: str, samples: list[Sample], source: object, unknown: RunIdentity
) -> Track:
    config, is_builtin = results.configs.get(task, {}), BUILTIN_TASK_PATTERN.fullmatch(task)
    try:
        if is_builtin:
            identity = join_builtin_samples(task, samples, msgspec.structs.asdict(results), unknown)
        elif not (identity := config.get("metadata", {}).get("identity")):
            identity = legacy.build_identity(task, [s.doc for s in samples], config, unknown)
        identity = msgspec.convert(_escape_names(msgspec.to_builtins(identity)), RunIdentity)
        hash(identity.column_key)
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError):
        raise AfriSentiError(
            f"{source}: expected an afrisenti task, got an edited results file or other samples."
        ) from None
    signature = format_signature(identity.protocol) if config else None
    track = build_track(samples, identity, signature, source)
    counts = results.sample_counts.get(task, _SampleCounts())
    if counts.effective not in (0, len(samples)):
        raise AfriSentiError(
            f"{source} is truncated or edited: expected the {counts.effective:,} samples that the "
            f"run scored, got {len(samples):,}."
        )
    # A built-in task may have read only a part of the official split.
    full_size = None if is_builtin and identity.is_official else counts.original
    return replace(track, full_size=full_size, seen_ids=results.config.seen_ids.get(task))


def _escape_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escape_names(key): _escape_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_escape_names, value))
    return escape_control_characters(value) if isinstance(value, str) else value


def _parse_model_arguments(arguments: dict[str, Any] | str | None) -> dict[str, str]:
    if not isinstance(arguments, dict):  # lm-eval's Python API saves a string unparsed
        arguments = dict(part.strip().partition("=")[::2] for part in (arguments or "").split(","))
    return select_model_arguments(arguments)


def _convert_results(value: Mapping[str, Any]) -> _Results:
    configs = {
        task: config
        for task, config in value["configs"].items()
        if _TASK_NAME_PATTERN.fullmatch(task)
        # Another task's metadata may have any shape.
        or (isinstance(config.get("metadata"), dict) and "identity" in config["metadata"])
    }
    return msgspec.convert({**value, "configs": configs}, _Results, strict=False)


def _read_results_file(path: Path) -> _Results:
    try:
        # msgspec's parser rejects NaN, which another task in the run may have scored.
        return _convert_results(json.loads(read_text(path)))
    except (ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError):
        raise AfriSentiError(
            f"{path}: expected a results file of lm_eval, got a truncated file or other JSON."
        ) from None


def _read_sweep_file(path: Path) -> _SweepFile:
    if not path.is_file():
        return _SweepFile()
    try:
        sweep = msgspec.json.decode(read_text(path), type=_SweepFile)
    except msgspec.DecodeError as error:
        raise AfriSentiError(f"{path}: expected a file of afrisenti sweep. {error}.") from None
    if sweep.format not in (1, 2):
        raise AfriSentiError(
            f"{path}: expected format 1 or 2, got {sweep.format}. Upgrade afrisenti-tasks."
        )
    return sweep


def _get_task_name(samples_path: Path) -> str:
    return match[1] if (match := _SAMPLES_NAME_PATTERN.match(samples_path.name)) else ""


def _find_results_file(samples_path: Path) -> Path | None:
    timestamp = get_timestamp(samples_path)
    return next(samples_path.parent.glob(f"*_{timestamp}.json"), None) if timestamp else None


def _get_samples_file(results_path: Path, task: str) -> Path:
    if not (timestamp := get_timestamp(results_path)):
        raise AfriSentiError(
            f"{results_path}: expected the file name to end in the timestamp of its samples files."
        )
    path = results_path.parent / f"samples_{task}_{timestamp}.jsonl"
    if not path.is_file():
        raise AfriSentiError(
            f"{path.name} is missing beside {results_path}. Run lm_eval with --log_samples."
        )
    return path
