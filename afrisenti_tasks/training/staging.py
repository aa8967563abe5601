"""Safe creation of a model directory.

A run trains in `<output>.unfinished` and renames the saved model to `output` on success.
Overwriting requires `force=True`, and never deletes a file that `afrisenti` did not write.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from afrisenti_tasks.classifiers.recipe_file import read_recipe_file, write_recipe_file
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import AdaptationConfig, TrainingConfig
from afrisenti_tasks.utils.output import stage_output
from afrisenti_tasks.utils.paths import expand_user_path

_MODEL_FILE_PATTERN = re.compile(
    r"(recipe|ngrams|probe|(adapter_|tokenizer_)?config|tokenizer|vocab|added_tokens"
    r"|special_tokens_map|model\.safetensors\.index)\.json"
    r"|(ngrams|probe|(adapter_)?model(-\d+-of-\d+)?)\.safetensors"
    r"|(vocab|merges)\.txt|(spiece|spm|sentencepiece\.bpe|tokenizer)\.model|chat_template\.jinja"
    r"|text_hashes\.npz|\.DS_Store"
)

_Config = TrainingConfig | AdaptationConfig


def is_main_process() -> bool:
    """Return whether this process writes the output. `accelerate launch` starts several."""
    return os.environ.get("RANK", "0") == "0"


def read_config(directory: Path, config_type: type[_Config]) -> _Config | None:
    """Return the settings of the finished or unfinished run in `directory`, if there is one."""
    recipe_file = read_recipe_file(directory)
    with suppress(msgspec.ValidationError):
        return msgspec.convert(recipe_file.recipe, config_type) if recipe_file else None
    return None


@contextmanager
def stage_model_directory(
    output: Path, config: _Config, force: bool
) -> Iterator[tuple[Path, Path]]:
    """Yield a directory that is renamed to `output` on success, and a directory for checkpoints.

    After a failure the second is kept if it has `*/checkpoint-*`, for a run with equal `config`.
    """
    staging_directory = _get_staging_directory(output)
    model_directory = staging_directory / "model"
    if not is_main_process():
        yield model_directory, staging_directory
        return
    with _lock_output(output):
        validate_output(output, config, force)  # again: earlier outputs may have taken hours
        if read_config(staging_directory, type(config)) != config:
            with stage_output(staging_directory) as directory:  # it never lacks its recipe
                directory.mkdir()
                write_recipe_file(directory, asdict(config))
        try:
            shutil.rmtree(model_directory, ignore_errors=True)
            with stage_output(output, model_directory):
                model_directory.mkdir()
                yield model_directory, staging_directory
                validate_output(output, config, force)
            shutil.rmtree(staging_directory)
        finally:
            if not any(staging_directory.glob("*/checkpoint-*")):
                shutil.rmtree(staging_directory, ignore_errors=True)


def validate_output(output: Path, config: _Config, force: bool) -> None:
    """Raise `AfriSentiError` if a run with `config` must not write the absolute path `output`."""
    if output.is_mount() or output == Path.cwd():
        raise AfriSentiError(
            f"--output must not be a mount point or the working directory, got {output}. "
            "Pass a new subdirectory."
        )
    staging_directory = _get_staging_directory(output)
    for path in (output, staging_directory):
        if _is_occupied(path) and not read_recipe_file(path):
            raise AfriSentiError(f"{path} exists, and `afrisenti` did not write it.")
    if _is_occupied(output):
        _validate_replacement(output, config, force)
    if not force and _is_occupied(staging_directory):
        stored_config = read_config(staging_directory, type(config))
        if stored_config != config:
            stored = {name: getattr(stored_config or config, name) for name in vars(config)}
            values = ", ".join(f"{k}={v}" for k, v in stored.items() if v != getattr(config, k))
            raise AfriSentiError(
                f"{staging_directory} contains an unfinished run with other settings "
                f"({values or 'unknown'}). Use its settings to resume it, or --force to discard it."
            )


def _validate_replacement(output: Path, config: _Config, force: bool) -> None:
    if isinstance(config, TrainingConfig) and read_config(output, AdaptationConfig):
        raise AfriSentiError(f"--output must not replace a language adapter, got {output}.")
    if not force:
        raise AfriSentiError(f"{output} contains a finished model. Pass --force to replace it.")
    for path in output.iterdir():
        if path.is_dir() or not _MODEL_FILE_PATTERN.fullmatch(path.name):
            raise AfriSentiError(f"Replacing {output} would delete {path}. Move it first.")
    if config.base_model and expand_user_path(config.base_model).resolve() == output:
        raise AfriSentiError(f"--model and --output must differ, got {output} for both.")


@contextmanager
def _lock_output(output: Path) -> Iterator[None]:
    output.parent.mkdir(parents=True, exist_ok=True)
    lock_path = Path(f"{_get_staging_directory(output)}.lock")
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise AfriSentiError(f"Another process is training {output}.") from None
    with lock:
        try:
            yield
        finally:
            # Windows cannot delete a held lock file. There, filelock deletes it on release.
            with suppress(PermissionError):
                lock_path.unlink(missing_ok=True)


def _is_occupied(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _get_staging_directory(output: Path) -> Path:
    return output.with_name(f"{output.name}.unfinished")
