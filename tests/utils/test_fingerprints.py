import os
import shutil

import pytest

from afrisenti_tasks.utils.fingerprints import compute_files_fingerprint


@pytest.fixture
def checkpoint(tmp_path):
    directory = tmp_path / "checkpoint"
    directory.mkdir()
    (directory / "model.safetensors").write_bytes(b"weights")
    os.utime(directory / "model.safetensors", (0, 0))
    return directory


@pytest.mark.parametrize(
    "modify_directory",
    [
        lambda directory: (directory / "model.safetensors").write_bytes(b"WEIGHTS"),
        lambda directory: (directory / "model.safetensors").unlink(),
        lambda directory: (directory / "config.json").touch(),
    ],
    ids=["rewritten", "removed", "added"],
)
def test_fingerprint_changes_with_files(checkpoint, modify_directory):
    fingerprint = compute_files_fingerprint([checkpoint])
    modify_directory(checkpoint)
    assert compute_files_fingerprint([checkpoint]) != fingerprint


def test_fingerprint_ignores_outputs_and_location(checkpoint, tmp_path):
    fingerprint = compute_files_fingerprint([checkpoint])
    shutil.copytree(checkpoint, tmp_path / "copy", copy_function=shutil.copy)
    (checkpoint / "results_2027.json").touch()
    (checkpoint / "results").mkdir()
    (tmp_path / "link").symlink_to(checkpoint)
    for path in (
        checkpoint,
        tmp_path / "copy",
        tmp_path / "link",
        checkpoint / "model.safetensors",
    ):
        assert compute_files_fingerprint([path]) == fingerprint
