"""Labelling of a user's unlabelled texts, through the custom tasks."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from afrisenti_tasks.benchmark.columns import ColumnOptions
from afrisenti_tasks.benchmark.custom import load_unlabelled_file
from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.extraction import UNPARSED
from afrisenti_tasks.benchmark.options import OPTION_PREFIX, TaskOptions
from afrisenti_tasks.benchmark.protocol import EvaluationProtocol
from afrisenti_tasks.classifiers.checkpoint import apply_log_softmax
from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.errors import AfriSentiError, GenerationRequiredError
from afrisenti_tasks.utils.output import write_files
from afrisenti_tasks.utils.tables import validate_output_suffix

PREDICTION_COLUMN = "prediction"
PROBABILITY_COLUMNS = tuple(f"p_{label}" for label in LABELS)
_FILE_OPTION = f"{OPTION_PREFIX}file"


def label_file(
    path: Path,
    output_path: Path,
    harness_arguments: Sequence[str],
    *,
    text_column: str | None = None,
    generate: bool = False,
    force: bool = False,
) -> list[str | None] | None:
    """Write the table in `path` to `output_path`, with a prediction for each row.

    Args:
        path: A table with a text column.
        output_path: The file to write. Its suffix selects the format.
        harness_arguments: The lm_eval arguments that select the model, the prompt and the shots.
        text_column: The name of the text column, or `None` to look for a common name.
        generate: Whether to read the labels from generated text even if the backend can score them.
        force: Whether to overwrite `output_path`.

    Returns:
        The prediction of each row: a label, `unparsed`, or `None` for an empty text. In all but the
        main process of a launcher, the result is `None` and nothing is written.

    Raises:
        AfriSentiError: An argument or the table is invalid, or `output_path` exists.
    """
    _validate_output_path(output_path, force)
    command = HarnessCommand(harness_arguments)
    options = _read_options(command)
    table, texts = load_unlabelled_file(path, text_column or options.columns.text_column)
    table.append_columns(dict.fromkeys([PREDICTION_COLUMN, *PROBABILITY_COLUMNS], ()))
    if not any(texts):
        raise AfriSentiError(f"{path}: expected at least one text, got only empty cells.")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".predict-", dir=output_path.parent) as directory:
        documents_path = Path(directory, "texts.jsonl")
        _write_documents(documents_path, texts, options.columns)
        samples = _evaluate_documents(command, documents_path, generate)
    if samples is None:
        return None
    cells_by_text = {sample["doc"]["tweet"]: _read_prediction(sample) for sample in samples}
    rows = [cells_by_text[text] if text else {} for text in texts]
    names = next(iter(cells_by_text.values()))
    columns = {name: [row.get(name) for row in rows] for name in names}
    _validate_output_path(output_path, force)  # another process may have created it meanwhile
    write_files({output_path: table.append_columns(columns)}, force)
    return columns[PREDICTION_COLUMN]


def _validate_output_path(path: Path, force: bool) -> None:
    validate_output_suffix(path)
    if path.is_dir():
        raise AfriSentiError(f"--output must be a file, got the directory {path}.")
    if path.exists() and not force:
        raise AfriSentiError(f"{path} exists. Overwrite it with --force.")


def _read_options(command: HarnessCommand) -> TaskOptions:
    command.reject_arguments(
        tasks="predict selects the task, and --generate selects generation",
        limit="predict labels every row",
        samples="predict labels every row",
        output_path="set the output file with --output",
        predict_only="predict reports no score",
    )
    options = TaskOptions.from_metadata(command.config.metadata)
    if options.file:
        raise AfriSentiError(f"Remove {_FILE_OPTION} ({options.file}): predict reads FILE.")
    return options


def _write_documents(path: Path, texts: Sequence[str], columns: ColumnOptions) -> None:
    """Write each distinct text with a placeholder label, which the model never sees.

    The column options also apply to a file of shots, so this file has to follow them.
    """
    text_column, label_column = columns.text_column or "text", columns.label_column or "label"
    with path.open("w", encoding="utf-8") as file:
        for text in filter(None, dict.fromkeys(texts)):
            print(
                json.dumps({text_column: text, label_column: LABELS[0]}, ensure_ascii=False),
                file=file,
            )


def _evaluate_documents(command: HarnessCommand, path: Path, generate: bool) -> Any:
    """Return the logged samples of the likelihood task, or of the `gen` task if that is needed."""
    metadata = {_FILE_OPTION: str(path)}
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
        return _evaluate_documents(command, path, generate=True)
    return results and results["samples"][task_name]


def _read_prediction(sample: dict[str, Any]) -> dict[str, Any]:
    """Return the new cells of a row, by column name."""
    _, prediction = sample["weighted_f1"]
    cells = {PREDICTION_COLUMN: prediction or UNPARSED}
    if len(sample["filtered_resps"]) != len(LABELS):  # a generated response has no probabilities
        return cells
    if prediction is None:
        return cells | dict.fromkeys(PROBABILITY_COLUMNS)
    log_likelihoods = [value for value, _ in sample["filtered_resps"]]
    probabilities = np.exp(apply_log_softmax(np.array(log_likelihoods))).tolist()
    return cells | dict(zip(PROBABILITY_COLUMNS, probabilities, strict=True))
