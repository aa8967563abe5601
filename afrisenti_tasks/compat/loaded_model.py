"""Evaluation of a model in memory, without `simple_evaluate`'s overhead.

Reason: `simple_evaluate` runs pip and git on every call, and returns `None` if `LOCAL_RANK` > 0.
Remove when: `simple_evaluate` has arguments that disable these steps.
"""

import os
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

from lm_eval import evaluator
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from more_itertools import always_iterable

from afrisenti_tasks.backends.hf_fast.backend import FastHFLM
from afrisenti_tasks.compat.registration import TASK_DIRECTORY
from afrisenti_tasks.errors import AfriSentiError


def evaluate_loaded_model(model: Any, tokenizer: Any, **call: Any) -> Any:
    """Run `simple_evaluate(**call)` on `hf-fast`, without indexing the built-in tasks."""
    paths = [TASK_DIRECTORY, *always_iterable(call.pop("include_path", None))]
    manager = TaskManager(include_path=paths, include_defaults=False)
    if not (tasks := call["tasks"]) or not set(tasks) <= set(manager.all_tasks):
        raise AfriSentiError(f"tasks must be afrisenti tasks or in include_path, got {tasks}.")
    with (
        patch.multiple(evaluator, add_env_info=Mock(), get_git_commit_hash=lambda: None),
        patch.dict(os.environ, LOCAL_RANK="0"),
        # Without accelerate's autocast wrapper, the scores equal those of a saved checkpoint.
        patch.object(model, "forward", vars(model).get("_original_forward", model.forward)),
    ):
        with patch("lm_eval.models.huggingface.eval_logger"):  # it warns about a loaded model
            backend = FastHFLM(model, tokenizer=tokenizer, **call["model_args"])
        return evaluator.simple_evaluate(backend, task_manager=manager, **call)


def save_results(results: dict[str, Any], directory: Path) -> None:
    """Write what `lm_eval --log_samples` writes. lm-eval only logs a failure to write."""
    tracker = EvaluationTracker(output_path=str(directory / "results.json"))
    tracker.general_config_tracker.model_name = results["model_name"]
    tracker.save_results_aggregated(results, samples := results.pop("samples"))
    for task_name, task_samples in samples.items():
        tracker.save_results_samples(task_name, task_samples)
