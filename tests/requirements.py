"""Data and programs that a contributor may not have."""

import os
from pathlib import Path

import pytest

from afrisenti_tasks.benchmark.files import load_checksums

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
OFFICIAL_DATA_DIRECTORY = Path(
    os.environ.get("AFRISENTI_DATA_DIR") or SHARED_DIRECTORY / "afrisenti"
).resolve()
OFFICIAL_CHECKSUMS = dict(load_checksums())


def skip_unavailable(requirement):
    report = pytest.fail if os.environ.get("AFRISENTI_TEST_NO_SKIPS") else pytest.skip
    report(f"needs {requirement}")


def get_official_data_directory():
    if not OFFICIAL_DATA_DIRECTORY.is_dir():
        skip_unavailable("the official data in AFRISENTI_DATA_DIR")
    return OFFICIAL_DATA_DIRECTORY


def select_dataset(monkeypatch, directory, checksums):
    monkeypatch.setenv("AFRISENTI_DATA_DIR", str(directory))
    for name, checksum in checksums.items():
        monkeypatch.setitem(load_checksums(), name, checksum)
