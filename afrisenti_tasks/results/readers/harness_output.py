"""Discovery and reading of the runs in lm-eval's output directories."""

import json
import os
import re
from pathlib import Path
from typing import Any

import msgspec

from afrisenti_tasks.benchmark.languages import TRACK_BY_CODE
from afrisenti_tasks.benchmark.options import OPTION_PREFIX
from afrisenti_tasks.benchmark.signature import compute_short_hash, redact_signature
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.readers.samples import read_samples_file
from afrisenti_tasks.results.run import Run, Track
from afrisenti_tasks.utils.credentials import remove_credentials
from afrisenti_tasks.utils.files import read_text
from afrisenti_tasks.utils.identity import RUNTIME_ARGUMENTS

_TIMESTAMP_PATTERN = re.compile(r"_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl?$")
_TASK_NAME = r"afrisenti_(?:gen_)?(?:[a-z]{3}|subtask_b|custom)"
_SAMPLES_NAME_PATTERN = re.compile(rf"samples_({_TASK_NAME})_\d")
_FILE_START_PATTERN = re.compile(rb'"(doc|results)": *\{')
# Model arguments that change how a model is run, and not which model it is.
_EXECUTION_ARGUMENTS = RUNTIME_ARGUMENTS | {"seed"}
# Any other model argument may contain a credential, so it is only hashed.
_DISPLAYED_ARGUMENTS = (
    "revision", "subfolder", "gguf_file", "dtype", "load_in_4bit", "load_in_8bit", "quantization",
    "enable_thinking",
)  # fmt: skip


class _TaskMetadata(msgspec.Struct):
    signature: str | None = None
    afrisenti_prompt: str | None = None
    afrisenti_shots_from: str | None = None


class _TaskConfig(msgspec.Struct):
    metadata: _TaskMetadata | None = None
    generation_kwargs: dict[str, Any] | None = None


class _SampleCounts(msgspec.Struct):
    original: int | None = None
    effective: int = 0  # also 0 with --predict_only


class _RunConfig(msgspec.Struct):
    model_args: dict[str, Any] | str | None = None
    classifier: str | None = None
    limit: float | None = None
    token_usage: dict[str, int] | None = None


class _ResultsFile(msgspec.Struct):
    configs: dict[str, _TaskConfig]
    config: _RunConfig = msgspec.field(default_factory=_RunConfig)
    sample_counts: dict[str, _SampleCounts] = msgspec.field(name="n-samples", default_factory=dict)
    model_name: str | None = None
    model_source: str | None = None

    def get_task_config(self, task: str) -> _TaskConfig:
        return self.configs.get(task, _TaskConfig())

    def get_metadata(self, task: str) -> _TaskMetadata:
        return self.get_task_config(task).metadata or _TaskMetadata()


class _SweepFile(msgspec.Struct):
    format: int
    prompts: list[str] | None = None  # empty if the run is superseded
    model: str | None = None


def is_harness_file(path: Path) -> bool:
    """Return whether `path` is a results file or a samples file of lm-eval."""
    with path.open("rb") as file:
        first_bytes = file.read(100)
    return path.name.startswith("samples_") or bool(_FILE_START_PATTERN.search(first_bytes))


def find_harness_files(directory: Path) -> list[Path]:
    """Return one file for each run below `directory`: its results file, or else a samples file.

    Hidden and `.unfinished` subdirectories, in which a run may be incomplete, are skipped.
    """
    samples_paths = [
        path
        for path in directory.rglob("samples_*")
        if _SAMPLES_NAME_PATTERN.match(path.name)
        and not any(
            name.startswith(".") or name.endswith(".unfinished")
            for name in path.relative_to(directory).parts
        )
    ]
    return sorted({_find_results_file(path) or path for path in samples_paths})


def read_harness_runs(path: Path) -> list[Run]:
    """Read the results file or samples file `path`.

    Likelihood tasks and `gen` tasks are two runs, even if one command ran both.
    """
    is_results_file = path.suffix == ".json"
    results_path = path if is_results_file else _find_results_file(path)
    results = _read_results_file(results_path) if results_path else _ResultsFile({})
    runs: dict[bool, Run] = {}
    for samples_path in _list_samples_files(path, results) if is_results_file else [path]:
        task = match[1] if (match := _SAMPLES_NAME_PATTERN.match(samples_path.name)) else ""
        name, track = _read_track(samples_path, task, results)
        is_generation = track.responses is not None
        tracks = runs[is_generation].tracks if is_generation in runs else {}
        runs[is_generation] = _build_run(path, results, task, tracks | {name: track})
    return [runs[is_generation] for is_generation in sorted(runs)]


