"""Evaluation of a grid of prompts, shot counts and seeds with one loaded model."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import Timeout

from afrisenti_tasks.benchmark.signature import parse_signature
from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.experiments.grid import PROMPT_OPTION, SweepRun, plan_runs
from afrisenti_tasks.experiments.identity import get_model_name, identify_model
from afrisenti_tasks.experiments.store import RunStore


def run_sweep(
    harness_arguments: Sequence[str],
    output_directory: Path,
    *,
    prompts: Sequence[str],
    shots: Sequence[int],
    seeds: Sequence[int],
    report_progress: Callable[[str], None],
) -> list[Path]:
    """Evaluate the runs of a grid that are not finished in `output_directory`.

    Args:
        harness_arguments: The lm_eval arguments that all runs share.
        output_directory: The directory of the runs. Several jobs can share it.
        prompts: Prompt names or paths.
        shots: Shot counts. 0 gives one run per prompt, whatever the seeds.
        seeds: Seeds.
        report_progress: Receives a line of text when a run starts, ends, or is skipped or
            superseded.

    Returns:
        The directory of each run, or an empty list in all but the main process of a launcher.

    Raises:
        AfriSentiError: An argument is invalid, or a run fails. Finished runs are kept.
    """
    command = HarnessCommand(harness_arguments)
    runs = plan_runs(command, prompts, shots, seeds)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        _ = command.backend  # Loading the model creates the process group.
        if int(os.environ.get("RANK", "0")) > 0:
            while (run := _broadcast_run(None)) is not None:
                _evaluate_run(command, run, None)
            return []
    prompts = list(dict.fromkeys(run.prompt for run in runs))
    store = RunStore(output_directory, get_model_name(command), identify_model(command), prompts)
    directories = _finish_runs(command, runs, store, report_progress)
    _broadcast_run(None)
    return directories


def _finish_runs(
    command: HarnessCommand,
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
                    _broadcast_run(run)
                    results = _evaluate_run(command, run, staging_directory)
                    _validate_output(run, results, staging_directory)
                directory = store.find_run(run)
                report_progress(f"{heading}: finished in {time.perf_counter() - start_time:.1f} s")
        assert directory is not None
        directories[index] = directory
    return [directories[index] for index in range(len(runs))]


def _broadcast_run(run: SweepRun | None) -> SweepRun | None:
    """Return the main process's `run` in every process, since all must evaluate the same one."""
    distributed = sys.modules.get("torch.distributed")
    values = [run]
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.broadcast_object_list(values, src=0)
    return values[0]


def _evaluate_run(command: HarnessCommand, run: SweepRun, output_directory: Path | None) -> Any:
    seed = None if run.seed is None else [run.seed] * len(command.config.seed)
    return command.evaluate(
        output_directory, {PROMPT_OPTION: run.prompt}, num_fewshot=run.shot_count, seed=seed
    )


def _validate_output(run: SweepRun, results: Any, directory: Path) -> None:
    """Check that `directory` has all of `results`, and that they follow the planned protocol."""
    for name, expected_fields in run.signature_fields.items():
        fields = parse_signature(results["configs"][name]["metadata"]["signature"])
        if not expected_fields.items() <= fields.items():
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
