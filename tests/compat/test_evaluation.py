import inspect

import pytest
from lm_eval import evaluator
from lm_eval.evaluator import evaluate
from stubs import StubLM, create_task_manager, run_evaluation

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.compat.evaluation import find_evaluation


def test_the_evaluators_variables_are_found(tmp_path):
    evaluations = []
    model = StubLM(lambda doc: evaluations.append(find_evaluation()))
    arguments = {"model_args": "model=a", "metadata": {"b": 1}, "use_cache": str(tmp_path / "c")}
    run_evaluation("afrisenti_gen_hau", model, limit=0.5, **arguments)
    evaluation = evaluations[0]
    assert evaluation.backend is model is not evaluation.model
    assert evaluation.model_arguments == {"model": "a"}
    assert evaluation.get_selection("afrisenti_gen_hau") == {"limit": 30, "samples": None}


def test_there_is_no_backend_outside_an_evaluation():
    assert find_evaluation().backend is None


def test_the_backend_is_found_when_evaluate_is_called_directly():
    model, tasks = StubLM(), create_task_manager().load("afrisenti_hau")
    evaluate(lm=model, task_dict=tasks, limit=1)
    assert tasks["tasks"]["afrisenti_hau"].evaluation.backend is model


@pytest.mark.parametrize(
    ("function_name", "old_name"),
    [
        ("evaluate", "evaluate"),
        ("evaluate", "limit_arg"),
        ("simple_evaluate", "simple_evaluate"),
        ("simple_evaluate", "model_args"),
    ],
)
def test_an_upstream_rename_raises_an_error(monkeypatch, function_name, old_name):
    function = inspect.unwrap(getattr(evaluator, function_name))
    code = function.__code__
    renamed_code = code.replace(
        co_name="renamed" if old_name == function_name else function_name,
        **{
            key: tuple("renamed" if name == old_name else name for name in getattr(code, key))
            for key in ("co_varnames", "co_cellvars")
        },
    )
    monkeypatch.setattr(function, "__code__", renamed_code)
    with pytest.raises(AfriSentiError, match="Cannot read the running evaluation"):
        run_evaluation("afrisenti_hau", limit=1)


def test_a_moved_evaluator_raises_an_error(monkeypatch):
    monkeypatch.setattr(evaluator, "__name__", "lm_eval.runner")
    with pytest.raises(AfriSentiError, match="Cannot read the running evaluation"):
        run_evaluation("afrisenti_hau", limit=1)
