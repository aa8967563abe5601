"""From a task's YAML and options to the `Task` value."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

from datasets import Dataset

from afrisenti_tasks.benchmark.columns import ColumnOptions
from afrisenti_tasks.benchmark.custom import load_custom_file, resolve_labels
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.files import REPOSITORY
from afrisenti_tasks.benchmark.labels import AFRISENTI, AFRISENTI_LABELS
from afrisenti_tasks.benchmark.languages import (
    CUSTOM,
    OFFICIAL_TRACKS,
    SUBTASK_C,
    TRACK_BY_CODE,
    find_track,
    resolve_track,
)
from afrisenti_tasks.benchmark.options import OPTION_PREFIX, TaskOptions
from afrisenti_tasks.benchmark.prompts import BUILT_IN_PROMPTS, PROMPTS, PromptFactory, load_prompt
from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.benchmark.task import DataSource, Task
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.tasks.conversion import RowConverter, read_choices, read_plain_prompt
from afrisenti_tasks.utils.paths import expand_user_path

logger = logging.getLogger("lm_eval.afrisenti")


class _Data(NamedTuple):
    """The rows of a task, before `doc_to_text` and `doc_to_target` are applied."""

    language: str
    labels: tuple[str, ...]
    source: DataSource
    load_shot_source: Callable[[], DataSource]
    shots_from: str | None = None


def define_task(config: Any, options: TaskOptions, load_dataset: Callable[[], Any]) -> Task:
    """Return the task that `config`, an lm-eval `TaskConfig`, defines under `options`.

    `load_dataset` loads any `dataset_path` other than AfriSenti's, as lm-eval does.
    """
    is_external_dataset = config.dataset_path != REPOSITORY or bool(config.custom_dataset)
    if is_external_dataset:
        data = _load_split_data(config, options, CUSTOM, load_dataset())
    elif config.dataset_kwargs:
        raise AfriSentiError(f"{config.task}: dataset_kwargs needs a dataset_path of your own.")
    elif config.dataset_name == CUSTOM:
        data = _load_file_data(config, options)
    else:
        data = _load_split_data(config, options, resolve_track(config.dataset_name), None)
    language, labels, source, load_shot_rows, shots_from = data

    prompt = None if is_external_dataset else read_plain_prompt(config, labels, source)
    converter = None
    if prompt is None:
        converter = RowConverter(config, labels, language, source)
        source, prompt = converter.convert_source(source), converter.prompt

    @cache
    def load_shot_source() -> DataSource:
        has_row_fields = not (is_external_dataset and shots_from)
        rows = load_shot_rows()
        return converter.convert_source(rows) if converter and has_row_fields else rows

    name = kind = options.prompt
    if name == "default":
        create_prompt: PromptFactory = partial(prompt.fill_placeholders, labels=labels)
        prompt_hash = compute_short_hash(prompt)
        if not is_external_dataset and prompt != BUILT_IN_PROMPTS[name]:
            name, kind = config.task, "yaml"
    else:
        create_prompt, prompt_hash = load_prompt(name, language, labels)
        kind = name if name in PROMPTS else "file"
    delimiters = config.target_delimiter, config.fewshot_delimiter
    dataset = options.dataset or (CUSTOM if source.split == CUSTOM else config.task)
    return Task(
        dataset=dataset if source.track == CUSTOM else AFRISENTI,
        language=language,
        labels=labels,
        source=source,
        load_shot_source=load_shot_source,
        shots_from=shots_from,
        create_prompt=create_prompt,
        prompt_kind=kind,
        prompt_name=name,
        prompt_hash=compute_short_hash([prompt_hash, delimiters]),
        delimiters=delimiters,
    )


def _load_file_data(config: Any, options: TaskOptions) -> _Data:
    """Load a custom task's file, which with its shots decides the labels unless they are listed."""
    if not options.file:
        raise AfriSentiError(
            """A custom task needs afrisenti_file: --metadata '{"afrisenti_file": "tweets.csv"}'."""
        )
    if options.split != "test":
        raise AfriSentiError(
            f"afrisenti_split does not apply to a custom task, got {options.split!r}. Remove it, "
            "and set afrisenti_file to the file of that split."
        )
    columns, language = options.columns, options.language
    if not columns.labels and config.doc_to_choice != list(AFRISENTI_LABELS):
        columns = replace(columns, labels=read_choices(config, [{}]))
    source = DataSource(load_custom_file(expand_user_path(options.file), columns, language))
    if config.process_docs:
        source = replace(source, documents=_process_rows(config, source.documents))
    if not options.shots_from:
        reject_shots = partial(_reject_shots, "A custom task has no training set")
        return _Data(language, resolve_labels(columns, source.documents), source, reject_shots)
    shots = _load_shots_option(options.shots_from, columns, language)
    labels = resolve_labels(columns, source.documents + shots.documents)
    return _Data(language, labels, source, lambda: shots, TRACK_BY_CODE.get(shots.track))


