"""`--model afrisenti-classifier`: answers likelihood requests from the tweet, not the prompt."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from lm_eval.api.model import LM
from more_itertools import chunked
from tqdm import tqdm

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.classifiers.checkpoint import Checkpoint, apply_log_softmax
from afrisenti_tasks.classifiers.system import ClassifierSystem, load_checkpoint
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.cache import ModelCache

# Tweets are scored and cached in chunks, which bounds memory and the work lost to an interruption.
_CHUNK_SIZE = 2048
_CACHE_REQUEST_TYPE = "classify"
_UNSUPPORTED_TASK_MESSAGE = (
    "afrisenti-classifier supports only this plugin's likelihood tasks, such as afrisenti_amh."
)

_ScoresByTweet = dict[str, list[float]]


class ClassifierLM(LM):
    """An lm-eval backend for trained classifiers and ensembles of them.

    Args:
        model_arguments: The values of `--model_args`. See `ClassifierSystem.from_arguments`.
    """

    def __init__(self, **model_arguments: Any) -> None:
        super().__init__()
        self._system = ClassifierSystem.from_arguments(model_arguments)

    caches_results = True  # per checkpoint, for ensembles to reuse

    def get_model_info(self) -> dict[str, str]:
        """Return the entries that lm-eval adds to the results file."""
        return {"classifier": self._system.name}

    def loglikelihood(
        self, requests: list[Any], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """Return each request's log-likelihood, and whether its label is the most probable one.

        A label's probability is divided equally among its spellings, which the task sums again.

        Args:
            requests: Requests of this plugin's zero-shot likelihood tasks.
            disable_tqdm: Whether to hide the progress bars.
        """
        tweets_by_track: dict[str, dict[str, None]] = defaultdict(dict)  # ordered sets
        for request in requests:
            _validate_request(request)
            # Not the document's language, which Subtask B does not disclose to a system.
            tweets_by_track[request.protocol.task.track][request.doc["tweet"]] = None
        for track in {r.protocol.task.track for r in requests if r.protocol.task.split == "dev"}:
            self._system.validate_dev_track(track)
        scores = self._score_tracks(tweets_by_track, disable_tqdm)
        results = []
        for request in requests:
            label_scores = scores[request.protocol.task.track][request.doc["tweet"]]
            score = label_scores[LABELS.index(request.label)]
            spelling_count = len(request.protocol.prompt.get_spellings(request.label))
            results.append((score - math.log(spelling_count), score == max(label_scores)))
        return results

    def loglikelihood_rolling(self, requests: list[Any]) -> NoReturn:
        """Raise `AfriSentiError` for `requests`: a classifier has no perplexity."""
        raise AfriSentiError(_UNSUPPORTED_TASK_MESSAGE)

    def generate_until(self, requests: list[Any]) -> NoReturn:
        """Raise `AfriSentiError` for `requests`: a classifier generates no text."""
        raise AfriSentiError(_UNSUPPORTED_TASK_MESSAGE)

    @property
    def tokenizer_name(self) -> NoReturn:
        """Raise `AfriSentiError`. lm-eval reads this property only to apply a chat template."""
        raise AfriSentiError("afrisenti-classifier reads no prompt. Omit --apply_chat_template.")

    def _score_tracks(
        self, tweets_by_track: dict[str, dict[str, None]], disable_tqdm: bool
    ) -> dict[str, _ScoresByTweet]:
        """Return the normalized mean of the members' log-probabilities, by track and tweet."""
        members = {track: self._system.resolve_members(track) for track in tweets_by_track}
        member_scores = {}
        # One checkpoint is in memory at a time.
        for name in dict.fromkeys(name for names in members.values() for name in names):
            tracks = {track: tweets_by_track[track] for track in members if name in members[track]}
            member_scores[name] = self._score_member(name, tracks, disable_tqdm)
        scores = {}
        for track, tweets in tweets_by_track.items():
            rows = [[member_scores[name][track][t] for t in tweets] for name in members[track]]
            ensemble_rows = apply_log_softmax(np.mean(rows, axis=0)).tolist()
            scores[track] = dict(zip(tweets, ensemble_rows, strict=True))
        return scores

    def _score_member(
        self, name: str, tweets_by_track: dict[str, dict[str, None]], disable_tqdm: bool
    ) -> dict[str, _ScoresByTweet]:
        """Return the log-probabilities of the checkpoint `name`, by track and tweet."""
        checkpoint = load_checkpoint(name, self._system.options)
        # Tracks without a dedicated model share their scores, so a common tweet is scored once.
        model_tracks = {
            track: track if track in checkpoint.dedicated_tracks else None
            for track in tweets_by_track
        }
        tweets_by_model: dict[str | None, dict[str, None]] = defaultdict(dict)
        for track, tweets in tweets_by_track.items():
            tweets_by_model[model_tracks[track]] |= tweets
        tweet_count = sum(map(len, tweets_by_model.values()))
        with tqdm(total=tweet_count, desc=name, unit="tweet", disable=disable_tqdm) as progress_bar:
            scores = {
                track: self._score_tweets(checkpoint, track, tweets, progress_bar)
                for track, tweets in tweets_by_model.items()
            }
        return {track: scores[model_track] for track, model_track in model_tracks.items()}

    def _score_tweets(
        self, checkpoint: Checkpoint, track: str | None, tweets: Iterable[str], progress_bar: Any
    ) -> _ScoresByTweet:
        run_cache = self.cache_hook if isinstance(self.cache_hook, ModelCache) else ModelCache()
        cache = replace(run_cache, model_id=checkpoint.identity)
        scores = {tweet: cache.get_result(_CACHE_REQUEST_TYPE, (track, tweet)) for tweet in tweets}
        uncached_tweets = [tweet for tweet, row in scores.items() if row is None]
        progress_bar.update(len(scores) - len(uncached_tweets))
        for chunk in chunked(sorted(uncached_tweets, key=len, reverse=True), _CHUNK_SIZE):
            rows = checkpoint.compute_log_probabilities(chunk, track, progress_bar.update)
            for tweet, row in zip(chunk, rows.tolist(), strict=True):
                scores[tweet] = row
                cache.add_partial(_CACHE_REQUEST_TYPE, (track, tweet), row)
        return scores


def _validate_request(request: Any) -> None:
    if not hasattr(request, "protocol"):
        raise AfriSentiError(_UNSUPPORTED_TASK_MESSAGE)
    if shot_count := len(request.protocol.shots):
        raise AfriSentiError(f"num_fewshot must be 0 for afrisenti-classifier, got {shot_count}.")
