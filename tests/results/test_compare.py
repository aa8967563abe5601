from statistics import fmean

import pandas as pd
import pytest
from results.run_factory import create_run, save_custom_run, save_sweep
from stubs import SAMPLE, create_noisy_lm, invoke_cli, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.results.compare import compare_runs
from afrisenti_tasks.results.loading import load_run, load_runs
from afrisenti_tasks.results.score import score_run


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweeps")
    for name, accuracy in {"strong": 0.95, "weak": 0.1}.items():
        save_sweep(
            directory / name, name, accuracy, ["default", "definitions", "afrobench_1"], (1, 2, 3)
        )
    return directory


def test_two_sweeps_are_compared_in_each_setting(sweeps):
    output = invoke_cli("compare", sweeps / "strong", sweeps / "weak", "--json")
    zero_shot, few_shot = output["comparisons"]
    assert (zero_shot["a"], zero_shot["b"]) == (
        "strong, 0-shot, 3 prompts",
        "weak, 0-shot, 3 prompts",
    )
    assert few_shot["a"] == "strong, 3-shot, 3 prompts, 3 seeds"
    scores = [score_run(run, unseen=False).mean for run in load_runs(sweeps / "weak/3-shot")]
    assert few_shot["mean"]["weighted_f1_b"] == pytest.approx(fmean(s.weighted_f1 for s in scores))
    assert few_shot["mean"]["p_value"] < 0.05 < few_shot["mean"]["difference_interval"][0]
    assert "tweets and prompts (3 of A, 3 of B) and seeds (3 of A, 3 of B)" in few_shot["notes"][-1]


def test_two_settings_of_one_sweep_are_compared(sweeps):
    comparison = compare_runs(sweeps / "weak/3-shot", load_runs(sweeps / "weak/0-shot"))
    assert comparison.mean.p_value > 0.05
    assert comparison.to_dataframe().loc["tso", "difference"] == comparison.mean.difference


def test_ambiguous_sides_raise_an_error(sweeps):
    with pytest.raises(AfriSentiError, match=r"Expected one model on each side, got strong.*weak"):
        invoke_cli("compare", sweeps, sweeps / "weak")
    with pytest.raises(AfriSentiError, match=r"b must have one setting.*compare_sweeps"):
        compare_runs(sweeps / "weak/0-shot", sweeps / "strong")


def test_identical_outputs_and_different_signatures_get_notes(tmp_path):
    save_run(tmp_path / "a", "afrisenti_subtask_c", create_noisy_lm(0.5), limit=30)
    save_run(tmp_path / "b", "afrisenti_subtask_c", create_noisy_lm(0.5), limit=30, num_fewshot=3)
    comparison = compare_runs(load_run(tmp_path / "a"), load_run(tmp_path / "b"))
    assert (comparison.mean.difference, comparison.languages["tir"].p_value_corrected) == (0, 1)
    output = invoke_cli("compare", tmp_path / "a", tmp_path / "b")
    assert "Identical raw outputs in orm, tir" in output
    assert "signatures differ in shots (0 against 3,orm/dev,seed=1234)" in output


def test_run_and_its_export_are_joined_on_id(tmp_path):
    save_run(tmp_path / "run", "afrisenti_tso", create_noisy_lm(0.5))
    invoke_cli("export", tmp_path / "run", "--output", tmp_path)
    assert compare_runs(tmp_path / "run", tmp_path / "pred_ts.tsv").mean.difference_interval == [
        0,
        0,
    ]


def test_different_tweets_raise_an_error(tmp_path):
    (tmp_path / "edited.tsv").write_bytes(SAMPLE.read_bytes().replace(b"Asante", b"Ahsante"))
    save_custom_run(tmp_path / "original")
    save_custom_run(tmp_path / "fewer", limit=9)
    save_custom_run(tmp_path / "edited", options={"file": tmp_path / "edited.tsv", "language": "x"})
    save_run(tmp_path / "official", "afrisenti_tso", limit=3)
    for name in ("fewer", "edited", "official"):
        with pytest.raises(AfriSentiError, match="different tweets"):
            compare_runs(tmp_path / "original", tmp_path / name)
    assert compare_runs(tmp_path / "original", tmp_path / "edited", by_id=True).mean.n == 18


