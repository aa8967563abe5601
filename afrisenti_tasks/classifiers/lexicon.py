"""A classifier that counts the words of the organisers' lexicons, and needs no training."""

from collections.abc import Sequence

import numpy as np
import regex

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.files import REVISION
from afrisenti_tasks.benchmark.lexicons import LEXICON_FILES, load_lexicon
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.text_forms import remove_markup, strip_tweet
from afrisenti_tasks.classifiers.checkpoint import ProgressCallback, apply_log_softmax

LEXICON_NAME = "@lexicon"  # neither a Hub name nor a likely directory
_WORD_LOGIT = 0.5  # selected on the orm dev set, in an ensemble with a probe
_SEPARATOR_PATTERN = regex.compile(r"(?!['\u2019])\p{P}")  # an apostrophe is a letter in Oromo


class LexiconClassifier:
    """A `Checkpoint` that adds a constant to a label's logit for each word in that label's list."""

    dedicated_tracks = frozenset(LEXICON_FILES)
    identity = f"{LEXICON_NAME} {REVISION} {_WORD_LOGIT}"

    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Scores:
        """See `Checkpoint.compute_log_probabilities`. `track` must have a lexicon."""
        lexicon = load_lexicon(str(track))
        word_sets = [set(map(strip_tweet, lexicon.get(label, ()))) for label in LABELS]
        texts = (_SEPARATOR_PATTERN.sub(" ", remove_markup(tweet)) for tweet in tweets)
        tweet_words = (strip_tweet(text).split() for text in texts)
        counts = [
            [sum(word in word_set for word in words) for word_set in word_sets]
            for words in tweet_words
        ]
        if on_progress:
            on_progress(len(tweets))
        return apply_log_softmax(_WORD_LOGIT * np.reshape(counts, (-1, len(LABELS))))
