from lm_eval.evaluator import evaluate
from stubs import StubLM, create_task_manager, run_evaluation

from afrisenti_tasks.compat.evaluation import find_evaluation


def test_the_evaluators_variables_are_found(tmp_path):
    evaluations = []
    model = StubLM(lambda doc: evaluations.append(find_evaluation()))
    arguments = {"model_args": "model=a", "metadata": {"b": 1}, "use_cache": str(tmp_path / "c")}
    run_evaluation("afrisenti_gen_hau", model, limit=0.5, **arguments)
    evaluation = evaluations[0]
    assert evaluation.backend is model is not evaluation.model
    assert (evaluation.model_arguments, evaluation.metadata) == ({"model": "a"}, {"b": 1})
    assert evaluation.get_selection("afrisenti_gen_hau") == {"limit": 30, "samples": None}


def test_there_is_no_backend_outside_an_evaluation():
    assert find_evaluation().backend is None


def test_the_backend_is_found_when_evaluate_is_called_directly():
    model, tasks = StubLM(), create_task_manager().load("afrisenti_hau")
    evaluate(lm=model, task_dict=tasks, limit=1)
    assert tasks["tasks"]["afrisenti_hau"].evaluation.backend is model