def test_shared_tweets_give_the_result_of_runs_on_equal_tweets(tmp_path):
    save_run(tmp_path / "a", "afrisenti_tso", create_noisy_lm(0.7), limit=30)
    save_run(tmp_path / "equal", "afrisenti_tso", create_noisy_lm(0.2), limit=30)
    save_run(tmp_path / "larger", "afrisenti_tso,afrisenti_swa", create_noisy_lm(0.2))
    comparison = compare_runs(tmp_path / "a", tmp_path / "larger", shared=True)
    assert comparison.languages == compare_runs(tmp_path / "a", tmp_path / "equal").languages
    assert "30 tweets that both runs scored, of A's 30 and B's 120" in comparison.notes[0]
    save_run(tmp_path / "dev", "afrisenti_tso", limit=3, options={"split": "dev"})
    with pytest.raises(AfriSentiError, match="no tweet in common"):
        compare_runs(tmp_path / "a", tmp_path / "dev", shared=True)


def test_translated_tweets_are_paired_by_id_on_request(tmp_path):
    tasks = "afrisenti_hau,afrisenti_ibo"
    save_run(tmp_path / "original", tasks, create_noisy_lm(0.2))
    save_run(tmp_path / "reference", tasks, create_noisy_lm(0.8))
    table = pd.DataFrame(load_split("hau", "test") + load_split("ibo", "test"))
    table = table.assign(tweet=table["tweet"].str.upper())
    for name, labels in {"translated": table["label"], "relabelled": "neutral"}.items():
        table.assign(label=labels).to_csv(tmp_path / f"{name}.csv", index=False)
        options = {"file": tmp_path / f"{name}.csv", "language": "English"}
        save_custom_run(tmp_path / name, create_noisy_lm(0.8), options=options)
    command = ("compare", tmp_path / "translated", tmp_path / "original", "--json")
    with pytest.raises(AfriSentiError, match="--by-id"):
        invoke_cli(*command)
    expected = compare_runs(tmp_path / "reference", tmp_path / "original").to_dict()
    assert invoke_cli(*command, "--by-id")["languages"] == expected["languages"]
    with pytest.raises(AfriSentiError, match="one gold label per ID"):
        compare_runs(tmp_path / "relabelled", tmp_path / "original", by_id=True)


def test_interval_stays_within_the_possible_range():
    gold = [0, 1, 2] * 3
    predictions = {"a": [gold, [1, 2, 0] * 3], "b": [[1, 2, 0] * 3, gold]}
    runs_a, runs_b = (
        [create_run(model, {"hau": (gold, row)}, seed=seed) for seed, row in enumerate(rows)]
        for model, rows in predictions.items()
    )
    assert compare_runs(runs_a, runs_b).mean.difference_interval == [-1, 1]


@pytest.mark.parametrize(("error_count", "expected_count"), [(1, 0), (5, 1), (10, 0)])
def test_note_says_when_the_interval_and_the_p_value_disagree(error_count, expected_count):
    gold = [index % 2 for index in range(10)]
    predictions = [label ^ (index < error_count) for index, label in enumerate(gold)]
    run_a, run_b = (create_run("m", {"hau": (gold, row)}) for row in (gold, predictions))
    notes = compare_runs(run_a, run_b).notes
    assert sum(note.startswith("For hau, the interval") for note in notes) == expected_count


@pytest.mark.parametrize("names", [["ibo"], ["hau", "ibo"]])
def test_error_names_the_tracks_of_each_side(names):
    run_a, run_b = (create_run("m", dict.fromkeys(n, ([0], [0]))) for n in (["hau"], names))
    with pytest.raises(AfriSentiError, match=f"A has hau; B has {', '.join(names)}") as error:
        compare_runs(run_a, run_b)
    assert ("--shared" in str(error.value)) == ("hau" in names)
