"""The identity of a run: who answered, and how.

A task writes it to `configs.<task>.metadata.identity` in the results file. The cache, a sweep,
merging and a table's rows and columns each use one of the projections below.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from afrisenti_tasks.benchmark.signature import ShotSetting, compute_digest
from afrisenti_tasks.utils.credentials import remove_credentials

# These model arguments change how a model is run, but not which model it is.
_RUNTIME_ARGUMENTS = frozenset([
    "api_key_env", "batch_size", "batch_tokens", "cache_dir", "data_parallel_size", "device",
    "device_map", "dry_run", "gpu_memory_utilization", "max_batch_size", "max_retries",
    "num_concurrent", "parallelize", "seed", "tensor_parallel_size", "timeout",
])  # fmt: skip
# The signature fields whose values depend on a task's language or dataset.
_TRACK_FIELDS = ("data", "split", "prompt", "shots", "limit", "gen")


@dataclass(frozen=True)
class ModelIdentity:
    """Who answered.

    Attributes:
        backend: The name of the backend's class.
        arguments: The result of `select_model_arguments`, without the paths that `fingerprint`
            covers, so that a copy of a checkpoint is the same model.
        fingerprint: A digest of the weights or of what the server calls the model, or `None` if
            the backend reveals neither.
    """

    backend: str
    arguments: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None

    @property
    def key(self) -> str:
        """A digest that is equal for equal models. It is a part of every cache key."""
        return compute_digest([self.backend, sorted(self.arguments.items()), self.fingerprint])


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    """The model and the protocol behind the score of one task.

    Attributes:
        dataset: `AfriSenti` for the official data, the user's name for other data, or `custom`.
        language: An official track, the user's name for the language, or `custom`.
        labels: The label set, in the order of the logged log-likelihoods.
        protocol: The fields of the signature, which include hashes of the data and the prompt.
        prompt_name: The value of `afrisenti_prompt`, for display. It is `default` for a
            dataset's own prompt, and the task's name if its YAML changes AfriSenti's prompt.
        prompt_hash: A hash of the prompt before a language is filled in. For a path with `@lang`
            it covers the files of all languages.
        shots_from: The source of the shots if it is not the task's own training data: a track, or
            `file#<hash>`. A file is the own training data of a custom task.
        shots_hash: A hash of the shots as the model saw them, or `None` without shots.
        limit: The value of `--limit`, or `None`.
        generation_hash: For a `gen` task, a hash of the generation settings. Unlike the signature,
            it omits a default token limit, which depends on the length of the prompts.
    """

    model: ModelIdentity
    dataset: str
    language: str
    labels: tuple[str, ...]
    protocol: dict[str, str]
    prompt_name: str
    prompt_hash: str
    shots_from: str | None = None
    shots_hash: str | None = None
    limit: float | None = None
    generation_hash: str | None = None

    @property
    def is_official(self) -> bool:
        """Whether the documents are an official split of AfriSenti."""
        return not self.protocol["data"].startswith("file#")

    @property
    def shots(self) -> ShotSetting:
        """The number, source and seed of the shots."""
        return ShotSetting.parse(self.protocol.get("shots", ""))

    @property
    def column_key(self) -> Hashable:
        """What was asked. Only scores with equal keys can share a column or be compared."""
        data = self.protocol["data"], self.protocol["split"], frozenset(self.labels)
        return self.dataset, self.language, data

    @cached_property
    def setting_key(self) -> Hashable:
        """The model and the settings that all tasks of one command share, except for the seed."""
        fields = sorted(item for item in self.protocol.items() if item[0] not in _TRACK_FIELDS)
        return self.model.key, tuple(fields), self.shots.shot_count, self.generation_hash

    @property
    def row_key(self) -> Hashable:
        """All but the prompt and the seed. Only scores with equal keys can be averaged."""
        shots = self.shots.source, self.shots.split
        return self.setting_key, self.column_key, self.labels, self.protocol.get("limit"), shots

    def can_merge(self, other: Self, is_one_command: bool = False) -> bool:
        """Return whether one command could have scored both tasks, so that they are one run.

        A default prompt differs between datasets and label sets. If `is_one_command`, no file was
        edited in between, so each task's YAML may also have its own prompt and source of shots.
        """
        pair = self, other
        are_defaults = self.prompt_name == other.prompt_name == "default" and (
            is_one_command or (self.dataset, self.labels) != (other.dataset, other.labels)
        )
        are_complete = all(identity.protocol.get("limit") == "none" for identity in pair)
        have_one_shot_source = (
            self.shots_from == other.shots_from or self.shots.source == other.shots.source
        )
        return (
            self.setting_key == other.setting_key
            and (self.dataset, self.language) != (other.dataset, other.language)
            and (self.prompt_hash == other.prompt_hash or are_defaults)
            and (have_one_shot_source or is_one_command)
            and self.shots.seed == other.shots.seed
            and len({identity.protocol["split"] for identity in pair} - {"custom"}) <= 1
            and (self.limit == other.limit or are_complete)
        )


def select_model_arguments(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the `--model_args` that can change a response, as text and without credentials."""
    return {
        name: str(value)
        for name, value in sorted(remove_credentials(arguments).items())
        if name and name not in _RUNTIME_ARGUMENTS and not name.startswith("afrisenti_")
    }
