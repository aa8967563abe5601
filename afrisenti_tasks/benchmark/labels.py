"""Label sets. AfriSenti's own is read from its task template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

AFRISENTI = "AfriSenti"  # the name of the dataset
UNPARSED = "unparsed"  # the logged prediction of a response without a label
TASKS_DIRECTORY = Path(__file__).resolve().parents[1] / "tasks"
AFRISENTI_TEMPLATE: dict[str, Any] = yaml.safe_load(
    (TASKS_DIRECTORY / "yaml/_afrisenti.yml").read_bytes()
)
AFRISENTI_LABELS: tuple[str, ...] = tuple(AFRISENTI_TEMPLATE["doc_to_choice"])


def are_sentiments(labels: Sequence[str]) -> bool:
    """Return whether at least two of `labels` are AfriSenti's, in any letter case."""
    return len({label.lower() for label in labels} & set(AFRISENTI_LABELS)) >= 2
