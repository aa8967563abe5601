"""Storage and inference of a probe: linear heads on the embeddings of a frozen encoder.

A probe has a head for each training language, a router that identifies those languages, and a
transfer head that is trained on all of them. The encoder is referenced and not copied.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import load_file, save_file

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.languages import MULTILINGUAL, OFFICIAL_TRACKS
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.classifiers.checkpoint import LinearHead, ProgressCallback, apply_log_softmax
from afrisenti_tasks.classifiers.loading import LoadingOptions, translate_load_errors
from afrisenti_tasks.classifiers.recipe_file import read_recipe_file
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.identity import compute_files_fingerprint

PROBE_FILE = "probe.json"
ROUTER_KEY = "router"
TRANSFER_KEY = "transfer"
_WEIGHTS_FILE = "probe.safetensors"
_REFERENCE_KEY = "reference_embedding"
_REFERENCE_TOLERANCE = 0.05  # relative, and above the rounding error of bfloat16


class ProbeFile(msgspec.Struct):
    """The contents of `probe.json`.

    Attributes:
        model: The absolute directory or the Hub name of the encoder.
        revision: The Hub commit of the encoder.
        max_length: The number of tokens at which a tweet is truncated.
        languages: The keys of the language heads, in the order of the router's outputs.
    """

    model: str
    revision: str
    max_length: int
    languages: list[str]


def read_probe_file(directory: Path) -> ProbeFile:
    """Read `probe.json` in `directory`, or raise `AfriSentiError` if it is corrupt."""
    with translate_load_errors(directory):
        return msgspec.json.decode((directory / PROBE_FILE).read_bytes(), type=ProbeFile)


def save_probe(
    directory: Path,
    probe_file: ProbeFile,
    heads: Mapping[str, LinearHead],
    reference_embedding: ArrayLike,
) -> None:
    """Write a checkpoint.

    Args:
        directory: An existing directory.
        probe_file: The encoder and the languages.
        heads: The head of each language, of `ROUTER_KEY` and of `TRANSFER_KEY`.
        reference_embedding: The `TweetEmbedder` attribute by which a changed encoder is detected.
    """
    tensors = {
        f"{key}.{suffix}": np.ascontiguousarray(array)
        for key, head in heads.items()
        for suffix, array in head._asdict().items()
    }
    tensors[_REFERENCE_KEY] = np.asarray(reference_embedding)
    (directory / PROBE_FILE).write_bytes(msgspec.json.encode(probe_file))
    save_file(tensors, directory / _WEIGHTS_FILE)


class ProbeClassifier:
    """A `Checkpoint` that runs a probe.

    A training language uses its own head, any other official language uses the transfer head, and
    Subtask B is routed. A custom file without a head may or may not be in a training language, so
    it gets the mean of the routed and the transfer logits.

    Args:
        directory: The output of `afrisenti train --method probe`.
        options: How to load the encoder. The probe determines its revision.

    Raises:
        AfriSentiError: The files or the encoder are missing or corrupt, or the encoder changed.
    """

    def __init__(self, directory: Path, options: LoadingOptions) -> None:
        from afrisenti_tasks.classifiers.embeddings import TweetEmbedder  # imports torch

        read_recipe_file(directory)  # validates the format version
        settings = read_probe_file(directory)
        with translate_load_errors(directory):
            tensors = load_file(directory / _WEIGHTS_FILE)
            expected_embedding = tensors[_REFERENCE_KEY]
            self._heads = {
                key: LinearHead(tensors[f"{key}.weight"], tensors[f"{key}.bias"])
                for key in (*settings.languages, TRANSFER_KEY, ROUTER_KEY)
            }
        self._languages = settings.languages
        if Path(settings.model).is_absolute() and not Path(settings.model).is_dir():
            raise AfriSentiError(
                f"{directory} requires the encoder {settings.model}, which does not exist. Restore "
                f"it, or set `model` in {PROBE_FILE} to its new path."
            )
        options = replace(options, revision=settings.revision)
        self._embedder = TweetEmbedder(settings.model, settings.max_length, options)
        if not _is_same_embedding(self._embedder.reference_embedding, expected_embedding):
            raise AfriSentiError(
                f"The encoder {settings.model} differs from the one that {directory} was trained "
                "on. Restore it, or train the probe again."
            )
        # Subtask B repeats the tweets of Subtask A, so the outputs of all heads are kept.
        self._outputs: dict[str, Scores] = {}
        self.dedicated_tracks = frozenset([*OFFICIAL_TRACKS, *settings.languages])
        self.identity = compute_files_fingerprint([directory], self._embedder.identity)

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Scores:
        """See `Checkpoint.compute_log_probabilities`."""
        new_tweets = [tweet for tweet in tweets if tweet not in self._outputs]
        if on_progress:
            on_progress(len(tweets) - len(new_tweets))
        if new_tweets:
            outputs = self._apply_heads(new_tweets, on_progress)
            self._outputs |= zip(new_tweets, outputs, strict=True)
        keys = [*self._languages, TRANSFER_KEY, MULTILINGUAL, None]
        index = keys.index(track if track in keys else TRANSFER_KEY)
        logits = np.reshape([self._outputs[tweet][index] for tweet in tweets], (-1, len(LABELS)))
        return apply_log_softmax(logits)

    def _apply_heads(self, tweets: list[str], on_progress: ProgressCallback | None) -> Scores:
        """Return for each tweet the logits of each language, then transfer, routed and mean."""
        embeddings = self._embedder.embed_tweets(tweets, on_progress).astype(np.float64)
        logits = {key: head.compute_logits(embeddings) for key, head in self._heads.items()}
        language_logits = [logits[language] for language in self._languages]
        routes = logits[ROUTER_KEY].argmax(axis=1)
        routed_logits = np.stack(language_logits)[routes, np.arange(len(tweets))]
        mean_logits = (routed_logits + logits[TRANSFER_KEY]) / 2
        return np.stack(
            [*language_logits, logits[TRANSFER_KEY], routed_logits, mean_logits], axis=1
        )


def _is_same_embedding(actual: Any, expected: Any) -> bool:
    max_distance = _REFERENCE_TOLERANCE * np.linalg.norm(expected)
    return bool(actual.shape == expected.shape and np.linalg.norm(actual - expected) < max_distance)
