"""Safe creation of a model directory.

A run trains in `<output>.unfinished` and renames the saved model to `output` on success.
Overwriting requires `force=True`, and never deletes a file that `afrisenti train` did not write.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from afrisenti_tasks.classifiers.recipe_file import (
    FORMAT_VERSION,
    RECIPE_FILE,
    TEMPORARY_RECIPE_FILE,
    read_recipe_file,
    write_recipe_file,
)
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import TrainingConfig
from afrisenti_tasks.utils.paths import expand_user_path

_MODEL_FILE_PATTERN = re.compile(
    r"(recipe|ngrams|probe|(adapter_|tokenizer_)?config|tokenizer|vocab|added_tokens"
    r"|special_tokens_map|model\.safetensors\.index)\.json"
    r"|(ngrams|probe|(adapter_)?model(-\d+-of-\d+)?)\.safetensors"
    r"|(vocab|merges)\.txt|(spiece|spm|sentencepiece\.bpe|tokenizer)\.model|chat_template\.jinja"
    r"|\.DS_Store"
)


@dataclass(frozen=True)
class StagingDirectory:
    """The directory of an unfinished run.

    Attributes:
        path: `<output>.unfinished`.
    """

    path: Path

    @property
    def model(self) -> Path:
        """The directory that is renamed to the output on success."""
        return self.path / "model"

    @property
    def task_checkpoints(self) -> Path:
        """The Trainer's directory for sentiment training, or that of a probe's embeddings."""
        return self.path / "task"

    @property
    def language_checkpoints(self) -> Path:
        """The Trainer's directory for masked-LM training."""
        return self.path / "language"

    @property
    def replaced_model(self) -> Path:
        """The previous output, from its replacement until its deletion."""
        return self.path / "replaced"

    def has_checkpoints(self) -> bool:
        """Return whether there is a checkpoint to resume from."""
        return any(self.path.glob("*/checkpoint-*"))


def is_main_process() -> bool:
    """Return whether this process writes the output. `accelerate launch` starts several."""
    return os.environ.get("RANK", "0") == "0"


def select_pending_outputs(
    configs: Mapping[Path, TrainingConfig], force: bool
) -> dict[Path, TrainingConfig]:
    """Return the outputs that remain to be trained, after validating all of them.

    Args:
        configs: The configuration of each output directory. Finished outputs are omitted from
            the result, unless all are finished.
        force: Whether a finished model may be replaced. A model in an earlier format then is.

    Raises:
        AfriSentiError: A remaining output cannot be written.
    """
    pending = {
        path: config
        for path, config in configs.items()
        if not _has_config(path, config) or (force and _has_earlier_format(path))
    }
    pending = pending or dict(configs)
    for output, config in pending.items():
        _validate_output(output, config, force)
    return pending


@contextmanager
def stage_output_directory(
    output: Path, config: TrainingConfig, force: bool
) -> Iterator[StagingDirectory]:
    """Yield a staging directory, and rename its `model` subdirectory to `output` on success.

    On failure the staging directory is kept if it has a checkpoint to resume from.

    Args:
        output: The absolute path of the model directory.
        config: The run's configuration. Only a run with the same configuration is resumed.
        force: Whether to replace a finished model, or an unfinished run with other settings.

    Raises:
        AfriSentiError: `output` cannot be written, or another process is training it.
    """
    staging = _get_staging_directory(output)
    if not is_main_process():
        yield staging
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    lock_path = Path(f"{staging.path}.lock")
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise AfriSentiError(f"Another process is training {output}.") from None
    with lock, ExitStack() as cleanup:
        cleanup.callback(lock_path.unlink, missing_ok=True)
        _validate_output(output, config, force)  # again: earlier outputs may have taken hours
        try:
            can_resume = _has_config(staging.path, config)
            shutil.rmtree(staging.model if can_resume else staging.path, ignore_errors=True)
            staging.path.mkdir(exist_ok=True)
            write_recipe_file(staging.path, asdict(config), {})
            staging.model.mkdir()
            yield staging
            _validate_output(output, config, force)
            if output.exists():
                shutil.rmtree(staging.replaced_model, ignore_errors=True)
                output.rename(staging.replaced_model)
            staging.model.rename(output)
            shutil.rmtree(staging.path)
        finally:
            if not staging.has_checkpoints():
                shutil.rmtree(staging.path, ignore_errors=True)


