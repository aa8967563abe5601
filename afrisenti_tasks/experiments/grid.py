"""The runs of a sweep, validated and identified before the model is loaded."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from more_itertools import duplicates_everseen

from afrisenti_tasks.benchmark.options import OPTION_PREFIX
from afrisenti_tasks.benchmark.prompts import PROMPTS
from afrisenti_tasks.benchmark.protocol import DEFAULT_SEED, EvaluationProtocol
from afrisenti_tasks.benchmark.signature import ShotSetting
from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.tasks.task import AfriSentiTask
from afrisenti_tasks.utils.credentials import remove_credentials

PROMPT_OPTION = f"{OPTION_PREFIX}prompt"
MAX_RUN_COUNT = 10_000
_MAX_SEED = 2**32 - 1  # NumPy's limit
# The lm_eval arguments, other than the model and the tasks, that can change a prediction.
_PROTOCOL_ARGUMENTS = (
    "apply_chat_template",
    "fewshot_as_multiturn",
    "gen_kwargs",
    "limit",
    "samples",
    "system_instruction",
)


@dataclass(frozen=True)
class SweepRun:
    """One point of the grid.

    Attributes:
        prompt: The name or path of the prompt.
        shot_count: The number of shots.
        seed: The value of lm-eval's `--seed`, or `None` at 0 shots.
        signature_fields: The signature fields that do not depend on the model, by task name.
        protocol_digest: A digest of everything but the model that can change a prediction.
    """

    prompt: str
    shot_count: int
    seed: int | None
    signature_fields: dict[str, dict[str, str]]
    protocol_digest: str

    def __str__(self) -> str:
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{self.prompt}, {self.shot_count}-shot{seed}"


def plan_runs(
    command: HarnessCommand, prompts: Sequence[str], shots: Sequence[int], seeds: Sequence[int]
) -> list[SweepRun]:
    """Validate a grid by loading its prompts, data and shots, and return its runs.

    Args:
        command: The lm_eval arguments that all runs share.
        prompts: Prompt names or paths.
        shots: Shot counts. 0 gives one run per prompt, whatever the seeds.
        seeds: Seeds.

    Raises:
        AfriSentiError: A value is invalid or repeated, or `command` sets what the grid sets.
    """
    _validate_command(command)
    prompts = [_normalize_prompt(prompt) for prompt in prompts]
    _validate_grid(prompts, shots, seeds)
    runs: list[SweepRun] = []
    for prompt in prompts:
        tasks = command.load_tasks({PROMPT_OPTION: prompt})
        _validate_tasks(tasks, prompt)
        if not runs:  # The number of available shots does not depend on the prompt.
            for task in tasks.values():
                task.zero_shot_protocol.add_shots(max(shots), seeds[0])
        # Selecting shots is slow. One shot shows their source and format, which with their number
        # and seed determine them.
        protocols = {
            count: {
                name: task.zero_shot_protocol.add_shots(count, DEFAULT_SEED)
                for name, task in tasks.items()
            }
            for count in {min(shot_count, 1) for shot_count in shots}
        }
        for count in shots:
            run_seeds: Sequence[int | None] = seeds if count else [None]
            runs += [
                _plan_run(command, tasks, protocols[min(count, 1)], count, seed)
                for seed in run_seeds
            ]
    return runs


def _normalize_prompt(prompt: str) -> str:
    """Give `./a.txt` and `a.txt` one spelling, unless that is the name of a built-in prompt."""
    return prompt if (path := os.path.normpath(prompt)) in PROMPTS else path


def _validate_command(command: HarnessCommand) -> None:
    command.reject_arguments(
        num_fewshot="set the shot counts with --shots",
        seed="set the seeds with --seeds",
        output_path="set the output directory with --output",
        predict_only="a sweep scores its runs",
    )
    if prompt := command.config.metadata.get(PROMPT_OPTION):
        raise AfriSentiError(f"Remove {PROMPT_OPTION} ({prompt}): set the prompts with --prompts.")
    if not command.config.tasks:
        raise AfriSentiError("Expected --tasks after --, such as --tasks afrisenti_all.")


def _validate_grid(prompts: Sequence[str], shots: Sequence[int], seeds: Sequence[int]) -> None:
    for name, values in {"prompts": prompts, "shots": shots, "seeds": seeds}.items():
        if duplicates := list(duplicates_everseen(values)):
            raise AfriSentiError(
                f"--{name} must have distinct values, got {format_value_preview(duplicates)} twice."
            )
    if max(seeds) > _MAX_SEED:
        raise AfriSentiError(f"--seeds must be at most {_MAX_SEED}, got {max(seeds)}.")
    run_count = len(prompts) * sum(len(seeds) if count else 1 for count in shots)
    if run_count > MAX_RUN_COUNT:
        raise AfriSentiError(f"A sweep has at most {MAX_RUN_COUNT:,} runs, got {run_count:,}.")


def _validate_tasks(tasks: dict[str, Any], prompt: str) -> None:
    for name, task in tasks.items():
        if not isinstance(task, AfriSentiTask):
            raise AfriSentiError(f"--tasks must name only afrisenti_… tasks, got {name}.")
        asks_for_reasoning = task.zero_shot_protocol.prompt.reasoning_token_limit
        if asks_for_reasoning and task.request_type == "loglikelihood":
            raise AfriSentiError(
                f"The prompt {prompt} asks for reasoning, so --tasks must name afrisenti_gen_… "
                f"tasks, got {name}."
            )


def _plan_run(
    command: HarnessCommand,
    tasks: dict[str, Any],
    protocols: dict[str, EvaluationProtocol],
    shot_count: int,
    seed: int | None,
) -> SweepRun:
    signature_fields, turns = {}, {}
    for name, protocol in protocols.items():
        source, split = protocol.shot_setting.source, protocol.shot_setting.split
        signature_fields[name] = protocol.get_signature_fields() | {
            "v": str(tasks[name].VERSION),
            "shots": str(ShotSetting(shot_count, source, split, seed)),
        }
        turns[name] = protocol.build_turns("")
    prompt = protocol.options.prompt
    arguments = {name: getattr(command.config, name) for name in _PROTOCOL_ARGUMENTS}
    description = json.dumps(
        [prompt, signature_fields, turns, remove_credentials(arguments)],
        sort_keys=True,
        default=repr,
    )
    digest = hashlib.sha256(description.encode()).hexdigest()
    return SweepRun(prompt, shot_count, seed, signature_fields, digest)
