"""Access to the running evaluation, read from the stack frames of `lm_eval.evaluator`.

Reason: lm-eval gives a task neither the model nor the other tasks, and it ignores `metadata=` when
`simple_evaluate` is also given a `task_manager`.
Remove when: lm-eval passes the model and the call's metadata to `Task.build_all_requests`.
"""

import inspect
import traceback
from dataclasses import dataclass
from typing import Any

from lm_eval.api.model import CachingLM
from lm_eval.evaluator_utils import get_sample_size
from lm_eval.utils import simple_parse_args_string


@dataclass(frozen=True)
class Evaluation:
    """The running `simple_evaluate` or `evaluate` call.

    Attributes:
        model: The object that lm-eval sends requests to, which is a `CachingLM` with `--use_cache`.
            It is `None` when a task is used outside an evaluation.
        model_arguments: The value of `--model_args`.
        metadata: The `metadata` argument of `simple_evaluate`.
        tasks: All tasks of the evaluation by name, once they have been loaded.
        limit: The value of `--limit`.
        samples: The value of `--samples`.
    """

    model: Any
    model_arguments: dict[str, Any]
    metadata: dict[str, Any]
    tasks: dict[str, Any]
    limit: float | None
    samples: dict[str, list[int]]

    @property
    def backend(self) -> Any:
        """The `LM` that computes the responses."""
        return self.model.lm if isinstance(self.model, CachingLM) else self.model

    def get_selection(self, name: str) -> dict[str, Any]:
        """Return the `limit` and `samples` arguments that select the documents of task `name`."""
        limit = get_sample_size(self.tasks[name], self.limit)
        return {"limit": limit, "samples": self.samples.get(name)}


def find_evaluation() -> Evaluation:
    """Return the evaluation that the caller runs in. Outside an evaluation its fields are empty."""
    variables: dict[str, Any] = {}
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_evaluator = frame.f_globals.get("__name__") == "lm_eval.evaluator"
        if is_evaluator and frame.f_code.co_name in ("evaluate", "simple_evaluate"):
            variables = dict(frame.f_locals) | variables
    return Evaluation(
        model=variables.get("lm"),
        model_arguments=parse_model_arguments(variables.get("model_args")),
        metadata=variables.get("metadata") or {},
        tasks=variables.get("eval_tasks") or {},
        limit=variables.get("limit_arg"),
        samples=variables.get("samples") or {},
    )


def parse_model_arguments(value: str | dict[str, Any] | None) -> dict[str, Any]:
    """Return `value`, the `model_args` argument of `simple_evaluate`, as a dictionary."""
    return dict(simple_parse_args_string(value) if isinstance(value, str) else value or {})
