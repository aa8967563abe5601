"""The mapping from a checkpoint's outputs to the benchmark's labels."""

import logging
import re
from collections.abc import Sequence

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.errors import AfriSentiError, format_value_preview

logger = logging.getLogger("lm_eval.afrisenti")

_LABEL_BY_NAME = {name: label for label in LABELS for name in (label, label[:3])}


def resolve_output_labels(
    checkpoint_name: str, output_names: Sequence[str], labels_argument: str | list[str]
) -> list[str]:
    """Return the label of each output of a checkpoint.

    Args:
        checkpoint_name: The checkpoint's name, for messages.
        output_names: The names stored in the checkpoint. They take precedence if they are labels.
        labels_argument: The `labels` model argument, such as `negative+neutral+positive`.

    Raises:
        AfriSentiError: `labels_argument` is invalid, or is empty although it is required.
    """
    argument_names = re.findall(r"\w+", str(labels_argument))  # also splits a list
    stored_labels, argument_labels = _parse_labels(output_names), _parse_labels(argument_names)
    if argument_names and not argument_labels:
        raise AfriSentiError(
            f"labels must contain only {', '.join(LABELS)}, "
            f"got {format_value_preview(argument_names)}."
        )
    labels = stored_labels or argument_labels
    if not labels:
        raise AfriSentiError(
            f"{checkpoint_name}: expected sentiments as output names, got "
            f"{format_value_preview(output_names)}. Pass the label of each output in order, as in "
            "--model_args labels=negative+neutral+positive."
        )
    if argument_labels and argument_labels != labels:
        logger.warning("labels= is ignored for %s, which stores its label names.", checkpoint_name)
    if missing_labels := [label for label in LABELS if label not in labels]:
        logger.warning(
            "%s has no output for %s and never predicts it.", checkpoint_name, missing_labels[0]
        )
    return labels


def _parse_labels(names: Sequence[str]) -> list[str]:
    """Return the label that each name denotes, or an empty list if any name is not a label."""
    labels = [_LABEL_BY_NAME.get(str(name).strip().lower(), "") for name in names]
    return labels if all(labels) else []
