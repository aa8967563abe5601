"""The classifier backend's model arguments: which checkpoints score which track."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from afrisenti_tasks.benchmark.languages import LANGUAGE_PLACEHOLDER, MULTILINGUAL, TRACKS
from afrisenti_tasks.classifiers.checkpoint import Checkpoint
from afrisenti_tasks.classifiers.lexicon import LEXICON_NAME, LexiconClassifier
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.ngram import FEATURES_FILE, NgramClassifier
from afrisenti_tasks.classifiers.probe import PROBE_FILE, ProbeClassifier
from afrisenti_tasks.classifiers.recipe_file import list_refitted_languages
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.paths import expand_user_path

_DEFAULT_KEY = "pretrained"
_IGNORED_KEYS = ("batch_size", "max_batch_size")  # lm-eval passes these; batches are token-based


@dataclass(frozen=True)
class ClassifierSystem:
    """The checkpoints of one evaluated system.

    Attributes:
        name: The system's name in results.
        checkpoints: The checkpoint argument of each track, with `pretrained` as the default key.
        options: How to load each checkpoint.
    """

    name: str
    checkpoints: dict[str, str]
    options: LoadingOptions

    @classmethod
    def from_arguments(cls, model_arguments: Mapping[str, Any]) -> Self:
        """Parse `model_arguments`, the keys and values of `--model_args`.

        Raises:
            AfriSentiError: A key is unknown, or no key names a checkpoint.
        """
        option_keys = [field.name for field in fields(LoadingOptions)]
        arguments = {key: value for key, value in model_arguments.items() if value is not None}
        for key in arguments.keys() - {_DEFAULT_KEY, "name", *option_keys, *TRACKS, *_IGNORED_KEYS}:
            if not key.startswith("afrisenti_"):  # a task option
                known_keys = ", ".join([_DEFAULT_KEY, "a language code", "name", *option_keys])
                raise AfriSentiError(f"Unknown model argument {key!r}: expected {known_keys}.")
        checkpoints = {
            key: str(arguments[key]) for key in (_DEFAULT_KEY, *TRACKS) if key in arguments
        }
        if not checkpoints:
            raise AfriSentiError("--model_args must name a checkpoint, as in pretrained=DIRECTORY.")
        name_keys = [key for key in (*checkpoints, "peft", "revision") if key in arguments]
        default_name = ",".join(f"{key}={arguments[key]}" for key in name_keys)
        name = str(arguments.get("name", default_name.removeprefix(f"{_DEFAULT_KEY}=")))
        options = LoadingOptions(**{key: arguments[key] for key in option_keys if key in arguments})
        return cls(name, checkpoints, options)

    def list_checkpoints(self) -> list[str]:
        """Return the distinct names of the checkpoints of all tracks that have any."""
        names = []
        for track in TRACKS:
            with suppress(AfriSentiError):
                names += self.resolve_members(track)
        return list(dict.fromkeys(names))

    def resolve_members(self, track: str) -> list[str]:
        """Return the names of the checkpoints whose log-probabilities are averaged on `track`.

        Raises:
            AfriSentiError: `track` has no checkpoint, or a name is neither a directory nor a
                possible Hub name. This check loads nothing, so it can precede all scoring.
        """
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

    def validate_dev_track(self, track: str) -> None:
        """Raise `AfriSentiError` if a member for `track` was trained on that track's dev split."""
        for name in self.resolve_members(track):
            languages = list_refitted_languages(Path(name))
            if track in languages or (languages and track == MULTILINGUAL):
                raise AfriSentiError(
                    f"afrisenti_split must be test for {name} on {track}, because --refit trained "
                    "it on dev. Train without --refit to score dev."
                )


def load_checkpoint(name: str, options: LoadingOptions) -> Checkpoint:
    """Load the classifier `name`. `options` applies only to an encoder, also that of a probe."""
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
