"""The typed results of `score_run` and `compare_runs`.

Attribute names are the keys of the commands' `--json` output. Scores are between 0 and 1. An
attribute with a default is omitted from the JSON while it has that default.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from afrisenti_tasks.results.run import MEAN, SUBTASK_LANGUAGES, Track, format_mean_name

if TYPE_CHECKING:
    import pandas as pd

_TrackRecord = TypeVar("_TrackRecord")
_MeanRecord = TypeVar("_MeanRecord", bound="MeanScores | MeanDifference")


class _Record(msgspec.Struct, frozen=True, omit_defaults=True):
    def to_dict(self) -> dict[str, Any]:
        """Return the record as the built-in types that `--json` prints."""
        record: dict[str, Any] = msgspec.to_builtins(self)
        return record


class ClassScores(_Record, frozen=True):
    """The precision, recall and F1 of one label, and its number of gold tweets (`support`)."""

    precision: float
    recall: float
    f1: float
    support: int


class AgreementScores(_Record, frozen=True, kw_only=True):
    """The scores on the tweets whose three individual labels are known.

    Attributes:
        case_n: The number of cases. A case is an annotator and a tweet on whose label the other
            two annotators agree, and their label is its reference.
        annotator_weighted_f1: The annotators' score on those cases.
        model_weighted_f1: The model's score on the same cases.
        unanimous_weighted_f1: The model's score on the `unanimous_n` tweets with equal labels.
        disputed_weighted_f1: The model's score on the `disputed_n` other tweets.
    """

    case_n: int
    annotator_weighted_f1: float
    model_weighted_f1: float
    unanimous_n: int
    unanimous_weighted_f1: float | None
    disputed_n: int
    disputed_weighted_f1: float | None


class BaseScores(_Record, frozen=True, kw_only=True):
    """The scores that a track and a mean over tracks both have.

    Attributes:
        n: The number of scored tweets.
        weighted_f1: The primary metric.
        weighted_f1_stderr: Its bootstrap standard error.
        weighted_f1_interval: Its 95% bootstrap interval.
        macro_f1: The unweighted mean F1 of the labels.
        acc: The accuracy.
        unparsed: The fraction of tweets without a prediction, if the task can have any.
        label_probability: The mean total probability of the labels, for a likelihood task.
        nll: The mean negative log-probability of the gold label among the labels.
        constant_weighted_f1: The weighted F1 of the majority-class baseline.
        unseen_weighted_f1: The weighted F1 without near-duplicates of train and dev tweets.
        truncated: The fraction of responses that reached the token limit, if it was logged.
        calibrated_weighted_f1: The weighted F1 after calibration, if it was requested.
    """

    n: int
    weighted_f1: float
    weighted_f1_stderr: float
    weighted_f1_interval: list[float]
    macro_f1: float
    acc: float
    unparsed: float | None
    label_probability: float | None
    nll: float | None
    constant_weighted_f1: float
    unseen_weighted_f1: float | None
    truncated: float | None = None
    calibrated_weighted_f1: float | None = None


class TrackScores(BaseScores, frozen=True, kw_only=True):
    """The scores of one track.

    Attributes:
        full_size: The number of tweets in the complete split, if it is known.
        split: `test`, `dev` or `custom`.
        signature: The signature of the protocol, if the run has a results file.
        unseen_n: The number of tweets behind `unseen_weighted_f1`.
        per_class: The scores of each label.
        confusion: The confusion matrix. Rows are gold labels and columns are predictions, in the
            order of `per_class`. A last column counts unparsed tweets.
        agreement: The comparison with the annotators, if it was requested and they are known.
    """

    full_size: int | None
    split: str
    signature: str | None
    unseen_n: int | None
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]
    agreement: AgreementScores | None = None


class MeanScores(BaseScores, frozen=True, kw_only=True):
    """The unweighted mean of the scores of the tracks in `languages`."""

    languages: list[str]


class Difference(_Record, frozen=True, kw_only=True):
    """The difference between systems A and B.

    Attributes:
        n: The number of compared tweets.
        weighted_f1_a: The score of A.
        weighted_f1_b: The score of B.
        difference: The score of A minus the score of B.
        difference_interval: The 95% interval of the difference.
        p_value: The two-sided p-value of the hypothesis that the scores are equal.
    """

    n: int
    weighted_f1_a: float
    weighted_f1_b: float
    difference: float
    difference_interval: list[float]
    p_value: float


class TrackDifference(Difference, frozen=True, kw_only=True):
    """The difference on one track. `p_value_corrected` has Holm's correction over the tracks."""

    p_value_corrected: float


