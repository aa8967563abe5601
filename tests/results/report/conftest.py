import pytest

from afrisenti_tasks.benchmark import metrics


@pytest.fixture(scope="module", autouse=True)
def fewer_resamples():
    """These tests score hundreds of tracks, and none depends on the precision of an interval."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(metrics, "RESAMPLE_COUNT", 499)
        yield
