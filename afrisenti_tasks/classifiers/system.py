"""The classifier backend's model arguments: which checkpoints score which track."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from more_itertools import flatten

from afrisenti_tasks.benchmark.languages import LANGUAGE_PLACEHOLDER, TRACKS
from afrisenti_tasks.benchmark.signature import compute_digest
from afrisenti_tasks.classifiers.checkpoint import Checkpoint
from afrisenti_tasks.classifiers.lexicon import LEXICON_NAME, LexiconClassifier
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.ngram import FEATURES_FILE, NgramClassifier
from afrisenti_tasks.classifiers.probe import PROBE_FILE, ProbeClassifier
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.paths import expand_user_path

_DEFAULT_KEY = "pretrained"
_IGNORED_KEYS = ("batch_size", "max_batch_size")  # lm-eval passes these; batches are token-based
_NAME_OPTIONS = ("peft", "language_adapter", "revision")  # part of the default name
_MISSING_LABELS_KEY = "allow_missing_labels"
# The checkpoints to which each option applies. Not every member of an ensemble has to use it.
_OPTION_SCOPES = {
    "labels": "a transformers classifier with one output per label and no conflicting output name",
    "peft": "a transformers model",
    "language_adapter": "a task adapter that was trained with --language-adapter",
    "revision": "a transformers model or an adapter on the Hub",
}


@dataclass(frozen=True)
class ClassifierSystem:
    """One evaluated system. `checkpoints` has the argument of each track, and of `pretrained`."""

    name: str
    checkpoints: dict[str, str]
    options: LoadingOptions
    allow_missing_labels: bool

    @classmethod
    def from_arguments(cls, model_arguments: Mapping[str, Any]) -> Self:
        """Parse and validate the keys and values of `--model_args`."""
        option_keys = [field.name for field in fields(LoadingOptions)]
        keys = ["name", _MISSING_LABELS_KEY, *option_keys]
        arguments = {key: value for key, value in model_arguments.items() if value is not None}
        for key in arguments.keys() - {_DEFAULT_KEY, *keys, *TRACKS, *_IGNORED_KEYS}:
            if not key.startswith("afrisenti_"):  # a task option
                known_keys = ", ".join([_DEFAULT_KEY, "a language code", *keys])
                raise AfriSentiError(f"Unknown model argument {key!r}: expected {known_keys}.")
        checkpoints = {
            key: str(arguments[key]) for key in (_DEFAULT_KEY, *TRACKS) if key in arguments
        }
        if not checkpoints:
            raise AfriSentiError("--model_args must name a checkpoint, as in pretrained=DIRECTORY.")
        name_keys = [key for key in (*checkpoints, *_NAME_OPTIONS) if key in arguments]
        default_name = ",".join(f"{key}={arguments[key]}" for key in name_keys)
        name = str(arguments.get("name", default_name.removeprefix(f"{_DEFAULT_KEY}=")))
        options = LoadingOptions(**{key: arguments[key] for key in option_keys if key in arguments})
        allow_missing_labels = arguments.get(_MISSING_LABELS_KEY, False)
        if not isinstance(allow_missing_labels, bool):
            raise AfriSentiError(
                f"{_MISSING_LABELS_KEY} must be True or False, got {allow_missing_labels!r}."
            )
        system = cls(name, checkpoints, options, allow_missing_labels)
        system._validate_options()
        return system

    def compute_fingerprint(self) -> str:
        """Return a digest of each track's checkpoints, so that jobs on different tracks share it.

        A checkpoint that cannot be opened counts as absent, and fails only if its track is scored.
        """
        fingerprints: dict[str, str] = {}
        for name in self._list_checkpoints():
            with suppress(AfriSentiError):
                fingerprints[name] = open_checkpoint(name, self.options).fingerprint
        members = self._list_members_by_track().items()
        return compute_digest(
            {
                track: sorted(fingerprints.get(name, "") for name in names)
                for track, names in members
            }
        )

    def _list_checkpoints(self) -> list[str]:
        return list(dict.fromkeys(flatten(self._list_members_by_track().values())))

    def resolve_members(self, track: str) -> list[str]:
        """Return the names of the checkpoints whose log-probabilities are averaged on `track`."""
        key = track if track in self.checkpoints else _DEFAULT_KEY
        if (argument := self.checkpoints.get(key)) is None:
            raise AfriSentiError(
                f"--model_args has no checkpoint for {track}. Add {track}=… or pretrained=…."
            )
        argument = argument.replace(LANGUAGE_PLACEHOLDER, track)
        parts = [argument] if Path(argument).is_dir() else argument.split("+")
        names = [str(expand_user_path(part)) if "~" in part else part.strip() for part in parts]
        for name in names:
            if name == LEXICON_NAME:
                if track not in LexiconClassifier.dedicated_tracks:
                    languages = " and ".join(sorted(LexiconClassifier.dedicated_tracks))
                    raise AfriSentiError(
                        f"{name} supports only {languages}, got {track}. Pass it in the argument "
                        f"of one language, as in orm=DIRECTORY+{name}."
                    )
            elif not name or not (Path(name).is_dir() or _is_possible_hub_name(name)):
                raise AfriSentiError(
                    f"{key} in --model_args must be a directory or a Hub name, got {name!r}."
                )
        return names

    def _list_members_by_track(self) -> dict[str, list[str]]:
        members = {}
        for track in TRACKS:
            with suppress(AfriSentiError):  # the track has no checkpoint
                members[track] = self.resolve_members(track)
        return members

    def _validate_options(self) -> None:
        options, defaults = vars(self.options), vars(LoadingOptions())
        unused_keys = {key for key in _OPTION_SCOPES if options[key] != defaults[key]}
        names, errors = self._list_checkpoints(), []
        for name in names if unused_keys else ():
            try:
                unused_keys -= open_checkpoint(name, self.options).used_options
            except AfriSentiError as error:  # `@lang` need not name a checkpoint for every track
                errors.append(error)
        if unused_keys and errors:
            raise errors[0]
        if unused_keys and names:
            key = min(unused_keys)
            raise AfriSentiError(
                f"{key}={options[key]} in --model_args applies to none of "
                f"{format_value_preview(names)}. It requires {_OPTION_SCOPES[key]}."
            )


def open_checkpoint(name: str, options: LoadingOptions) -> Checkpoint:
    """Return the classifier `name`. `options` applies only to an encoder, also that of a probe."""
    if name == LEXICON_NAME:
        return LexiconClassifier()
    if Path(name, PROBE_FILE).is_file():
        return ProbeClassifier(Path(name), options)
    if Path(name, FEATURES_FILE).is_file():
        return NgramClassifier(Path(name))
    from afrisenti_tasks.classifiers.encoder import EncoderClassifier  # imports torch

    return EncoderClassifier(name, options)


def _is_possible_hub_name(name: str) -> bool:
    is_in_local_directory = "/" in name and Path(name).parent.is_dir()
    return bool(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)) and not is_in_local_directory
