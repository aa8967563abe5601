"""Storage and inference of the character n-gram baseline.

A checkpoint has a linear sentiment model for each language. With several languages it also has a
router, which is a linear model that identifies the language of a tweet. Since format 2, each of
several languages has a second set of weights for its track, where no routing is needed. A format 1
checkpoint routes every tweet. Since format 3, a model can remove markup from the text.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import map_reduce
from safetensors.numpy import load_file, save_file

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.text_forms import remove_markup
from afrisenti_tasks.classifiers.checkpoint import LinearHead, ProgressCallback, apply_log_softmax
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.recipe_file import read_recipe_file
from afrisenti_tasks.utils.identity import compute_files_fingerprint

FEATURES_FILE = "ngrams.json"
ROUTER_KEY = "language"  # the router's outputs are the other models' keys, in alphabetical order
_WEIGHTS_FILE = "ngrams.safetensors"
# These are stored with each model, so a change to the training defaults does not affect it.
_VECTORIZER_SETTINGS = ("analyzer", "ngram_range", "lowercase", "strip_accents", "sublinear_tf")


class LinearModel(NamedTuple):
    """A linear classifier over TF-IDF features.

    Attributes:
        vectorizer: A fitted `TfidfVectorizer`.
        head: The weights over the features of `vectorizer`.
    """

    vectorizer: Any
    head: LinearHead

    def compute_logits(self, tweets: Sequence[str]) -> Scores:
        """Return a row of logits for each of `tweets`."""
        return self.head.compute_logits(self.vectorizer.transform(tweets))


def create_vectorizer(preprocess: bool, **settings: Any) -> Any:
    """Return an unfitted `TfidfVectorizer`.

    Args:
        preprocess: Whether to remove markup, lower-case the text and pad it with spaces.
        settings: Further arguments of `TfidfVectorizer`.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    return TfidfVectorizer(preprocessor=_preprocess_tweet if preprocess else None, **settings)


def route_tweets(models: Mapping[str, LinearModel], tweets: Sequence[str]) -> dict[str, list[int]]:
    """Group the indices of `tweets` by the language that the router in `models` predicts."""
    languages = sorted(models.keys() - {ROUTER_KEY})
    if len(languages) == 1:
        return {languages[0]: list(range(len(tweets)))}
    predictions = models[ROUTER_KEY].compute_logits(tweets).argmax(axis=1)
    return map_reduce(range(len(tweets)), lambda index: str(languages[predictions[index]]))


def save_ngram_models(
    directory: Path, models: Mapping[str, LinearModel], track_models: Mapping[str, LinearModel]
) -> None:
    """Write a checkpoint.

    Args:
        directory: An existing directory.
        models: The models for routed tweets by language, and the router under `ROUTER_KEY`.
        track_models: The model for each language's track. It must share the vectorizer of that
            language's entry in `models`.
    """
    features, tensors = {}, {}
    for key, (vectorizer, (weight, bias)) in models.items():
        features[key] = {setting: getattr(vectorizer, setting) for setting in _VECTORIZER_SETTINGS}
        features[key]["remove_markup"] = vectorizer.preprocessor is not None
        features[key]["vocabulary"] = vectorizer.get_feature_names_out().tolist()
        arrays = {"idf": vectorizer.idf_, "weight": weight, "bias": bias}
        if key in track_models:
            arrays["track_weight"], arrays["track_bias"] = track_models[key].head
        for suffix, array in arrays.items():
            tensors[f"{key}.{suffix}"] = np.ascontiguousarray(array)
    (directory / FEATURES_FILE).write_text(json.dumps(features), encoding="utf-8")
    save_file(tensors, directory / _WEIGHTS_FILE)


class NgramClassifier:
    """A `Checkpoint` that runs the n-gram baseline.

    Args:
        directory: The output of `afrisenti train --method ngram`.

    Raises:
        AfriSentiError: The files are corrupt, or their format version is unsupported.
    """

    def __init__(self, directory: Path) -> None:
        read_recipe_file(directory)  # validates the format version
        self._models, self._track_models = {}, {}
        with translate_load_errors(directory):
            tensors = load_file(directory / _WEIGHTS_FILE)
            for key, features in json.loads((directory / FEATURES_FILE).read_bytes()).items():
                vectorizer = _restore_vectorizer(features, tensors[f"{key}.idf"])
                head = LinearHead(tensors[f"{key}.weight"], tensors[f"{key}.bias"])
                self._models[key] = LinearModel(vectorizer, head)
                if f"{key}.track_weight" in tensors:
                    head = LinearHead(tensors[f"{key}.track_weight"], tensors[f"{key}.track_bias"])
                    self._track_models[key] = LinearModel(vectorizer, head)
        self.dedicated_tracks = frozenset(self._track_models)
        self.identity = compute_files_fingerprint([directory])

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Scores:
        """See `Checkpoint.compute_log_probabilities`."""
        if track is None:
            logits = np.empty((len(tweets), len(LABELS)))
            for language, indices in route_tweets(self._models, tweets).items():
                language_tweets = [tweets[index] for index in indices]
                logits[indices] = self._models[language].compute_logits(language_tweets)
        else:
            logits = self._track_models[track].compute_logits(tweets).astype(np.float64)
        if on_progress:
            on_progress(len(tweets))
        return apply_log_softmax(logits)


def _preprocess_tweet(tweet: str) -> str:
    return f" {remove_markup(tweet).lower()} "  # the spaces mark the first and the last word


def _restore_vectorizer(features: Mapping[str, Any], idf: Scores) -> Any:
    settings = {setting: features[setting] for setting in (*_VECTORIZER_SETTINGS, "vocabulary")}
    settings["ngram_range"] = tuple(settings["ngram_range"])
    vectorizer = create_vectorizer(features.get("remove_markup", False), **settings)
    vectorizer.idf_ = idf
    return vectorizer
