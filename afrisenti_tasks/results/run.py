"""One system's predictions, independent of the file format that stored them."""

import math
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from more_itertools import map_reduce

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.files import REVISION
from afrisenti_tasks.benchmark.identity import ModelIdentity, RunIdentity
from afrisenti_tasks.benchmark.labels import AFRISENTI, AFRISENTI_LABELS
from afrisenti_tasks.benchmark.languages import (
    CUSTOM,
    MULTILINGUAL,
    OFFICIAL_TRACKS,
    SUBTASK_A,
    SUBTASK_C,
    TRACKS,
)
from afrisenti_tasks.benchmark.likelihoods import select_argmax_label
from afrisenti_tasks.errors import escape_control_characters

MEAN = "mean"
SUBTASK_LANGUAGES = {"subtask_a": SUBTASK_A, "subtask_c": SUBTASK_C}
MEAN_NAMES = (*SUBTASK_LANGUAGES, MEAN)
# An unknown model and protocol on official data. A reader replaces the fields that it knows.
UNKNOWN_IDENTITY = RunIdentity(
    model=ModelIdentity("unknown"),
    dataset=AFRISENTI,
    language=MULTILINGUAL,
    labels=AFRISENTI_LABELS,
    protocol={"data": REVISION[:7], "split": "test"},
    prompt_name="default",
    prompt_hash="default",
)

_Value = TypeVar("_Value")


@dataclass(repr=False, eq=False)
class Track:
    """The predictions for one language of one dataset, or for Subtask B's pooled tweets.

    Attributes:
        predictions: The predicted label of each document, or `None` if it is unparsed.
        split: `test`, `dev` or `custom`.
        full_size: The number of tweets in the complete split, or `None` if it is unknown.
        has_ids: Whether the predictions were joined to the documents by ID.
        signature: The task's signature, or `None` if the identity's protocol is unknown.
        log_likelihoods: For a likelihood task, a row per document and a column per label.
        truncated: Whether each response reached the token limit, if the task logged it.
        version: The task version that decides how log-likelihoods become predictions.
        sweep_prompts: The `prompt_hash` of each prompt that the run's sweep listed.
        seen_ids: The IDs of the documents that the model was trained on, if it recorded them.
    """

    documents: list[Document]
    predictions: list[str | None]
    split: str
    full_size: int | None
    has_ids: bool = True
    identity: RunIdentity = UNKNOWN_IDENTITY
    signature: str | None = None
    log_likelihoods: metrics.Scores | None = None
    responses: list[str] | None = None
    truncated: list[bool] | None = None
    version: int = 0
    sweep_prompts: frozenset[str] = frozenset()
    seen_ids: frozenset[str] | None = None

    def __repr__(self) -> str:
        return f"<Track of {len(self.documents):,} {self.split} tweets>"

    @property
    def labels(self) -> tuple[str, ...]:
        """The label set, in the order of the log-likelihoods and of the confusion matrix."""
        return self.identity.labels

    @property
    def dataset(self) -> str:
        """The name of the dataset. Only the official data is called `AfriSenti`."""
        name = self.identity.dataset
        return f"{name} ({CUSTOM})" if self.is_custom and name == AFRISENTI else name

    @property
    def name(self) -> str:
        """`hau` for official data, and else such as `NollySenti/hau`, `Wolof` or `hau (custom)`."""
        name = self.identity.language
        if self.is_custom:
            name = "/".join(part for part in (self.dataset, name) if part != CUSTOM) or CUSTOM
        is_reserved = self.is_custom and name in (*OFFICIAL_TRACKS, *MEAN_NAMES)
        return f"{name} ({CUSTOM})" if is_reserved else name

    @property
    def column_key(self) -> Hashable:
        """Equal for tracks of one dataset, language, data version, split and label set."""
        return self.identity.column_key

    @property
    def settings(self) -> dict[str, str]:
        """The fields of the signature, which are none if the protocol is unknown."""
        return self.identity.protocol if self.signature else {}

    @property
    def gold_labels(self) -> list[str]:
        return [document["label"] for document in self.documents]

    @property
    def is_custom(self) -> bool:
        """Whether the documents are not an official split of AfriSenti."""
        return not self.identity.is_official

    @property
    def is_partial(self) -> bool:
        return len(self.documents) < (self.full_size or 0)

    @cached_property
    def confusion_matrix(self) -> metrics.Counts:
        rows = zip(self.gold_labels, self.predictions, strict=True)
        return metrics.build_confusion_matrix(rows, self.labels)

    def compute_nlls(self) -> metrics.Scores | None:
        """Return the negative log-probability of each gold label among the labels.

        It is `None` without likelihoods, and if a gold label has none, as outside a top-k list.
        """
        values = self.log_likelihoods
        if values is None or self.settings.get("logprobs") == "greedy":
            return None
        gold = values[np.arange(len(values)), metrics.encode_labels(self.gold_labels, self.labels)]
        return np.logaddexp.reduce(values, axis=1) - gold if np.isfinite(gold).all() else None

    def predict_label(self, document_id: str, log_likelihoods: list[float]) -> str | None:
        if self.version >= 3 and max(log_likelihoods) == -math.inf:
            return None  # no label was in the top-k list
        is_afrobench = self.settings.get("prompt", "").startswith("afrobench_")
        tie_key = document_id if self.version >= 3 and not is_afrobench else None
        return select_argmax_label(log_likelihoods, tie_key, self.labels)

    def select_documents(self, indices: Sequence[int]) -> Self:
        """Return a copy that has only the documents at `indices`, in that order."""

        def select_values(values: list[_Value]) -> list[_Value]:
            return [values[index] for index in indices]

        values = self.log_likelihoods
        return replace(
            self,
            documents=select_values(self.documents),
            predictions=select_values(self.predictions),
            log_likelihoods=None if values is None else values[list(indices)],
            responses=self.responses and select_values(self.responses),
            truncated=self.truncated and select_values(self.truncated),
        )


