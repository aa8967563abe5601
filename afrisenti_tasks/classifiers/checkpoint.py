"""The interface that every kind of checkpoint implements, and the parts that they share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from afrisenti_tasks.benchmark.metrics import Scores

# The log-probability of a label that a checkpoint never predicts. JSON cannot store -inf.
MIN_LOG_PROBABILITY = -100.0

ProgressCallback = Callable[[int], object]


class Checkpoint(Protocol):
    """A loaded classifier.

    Attributes:
        identity: A digest of the files and settings that determine the scores.
        dedicated_tracks: The tracks that have a separate model. For all other tracks, the scores
            depend only on the tweet.
    """

    identity: str
    dedicated_tracks: frozenset[str]

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Scores:
        """Return log-probabilities with a row per tweet and a column for each of `LABELS`.

        Args:
            tweets: The texts to classify.
            track: One of `dedicated_tracks`, or `None` for any other track.
            on_progress: Called after each batch with the number of tweets in it.
        """


class LinearHead(NamedTuple):
    """A linear map from features to logits.

    Attributes:
        weight: A matrix with a row per feature and a column per output.
        bias: One value per output.
    """

    weight: Scores
    bias: Scores

    def compute_logits(self, features: Any) -> Scores:
        """Return a row of logits for each row of `features`, a dense or sparse matrix."""
        return np.asarray(features @ self.weight + self.bias)


def apply_log_softmax(logits: Scores) -> Scores:
    """Normalize `logits` to log-probabilities along the last axis."""
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
