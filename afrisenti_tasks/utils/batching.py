"""Batches sized by token count instead of row count."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def iter_padded_batches(
    items: Iterable[Item], get_length: Callable[[Item], int], max_batch_tokens: int
) -> Iterator[list[Item]]:
    """Group items of similar length into batches, longest first.

    Args:
        items: The items to group.
        get_length: Returns the token count of an item.
        max_batch_tokens: The maximum token count of a batch after padding. A longer item forms
            a batch by itself.

    Yields:
        Batches that together contain every item once.
    """
    sorted_items = sorted(items, key=get_length, reverse=True)
    start = 0
    while start < len(sorted_items):
        batch_size = max(1, max_batch_tokens // get_length(sorted_items[start]))
        yield sorted_items[start : start + batch_size]
        start += batch_size
