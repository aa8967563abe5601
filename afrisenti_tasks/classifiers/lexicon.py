"""A classifier that counts the words of the organisers' lexicons, and needs no training."""

from collections.abc import Sequence

import numpy as np
import regex

from afrisenti_tasks.benchmark.files import REVISION
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.lexicons import LEXICON_FILES, load_lexicon
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.text_forms import remove_markup, strip_tweet
from afrisenti_tasks.classifiers.checkpoint import Checkpoint, ProgressCallback, apply_log_softmax
from afrisenti_tasks.classifiers.text_hashes import TextHashes

LEXICON_NAME = "@lexicon"  # neither a Hub name nor a likely directory
_WORD_LOGIT = 0.5  # selected on the orm dev set, in an ensemble with a probe
_SEPARATOR_PATTERN = regex.compile(r"(?!['\u2019])\p{P}")  # an apostrophe is a letter in Oromo


class LexiconClassifier(Checkpoint):
    """Adds a constant to a label's logit for each word in that label's list."""

    labels = AFRISENTI_LABELS
    fingerprint = f"{LEXICON_NAME} {REVISION} {_WORD_LOGIT}"
    dedicated_tracks = frozenset(LEXICON_FILES)

    def __init__(self) -> None:
        self._word_sets: dict[str | None, list[set[str]]] = {}

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> Scores:
        if track not in self._word_sets:
            entry_sets = map(load_lexicon(str(track)).get, self.labels)
            self._word_sets[track] = [set(map(strip_tweet, words or ())) for words in entry_sets]
        texts = (_SEPARATOR_PATTERN.sub(" ", remove_markup(tweet)) for tweet in tweets)
        counts = [
            [sum(word in word_set for word in words) for word_set in self._word_sets[track]]
            for words in (strip_tweet(text).split() for text in texts)
        ]
        on_progress(len(tweets))
        return apply_log_softmax(_WORD_LOGIT * np.reshape(counts, (-1, len(self.labels))))

    def read_text_hashes(self) -> TextHashes:
        return TextHashes(seen=set(), refitted=set())
