import pytest
from results.run_factory import (
    convert_to_version_2,
    convert_to_version_3,
    create_checkpoint_lm,
    edit_results,
)
from stubs import SAMPLE, create_noisy_lm, invoke_cli, save_run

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
        {"options": {"shots_from": SAMPLE}},
    ],
    ids=lambda arguments: str(arguments)[:40],
)
def test_runs_with_different_protocols_stay_separate(tmp_path, arguments):
    defaults = {"num_fewshot": 3, "limit": 6}
    save_run(tmp_path, "afrisenti_gen_hau", **defaults)
    save_run(tmp_path, "afrisenti_gen_ibo", **defaults | arguments)
    assert len(load_runs(tmp_path)) == 2
    convert_to_version_3(tmp_path)
    assert len(load_runs(tmp_path)) == 2


def test_model_retrained_between_two_jobs_is_two_runs(tmp_path):
    for code, fingerprint in [("hau", "early"), ("ibo", "late"), ("yor", "late")]:
        save_run(tmp_path, f"afrisenti_{code}", create_checkpoint_lm(0.5, fingerprint), limit=3)
    assert [list(run.tracks) for run in load_runs(tmp_path)] == [["hau"], ["ibo", "yor"]]


def test_old_jobs_of_two_checkpoints_merge_by_checkpoint(tmp_path):
    for directory, code, accuracy in [
        ("b", "hau", 1),
        ("d", "ibo", 1),
        ("c", "hau", 0),
        ("a", "ibo", 0),
    ]:
        save_run(tmp_path / directory, f"afrisenti_{code}", create_noisy_lm(accuracy))
    convert_to_version_3(tmp_path)
    runs = [run.tracks.values() for run in load_runs(tmp_path)]
    are_perfect = [[track.predictions == track.gold_labels for track in tracks] for tracks in runs]
    assert sorted(are_perfect) == [[False, False], [True, True]]


def test_prompt_file_edited_between_two_jobs_is_two_runs(tmp_path):
    path = tmp_path / "prompt.txt"
    for code, word in [("hau", "Old"), ("ibo", "New"), ("yor", "New")]:
        path.write_text(word + " {language} {tweet}", "utf-8")
        save_run(tmp_path, f"afrisenti_{code}", options={"prompt": path}, limit=3)
    assert [list(run.tracks) for run in load_runs(tmp_path)] == [["hau"], ["ibo", "yor"]]


def test_jobs_with_shots_from_one_language_merge_with_that_language(tmp_path):
    for code in ("hau", "orm"):
        save_run(tmp_path, f"afrisenti_{code}", options={"shots_from": "hau"}, num_fewshot=3)
    assert len(load_runs(tmp_path)) == 1
    convert_to_version_3(tmp_path)
    assert len(load_runs(tmp_path)) == 1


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
