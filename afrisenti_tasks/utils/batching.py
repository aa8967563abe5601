"""Batches sized by token count instead of row count."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def iter_padded_batches(
    items: Iterable[Item], get_length: Callable[[Item], int], max_batch_tokens: int
) -> Iterator[list[Item]]:
    """Group items of similar length into batches, longest first.

    A batch holds at most `max_batch_tokens` after padding, unless it is a single longer item.
    """
    sorted_items = sorted(items, key=get_length, reverse=True)
    start = 0
    while start < len(sorted_items):
        batch_size = max(1, max_batch_tokens // get_length(sorted_items[start]))
        yield sorted_items[start : start + batch_size]
        start += batch_size
