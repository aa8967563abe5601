"""`--model afrisenti-classifier`: answers likelihood requests from the tweet, not the prompt."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from lm_eval.api.model import LM
from more_itertools import chunked, map_reduce
from tqdm import tqdm

from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.benchmark.languages import CUSTOM, TRACKS
from afrisenti_tasks.classifiers.checkpoint import (
    MIN_LOG_PROBABILITY,
    Checkpoint,
    apply_log_softmax,
)
from afrisenti_tasks.classifiers.labels import find_label_index
from afrisenti_tasks.classifiers.leakage import find_seen_ids, validate_not_refitted
from afrisenti_tasks.classifiers.system import ClassifierSystem, open_checkpoint
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.cache import ModelCache

# Tweets are scored and cached in chunks, which bounds memory and the work lost to an interruption.
_CHUNK_SIZE = 2048
_CACHE_REQUEST_TYPE = "classify"
_UNSUPPORTED_TASK_MESSAGE = (
    "afrisenti-classifier supports only this plugin's likelihood tasks, such as afrisenti_amh."
)

_ScoresByTweet = dict[str, list[float]]


@dataclass(frozen=True)
class _TaskInput:
    """What one task needs from the checkpoints that `members` names.

    Attributes:
        columns: For each member, the index of each task label among the member's labels.
    """

    track: str
    tweets: list[str]
    members: list[str]
    columns: dict[str, list[int | None]]
    seen_ids: list[str] | None


class ClassifierLM(LM):
    """An lm-eval backend for trained classifiers and ensembles of them."""

    caches_results = True  # by checkpoint and tweet, for ensembles to reuse
    fingerprinted_arguments = ("name", "pretrained", "peft", "language_adapter", *TRACKS)

    def __init__(self, **model_arguments: Any) -> None:
        super().__init__()
        self._system = ClassifierSystem.from_arguments(model_arguments)
        self._seen_ids: dict[str, list[str] | None] = {}

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that all checkpoints for custom data have."""
        names = self._system.resolve_members(CUSTOM)
        label_sets = [open_checkpoint(name, self._system.options).labels for name in names]
        labels = tuple(
            label
            for label in label_sets[0]
            if all(find_label_index(label, label_set) is not None for label_set in label_sets)
        )
        if len(labels) < 2:
            raise AfriSentiError(
                f"Expected at least two labels common to {'+'.join(names)}, got {list(labels)}."
            )
        return labels

    def get_fingerprint(self) -> str:
        """Return a digest of the content of every checkpoint that `--model_args` names."""
        return self._system.compute_fingerprint()

    def get_model_info(self) -> dict[str, object]:
        """Return the entries that lm-eval adds to the `config` of the results file."""
        has_seen_ids = self._seen_ids and None not in self._seen_ids.values()
        seen_ids = {"seen_ids": self._seen_ids} if has_seen_ids else {}
        return {"classifier": self._system.name, **seen_ids}

    def loglikelihood(
        self, requests: list[Any], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """Return each request's log-likelihood, and whether its label is the most probable one.

        An ensemble's mean log-probabilities are normalized over the task's labels. A label's
        probability is divided equally among its spellings, which the task sums again.
        """
        groups = map_reduce(map(_validate_request, requests), lambda request: request.task_name)
        inputs = {task_name: self._prepare_input(group) for task_name, group in groups.items()}
        self._seen_ids = {task_name: item.seen_ids for task_name, item in inputs.items()}
        names = dict.fromkeys(name for item in inputs.values() for name in item.members)
        # One checkpoint is in memory at a time.
        member_scores = {n: self._score_member(n, inputs.values(), disable_tqdm) for n in names}
        scores = {key: _average_members(item, member_scores) for key, item in inputs.items()}
        results = []
        for request in requests:
            label_scores = scores[request.task_name][request.doc["tweet"]]
            score = label_scores[request.protocol.task.labels.index(request.label)]
            spelling_count = len(request.protocol.prompt.get_spellings(request.label))
            results.append((score - math.log(spelling_count), score == max(label_scores)))
        return results

    def loglikelihood_rolling(self, requests: list[Any]) -> NoReturn:
        raise AfriSentiError(_UNSUPPORTED_TASK_MESSAGE)

    def generate_until(self, requests: list[Any]) -> NoReturn:
        raise AfriSentiError(_UNSUPPORTED_TASK_MESSAGE)

    @property
    def tokenizer_name(self) -> NoReturn:
        """lm-eval reads this property only to apply a chat template."""
        raise AfriSentiError("afrisenti-classifier reads no prompt. Omit --apply_chat_template.")

    def _prepare_input(self, requests: list[ClassificationRequest]) -> _TaskInput:
        """Check that the members can score the task of `requests`, before any of them is loaded."""
        task = requests[0].protocol.task
        documents = list({request.doc["id"]: request.doc for request in requests}.values())
        # By track and not by a document's language, which Subtask B does not disclose to a system.
        names = self._system.resolve_members(task.track)
        checkpoints = [open_checkpoint(name, self._system.options) for name in names]
        columns = {}
        for name, checkpoint in zip(names, checkpoints, strict=True):
            checkpoint.validate_track(task.track)
            validate_not_refitted(name, checkpoint, task)
            columns[name] = self._find_columns(name, checkpoint.labels, task.labels)
        tweets = list(dict.fromkeys(document["tweet"] for document in documents))
        return _TaskInput(task.track, tweets, names, columns, find_seen_ids(checkpoints, documents))

    def _find_columns(
        self, name: str, model_labels: Sequence[str], task_labels: Sequence[str]
    ) -> list[int | None]:
        columns = {label: find_label_index(label, model_labels) for label in task_labels}
        missing_labels = [label for label, column in columns.items() if column is None]
        can_allow = len(task_labels) - len(missing_labels) >= 2
        if missing_labels and not (can_allow and self._system.allow_missing_labels):
            raise AfriSentiError(
                f"{name} lacks the task's labels {format_value_preview(missing_labels)}: it has "
                f"{format_value_preview(model_labels)}. In --model_args, labels= renames the "
                "outputs of a transformers classifier"
                + (", and allow_missing_labels=True scores it as it is." if can_allow else ".")
            )
        return list(columns.values())

    def _score_member(
        self, name: str, inputs: Iterable[_TaskInput], disable_tqdm: bool
    ) -> dict[str, _ScoresByTweet]:
        """Return the log-probabilities of the checkpoint `name`, by track and tweet."""
        checkpoint = open_checkpoint(name, self._system.options)
        # Tracks without a dedicated model share their scores, so a common tweet is scored once.
        model_tracks = {}
        tweets_by_model: dict[str | None, dict[str, None]] = defaultdict(dict)  # ordered sets
        for item in inputs:
            if name in item.members:
                is_dedicated = item.track in checkpoint.dedicated_tracks
                model_tracks[item.track] = item.track if is_dedicated else None
                tweets_by_model[model_tracks[item.track]] |= dict.fromkeys(item.tweets)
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
        cache = replace(run_cache, model_id=checkpoint.fingerprint)
        scores = {tweet: cache.get_result(_CACHE_REQUEST_TYPE, (track, tweet)) for tweet in tweets}
        uncached_tweets = [tweet for tweet, row in scores.items() if row is None]
        progress_bar.update(len(scores) - len(uncached_tweets))
        for chunk in chunked(sorted(uncached_tweets, key=len, reverse=True), _CHUNK_SIZE):
            rows = checkpoint.compute_log_probabilities(chunk, track, progress_bar.update)
            for tweet, row in zip(chunk, rows.tolist(), strict=True):
                scores[tweet] = row
                cache.add_partial(_CACHE_REQUEST_TYPE, (track, tweet), row)
        return scores


def _average_members(
    item: _TaskInput, member_scores: dict[str, dict[str, _ScoresByTweet]]
) -> _ScoresByTweet:
    rows = [
        [
            [MIN_LOG_PROBABILITY if index is None else row[index] for index in item.columns[name]]
            for row in map(member_scores[name][item.track].__getitem__, item.tweets)
        ]
        for name in item.members
    ]
    return dict(zip(item.tweets, apply_log_softmax(np.mean(rows, axis=0)).tolist(), strict=True))


def _validate_request(request: object) -> ClassificationRequest:
    if not isinstance(request, ClassificationRequest):
        raise AfriSentiError(_UNSUPPORTED_TASK_MESSAGE)
    if shot_count := len(request.protocol.shots):
        raise AfriSentiError(f"num_fewshot must be 0 for afrisenti-classifier, got {shot_count}.")
    return request
