"""One system's predictions, independent of the file format that stored them."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.languages import (
    CUSTOM,
    LANGUAGES,
    MULTILINGUAL,
    OFFICIAL_TRACKS,
    SUBTASK_A,
    SUBTASK_C,
    TRACKS,
)
from afrisenti_tasks.benchmark.signature import ShotSetting, parse_signature

MEAN = "mean"
SUBTASK_LANGUAGES = {"subtask_a": SUBTASK_A, "subtask_c": SUBTASK_C}
MEAN_NAMES = (*SUBTASK_LANGUAGES, MEAN)

_Value = TypeVar("_Value")


@dataclass(repr=False)
class Track:
    """The predictions for one language, for Subtask B's pooled tweets, or for one custom file.

    Attributes:
        documents: The scored tweets.
        predictions: The predicted label of each document, or `None` if it is unparsed.
        split: `test`, `dev` or `custom`.
        full_size: The number of tweets in the complete split, or `None` if it is unknown.
        has_ids: Whether the predictions were joined to the documents by ID.
        log_likelihoods: For a likelihood task, each document's values in the order of `LABELS`.
        responses: For a generation task, each document's generated text.
        truncated: Whether each response reached the token limit, if the task logged it.
        signature: The signature of the task, without credentials.
        version: The task version that decides how log-likelihoods become predictions.
        breaks_ties_by_id: Whether the document ID breaks a tie between log-likelihoods.
    """

    documents: list[Document]
    predictions: list[str | None]
    split: str
    full_size: int | None
    has_ids: bool = True
    log_likelihoods: list[list[float]] | None = None
    responses: list[str] | None = None
    truncated: list[bool] | None = None
    signature: str | None = None
    version: int | None = None
    breaks_ties_by_id: bool = False

    def __repr__(self) -> str:
        return f"<Track of {len(self.documents):,} {self.split} tweets>"

    @property
    def settings(self) -> dict[str, str]:
        """The fields of the signature."""
        return parse_signature(self.signature) if self.signature else {}

    @property
    def shots(self) -> ShotSetting:
        """The `shots` field of the signature."""
        return ShotSetting.parse(self.settings.get("shots", ""))

    @property
    def gold_labels(self) -> list[str]:
        """The gold label of each document."""
        return [document["label"] for document in self.documents]

    @property
    def is_custom(self) -> bool:
        """Whether the documents come from a user's file."""
        return self.split == CUSTOM

    @property
    def is_partial(self) -> bool:
        """Whether only a part of the split was scored."""
        return len(self.documents) < (self.full_size or 0)

    @cached_property
    def confusion_matrix(self) -> metrics.Counts:
        """The number of tweets for each gold label and prediction."""
        return metrics.build_confusion_matrix(zip(self.gold_labels, self.predictions, strict=True))

    def select_documents(self, indices: Sequence[int]) -> Self:
        """Return a copy that has only the documents at `indices`, in that order."""

        def select_values(values: list[_Value]) -> list[_Value]:
            return [values[index] for index in indices]

        return replace(
            self,
            documents=select_values(self.documents),
            predictions=select_values(self.predictions),
            log_likelihoods=self.log_likelihoods and select_values(self.log_likelihoods),
            responses=self.responses and select_values(self.responses),
            truncated=self.truncated and select_values(self.truncated),
        )


@dataclass
class Run:
    """The predictions of one model under one protocol.

    Attributes:
        model: The name of the model, or the path of a predictions file.
        source: The path that the run was read from. For merged runs, their common directory.
        tracks: The predictions by track name. A custom track has the name of its language.
        is_prompted: `False` for a classifier, which reads no prompt.
        model_hash: A hash of the model arguments that identify the model.
        weights_hash: A hash of the model's weights, if a sweep recorded one.
        model_arguments: The model arguments that may be displayed. None is a credential.
        prompt: The value of `afrisenti_prompt`: a built-in name or a path.
        prompt_name: The name of a prompt file, with as many directories as distinguish it from the
            prompt files of the runs that were loaded with this one.
        shots_from: The official track in `afrisenti_shots_from`, if any.
        limit: The value of `--limit`, if any.
        generation_hash: A hash of the generation settings that the user requested. Unlike the
            signature, it omits the default token limit, which depends on the prompts' length.
        sweep_prompts: The prompts that the run's sweep listed together.
        is_superseded: Whether a sweep repeated the run after its prompt file was edited.
        token_usage: The request and token counts that an API backend recorded.
    """

    model: str
    source: str
    tracks: dict[str, Track]
    is_prompted: bool = True
    model_hash: str = ""
    weights_hash: str | None = None
    model_arguments: dict[str, str] = field(default_factory=dict)
    prompt: str = "default"
    prompt_name: str | None = None
    shots_from: str | None = None
    limit: float | None = None
    generation_hash: str = ""
    sweep_prompts: frozenset[str] = frozenset()
    is_superseded: bool = False
    token_usage: dict[str, int] | None = None

    def __post_init__(self) -> None:
        self.tracks = {name: self.tracks[name] for name in sort_track_names(self.tracks)}

    @property
    def first_track(self) -> Track:
        """The first track, which has the settings that all tracks share."""
        return next(iter(self.tracks.values()))

    @property
    def is_generation(self) -> bool:
        """Whether the predictions come from `gen` tasks."""
        return self.first_track.responses is not None

    @property
    def is_partial(self) -> bool:
        """Whether any track is partial."""
        return any(track.is_partial for track in self.tracks.values())

    @property
    def document_count(self) -> int:
        """The number of scored tweets in all tracks."""
        return sum(len(track.documents) for track in self.tracks.values())


def sort_track_names(names: Iterable[str]) -> list[str]:
    """Return the distinct `names`: the official tracks in their usual order, then custom ones."""
    distinct_names = set(names)
    official_names = [name for name in OFFICIAL_TRACKS if name in distinct_names]
    return official_names + sorted(distinct_names.difference(official_names))


def format_custom_track_name(language: str) -> str:
    """Return the track name of a custom `language`. It never equals an official name."""
    return f"{language} (custom)" if language in (*OFFICIAL_TRACKS, *MEAN_NAMES) else language


def get_track_seed(name: str) -> int:
    """Return the resampling seed of the track `name`. A mean's interval needs distinct seeds."""
    return TRACKS.index(name) if name in TRACKS else zlib.crc32(name.encode())


def list_mean_members(track_names: Iterable[str]) -> dict[str, list[str]]:
    """Return the tracks that each applicable mean of `track_names` covers, by the mean's name.

    Subtask B repeats other tracks' tweets and custom tracks are not a part of the benchmark, so
    `mean` covers them only if there is no official language.
    """
    names = list(track_names)
    languages = [name for name in names if name in LANGUAGES]
    subtasks = {
        subtask: list(codes)
        for subtask, codes in SUBTASK_LANGUAGES.items()
        if set(codes) <= set(languages)
    }
    return subtasks | {MEAN: languages or ([MULTILINGUAL] if MULTILINGUAL in names else names)}
