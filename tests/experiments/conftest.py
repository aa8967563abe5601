"""A stub backend that `--model recording-stub` selects."""

import math
import os
import zlib

import pytest
from lm_eval.api.registry import model_registry
from stubs import StubLM

from afrisenti_tasks import register


class RecordingLM(StubLM):
    """Scores by a hash of its `model` argument and the request, and logs its calls to a file."""

    log_path = None

    def __init__(self, model=None, **_):
        super().__init__(answer=lambda doc: doc["tweet"].split()[0])
        self.name = model
        self.record_event("load")

    def record_event(self, event):
        with self.log_path.open("a", encoding="utf-8") as log:
            print(event, os.getpid(), file=log)

    def loglikelihood(self, requests):
        self.record_event("evaluate")
        if self.name == "generation-only":
            raise NotImplementedError
        return super().loglikelihood(requests)

    def score_continuation(self, request):
        return math.log((1 + zlib.crc32(repr([self.name, *request.args]).encode())) / 2**36)

    @classmethod
    def count_events(cls, event):
        return cls.log_path.read_text(encoding="utf-8").split().count(event)


@pytest.fixture
def backend(tmp_path_factory, monkeypatch):
    """The class of the `recording-stub` backend, with an empty log."""
    register()
    if "recording-stub" not in model_registry:
        model_registry.register("recording-stub", target=RecordingLM)
    monkeypatch.setattr(RecordingLM, "log_path", tmp_path_factory.mktemp("backend") / "log")
    RecordingLM.log_path.touch()
    # Listing the installed packages takes seconds.
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", lambda: "environment")
    return RecordingLM
