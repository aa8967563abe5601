"""The `afrobench_<n>` prompts against lm-eval's built-in tasks, on the same rows."""

from pathlib import Path

import datasets
import lm_eval
import pytest
from lm_eval.tasks import TaskManager
from stubs import build_requests, get_samples, run_evaluation
from tiny_models import create_tiny_backend

from afrisenti_tasks.benchmark.languages import LANGUAGES


def load_builtin_task(number, code, documents):
    directory = Path(lm_eval.__file__).parent / f"tasks/afrobench/afrisenti/prompt_{number}"
    rows = datasets.Dataset.from_list(documents)
    manager = TaskManager(include_path=directory, include_defaults=False)
    name = f"afrisenti_{code}_prompt_{number}"
    config = lm_eval.tasks.manager.load_yaml(manager.task_index[name].yaml_path)
    config["custom_dataset"] = lambda **_: {"train": rows, "validation": rows, "test": rows}
    return manager.load(config)["tasks"][name], manager


@pytest.mark.parametrize("number", range(1, 6))
def test_every_language_sends_the_same_requests(number):
    for code in LANGUAGES:
        options = {"prompt": f"afrobench_{number}"}
        requests = build_requests(f"afrisenti_{code}", options=options, limit=5)
        builtin_task, _ = load_builtin_task(
            number, code, [request.doc for request in requests[::3]]
        )
        builtin_task.build_all_requests()
        assert [r.args for r in requests] == [r.args for r in builtin_task.instances]


@pytest.mark.parametrize("number", range(1, 6))
def test_a_model_gets_the_same_likelihoods_and_predictions(number):
    backend = create_tiny_backend()
    options = {"prompt": f"afrobench_{number}"}
    samples = get_samples(run_evaluation("afrisenti_pcm", backend, options, limit=6))
    task, manager = load_builtin_task(number, "pcm", [sample["doc"] for sample in samples])
    expected = get_samples(lm_eval.simple_evaluate(backend, tasks=[task], task_manager=manager))
    assert [(sample["filtered_resps"], sample["acc"]) for sample in samples] == [
        (sample["filtered_resps"], sample["acc"]) for sample in expected
    ]
