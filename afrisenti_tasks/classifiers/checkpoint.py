"""The interface that every kind of checkpoint implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.classifiers.text_hashes import TextHashes, read_text_hashes

# The log-probability of a label that a checkpoint never predicts. JSON cannot store -inf.
MIN_LOG_PROBABILITY = -100.0

ProgressCallback = Callable[[int], object]


class Checkpoint(ABC):
    """A classifier. Its encoder or vocabulary is loaded when it first scores a tweet.

    Attributes:
        fingerprint: A digest of the file contents and the options that determine the scores.
        dedicated_tracks: The tracks that have a separate model. For all other tracks, the scores
            depend only on the tweet.
        used_options: Which of `labels`, `peft`, `language_adapter` and `revision` can affect it.
    """

    repository: Repository
    labels: tuple[str, ...]
    fingerprint: str
    dedicated_tracks: frozenset[str] = frozenset()
    used_options: frozenset[str] = frozenset()

    @abstractmethod
    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> Scores:
        """Return log-probabilities with a row per tweet and a column for each of `labels`.

        `track` is one of `dedicated_tracks`, or `None` for any other track. `on_progress` receives
        the number of tweets in each finished batch.
        """

    def validate_track(self, track: str) -> None:  # noqa: B027
        """Raise `AfriSentiError` if the checkpoint lacks a part that it needs for `track`."""

    def read_text_hashes(self) -> TextHashes | None:
        """Return the record of the labelled texts that training used, if there is one."""
        return read_text_hashes(self.repository)


def apply_log_softmax(logits: Scores) -> Scores:
    """Normalize `logits` to log-probabilities along the last axis."""
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
