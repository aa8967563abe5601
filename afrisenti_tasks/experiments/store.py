"""The output directory of a sweep, which several jobs can share.

A run is evaluated in a hidden directory under a file lock, and renamed when it is complete. A run
directory therefore exists only for a finished run, and its name identifies the model and protocol.
"""

import json
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from afrisenti_tasks.benchmark.identity import ModelIdentity
from afrisenti_tasks.benchmark.signature import compute_digest
from afrisenti_tasks.compat.identity import NAME_ARGUMENTS
from afrisenti_tasks.experiments.grid import SweepRun
from afrisenti_tasks.utils.credentials import remove_credentials
from afrisenti_tasks.utils.files import read_text
from afrisenti_tasks.utils.output import stage_output, write_files

_STATE_DIRECTORY = ".sweep"
_IDENTITY_FILE = ".model"
_SWEEP_FILE = "sweep.json"
_DIGEST_LENGTH = 12
_MAX_NAME_LENGTH = 80


class RunStore:
    """The runs of one model, in `<output_directory>/<model>/<N>-shot/<prompt>-<seed>-<digest>`.

    If another model has the directory `model_name`, a digest is appended to it. `prompt_hashes`
    are those of all prompts of the sweep, which a report averages over.
    """

    def __init__(
        self,
        output_directory: Path,
        model_name: str,
        model: ModelIdentity,
        prompt_hashes: Collection[str],
    ) -> None:
        self._identity, self._prompt_hashes = model.key, set(prompt_hashes)
        self._preferred_directory = output_directory / model_name
        self._alternative_directory = (
            output_directory / f"{model_name}-{model.key[:_DIGEST_LENGTH]}"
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
        directory = self._claim_model_directory() / self._get_relative_path(run)
        staging_directory = self._state_directory / f"{self._compute_digest(run)}.unfinished"
        shutil.rmtree(staging_directory, ignore_errors=True)  # the files of a killed job
        with stage_output(directory, staging_directory):
            staging_directory.mkdir()
            yield staging_directory
            self.record_prompts(staging_directory)

    def record_prompts(self, run_directory: Path) -> None:
        """List the sweep's prompts in `run_directory`, unless it lists all of them already."""
        path = run_directory / _SWEEP_FILE
        try:
            listed_hashes = set(json.loads(path.read_bytes())["prompt_hashes"])
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            listed_hashes = set()
        if not listed_hashes >= self._prompt_hashes:
            content = {"format": 2, "prompt_hashes": sorted(self._prompt_hashes)}
            write_files({path: json.dumps(content) + "\n"}, force=True)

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
        return compute_digest([self._identity, run.protocol_digest])[:_DIGEST_LENGTH]

    def _get_relative_path(self, run: SweepRun) -> Path:
        prompt_name = _format_directory_name(Path(run.prompt).stem)
        seed = "" if run.seed is None else f"-seed{run.seed}"
        return Path(f"{run.shot_count}-shot", f"{prompt_name}{seed}-{self._compute_digest(run)}")


def get_model_name(backend_name: str, model_arguments: Mapping[str, Any]) -> str:
    """Return a directory name for a model."""
    arguments = remove_credentials(model_arguments)
    names = filter(None, map(arguments.get, ("name", "peft", "delta", *NAME_ARGUMENTS)))
    return _format_directory_name(str(next(names, backend_name)))


def _format_directory_name(name: str) -> str:
    """Return the last component of the path or repository `name`, as a portable directory name."""
    return re.sub(r"[^\w.-]+", "_", Path(name).name)[:_MAX_NAME_LENGTH].strip("._") or "unnamed"
