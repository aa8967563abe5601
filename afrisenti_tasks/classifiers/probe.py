"""Storage and inference of a probe: linear heads on the embeddings of a frozen encoder.

A probe has a head for each training language, a router that identifies those languages, and a
transfer head that is trained on all of them. With `--dev-languages` it has only the transfer head.
The encoder is referenced and not copied.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from afrisenti_tasks.benchmark.languages import MULTILINGUAL, OFFICIAL_TRACKS
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.signature import compute_digest
from afrisenti_tasks.classifiers.checkpoint import Checkpoint, ProgressCallback, apply_log_softmax
from afrisenti_tasks.classifiers.embedding_settings import EmbeddingSettings
from afrisenti_tasks.classifiers.heads import HeadsFile, read_heads_file, write_heads_file
from afrisenti_tasks.classifiers.loading import LoadingOptions, translate_load_errors
from afrisenti_tasks.classifiers.recipe_file import read_recipe_file
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.errors import AfriSentiError

PROBE_FILE = "probe.json"
ROUTER_KEY = "router"
TRANSFER_KEY = "transfer"
REFERENCE_KEY = "reference_embedding"  # the array by which a changed encoder is detected
_WEIGHTS_FILE = "probe.safetensors"
_REFERENCE_TOLERANCE = 0.05  # relative, and above the rounding error of bfloat16


class ProbeFile(EmbeddingSettings, kw_only=True):
    """The contents of `probe.json`. `languages` is in the order of the router's outputs."""

    model: str
    revision: str
    languages: list[str]


def save_probe(directory: Path, probe_file: ProbeFile, heads_file: HeadsFile) -> None:
    (directory / PROBE_FILE).write_bytes(msgspec.json.encode(probe_file))
    write_heads_file(directory / _WEIGHTS_FILE, heads_file)


class ProbeClassifier(Checkpoint):
    """The output of `afrisenti train --method probe`.

    A training language uses its own head, any other official language uses the transfer head, and
    Subtask B is routed. Custom data without a head may or may not be in a training language, so it
    gets the mean of the routed and the transfer logits.
    """

    def __init__(self, directory: Path, options: LoadingOptions) -> None:
        read_recipe_file(directory)  # validates the format version
        with translate_load_errors(directory):
            content = (directory / PROBE_FILE).read_bytes()
            self._settings = msgspec.json.decode(content, type=ProbeFile)
        self._options = options
        self._encoder = Repository(self._settings.model, self._settings.revision)
        if Path(self._encoder.name).is_absolute() and not self._encoder.is_local:
            raise AfriSentiError(
                f"{directory} requires the encoder {self._encoder.name}, which does not exist. "
                f"Restore it, or set `model` in {PROBE_FILE} to its new path."
            )
        self.repository = Repository(str(directory))
        with translate_load_errors(directory):
            labels, self._heads, arrays = read_heads_file(directory / _WEIGHTS_FILE)
            self._reference_embedding = arrays[REFERENCE_KEY]
            fingerprints = [r.compute_fingerprint() for r in (self.repository, self._encoder)]
        self.labels, self.fingerprint = tuple(labels), compute_digest([fingerprints, options.dtype])
        self.dedicated_tracks = frozenset([*OFFICIAL_TRACKS, *self._settings.languages])
        # Subtask B repeats the tweets of Subtask A, so the outputs of all heads are kept.
        self._outputs: dict[str, Scores] = {}

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> Scores:
        new_tweets = [tweet for tweet in tweets if tweet not in self._outputs]
        on_progress(len(tweets) - len(new_tweets))
        if new_tweets:
            outputs = self._apply_heads(new_tweets, on_progress)
            self._outputs |= zip(new_tweets, outputs, strict=True)
        keys = [*self._settings.languages, TRANSFER_KEY, MULTILINGUAL, None]
        index = keys.index(track if track in keys else TRANSFER_KEY)
        logits = [self._outputs[tweet][index] for tweet in tweets]
        return apply_log_softmax(np.reshape(logits, (-1, len(self.labels))))

    @cached_property
    def _embedder(self) -> Any:
        from afrisenti_tasks.classifiers.embeddings import TweetEmbedder  # imports torch

        embedder = TweetEmbedder(self._encoder, self._settings, self._options)
        if not _is_same_embedding(embedder.reference_embedding, self._reference_embedding):
            raise AfriSentiError(
                f"The encoder {self._encoder.name} differs from the one that "
                f"{self.repository.name} was trained on. Restore it, or train the probe again."
            )
        return embedder

    def _apply_heads(self, tweets: list[str], on_progress: ProgressCallback) -> Scores:
        """Return for each tweet the logits of each language, then transfer, routed and mean."""
        embeddings = self._embedder.embed_tweets(tweets, on_progress).astype(np.float64)
        logits = {key: head.compute_logits(embeddings) for key, head in self._heads.items()}
        language_logits = [logits[language] for language in self._settings.languages]
        routed_logits = logits[TRANSFER_KEY]
        if language_logits:
            routes = logits[ROUTER_KEY].argmax(axis=1)
            routed_logits = np.stack(language_logits)[routes, np.arange(len(tweets))]
        mean_logits = (routed_logits + logits[TRANSFER_KEY]) / 2
        return np.stack(
            [*language_logits, logits[TRANSFER_KEY], routed_logits, mean_logits], axis=1
        )


def _is_same_embedding(actual: Any, expected: Any) -> bool:
    max_distance = _REFERENCE_TOLERANCE * np.linalg.norm(expected)
    return bool(actual.shape == expected.shape and np.linalg.norm(actual - expected) < max_distance)
