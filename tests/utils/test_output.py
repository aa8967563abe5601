import os
import signal

import pytest

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.output import stage_output, write_files


def list_tree(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def create_directory(path, file_name):
    path.mkdir(parents=True)
    (path / file_name).write_text("content")


def test_staged_file_replaces_the_output_only_on_exit(tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("old")
    path.chmod(0o600)
    with stage_output(path) as staging_path:
        staging_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list_tree(tmp_path) == ["output.txt"]


@pytest.mark.parametrize("staging_name", [None, "model.unfinished"])
def test_staged_directory_replaces_a_directory(tmp_path, staging_name):
    create_directory(tmp_path / "model", "old")
    with stage_output(tmp_path / "model", staging_name and tmp_path / staging_name) as staging_path:
        create_directory(staging_path, "new")
    assert list_tree(tmp_path) == ["model", "model/new"]


def test_staged_file_does_not_replace_a_directory(tmp_path):
    create_directory(tmp_path / "model", "old")
    with pytest.raises(IsADirectoryError), stage_output(tmp_path / "model") as staging_path:
        staging_path.write_text("new")
    assert list_tree(tmp_path) == ["model", "model/old"]


@pytest.mark.parametrize("staging_name", [None, "model.unfinished"])
def test_sigterm_deletes_the_staged_output(tmp_path, staging_name):
    create_directory(tmp_path / "model", "old")
    staging = stage_output(tmp_path / "model", staging_name and tmp_path / staging_name)
    with pytest.raises(SystemExit, match="143"), staging as staging_path:
        create_directory(staging_path, "new")
        os.kill(os.getpid(), signal.SIGTERM)
    assert list_tree(tmp_path) == ["model", "model/old"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_write_files_writes_nothing_if_one_file_fails(tmp_path):
    with pytest.raises(UnicodeEncodeError):
        write_files({tmp_path / "a.txt": "valid", tmp_path / "b.txt": "\ud800"}, force=False)
    assert list_tree(tmp_path) == []


def test_write_files_overwrites_only_with_force(tmp_path):
    path = tmp_path / "a.txt"
    write_files({path: "old"}, force=False)
    with pytest.raises(AfriSentiError, match="--force"):
        write_files({path: "new"}, force=False)
    write_files({path: b"new"}, force=True)
    assert path.read_text() == "new"