def _load_split_data(config: Any, options: TaskOptions, track: str, dataset: Any) -> _Data:
    """Load a split of the official `track` or, if that is `custom`, of `dataset`."""
    unused_options: dict[str, object] = {"file": options.file, "labels": options.columns.labels}
    if track != CUSTOM:
        unused_options |= {"dataset": options.dataset, "language": options.language != CUSTOM}
    if names := [OPTION_PREFIX + name for name, value in unused_options.items() if value]:
        logger.warning("%s has its own data, and ignores %s.", config.task, " and ".join(names))

    def load_rows(split: str | None) -> list[Any]:
        if track != CUSTOM:
            return _process_rows(config, load_split(track, str(split)))
        if split not in dataset:
            raise AfriSentiError(
                f"{config.task}: expected test_split, validation_split and fewshot_split to be "
                f"among {', '.join(dataset)}, got {split!r}."
            )
        return _process_rows(config, dataset[split])

    is_test = options.split == "test" and config.test_split
    scored_split = config.test_split if is_test else config.validation_split
    if not (rows := load_rows(scored_split)):
        raise AfriSentiError(f"{config.task}: the split {scored_split!r} has no rows.")
    split_kind = scored_split if track != CUSTOM else "test" if is_test else "dev"
    source_track = CUSTOM if config.process_docs else track
    source = DataSource(rows, split_kind, source_track)
    language, labels = options.language if track == CUSTOM else track, read_choices(config, rows)

    def load_shot_source() -> DataSource:
        if options.shots_from:
            columns = replace(options.columns, labels=labels)
            return _load_shots_option(options.shots_from, columns, language)
        splits = [config.training_split, config.validation_split]
        for split in filter(None, [config.fewshot_split] if config.fewshot_split else splits):
            if split != scored_split and (shot_rows := load_rows(split)):
                return DataSource(shot_rows, "dev" if split == splits[1] else "train", source_track)
        _reject_shots(
            f"{config.task} has no split for shots besides the scored one, {scored_split}"
        )

    shots_from = None
    if name := options.shots_from:
        shots_from = find_track(name) or load_shot_source().name
    return _Data(language, labels, source, load_shot_source, shots_from)


def _process_rows(config: Any, rows: Any) -> list[Any]:
    if not config.process_docs or not len(rows):
        return list(rows)
    return list(config.process_docs(Dataset.from_list(rows) if isinstance(rows, list) else rows))


def _load_shots_option(name: str, columns: ColumnOptions, language: str) -> DataSource:
    """Load the track or the file that `afrisenti_shots_from` names."""
    if track := find_track(name):
        split = "dev" if track in SUBTASK_C else "train"
        return DataSource(load_split(track, split), split, track)
    if not os.path.isfile(path := expand_user_path(name)):  # noqa: PTH113 (a name can be too long)
        _reject_shots(f"afrisenti_shots_from {name[:200]!r} is neither a language nor a file")
    return DataSource(load_custom_file(path, columns, language))


def _reject_shots(reason: str) -> NoReturn:
    raise AfriSentiError(
        f"{reason}. Set afrisenti_shots_from to a labelled file or to one of "
        f"{', '.join(OFFICIAL_TRACKS)}."
    )
