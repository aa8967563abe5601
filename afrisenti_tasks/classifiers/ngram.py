"""Storage and inference of the character n-gram baseline.

A checkpoint has a vectorizer and a head for each language. With several languages it also has a
router, which identifies the language of a tweet, and since format 2 a second head for each
language's track, where no routing is needed.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import map_reduce

from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.text_forms import remove_markup
from afrisenti_tasks.classifiers.checkpoint import Checkpoint, ProgressCallback, apply_log_softmax
from afrisenti_tasks.classifiers.heads import (
    HeadsFile,
    LinearHead,
    read_heads_file,
    write_heads_file,
)
from afrisenti_tasks.classifiers.loading import translate_load_errors
from afrisenti_tasks.classifiers.recipe_file import read_recipe_file
from afrisenti_tasks.classifiers.repository import Repository

FEATURES_FILE = "ngrams.json"
ROUTER_KEY = "language"  # the router's outputs are the languages, in alphabetical order
TRACK_SUFFIX = ".track"  # follows the language in the key of a track's head
_WEIGHTS_FILE = "ngrams.safetensors"
# These are stored with each model, so a change to the training defaults does not affect it.
_VECTORIZER_SETTINGS = ("analyzer", "ngram_range", "lowercase", "strip_accents", "sublinear_tf")


def create_vectorizer(preprocess: bool, **settings: Any) -> Any:
    """Return an unfitted `TfidfVectorizer`. Since format 3, `preprocess` is true."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    return TfidfVectorizer(preprocessor=_preprocess_tweet if preprocess else None, **settings)


def route_tweets(
    vectorizers: Mapping[str, Any], heads: Mapping[str, LinearHead], tweets: Sequence[str]
) -> dict[str, list[int]]:
    """Group the indices of `tweets` by predicted language. One language needs no router."""
    languages = sorted(vectorizers.keys() - {ROUTER_KEY})
    if len(languages) == 1:
        return {languages[0]: list(range(len(tweets)))}
    routes = heads[ROUTER_KEY].compute_logits(vectorizers[ROUTER_KEY].transform(tweets)).argmax(1)
    return map_reduce(range(len(tweets)), lambda index: str(languages[routes[index]]))


def save_ngram_model(
    directory: Path,
    labels: Sequence[str],
    vectorizers: Mapping[str, Any],
    heads: Mapping[str, LinearHead],
) -> None:
    features = {
        key: {setting: getattr(vectorizer, setting) for setting in _VECTORIZER_SETTINGS}
        | {"remove_markup": True, "vocabulary": vectorizer.get_feature_names_out().tolist()}
        for key, vectorizer in vectorizers.items()
    }
    (directory / FEATURES_FILE).write_text(json.dumps(features), encoding="utf-8")
    arrays = {f"{key}.idf": vectorizer.idf_ for key, vectorizer in vectorizers.items()}
    write_heads_file(directory / _WEIGHTS_FILE, HeadsFile(labels, heads, arrays))


class NgramClassifier(Checkpoint):
    """The output of `afrisenti train --method ngram`."""

    def __init__(self, directory: Path) -> None:
        read_recipe_file(directory)  # validates the format version
        with translate_load_errors(directory):
            labels, self._heads, self._arrays = read_heads_file(directory / _WEIGHTS_FILE)
        self.repository, self.labels = Repository(str(directory)), tuple(labels)
        self.fingerprint = self.repository.compute_fingerprint()
        self.dedicated_tracks = frozenset(
            key.removesuffix(TRACK_SUFFIX) for key in self._heads if key.endswith(TRACK_SUFFIX)
        )

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> Scores:
        if track is None:
            routes, suffix = route_tweets(self._vectorizers, self._heads, tweets), ""
        else:
            routes, suffix = {track: list(range(len(tweets)))}, TRACK_SUFFIX
        logits = np.empty((len(tweets), len(self.labels)))
        for language, indices in routes.items():
            features = self._vectorizers[language].transform([tweets[index] for index in indices])
            logits[indices] = self._heads[language + suffix].compute_logits(features)
        on_progress(len(tweets))
        return apply_log_softmax(logits)

    @cached_property
    def _vectorizers(self) -> dict[str, Any]:
        path = Path(self.repository.name, FEATURES_FILE)
        with translate_load_errors(path.parent):
            return {
                key: _restore_vectorizer(features, self._arrays[f"{key}.idf"])
                for key, features in json.loads(path.read_bytes()).items()
            }


def _preprocess_tweet(tweet: str) -> str:
    return f" {remove_markup(tweet).lower()} "  # the spaces mark the first and the last word


def _restore_vectorizer(features: Mapping[str, Any], idf: Scores) -> Any:
    settings = {setting: features[setting] for setting in (*_VECTORIZER_SETTINGS, "vocabulary")}
    settings["ngram_range"] = tuple(settings["ngram_range"])
    vectorizer = create_vectorizer(features.get("remove_markup", False), **settings)
    vectorizer.idf_ = idf
    return vectorizer
