"""Access to the running evaluation, read from the stack frames of `lm_eval.evaluator`.

Reason: lm-eval gives a task neither the model nor the other tasks, and it ignores `metadata=` when
`simple_evaluate` is also given a `task_manager`.
Remove when: lm-eval passes the model and the call's metadata to `Task.build_all_requests`.
"""

import inspect
import traceback
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from lm_eval.api.model import CachingLM
from lm_eval.evaluator_utils import get_sample_size
from lm_eval.utils import simple_parse_args_string

from afrisenti_tasks.benchmark.chat import has_reasoning_block
from afrisenti_tasks.benchmark.identity import ModelIdentity
from afrisenti_tasks.benchmark.reasoning import create_empty_block
from afrisenti_tasks.compat.backend import get_template_source, is_local_backend
from afrisenti_tasks.compat.identity import identify_model
from afrisenti_tasks.compat.tokenization import repair_chat_encoding
from afrisenti_tasks.compat.truncation import generate_first_tokens
from afrisenti_tasks.errors import AfriSentiError

_PROBE_QUESTION = "Is the sentence 'I like it' negative, positive or neutral?"
# The local variables that are read from each function of `lm_eval.evaluator`.
_FRAME_VARIABLES = {
    "evaluate": ("lm", "eval_tasks", "limit_arg", "samples", "apply_chat_template"),
    "simple_evaluate": ("model_args", "metadata"),
}


@dataclass(frozen=True)
class Evaluation:
    """The running `evaluate` call, with the arguments of the `simple_evaluate` call around it.

    Attributes:
        model: The object that lm-eval sends requests to, which is a `CachingLM` with `--use_cache`.
            It is `None` if a program builds a task's requests itself.
        tasks: All tasks of the evaluation, by name.
    """

    model: Any
    model_arguments: dict[str, Any]
    tasks: dict[str, Any]
    limit: float | None
    samples: dict[str, list[int]]
    uses_chat_template: bool = False

    @property
    def backend(self) -> Any:
        """The `LM` that computes the responses."""
        return self.model.lm if isinstance(self.model, CachingLM) else self.model

    @cached_property
    def model_identity(self) -> ModelIdentity:
        if self.model is None:
            return ModelIdentity("")
        return identify_model(self.backend, self.model_arguments)

    @cached_property
    def implicit_reasoning_block(self) -> str:
        """The empty form of a block that the model opens although its template shows none."""
        backend = self.backend
        if not (self.uses_chat_template and is_local_backend(backend)) or has_reasoning_block(
            backend.apply_chat_template, get_template_source(backend)
        ):
            return ""
        prompt = backend.apply_chat_template([{"role": "user", "content": _PROBE_QUESTION}])
        return create_empty_block(generate_first_tokens(backend, prompt))

    def configure_encoding(self) -> AbstractContextManager[None]:
        """Return the context in which the backend must encode this plugin's prompts."""
        return repair_chat_encoding(self.backend) if self.uses_chat_template else nullcontext()

    def get_selection(self, name: str) -> dict[str, Any]:
        """Return the `limit` and `samples` arguments that select the documents of task `name`."""
        limit = get_sample_size(self.tasks[name], self.limit)
        return {"limit": limit, "samples": self.samples.get(name)}


def find_evaluation() -> Evaluation:
    """Return the evaluation that the caller runs in. Outside an evaluation its fields are empty.

    Raises:
        AfriSentiError: lm-eval is the caller, but its model cannot be found. Neither the context
            length nor the cache could then be checked.
    """
    variables = _read_frame_variables()
    if "lm" not in variables:
        frames = traceback.walk_stack(inspect.currentframe())
        if any(frame.f_globals.get("__name__", "").startswith("lm_eval.") for frame, _ in frames):
            _reject_call_stack("evaluate")
        return Evaluation(None, {}, {}, None, {})
    return Evaluation(
        model=variables["lm"],
        model_arguments=parse_model_arguments(variables.get("model_args")),
        tasks=variables["eval_tasks"],
        limit=variables["limit_arg"],
        samples=variables["samples"] or {},
        uses_chat_template=bool(variables["apply_chat_template"]),
    )


def find_call_metadata() -> dict[str, Any]:
    """Return `model_args` and `metadata` of the running `simple_evaluate` call, if there is one."""
    variables = _read_frame_variables()
    return parse_model_arguments(variables.get("model_args")) | (variables.get("metadata") or {})


def parse_model_arguments(value: str | dict[str, Any] | None) -> dict[str, Any]:
    """Return `value`, the `model_args` argument of `simple_evaluate`, as a dictionary."""
    return dict(simple_parse_args_string(value) if isinstance(value, str) else value or {})


def _read_frame_variables() -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "lm_eval.evaluator":
            try:
                names = _FRAME_VARIABLES[frame.f_code.co_name]
                variables = {name: frame.f_locals[name] for name in names} | variables
            except KeyError as error:
                _reject_call_stack(error.args[0])
    return variables


def _reject_call_stack(name: str) -> NoReturn:
    raise AfriSentiError(
        f"Cannot read the running evaluation, because lm_eval.evaluator changed at {name!r}. "
        "Upgrade afrisenti-tasks, or install lm-eval 0.4.13."
    )
