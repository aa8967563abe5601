"""The record that represents one labelled tweet."""

from collections.abc import Iterable
from typing import TypedDict

from more_itertools import duplicates_everseen

from afrisenti_tasks.errors import AfriSentiError, format_value_preview


class Document(TypedDict):
    """One labelled text. `language` is an ISO 639-3 code or the name of a custom language."""

    id: str
    language: str
    tweet: str
    label: str


def validate_unique_ids(ids: Iterable[str], source: object) -> None:
    """Raise `AfriSentiError` if `ids` has duplicates. `source` names the file in the message."""
    if duplicate_ids := list(duplicates_everseen(ids)):
        raise AfriSentiError(
            f"{source}: expected unique IDs, got duplicates {format_value_preview(duplicate_ids)}."
        )
