import json
import random
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from results.run_factory import (
    convert_to_version_2,
    convert_to_version_3,
    create_checkpoint_lm,
    create_run,
    save_custom_run,
    save_sweep,
)
from stubs import SAMPLE, create_noisy_lm, invoke_cli, save_run

from afrisenti_tasks.benchmark.identity import ModelIdentity
from afrisenti_tasks.results.grouping import RunGroup, group_runs
from afrisenti_tasks.results.loading import load_runs
from afrisenti_tasks.results.merging import merge_runs
from afrisenti_tasks.results.names import format_group_names


def list_group_names(directory):
    return format_group_names(group_runs(load_runs(directory)))


@pytest.mark.parametrize("old", [False, True])
def test_prompts_are_grouped_only_if_one_sweep_listed_them(tmp_path, old):
    prompt_path = tmp_path / "swahili.txt"
    prompt_path.write_text("Hisia: {tweet}\nJibu:", "utf-8")
    save_sweep(tmp_path / "1", "m", 0.5, ["default", "definitions"], shot_counts=[3], old=old)
    save_sweep(tmp_path / "2", "m", 0.5, [prompt_path], shot_counts=[3], old=old)
    expected_names = ["m, 3-shot, 2 prompts, 2 seeds", "m, 3-shot, swahili.txt, 2 seeds"]
    assert list_group_names(tmp_path) == expected_names
    for path in tmp_path.rglob("sweep.json"):
        path.unlink()
    expected_names[:1] = ["m, 3-shot, 2 seeds", "m, 3-shot, definitions, 2 seeds"]
    assert list_group_names(tmp_path) == expected_names


@pytest.mark.parametrize(("old", "expected_sizes"), [(False, [2, 2]), (True, [1, 1, 2])])
def test_edited_prompt_file_is_another_prompt(tmp_path, old, expected_sizes):
    prompt_path = tmp_path / "prompt.txt"
    for seed, text in enumerate(["A {tweet}", "B {tweet}"]):
        prompt_path.write_text(text, "utf-8")
        save_sweep(tmp_path / "runs", "m", 0.5, [prompt_path, "default"], [seed], [3], old)
    groups = group_runs(load_runs(tmp_path))
    assert sorted(len(group.runs) for group in groups) == expected_sizes
    for group in groups:
        prompts = {run.first_track.settings["prompt"] for run in group.runs}
        assert sum(prompt.startswith("file#") for prompt in prompts) <= 1


def test_superseded_run_of_an_old_sweep_is_a_separate_row(tmp_path):
    prompt_path = tmp_path / "prompt.txt"
    prompt_path.write_text("A {tweet}", "utf-8")
    save_sweep(tmp_path / "1", "m", 0.5, [prompt_path], shot_counts=[0], old=True)
    sweep = json.dumps({"format": 1, "prompts": [], "model": "m"})
    next(tmp_path.rglob("sweep.json")).write_text(sweep, "utf-8")
    prompt_path.write_text("B {tweet}", "utf-8")
    save_sweep(tmp_path / "2", "m", 0.5, [prompt_path, "default"], shot_counts=[0], old=True)
    assert list_group_names(tmp_path) == ["m, 0-shot, prompt.txt", "m, 0-shot, 2 prompts"]


def test_prompt_edited_between_old_sweeps_of_two_models_stays_averaged(tmp_path):
    prompt_path = tmp_path / "prompt.txt"
    for name in "ab":
        prompt_path.write_text(name + " {tweet}", "utf-8")
        save_sweep(tmp_path / name, name, 0.5, [prompt_path, "default"], shot_counts=[0], old=True)
    assert list_group_names(tmp_path) == ["a, 0-shot, 2 prompts", "b, 0-shot, 2 prompts"]


def test_cross_lingual_shots_of_an_old_run_are_not_an_edited_prompt(tmp_path):
    for seed, shot_count in [(1, 3), (1, 0), (2, 3)]:
        arguments = {"num_fewshot": shot_count, "fewshot_random_seed": seed}
        save_run(tmp_path, "afrisenti_orm", options={"shots_from": "amh"}, **arguments)
    convert_to_version_3(tmp_path)
    assert list_group_names(tmp_path) == ["stub, 3-shot, shots from amh, 2 seeds", "stub, 0-shot"]


@pytest.mark.parametrize("task", ["afrisenti_tso", "afrisenti_gen_tso"])
def test_two_checkpoints_at_one_path_are_not_seeds(tmp_path, task):
    for seed, fingerprint in [(1, "early"), (2, "late"), (3, "late")]:
        model = create_checkpoint_lm(0.5, fingerprint)
        save_run(tmp_path, task, model, num_fewshot=3, fewshot_random_seed=seed)
    assert [len(group.runs) for group in group_runs(load_runs(tmp_path))] == [1, 2]


@pytest.mark.parametrize("task", ["afrisenti_tso", "afrisenti_gen_tso"])
@pytest.mark.parametrize(
    ("history", "expected_rows"),
    [
        ("A1 B1", ["A1", "B1"]),
        ("A1 A2 B1 B2", ["A1 A2", "B1 B2"]),
        ("A1 B1 B2", ["A1", "B1 B2"]),
        ("A1 B2 B1", ["A1", "B2", "B1"]),
    ],
)
def test_old_runs_whose_outputs_show_two_checkpoints_are_not_seeds(
    tmp_path, task, history, expected_rows
):
    """A letter is a checkpoint and a digit is a seed, in the order of the runs."""
    for name in history.split():
        model = create_noisy_lm(0.5, name[0])
        save_run(tmp_path / name, task, model, num_fewshot=3, fewshot_random_seed=int(name[1]))
    convert_to_version_3(tmp_path)
    groups = group_runs(load_runs(tmp_path))
    rows = [" ".join(Path(run.source).parents[1].name for run in group.runs) for group in groups]
    assert sorted(rows) == sorted(expected_rows)


