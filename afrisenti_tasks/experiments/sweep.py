"""Evaluation of a grid of prompts, shot counts and seeds with one loaded model."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import Timeout

from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.compat.identity import identify_model, is_known_model
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.experiments.grid import PROMPT_OPTION, SweepRun, plan_runs
from afrisenti_tasks.experiments.store import RunStore, get_model_name

logger = logging.getLogger("lm_eval.afrisenti")


def run_sweep(
    harness_arguments: Sequence[str],
    output_directory: Path,
    *,
    prompts: Sequence[str],
    shots: Sequence[int],
    seeds: Sequence[int],
    report_progress: Callable[[str], None],
) -> list[Path]:
    """Evaluate the unfinished runs, and return each run's directory in the main process only."""
    command = HarnessCommand(harness_arguments)
    runs = plan_runs(command, prompts, shots, seeds)
    backend, config = command.backend, command.config  # Loading creates the process group.
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and int(os.environ.get("RANK", "0")) > 0:
        while (index := _broadcast_index(None)) is not None:
            _evaluate_run(runs[index], None)
        return []
    if not is_known_model(model := identify_model(backend, config.model_args)):
        logger.warning(
            "--model %s does not identify its model, so the sweep relies on --model_args. "
            "Use another --output for another model with the same arguments.",
            config.model,
        )
    prompt_hashes = {task.definition.prompt_hash for run in runs for task in run.tasks.values()}
    model_name = get_model_name(config.model, config.model_args)
    store = RunStore(output_directory, model_name, model, prompt_hashes)
    directories = _finish_runs(runs, store, report_progress)
    _broadcast_index(None)
    return directories


def _finish_runs(
    runs: list[SweepRun],
    store: RunStore,
    report_progress: Callable[[str], None],
) -> list[Path]:
    """Evaluate each unfinished run. A run that another job has locked is awaited at the end."""
    directories: dict[int, Path] = {}
    queue = deque((index, False) for index in range(len(runs)))
    while queue:
        index, is_deferred = queue.popleft()
        run = runs[index]
        heading = f"[{len(directories) + 1}/{len(runs)}] {run}"
        if is_deferred and not store.find_run(run):
            report_progress(f"{heading}: waiting for another job")
        try:
            lock = store.create_lock(run).acquire(blocking=is_deferred)
        except Timeout:
            queue.append((index, True))
            continue
        with lock:
            if directory := store.find_run(run):
                store.record_prompts(directory)
                report_progress(f"{heading}: already finished")
            else:
                report_progress(f"{heading}: running")
                start_time = time.perf_counter()
                with store.stage_run(run) as staging_directory:
                    _broadcast_index(index)
                    results = _evaluate_run(run, staging_directory)
                    _validate_output(run, results, staging_directory)
                directory = store.find_run(run)
                report_progress(f"{heading}: finished in {time.perf_counter() - start_time:.1f} s")
        assert directory is not None
        directories[index] = directory
    return [directories[index] for index in range(len(runs))]


def _broadcast_index(index: int | None) -> int | None:
    """Return the main process's `index` in every process, since all must evaluate the same run."""
    distributed = sys.modules.get("torch.distributed")
    values = [index]
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.broadcast_object_list(values, src=0)
    return values[0]


def _evaluate_run(run: SweepRun, output_directory: Path | None) -> Any:
    seed = None if run.seed is None else [run.seed] * len(run.command.config.seed)
    return run.command.evaluate(
        output_directory, {PROMPT_OPTION: run.prompt}, num_fewshot=run.shot_count, seed=seed
    )


def _validate_output(run: SweepRun, results: Any, directory: Path) -> None:
    """Check that `directory` has all of `results`, and that they follow the planned protocol."""
    for name, expected in run.identities.items():
        identity = results["configs"][name]["metadata"]["identity"]
        fields = {field: identity["protocol"][field] for field in expected["protocol"]}
        if identity | expected != identity | {"protocol": fields}:
            raise AfriSentiError(
                f"A prompt or data file of {name} changed during the sweep. Repeat the command."
            )
        # lm-eval writes the samples only after the results file, and only logs a failure.
        paths = directory.glob(f"samples_{name}_[0-9]*.jsonl")
        row_count = sum(path.read_bytes().count(b"\n") for path in paths)
        if row_count < (expected_count := results["n-samples"][name]["effective"]):
            raise AfriSentiError(
                f"lm_eval wrote {row_count} samples of {name} to {directory}, expected "
                f"{expected_count}. Check the free disk space, and repeat the command."
            )
