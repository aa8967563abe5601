"""The typed results of `score_run` and `compare_runs`.

Attribute names are the keys of the commands' `--json` output, which docs/results.md defines. An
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
    precision: float
    recall: float
    f1: float
    support: int


class AgreementScores(_Record, frozen=True, kw_only=True):
    """A case is an annotator and a tweet on whose label the other two annotators agree."""

    case_n: int
    annotator_weighted_f1: float
    model_weighted_f1: float
    unanimous_n: int
    unanimous_weighted_f1: float | None
    disputed_n: int
    disputed_weighted_f1: float | None


class BaseScores(_Record, frozen=True, kw_only=True):
    """The scores that a track and a mean over tracks both have."""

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
    n: int
    weighted_f1_a: float
    weighted_f1_b: float
    difference: float
    difference_interval: list[float]
    p_value: float


class TrackDifference(Difference, frozen=True, kw_only=True):
    p_value_corrected: float  # by Holm's method, over the tracks


class MeanDifference(Difference, frozen=True, kw_only=True):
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
        return self.languages | {n: m for n, m in means.items() if m and len(m.languages) > 1}

    def to_dataframe(self) -> "pd.DataFrame":
        """Return `rows`, with `_low` and `_high` for an interval and without nested values."""
        import pandas as pd

        records = [_flatten_record(msgspec.to_builtins(row)) for row in self.rows.values()]
        return pd.DataFrame(records, index=pd.Index(list(self.rows), name="track"))


class RunScores(_ResultByTrack[TrackScores, MeanScores], frozen=True, kw_only=True):
    model: str
    source: str
    token_usage: dict[str, int] | None = None


class Comparison(_ResultByTrack[TrackDifference, MeanDifference], frozen=True, kw_only=True):
    a: str  # the path of a single run, or the model and setting of several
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
