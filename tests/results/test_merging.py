import pytest
from results.run_factory import convert_to_version_2, edit_results
from stubs import create_noisy_lm, invoke_cli, save_run

from afrisenti_tasks.results.loading import load_runs


def test_runs_on_different_languages_equal_one_run_on_all(tmp_path):
    model, arguments = create_noisy_lm(0.5), {"num_fewshot": 3, "limit": 30}
    save_run(tmp_path / "single", "afrisenti_hau,afrisenti_orm", model, **arguments)
    for index, code in enumerate(["orm", "hau"]):
        model_args = {"batch_size": index + 1, "api_key": code}
        save_run(
            tmp_path / "jobs" / code, f"afrisenti_{code}", model, "stub", model_args, **arguments
        )
    expected = invoke_cli("score", tmp_path / "single", "--json")
    merged = invoke_cli("score", tmp_path / "jobs/hau", tmp_path / "jobs/orm", "--json")
    assert merged == expected | {"source": str(tmp_path / "jobs")}
    comparison = invoke_cli("compare", tmp_path / "jobs", tmp_path / "single", "--json")
    assert (comparison["mean"]["n"], comparison["mean"]["difference"]) == (60, 0)
    (row,) = invoke_cli("report", tmp_path / "jobs", "-o", tmp_path / "a.md", "--json")["table"]
    assert row["cells"]["mean"]["score"] == expected["mean"]["weighted_f1"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "other"},
        {"model_args": {"revision": "v2"}},
        {"num_fewshot": 6},
        {"fewshot_random_seed": 7},
        {"limit": 9},
        {"system_instruction": "Be brief."},
        {"apply_chat_template": True},
        {"gen_kwargs": {"max_gen_toks": 7}},
        {"options": {"prompt": "definitions"}},
        {"options": {"split": "dev"}},
        {"options": {"shots_from": "swa"}},
    ],
    ids=str,
)
def test_runs_with_different_protocols_stay_separate(tmp_path, arguments):
    defaults = {"num_fewshot": 3, "limit": 6}
    save_run(tmp_path, "afrisenti_gen_hau", **defaults)
    save_run(tmp_path, "afrisenti_gen_ibo", **defaults | arguments)
    assert len(load_runs(tmp_path)) == 2


def test_runs_of_different_task_versions_stay_separate(tmp_path):
    for code in ("hau", "ibo"):
        save_run(tmp_path / code, f"afrisenti_{code}", limit=3)
    convert_to_version_2(tmp_path / "hau")
    assert len(load_runs(tmp_path)) == 2


def test_score_shows_the_summed_token_usage(tmp_path):
    usage = {"requests": 3, "prompt_tokens": 900, "cached_prompt_tokens": 0, "completion_tokens": 4}
    for code in ("hau", "ibo"):
        save_run(tmp_path / code, f"afrisenti_{code}", limit=3)
        edit_results(tmp_path / code, lambda results: results["config"].update(token_usage=usage))
    expected = {key: 2 * count for key, count in usage.items()}
    assert invoke_cli("score", tmp_path, "--json")["token_usage"] == expected
    assert "prompt tokens 1,800" in " ".join(invoke_cli("score", tmp_path).split())