class MeanDifference(Difference, frozen=True, kw_only=True):
    """The difference in the mean score of the tracks in `languages`."""

    languages: list[str]


class _ResultByTrack(_Record, Generic[_TrackRecord, _MeanRecord], frozen=True, kw_only=True):
    languages: dict[str, _TrackRecord]
    subtask_a: _MeanRecord | None = None
    subtask_c: _MeanRecord | None = None
    mean: _MeanRecord
    datasets: dict[str, _MeanRecord] = {}
    notes: list[str]

    @property
    def rows(self) -> dict[str, _TrackRecord | _MeanRecord]:
        """Each track, and then each mean that covers several tracks, by name."""
        means = {name: getattr(self, name) for name in SUBTASK_LANGUAGES} | (
            {format_mean_name(name, len(self.datasets)): m for name, m in self.datasets.items()}
            or {MEAN: self.mean}
        )
        return self.languages | {
            name: mean
            for name, mean in means.items()
            if mean is not None and len(mean.languages) > 1
        }

    def to_dataframe(self) -> "pd.DataFrame":
        """Return `rows` as a DataFrame that is indexed by `track`.

        An interval becomes two columns that end in `_low` and `_high`. Other nested values, such
        as the confusion matrix, are omitted.
        """
        import pandas as pd

        records = [_flatten_record(msgspec.to_builtins(row)) for row in self.rows.values()]
        return pd.DataFrame(records, index=pd.Index(list(self.rows), name="track"))


class RunScores(_ResultByTrack[TrackScores, MeanScores], frozen=True, kw_only=True):
    """The scores of one run.

    Attributes:
        languages: The scores of each track, by name.
        subtask_a: The mean over the 12 languages of Subtask A, if the run has them all.
        subtask_c: The mean over Oromo and Tigrinya, if the run has both.
        mean: The mean over the run's official languages or, if it has none, its first dataset.
        datasets: The mean of each dataset, if the run has several.
        notes: What a reader should know before citing the scores.
        model: The name of the model.
        source: The path of the run.
        token_usage: The request and token counts that an API backend recorded.
    """

    model: str
    source: str
    token_usage: dict[str, int] | None = None


class Comparison(_ResultByTrack[TrackDifference, MeanDifference], frozen=True, kw_only=True):
    """The result of a paired test of systems A and B, by track and mean as in `RunScores`.

    Attributes:
        a: The path of A or, if A is several runs, its model and setting.
        b: The same for B.
    """

    a: str
    b: str


def arrange_means(means: dict[str, _MeanRecord], tracks: Mapping[str, Track]) -> dict[str, Any]:
    """Return the attributes of a result for `means`, which has the keys of `list_mean_members`."""
    subtasks = {name: means[name] for name in SUBTASK_LANGUAGES if name in means}
    datasets = {
        tracks[mean.languages[0]].dataset: mean
        for name, mean in means.items()
        if name not in subtasks
    }
    first_mean, *other_means = datasets.values()
    return {**subtasks, MEAN: first_mean, "datasets": datasets if other_means else {}}


def _flatten_record(record: dict[str, Any]) -> dict[str, object]:
    columns: dict[str, object] = {}
    for key, value in record.items():
        if key.endswith("_interval"):
            prefix = key.removesuffix("_interval")
            columns[f"{prefix}_low"], columns[f"{prefix}_high"] = value
        elif key == "agreement":
            columns |= value
        elif not isinstance(value, list | dict):
            columns[key] = value
    return columns
