"""Fixtures.

Tests read a small generated dataset unless they request `official_data`. A test whose requirement
is missing is skipped, or fails if AFRISENTI_TEST_NO_SKIPS is set.
"""

import shutil
from functools import cache

import pytest
from generated_data import write_dataset
from hypothesis import settings
from requirements import (
    OFFICIAL_CHECKSUMS,
    SHARED_DIRECTORY,
    get_official_data_directory,
    select_dataset,
    skip_unavailable,
)
from torch.utils import collect_env

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def generated_data(tmp_path_factory):
    """Replace the official data in this process. A subprocess needs `official_data`."""
    directory = tmp_path_factory.mktemp("generated_data")
    with pytest.MonkeyPatch.context() as monkeypatch:
        select_dataset(monkeypatch, directory, write_dataset(directory, OFFICIAL_CHECKSUMS))
        monkeypatch.setenv("LM_HARNESS_CACHE_PATH", str(tmp_path_factory.mktemp("requests")))
        yield directory


@pytest.fixture(scope="session", autouse=True)
def cached_environment_info():
    """lm-eval describes the machine after each evaluation, which runs `pip list` for a second."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(collect_env, "get_env_info", cache(collect_env.get_env_info))
        yield


@pytest.fixture
def official_data(monkeypatch):
    directory = get_official_data_directory()
    select_dataset(monkeypatch, directory, OFFICIAL_CHECKSUMS)
    return directory


@pytest.fixture
def shared_directory(official_data):
    if not (SHARED_DIRECTORY / "submissions").is_dir():
        skip_unavailable("../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def chromium():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    return programs if all(programs) else skip_unavailable("chromium and chromedriver on PATH")
