"""Labelling of a user's unlabelled texts, through the custom tasks."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from afrisenti_tasks.benchmark.columns import ColumnOptions, LabelParser
from afrisenti_tasks.benchmark.custom import load_custom_file, load_unlabelled_file, resolve_labels
from afrisenti_tasks.benchmark.labels import UNPARSED
from afrisenti_tasks.benchmark.languages import find_track
from afrisenti_tasks.benchmark.options import OPTION_PREFIX, TaskOptions
from afrisenti_tasks.benchmark.protocol import EvaluationProtocol
from afrisenti_tasks.classifiers.checkpoint import apply_log_softmax
from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.errors import AfriSentiError, GenerationRequiredError
from afrisenti_tasks.utils.output import exit_on_sigterm, validate_output_file, write_files
from afrisenti_tasks.utils.paths import expand_user_path
from afrisenti_tasks.utils.tables import PREDICTION_COLUMN, validate_output_suffix, write_table

_FILE_OPTION = f"{OPTION_PREFIX}file"
_LABELS_OPTION = f"{OPTION_PREFIX}labels"


def label_file(
    path: Path,
    output_path: Path,
    harness_arguments: Sequence[str],
    *,
    text_column: str | None = None,
    labels: str | None = None,
    generate: bool = False,
    force: bool = False,
) -> list[str | None] | None:
    """Write the table in `path` to `output_path`, with a prediction for each row.

    Return each row's label, `unparsed`, or `None` for an empty text. In all but the main process
    of a launcher, the result is `None` and nothing is written.
    """
    validate_output_suffix(output_path)
    validate_output_file(output_path, force)
    command = HarnessCommand(harness_arguments)
    options = _read_options(command, labels)
    table, texts = load_unlabelled_file(path, text_column or options.columns.text_column)
    if not any(texts):
        raise AfriSentiError(f"{path}: expected at least one text, got only empty cells.")
    label_set = _select_labels(command, options)
    names = [PREDICTION_COLUMN, *(f"p_{label}" for label in label_set if not generate)]
    trial_table = table.append_columns(dict.fromkeys(names, (None,) * len(texts)))
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with (
        exit_on_sigterm(),
        TemporaryDirectory(prefix=".predict-", dir=output_path.parent) as directory,
    ):
        # What the output format cannot hold must raise an error before any request is paid for.
        write_table(trial_table, Path(directory, f"trial{output_path.suffix}"))
        documents_path = Path(directory, "texts.jsonl")
        _write_documents(documents_path, texts, replace(options.columns, labels=label_set))
        metadata = {_FILE_OPTION: str(documents_path), _LABELS_OPTION: list(label_set)}
        samples = _evaluate_documents(command, metadata, generate)
    if samples is None:
        return None
    cells_by_text = {sample["doc"]["tweet"]: _read_cells(sample) for sample in samples}
    columns = {
        name: [cells_by_text[text][index] if text else None for text in texts]
        for index, name in enumerate(names[: len(_read_cells(samples[0]))])
    }
    write_files({output_path: table.append_columns(columns)}, force)
    return columns[PREDICTION_COLUMN]


def _read_options(command: HarnessCommand, labels: str | None) -> TaskOptions:
    command.reject_arguments(
        tasks="predict selects the task, and --generate selects generation",
        limit="predict labels every row",
        samples="predict labels every row",
        output_path="set the output file with --output",
        predict_only="predict reports no score",
    )
    metadata = {_LABELS_OPTION: labels} | command.config.metadata
    if labels not in (None, metadata[_LABELS_OPTION]):
        raise AfriSentiError(f"Expected either --labels or {_LABELS_OPTION}, got both.")
    options = TaskOptions.from_metadata(metadata)
    if options.file:
        raise AfriSentiError(f"Remove {_FILE_OPTION} ({options.file}): predict reads FILE.")
    return options


def _select_labels(command: HarnessCommand, options: TaskOptions) -> tuple[str, ...]:
    """Return the label set. It is passed to the task, so that placeholders cannot change it."""
    if not options.columns.labels and command.config.model == "afrisenti-classifier":
        return tuple(command.backend.labels)
    path = expand_user_path(options.shots_from)
    is_official = bool(find_track(options.shots_from))
    has_file = not is_official and os.path.isfile(path)  # noqa: PTH113 (a name can be too long)
    shots = load_custom_file(path, options.columns) if has_file else []
    return resolve_labels(options.columns, shots)


def _write_documents(path: Path, texts: Sequence[str], columns: ColumnOptions) -> None:
    """Write each distinct text with one placeholder label, which the model never sees.

    The column options also apply to a file of shots, so this file has to follow them.
    """
    text_column, label_column = columns.text_column or "text", columns.label_column or "label"
    value = next((key for key, label in LabelParser(columns).labels_by_value.items() if label), "")
    with path.open("w", encoding="utf-8") as file:
        for text in filter(None, dict.fromkeys(texts)):
            file.write(json.dumps({text_column: text, label_column: value}, ensure_ascii=False))
            file.write("\n")


def _evaluate_documents(command: HarnessCommand, metadata: dict[str, Any], generate: bool) -> Any:
    """Return the logged samples of the likelihood task, or of the `gen` task if that is needed."""
    # Report an invalid prompt or source of shots before the model is loaded.
    command.config.tasks = ["afrisenti_custom"]
    (task,) = command.load_tasks(metadata).values()
    EvaluationProtocol.create(task.definition, command.config.num_fewshot or 0)
    task_name = "afrisenti_gen_custom" if generate else "afrisenti_custom"
    try:
        results = command.evaluate(None, metadata, tasks=[task_name])
    except (GenerationRequiredError, NotImplementedError):
        if generate:
            raise
        return _evaluate_documents(command, metadata, generate=True)
    return results and results["samples"][task_name]


def _read_cells(sample: dict[str, Any]) -> list[Any]:
    """Return the prediction, followed by each label's probability unless it was generated."""
    (_, prediction), responses = sample["weighted_f1"], sample["filtered_resps"]
    if len(responses) == 1:
        return [prediction or UNPARSED]
    if prediction is None:
        return [UNPARSED, *[None] * len(responses)]
    log_likelihoods = np.array([value for value, _ in responses])
    return [prediction, *np.exp(apply_log_softmax(log_likelihoods)).tolist()]
