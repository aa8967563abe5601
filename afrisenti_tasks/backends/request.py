"""The request that this plugin's tasks send to a backend."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lm_eval.api.instance import Instance

from afrisenti_tasks.benchmark.protocol import EvaluationProtocol


@dataclass(kw_only=True)
class ClassificationRequest(Instance):
    """An lm-eval request for one document, which is in `doc`.

    Attributes:
        protocol: The task, with its label set, and the shots.
        label: For a `loglikelihood` request, the label that its continuation spells.
        has_default_token_limit: Whether the task chose the token limit, so that a backend may
            change it.
        is_filtered: Set by a backend if a content filter rejected the prompt.
    """

    protocol: EvaluationProtocol
    label: str = ""
    has_default_token_limit: bool = False
    is_filtered: bool = False


def route_requests(
    requests: Sequence[Instance],
    serve_classification: Callable[[list[ClassificationRequest]], Sequence[Any]],
    serve_others: Callable[[list[Instance]], Sequence[Any]],
) -> list[Any]:
    """Serve this plugin's requests and other tasks' separately, and keep the order of results."""
    plugin_requests = [r for r in requests if isinstance(r, ClassificationRequest)]
    other_requests = [r for r in requests if not isinstance(r, ClassificationRequest)]
    other_results = iter(serve_others(other_requests) if other_requests else ())
    plugin_results = iter(serve_classification(plugin_requests) if plugin_requests else ())
    return [
        next(plugin_results if isinstance(request, ClassificationRequest) else other_results)
        for request in requests
    ]


def name_generation_task(task_name: str) -> str:
    """Return the `gen` counterpart of a task, for an error message."""
    if match := re.fullmatch(r"afrisenti_(?:gen_)?([a-z]{3}|subtask_b|custom)", task_name):
        return f"afrisenti_gen_{match[1]}"
    return "the task with the class afrisenti_tasks.GenerationTask"