def test_dev_and_test_jobs_share_no_row_and_no_column(tmp_path):
    for code, split in [("hau", "dev"), ("ibo", "test"), ("hau", "test"), ("ibo", "dev")]:
        save_run(tmp_path, f"afrisenti_{code}", options={"split": split})
    assert list_group_names(tmp_path) == ["stub, 0-shot, dev", "stub, 0-shot"]
    report = invoke_cli("report", tmp_path, "-o", tmp_path / "a.md", "--json")
    dev_cells, test_cells = (row["cells"] for row in report["table"])
    assert len(dev_cells) == len(test_cells) == 3
    assert dev_cells.keys().isdisjoint(test_cells)
    assert not any(cell.get("is_best") for cell in (dev_cells | test_cells).values())


def test_two_files_in_one_language_share_no_row_and_no_column(tmp_path):
    other_file = tmp_path / "other.tsv"
    other_file.write_bytes(SAMPLE.read_bytes().replace(b"neutral", b"negative"))
    for path in (SAMPLE, other_file):
        save_run(tmp_path, "afrisenti_hau")
        save_custom_run(tmp_path, options={"file": path, "language": "Hausa"})
    first, second = (group.runs[0].tracks["Hausa"] for group in group_runs(load_runs(tmp_path)))
    assert first.column_key != second.column_key


def test_checkpoints_are_sorted_by_their_numbers(tmp_path):
    names = ["z", "checkpoint-100", "checkpoint-1000", "checkpoint-200", "a"]
    for name in names:
        save_custom_run(tmp_path / name, name=name, limit=3)
    runs = load_runs([tmp_path / name for name in names])
    assert [run.model for run in runs] == [names[index] for index in (0, 1, 3, 2, 4)]


def draw_job(rng):
    """Return a one-track run, and its settings. Each setting usually has its first value."""
    choices = {
        "model": ["m", "n"], "fingerprint": ["a", "b"], "v": ["4", "5"], "chat": ["no", "yes"],
        "system": ["none", "x"], "special_tokens": ["0", "1"], "split": ["test", "dev"],
        "generation_hash": [None, "g"], "limit": [None, 9], "shots_from": [None, "file#1"],
        "shot_count": [6, 3], "sweep": ["pq", "pr", ""], "data": ["file#a", "file#b"],
    }  # fmt: skip
    job = {k: rng.choice(v) if rng.random() < 0.1 else v[0] for k, v in choices.items()}
    job |= {"language": rng.choice("xy"), "prompt": rng.choice("pqr"), "seed": rng.randrange(3)}
    fields = {
        name: job[name] for name in ("v", "chat", "system", "special_tokens", "split", "data")
    }
    source = job["shots_from"] or job["language"]
    fields["shots"] = f"{job['shot_count']},{source}/train,seed={job['seed']}"
    fields["limit"] = str(job["limit"] or "none")
    indices = {job["language"]: ([0], [0])}
    run = create_run(
        job["model"], indices, job["prompt"], None, job["sweep"], dataset="D", **fields
    )
    run.first_track.identity = replace(
        run.first_track.identity,
        model=ModelIdentity("StubLM", {"model": job["model"]}, job["fingerprint"]),
        **{name: job[name] for name in ("generation_hash", "limit", "shots_from")},
    )
    return run, job


@pytest.mark.parametrize("seed", range(20))
def test_runs_share_a_row_only_if_their_identities_allow_it(seed):
    rng = random.Random(seed)
    runs, settings = zip(*(draw_job(rng) for _ in range(80)), strict=True)
    jobs = {run.first_track: job for run, job in zip(runs, settings, strict=True)}

    def list_differences(first, second):
        return {name for name in jobs[first] if jobs[first][name] != jobs[second][name]}

    groups = group_runs(merge_runs(runs))
    for group in groups:
        for run in group.runs:
            for pair in combinations(run.tracks.values(), 2):
                assert {"language"} <= list_differences(*pair) <= {"language", "data", "sweep"}
        for first, second in combinations(group.runs, 2):
            assert first.tracks.keys() == second.tracks.keys()
            for name, track in first.tracks.items():
                differences = list_differences(track, other := second.tracks[name])
                assert differences & {"prompt", "seed"}
                assert differences <= {"prompt", "seed", "sweep"}
                if "prompt" in differences:
                    assert "sweep" not in differences
                    assert {jobs[track]["prompt"], jobs[other]["prompt"]} == {*jobs[track]["sweep"]}
    assert any(len(g.runs) > 1 for g in groups) and any(len(g.runs[0].tracks) > 1 for g in groups)
    assert len(set(format_group_names(groups))) == len(groups)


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


def test_old_sweeps_of_different_weights_are_neither_merged_nor_averaged(tmp_path):
    for index, (code, seed) in enumerate([("hau", 1), ("ibo", 1), ("hau", 2)]):
        directory = tmp_path / str(index)
        save_run(directory, f"afrisenti_{code}", num_fewshot=3, fewshot_random_seed=seed)
        convert_to_version_3(directory)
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
    for version in "24":
        save_run(tmp_path / version, "afrisenti_tso")
    convert_to_version_2(tmp_path / "2")
    assert list_group_names(tmp_path) == [f"stub, 0-shot, task version {v}" for v in "24"]
