"""Fingerprints of a checkpoint's files. They cover the content, so a copy has the same one."""

import hashlib
import os
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

WEIGHT_SUFFIXES = (".bin", ".gguf", ".onnx", ".pt", ".pth", ".safetensors")
_MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".jinja", ".json", ".model", ".py", "merges.txt", "vocab.txt")
# Files that training or evaluation writes beside a model.
_OTHER_PREFIXES = ("optimizer", "results", "rng_state", "scheduler", "trainer_", "training_")


def list_model_files(path: Path) -> list[Path]:
    """Return the file `path`, or the files directly in the directory `path` that define a model."""
    if not os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises an error for a long name)
        return [path] if os.path.isfile(path) else []  # noqa: PTH113
    return sorted(
        file
        for file in path.iterdir()
        if file.name.endswith(_MODEL_SUFFIXES) and not file.name.startswith(_OTHER_PREFIXES)
    )


def compute_files_fingerprint(paths: Iterable[Path], skipped_suffixes: Collection[str] = ()) -> str:
    """Return a SHA-256 digest of the content of the model files at `paths`."""
    files = [
        file
        for path in paths
        for file in list_model_files(path)
        if file.suffix not in skipped_suffixes
    ]
    versions = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
    with ThreadPoolExecutor() as executor:
        digests = executor.map(_hash_file, map(Path.resolve, files), versions)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@cache
def _hash_file(path: Path, _version: object) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
