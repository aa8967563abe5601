"""The output directory of a sweep, which several jobs can share.

A run is evaluated in a hidden directory under a file lock, and renamed when it is complete. A run
directory therefore exists only for a finished run, and its name identifies the model and protocol.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock

from afrisenti_tasks.experiments.grid import SweepRun
from afrisenti_tasks.experiments.identity import format_directory_name
from afrisenti_tasks.utils.files import read_text
from afrisenti_tasks.utils.identity import compute_files_fingerprint
from afrisenti_tasks.utils.output import write_files

_STATE_DIRECTORY = ".sweep"
_IDENTITY_FILE = ".model"
_SWEEP_FILE = "sweep.json"
_DIGEST_LENGTH = 12


class RunStore:
    """The runs of one model, in `<output_directory>/<model>/<N>-shot/<prompt>-<seed>-<digest>`.

    Args:
        output_directory: The value of `--output`.
        model_name: The preferred name of the model's directory. If another model has that name,
            a digest is appended.
        model_identity: The digest that identifies the model.
        prompts: The prompts that the sweep lists.
    """

    def __init__(
        self, output_directory: Path, model_name: str, model_identity: str, prompts: Sequence[str]
    ) -> None:
        self._identity, self._prompts = model_identity, list(prompts)
        self._preferred_directory = output_directory / model_name
        self._alternative_directory = (
            output_directory / f"{model_name}-{model_identity[:_DIGEST_LENGTH]}"
        )
        self._state_directory = output_directory / _STATE_DIRECTORY
        self._state_directory.mkdir(parents=True, exist_ok=True)

    def find_run(self, run: SweepRun) -> Path | None:
        """Return the directory of `run` if it is finished."""
        for model_directory in (self._preferred_directory, self._alternative_directory):
            directory = model_directory / self._get_relative_path(run)
            if any(directory.glob("results_*.json")):
                return directory
        return None

    def create_lock(self, run: SweepRun) -> BaseFileLock:
        """Return the lock of `run`. The operating system releases it if its process is killed."""
        return FileLock(self._state_directory / f"{self._compute_digest(run)}.lock")

    @contextmanager
    def stage_run(self, run: SweepRun) -> Iterator[Path]:
        """Yield an empty directory, and publish it as `run` on success. Requires the run's lock."""
        staging_directory = self._state_directory / f"{self._compute_digest(run)}.unfinished"
        shutil.rmtree(staging_directory, ignore_errors=True)  # the files of a killed job
        staging_directory.mkdir()
        try:
            yield staging_directory
            self._write_prompts(staging_directory, self._prompts)
            directory = self._claim_model_directory() / self._get_relative_path(run)
            directory.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(directory, ignore_errors=True)  # a run whose results file was deleted
            staging_directory.rename(directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def record_prompts(self, run_directory: Path) -> None:
        """List the sweep's prompts in `run_directory`, unless it lists all of them already."""
        try:
            listed_prompts = set(json.loads((run_directory / _SWEEP_FILE).read_bytes())["prompts"])
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            listed_prompts = set()
        if not listed_prompts.issuperset(self._prompts):
            self._write_prompts(run_directory, self._prompts)

    def _write_prompts(self, run_directory: Path, prompts: list[str]) -> None:
        content = json.dumps({"format": 1, "prompts": prompts, "model": self._identity}) + "\n"
        write_files({run_directory / _SWEEP_FILE: content}, force=True)

    def _claim_model_directory(self) -> Path:
        identity_path = self._preferred_directory / _IDENTITY_FILE
        with FileLock(self._state_directory / "models.lock"):
            if self._alternative_directory.exists():
                return self._alternative_directory
            if not any(self._preferred_directory.glob("*")):
                write_files({identity_path: self._identity}, force=True)
            is_claimed = identity_path.exists() and read_text(identity_path) == self._identity
            return self._preferred_directory if is_claimed else self._alternative_directory

    def _compute_digest(self, run: SweepRun) -> str:
        return compute_files_fingerprint([], self._identity, run.protocol_digest)[:_DIGEST_LENGTH]

    def _get_relative_path(self, run: SweepRun) -> Path:
        prompt_name = format_directory_name(Path(run.prompt).stem)
        seed = "" if run.seed is None else f"-seed{run.seed}"
        return Path(f"{run.shot_count}-shot", f"{prompt_name}{seed}-{self._compute_digest(run)}")
