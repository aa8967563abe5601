"""The runs of a sweep, validated before the model is loaded."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from more_itertools import duplicates_everseen

from afrisenti_tasks.benchmark.options import OPTION_PREFIX
from afrisenti_tasks.benchmark.prompts import PROMPTS
from afrisenti_tasks.benchmark.protocol import EvaluationProtocol
from afrisenti_tasks.benchmark.signature import compute_digest
from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.tasks.task import ClassificationTask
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
    """One point of the grid. `seed` is lm-eval's `--seed`, and `None` at 0 shots."""

    prompt: str
    shot_count: int
    seed: int | None
    command: HarnessCommand
    tasks: dict[str, ClassificationTask]

    def __str__(self) -> str:
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{self.prompt}, {self.shot_count}-shot{seed}"

    @cached_property
    def identities(self) -> dict[str, dict[str, Any]]:
        """The fields of each task's `RunIdentity` that are known before the run."""
        identities = {}
        for name, task in self.tasks.items():
            protocol = EvaluationProtocol.create(task.definition, self.shot_count, self.seed or 0)
            fields = protocol.get_signature_fields() | {"v": task.protocol_version}
            identities[name] = protocol.get_identity_fields() | {"protocol": fields}
        return identities

    @cached_property
    def protocol_digest(self) -> str:
        """A digest of `identities` and of the arguments that determine the remaining fields."""
        arguments = {name: getattr(self.command.config, name) for name in _PROTOCOL_ARGUMENTS}
        settings = {name: task.config.generation_kwargs for name, task in self.tasks.items()}
        values = [self.identities, remove_credentials([arguments, settings])]
        return compute_digest(json.dumps(values, sort_keys=True, default=repr))


def plan_runs(
    command: HarnessCommand, prompts: Sequence[str], shots: Sequence[int], seeds: Sequence[int]
) -> list[SweepRun]:
    """Validate a grid by loading its prompts, data and shots, and return its runs."""
    _validate_command(command)
    prompts = [_normalize_prompt(prompt) for prompt in prompts]
    _validate_grid(prompts, shots, seeds)
    runs: list[SweepRun] = []
    for prompt in prompts:
        tasks = command.load_tasks({PROMPT_OPTION: prompt})
        _validate_tasks(tasks, prompt, max(shots))
        for task in tasks.values():
            EvaluationProtocol.create(task.definition, max(shots), seeds[0])
        for count in shots:
            run_seeds: Sequence[int | None] = seeds if count else [None]
            runs += [SweepRun(prompt, count, seed, command, tasks) for seed in run_seeds]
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


def _validate_tasks(tasks: dict[str, Any], prompt: str, shot_count: int) -> None:
    for name, task in tasks.items():
        if not isinstance(task, ClassificationTask):
            raise AfriSentiError(
                f"--tasks must name afrisenti_… tasks or tasks with the class "
                f"afrisenti_tasks.LikelihoodTask or GenerationTask, got {name}."
            )
        if shot_count and task.config.num_fewshot == 0:  # which lm-eval does not override
            raise AfriSentiError(f"--shots must be 0 for {name}, whose YAML sets num_fewshot: 0.")
        asks_for_reasoning = task.renderer.protocol.prompt.reasoning_token_limit
        if asks_for_reasoning and task.request_type == "loglikelihood":
            raise AfriSentiError(
                f"The prompt {prompt} asks for reasoning, so --tasks must name afrisenti_gen_… "
                f"tasks, got {name}."
            )
