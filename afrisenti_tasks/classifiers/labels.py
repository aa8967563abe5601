"""The mapping from a checkpoint's outputs to a task's labels."""

import re
from collections.abc import Sequence

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.errors import AfriSentiError, format_value_preview

_SENTIMENT_BY_NAME = {name: label for label in AFRISENTI_LABELS for name in (label, label[:3])}


def find_label_index(label: str, labels: Sequence[str]) -> int | None:
    """Return the index of `label` in `labels`, in any letter case. `pos` also finds `positive`."""
    indices = {name.lower(): index for index, name in enumerate(labels)}
    return indices.get(label.lower(), indices.get(_SENTIMENT_BY_NAME.get(label.lower(), "")))


def parse_labels_argument(value: object) -> list[str]:
    """Split the `labels` model argument, which is a list or a string such as `hate+normal`."""
    names = value if isinstance(value, list | tuple) else str(value).split("+")
    labels = _normalize_names([str(name) for name in names])
    if len(set(labels)) < 2 or not all(labels):
        raise AfriSentiError(
            f"labels must name at least two labels, as in negative+positive, got {value!r}."
        )
    return labels


def resolve_output_labels(name: str, output_names: Sequence[str], argument: list[str]) -> list[str]:
    """Return the label of each output of the checkpoint `name`, from `argument` if it applies.

    `argument` applies if it has a label for each output, and agrees with every output that is named
    after one of those labels. The other members of an ensemble therefore keep their own names.
    """
    labels = _normalize_names(output_names)
    if len(labels) == len(argument) and all(
        (index := find_label_index(old, argument)) is None or argument[index] == new
        for old, new in zip(labels, argument, strict=True)
    ):
        return argument
    if all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        raise AfriSentiError(
            f"{name} names its outputs {format_value_preview(labels)}. Pass the labels of its "
            f"{len(labels)} outputs in order, as in --model_args labels=negative+neutral+positive. "
            "If it has no trained classification head, fine-tune it with `afrisenti train`."
        )
    return labels


def list_distinct_labels(output_labels: Sequence[str]) -> tuple[str, ...]:
    """Return the label set of `output_labels`, with sentiments in AfriSenti's order."""
    sentiments = [label for label in AFRISENTI_LABELS if label in output_labels]
    return tuple(dict.fromkeys([*sentiments, *output_labels]))


def _normalize_names(names: Sequence[str]) -> list[str]:
    """Spell out sentiments such as `NEG`, and give names that differ only in case one spelling."""
    keys = [name.strip().lower() for name in names]
    if all(key in _SENTIMENT_BY_NAME for key in keys):
        return [_SENTIMENT_BY_NAME[key] for key in keys]
    return [names[keys.index(key)].strip() for key in keys]
