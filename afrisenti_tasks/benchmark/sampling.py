"""The fixed order of documents, in which every prefix is a stratified sample."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Literal

from afrisenti_tasks.benchmark.documents import Document


def compute_shuffle_key(*parts: object) -> bytes:
    """Return a pseudo-random sort key for `parts` that is the same on every platform."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).digest()


def group_documents(
    field: Literal["label", "language"], documents: Iterable[Document]
) -> dict[str, list[Document]]:
    """Group `documents` by the value of `field`, with the groups in alphabetical order."""
    groups = defaultdict(list)
    for document in documents:
        groups[document[field]].append(document)
    return dict(sorted(groups.items()))


def shuffle_stratified(documents: Iterable[Document]) -> list[Document]:
    """Shuffle `documents` so that every prefix keeps the proportions of labels and languages."""
    shuffled = sorted(documents, key=lambda document: compute_shuffle_key(document["tweet"]))
    return _interleave_groups(
        _interleave_groups(group_documents("language", label_group).values())
        for label_group in group_documents("label", shuffled).values()
    )


def _interleave_groups(groups: Iterable[list[Document]]) -> list[Document]:
    """Merge `groups` so that the members of each are evenly spaced in the result."""
    positioned = [
        ((rank + 0.5) / len(group), document)
        for group in groups
        for rank, document in enumerate(group)
    ]
    return [document for _, document in sorted(positioned, key=itemgetter(0))]