def _read_track(path: Path, task: str, results: _ResultsFile) -> tuple[str, Track]:
    counts = results.sample_counts.get(task, _SampleCounts())
    signature = results.get_metadata(task).signature
    signature = signature and redact_signature(signature)
    name, track = read_samples_file(path, task, signature, counts.original)
    if counts.effective not in (0, len(track.documents)):
        raise AfriSentiError(
            f"{path} is truncated or edited: expected the {counts.effective:,} samples that the "
            f"run scored, got {len(track.documents):,}."
        )
    return name, track


def _build_run(path: Path, results: _ResultsFile, task: str, tracks: dict[str, Track]) -> Run:
    config, metadata = results.config, results.get_metadata(task)
    model = config.classifier or results.model_name or results.model_source
    model = remove_credentials(model or path.resolve().parent.name)
    arguments = _parse_model_arguments(config.model_args)
    generation_settings = remove_credentials(results.get_task_config(task).generation_kwargs or {})
    sweep = _read_sweep_file(path.with_name("sweep.json"))
    return Run(
        model,
        str(path),
        tracks,
        is_prompted=not config.classifier,
        # lm-eval invents a random name if no argument names the model, so prefer the arguments.
        model_hash=compute_short_hash([config.classifier, arguments or model]),
        weights_hash=sweep.model,
        model_arguments={key: arguments[key] for key in _DISPLAYED_ARGUMENTS if key in arguments},
        prompt=os.path.normpath(metadata.afrisenti_prompt or "default"),
        shots_from=TRACK_BY_CODE.get((metadata.afrisenti_shots_from or "").strip().lower()),
        limit=config.limit,
        generation_hash=compute_short_hash(sorted(generation_settings.items())),
        sweep_prompts=frozenset(map(os.path.normpath, sweep.prompts or ())),
        is_superseded=sweep.prompts == [],
        token_usage=config.token_usage if path.suffix == ".json" else None,  # not per task
    )


def _parse_model_arguments(arguments: dict[str, Any] | str | None) -> dict[str, str]:
    if not isinstance(arguments, dict):  # lm-eval's Python API saves a string unparsed
        arguments = dict(part.strip().partition("=")[::2] for part in (arguments or "").split(","))
    return {
        name: str(value)
        for name, value in sorted(remove_credentials(arguments).items())
        if name and name not in _EXECUTION_ARGUMENTS and not name.startswith(OPTION_PREFIX)
    }


def _read_results_file(path: Path) -> _ResultsFile:
    try:
        # msgspec's parser rejects NaN, which another task in the run may have scored.
        results = json.loads(read_text(path))
        configs = results["configs"].items()  # another task's configuration may have any shape
        results["configs"] = {task: c for task, c in configs if re.fullmatch(_TASK_NAME, task)}
        return msgspec.convert(results, _ResultsFile, strict=False)
    except (ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError):
        raise AfriSentiError(
            f"{path}: expected a results file of lm_eval, got a truncated file or other JSON."
        ) from None


def _read_sweep_file(path: Path) -> _SweepFile:
    if not path.is_file():
        return _SweepFile(format=1)
    try:
        sweep = msgspec.json.decode(read_text(path), type=_SweepFile)
    except msgspec.DecodeError as error:
        raise AfriSentiError(f"{path}: expected a file of afrisenti sweep. {error}.") from None
    if sweep.format != 1:
        raise AfriSentiError(
            f"{path}: expected format 1, got {sweep.format}. Upgrade afrisenti-tasks."
        )
    return sweep


def _find_results_file(samples_path: Path) -> Path | None:
    timestamp = _TIMESTAMP_PATTERN.search(samples_path.name)
    return next(samples_path.parent.glob(f"*_{timestamp[1]}.json"), None) if timestamp else None


def _list_samples_files(results_path: Path, results: _ResultsFile) -> list[Path]:
    timestamp = _TIMESTAMP_PATTERN.search(results_path.name)
    if timestamp is None:
        raise AfriSentiError(
            f"{results_path}: expected the file name to end in the timestamp of its samples files."
        )
    names = (f"samples_{task}_{timestamp[1]}.jsonl" for task in results.configs)
    paths = list(map(results_path.with_name, names))
    if not paths:
        raise AfriSentiError(f"{results_path} contains no task of afrisenti-tasks.")
    if missing_names := [path.name for path in paths if not path.is_file()]:
        raise AfriSentiError(
            f"{missing_names[0]} is missing beside {results_path}. Run lm_eval with --log_samples."
        )
    return paths
