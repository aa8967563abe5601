"""A garbage collector setting for code that creates many long-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_FULL_COLLECTION_THRESHOLD = 1000  # Python's default is 10


@contextmanager
def defer_full_collections() -> Iterator[None]:
    """Rarely traverse old objects, such as imported modules and an evaluation's requests.

    Young objects are collected as often as before, so temporary cycles do not accumulate.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], _FULL_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
