import json

import pytest
from results.run_factory import convert_to_version_2, create_run, save_sweep
from stubs import create_noisy_lm, save_run

from afrisenti_tasks.results.grouping import RunGroup, group_runs
from afrisenti_tasks.results.loading import load_runs
from afrisenti_tasks.results.names import format_group_names


def list_group_names(directory):
    return format_group_names(group_runs(load_runs(directory)))


def test_prompts_are_grouped_only_if_one_sweep_listed_them(tmp_path):
    prompt_path = tmp_path / "swahili.txt"
    prompt_path.write_text("Hisia: {tweet}\nJibu:", "utf-8")
    save_sweep(tmp_path / "1", "m", 0.5, ["default", "definitions"], shot_counts=[3])
    save_sweep(tmp_path / "2", "m", 0.5, [prompt_path], shot_counts=[3])
    expected_names = ["m, 3-shot, 2 prompts, 2 seeds", "m, 3-shot, swahili.txt, 2 seeds"]
    assert list_group_names(tmp_path) == expected_names
    for path in tmp_path.rglob("sweep.json"):
        path.unlink()
    expected_names[:1] = ["m, 3-shot, 2 seeds", "m, 3-shot, definitions, 2 seeds"]
    assert list_group_names(tmp_path) == expected_names


def test_edited_prompt_file_is_another_prompt(tmp_path):
    prompt_path = tmp_path / "prompt.txt"
    for seed, text in enumerate(["A {tweet}", "B {tweet}"]):
        prompt_path.write_text(text, "utf-8")
        save_sweep(tmp_path / "runs", "m", 0.5, [prompt_path, "default"], [seed], [3])
    assert sorted(len(group.runs) for group in group_runs(load_runs(tmp_path))) == [1, 1, 2]


def test_other_checkpoints_and_repeats_are_not_seeds(tmp_path):
    for revision, seed in [("early", 1), ("late", 1), ("late", 1), ("late", 2)]:
        model_args = {"revision": revision, "api_key": f"key{seed}"}
        arguments = {"num_fewshot": 3, "fewshot_random_seed": seed}
        save_run(tmp_path, "afrisenti_tso", model_args=model_args, **arguments)
    expected_names = [
        "stub, revision early, 3-shot, seed 1",
        "stub, revision late, 3-shot, 2 seeds",
    ]
    assert list_group_names(tmp_path) == expected_names


def test_retrained_checkpoint_is_not_dropped_as_a_repeat(tmp_path):
    for accuracy in (0.2, 0.9):
        save_run(tmp_path, "afrisenti_tso", create_noisy_lm(accuracy))
    first, second = list_group_names(tmp_path)
    assert first != second and first.startswith("stub, 0-shot, checkpoint ")


def test_sweeps_of_different_weights_are_neither_merged_nor_averaged(tmp_path):
    for index, (code, seed) in enumerate([("hau", 1), ("ibo", 1), ("hau", 2)]):
        directory = tmp_path / str(index)
        save_run(directory, f"afrisenti_{code}", num_fewshot=3, fewshot_random_seed=seed)
        sweep = json.dumps({"format": 1, "prompts": ["default"], "model": str(index)})
        (directory / "stub/sweep.json").write_text(sweep, "utf-8")
    assert len(list_group_names(tmp_path)) == 3


def test_differently_sampled_responses_are_seeds(tmp_path):
    for seed in (1, 2, 2):
        save_run(
            tmp_path,
            "afrisenti_gen_tso",
            create_noisy_lm(0.4, seed),
            gen_kwargs={"do_sample": True, "temperature": 0.7},
        )
    assert list_group_names(tmp_path) == ["stub, 0-shot, gen, 2 seeds"]


def test_incomplete_grid_weights_prompts_equally_and_keeps_their_effect_out_of_seeds():
    cells = [("a", 1), ("a", 2), ("a", 3), ("b", 1)]
    group = RunGroup([create_run("m", {"hau": ([0], [0])}, *cell) for cell in cells])
    scores = [0.2, 0.2, 0.2, 0.8]
    assert not group.is_complete
    assert group.weights @ scores == pytest.approx(0.5)
    seed_means = [weights @ scores for weights in group.get_level_weights("seed").values()]
    assert seed_means == pytest.approx([0.5] * 3)


def test_names_omit_the_fields_that_one_task_version_lacks(tmp_path):
    for version in "23":
        save_run(tmp_path / version, "afrisenti_tso")
    convert_to_version_2(tmp_path / "2")
    assert list_group_names(tmp_path) == [f"stub, 0-shot, task version {v}" for v in "23"]