def _validate_output(output: Path, config: TrainingConfig, force: bool) -> None:
    if output.is_mount() or output == Path.cwd():
        raise AfriSentiError(
            f"--output must not be a mount point or the working directory, got {output}. "
            "Pass a new subdirectory."
        )
    if _is_occupied(output):
        _validate_replacement(output, config, force)
    staging = _get_staging_directory(output)
    if not _is_occupied(staging.path) or _has_config(staging.path, config):
        return
    has_recipe = read_recipe_file(staging.path) is not None
    if not (has_recipe or _was_killed_writing_recipe(staging)):
        raise AfriSentiError(f"{staging.path} exists, and `afrisenti train` did not write it.")
    if not force and (has_recipe or staging.has_checkpoints()):
        stored = _read_config(staging.path) or config
        names = [name for name, value in vars(config).items() if value != getattr(stored, name)]
        values = ", ".join(f"{name}={getattr(stored, name)}" for name in names)
        raise AfriSentiError(
            f"{staging.path} contains an unfinished run with other settings "
            f"({values or 'unknown'}). Use its settings to resume it, or --force to discard it."
        )


def _validate_replacement(output: Path, config: TrainingConfig, force: bool) -> None:
    if not (read_recipe_file(output) or _has_empty_recipe(output)):
        raise AfriSentiError(f"--output {output} exists, and `afrisenti train` did not write it.")
    if not force:
        raise AfriSentiError(f"{output} contains a finished model. Pass --force to replace it.")
    for path in output.iterdir():
        if path.is_dir() or not _MODEL_FILE_PATTERN.fullmatch(path.name):
            raise AfriSentiError(f"Replacing {output} would delete {path}. Move it first.")
    encoder_config = config.encoder or config.probe
    if encoder_config and expand_user_path(encoder_config.model).resolve() == output:
        raise AfriSentiError(f"--model and --output must differ, got {output} for both.")


def _was_killed_writing_recipe(staging: StagingDirectory) -> bool:
    """Return whether `staging` holds what a run leaves if it is killed before its recipe exists."""
    if not staging.path.is_dir():
        return False
    if not _has_empty_recipe(staging.path):
        files = (path for path in staging.path.rglob("*") if path != staging.model)
        return set(files) <= {staging.path / TEMPORARY_RECIPE_FILE}
    # Release 0.2.0 truncated the file before writing it, also when it resumed from checkpoints.
    return set(staging.path.iterdir()) <= {
        staging.path / RECIPE_FILE,
        staging.model,
        staging.task_checkpoints,
        staging.language_checkpoints,
        staging.replaced_model,
    }


def _has_empty_recipe(directory: Path) -> bool:
    path = directory / RECIPE_FILE
    return path.is_file() and path.stat().st_size == 0


def _has_earlier_format(directory: Path) -> bool:
    recipe_file = read_recipe_file(directory)
    return recipe_file is not None and recipe_file.format < FORMAT_VERSION


def _has_config(directory: Path, config: TrainingConfig) -> bool:
    return _read_config(directory) == config


def _read_config(directory: Path) -> TrainingConfig | None:
    recipe_file = read_recipe_file(directory)
    try:
        return msgspec.convert(recipe_file.recipe, TrainingConfig) if recipe_file else None
    except msgspec.ValidationError:
        return None


def _is_occupied(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _get_staging_directory(output: Path) -> StagingDirectory:
    return StagingDirectory(output.with_name(f"{output.name}.unfinished"))
