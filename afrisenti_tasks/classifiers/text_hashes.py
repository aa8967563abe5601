"""A model's record of its train and dev texts, as 64-bit hashes of near-duplicate fingerprints."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.overlap import collect_fingerprints
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.repository import Repository

# Not safetensors: vLLM reads every such file in a model directory as weights.
_TEXT_HASHES_FILE = "text_hashes.npz"


class TextHashes(NamedTuple):
    """Results of `hash_documents`.

    Attributes:
        seen: For all texts that the model was trained or selected on.
        refitted: For the dev texts if `--refit` trained on them, and otherwise empty.
    """

    seen: set[int]
    refitted: set[int]


def hash_documents(documents: Iterable[Document]) -> set[int]:
    """Return hashes of the texts. Near-duplicates share one. Stored models depend on the values."""
    return {
        int.from_bytes(hashlib.sha256(fingerprint.encode(errors="replace")).digest()[:8])
        for fingerprint in collect_fingerprints(documents)
    }


def write_text_hashes(directory: Path, hashes: TextHashes) -> None:
    seen, refitted = (np.array(sorted(values), np.uint64) for values in hashes)
    np.savez(directory / _TEXT_HASHES_FILE, seen=seen, refitted=refitted)


def read_text_hashes(repository: Repository) -> TextHashes | None:
    """Return `None` for a model that predates format 4, or that `afrisenti train` did not write."""
    with translate_load_errors(repository.name):
        if (path := repository.find_file(_TEXT_HASHES_FILE)) is None:
            return None
        with np.load(path) as arrays:
            return TextHashes(*(set(arrays[name].tolist()) for name in TextHashes._fields))
