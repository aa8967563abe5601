"""The name and the identity of a sweep's model, where possible without loading it."""

import json
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from afrisenti_tasks.benchmark.options import OPTION_PREFIX
from afrisenti_tasks.classifiers.probe import PROBE_FILE, read_probe_file
from afrisenti_tasks.classifiers.system import ClassifierSystem
from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.compat.identity import (
    NAME_ARGUMENTS,
    PATH_ARGUMENTS,
    compute_model_identity,
)
from afrisenti_tasks.utils.credentials import remove_credentials
from afrisenti_tasks.utils.identity import RUNTIME_ARGUMENTS, compute_files_fingerprint
from afrisenti_tasks.utils.paths import expand_user_path

logger = logging.getLogger("lm_eval.afrisenti")

_MAX_NAME_LENGTH = 80
# The arguments that can name a Hugging Face repository, and a small file that it has.
_HUB_FILES = {"pretrained": "config.json", "delta": "config.json", "peft": "adapter_config.json"}
_HUB_OPTIONS = ("revision", "token", "cache_dir")


def format_directory_name(name: str) -> str:
    """Return the last component of the path or repository `name`, as a portable directory name."""
    return re.sub(r"[^\w.-]+", "_", Path(name).name)[:_MAX_NAME_LENGTH].strip("._") or "unnamed"


def get_model_name(command: HarnessCommand) -> str:
    """Return a directory name for the model of `command`."""
    arguments = remove_credentials(command.config.model_args)
    names = filter(None, map(arguments.get, ("name", "peft", "delta", *NAME_ARGUMENTS)))
    return format_directory_name(str(next(names, command.config.model)))


def identify_model(command: HarnessCommand) -> str:
    """Return a digest that differs between the models of two commands.

    The model is loaded only if the arguments of `command` do not determine it. If the backend does
    not identify it either, the digest covers the arguments and the files that they name.
    """
    config = command.config
    arguments = {
        name: value
        for name, value in remove_credentials(config.model_args).items()
        if name not in RUNTIME_ARGUMENTS and not name.startswith(OPTION_PREFIX)
    }
    paths = _find_paths(arguments, PATH_ARGUMENTS)
    arguments = {name: value for name, value in arguments.items() if name not in paths}
    if config.model == "afrisenti-classifier":
        versions = _list_classifier_versions(ClassifierSystem.from_arguments(config.model_args))
    else:
        options = {key: config.model_args[key] for key in _HUB_OPTIONS if key in config.model_args}
        files = (
            _find_hub_file(str(arguments[name]), filename, **options)
            for name, filename in _HUB_FILES.items()
            if name in arguments
        )
        versions = [file.parent.name if file else None for file in files]
        if None in versions or not any(map(config.model_args.get, NAME_ARGUMENTS)):
            versions = [compute_model_identity(command.backend, config.model_args)]
        if None in versions:
            paths |= _find_paths(arguments, arguments)
            logger.warning(
                "--model %s does not identify its model, so the sweep relies on --model_args. "
                "Use another --output for another model with the same arguments.",
                config.model,
            )
    settings = (config.model, sorted(arguments.items()), list(paths), versions)
    return compute_files_fingerprint(paths.values(), *settings)


def _find_paths(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Path]:
    """Return the existing path that each argument in `names` has as its value, if any."""
    return {
        name: path
        for name in names
        if arguments.get(name) and os.path.exists(path := expand_user_path(str(arguments[name])))  # noqa: PTH110
    }


def _list_classifier_versions(system: ClassifierSystem) -> list[str | None]:
    """Cover every track, so that jobs on different languages get one identity and are merged."""
    adapter, revision = system.options.peft, str(system.options.revision)
    sources = [(name, "main" if adapter else revision) for name in system.list_checkpoints()]
    if adapter:
        sources.append((str(adapter), revision))
    return [version for source in sources for version in _list_checkpoint_versions(*source)]


def _list_checkpoint_versions(name: str, revision: str, with_base: bool = True) -> list[str | None]:
    """Return the fingerprint or Hub commit of `name` and of its base model, if it has one."""
    directory, adapter_filename = expand_user_path(name), _HUB_FILES["peft"]
    versions: list[str | None]
    if os.path.isdir(directory):  # noqa: PTH112
        versions = [compute_files_fingerprint([directory])]
    elif file := (
        _find_hub_file(name, adapter_filename, revision=revision)
        or _find_hub_file(name, _HUB_FILES["pretrained"], revision=revision)
    ):
        directory, versions = file.parent, [file.parent.name]
    else:
        return []
    if with_base and (directory / PROBE_FILE).is_file():
        probe_file = read_probe_file(directory)
        versions += _list_checkpoint_versions(
            probe_file.model, probe_file.revision, with_base=False
        )
    elif with_base:
        with suppress(OSError, ValueError, LookupError, TypeError):  # not a valid adapter
            config = json.loads((directory / adapter_filename).read_bytes())
            base = str(config["base_model_name_or_path"]), config.get("revision") or "main"
            versions += _list_checkpoint_versions(*base, with_base=False)
    return versions


def _find_hub_file(repository: str, filename: str, **options: Any) -> Path | None:
    """Return the cached `filename`, offline as well. Its directory is named after the commit."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename, **options))
    except Exception:  # Loading the model either identifies it or reports the cause.
        return None