@dataclass
class Run:
    """The predictions of one model under one protocol.

    Attributes:
        model: The name of the model, or the path of a predictions file.
        source: The path that the run was read from. For merged runs, their common directory.
        tracks: The predictions, by `Track.name`.
        is_prompted: `False` for a classifier, which reads no prompt.
        prompt_name: The name of the prompt. That of a file has as many directories as distinguish
            it from the prompt files of the runs that were loaded with this one.
        token_usage: The request and token counts that an API backend recorded.
    """

    model: str
    source: str
    tracks: dict[str, Track]
    is_prompted: bool = True
    prompt_name: str = "default"
    token_usage: dict[str, int] | None = None

    def __post_init__(self) -> None:
        self.model, self.source = map(escape_control_characters, (self.model, self.source))
        self.tracks = sort_tracks(self.tracks)

    @property
    def first_track(self) -> Track:
        """The first track, which has the settings that all tracks share."""
        return next(iter(self.tracks.values()))

    @property
    def is_generation(self) -> bool:
        return self.first_track.responses is not None

    @property
    def is_partial(self) -> bool:
        return any(track.is_partial for track in self.tracks.values())

    @property
    def document_count(self) -> int:
        return sum(len(track.documents) for track in self.tracks.values())


def sort_tracks(tracks: Mapping[str, Track]) -> dict[str, Track]:
    """Return `tracks` with the official ones in their usual order, then the others by dataset."""
    names = [name for name in OFFICIAL_TRACKS if name in tracks]
    names += sorted(tracks.keys() - set(names), key=lambda name: (tracks[name].dataset, name))
    return {name: tracks[name] for name in names}


def get_track_seed(name: str) -> int:
    """Return the resampling seed of the track `name`. A mean's interval needs distinct seeds."""
    return TRACKS.index(name) if name in TRACKS else zlib.crc32(name.encode())


def format_mean_name(dataset: str, dataset_count: int) -> str:
    """Return `mean` for AfriSenti or a single dataset, and else such as `mean (NollySenti)`."""
    return MEAN if dataset == AFRISENTI or dataset_count == 1 else f"{MEAN} ({dataset})"


def list_mean_members(tracks: Mapping[str, Track]) -> dict[str, list[str]]:
    """Return the tracks of each complete subtask and then of each dataset, by the mean's name.

    Subtask B repeats other tracks' tweets, so a mean covers it only if it is alone.
    """
    means = {
        name: list(codes) for name, codes in SUBTASK_LANGUAGES.items() if set(codes) <= set(tracks)
    }
    datasets = map_reduce(sort_tracks(tracks), lambda name: tracks[name].dataset)
    for dataset, names in datasets.items():
        languages = [name for name in names if name != MULTILINGUAL]
        means[format_mean_name(dataset, len(datasets))] = languages or names
    return means
