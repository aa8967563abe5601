from statistics import fmean, stdev

import numpy as np
import pytest
from results.run_factory import create_run, create_sweep_runs
from sklearn.metrics import accuracy_score, f1_score, log_loss
from stubs import invoke_cli, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.experiments import grid
from afrisenti_tasks.results.loading import load_runs
from afrisenti_tasks.results.report import build_report, builder
from afrisenti_tasks.results.report.formats import write_report
from afrisenti_tasks.results.report.table import render_markdown

ORACLES = {
    "weighted_f1": lambda gold, predictions: f1_score(gold, predictions, average="weighted"),
    "macro_f1": lambda gold, predictions: f1_score(gold, predictions, average="macro"),
    "acc": accuracy_score,
}


def list_system_names(report):
    return [row.name for row in report.rows if row.kind == "system"]


@pytest.mark.parametrize("metric", ORACLES)
def test_row_has_the_mean_and_separate_deviations_over_seeds_and_prompts(metric):
    runs = create_sweep_runs(1, ["hau", "ibo"], "m")
    report = build_report(runs, metric)
    assert list_system_names(report) == ["m, 0-shot, 3 prompts", "m, 6-shot, 3 prompts, 3 seeds"]
    scores = [
        fmean(ORACLES[metric](t.gold_labels, t.predictions) for t in run.tracks.values())
        for run in runs
    ]
    grid = np.reshape(scores[3:], (3, 3))  # seeds by prompts
    zero_shot, few_shot = (row.cells["mean"] for row in report.rows[:2])
    assert (zero_shot.sd_seeds, zero_shot.sd_prompts) == (None, pytest.approx(stdev(scores[:3])))
    expected = grid.mean(), stdev(grid.mean(axis=1)), stdev(grid.mean(axis=0))
    assert (few_shot.score, few_shot.sd_seeds, few_shot.sd_prompts) == pytest.approx(expected)
    expected_baseline = ORACLES[metric](runs[0].first_track.gold_labels, ["negative"] * 100)
    assert report.baseline.cells["mean"].score == pytest.approx(expected_baseline)
    assert bool(report.select_rows("published")) == (metric != "macro_f1")
    all_rows = build_report(runs, metric, all_runs=True).rows[:12]
    assert [row.cells["mean"].score for row in all_rows] == pytest.approx(scores)


def test_best_score_is_marked_as_significant_only_if_it_beats_the_second_best():
    indices = np.arange(300)
    correct_counts = {"a": (250, 250, 200), "b": (200, 249, 200), "c": (100, 100, 100)}
    runs = [
        create_run(model, {
            name: (indices % 3, (indices + (indices >= count)) % 3)
            for name, count in zip(["hau", "ibo", "yor"], counts, strict=True)
        })
        for model, counts in correct_counts.items()
    ]  # fmt: skip
    marks = [
        ["*" * cell.is_best + "†" * cell.is_significant for cell in row.cells.values()]
        for row in build_report(runs).rows[:3]
    ]
    assert marks == [["*†", "*", "*", "*†"], ["", "", "*", ""], ["", "", "", ""]]


def test_models_and_rows_can_be_renamed():
    runs = create_sweep_runs(2, ["hau"], "m{}")
    report = build_report(runs, names=["m0=Small", "m1, 6-shot, 3 prompts, 3 seeds=Large (k=6)"])
    assert list_system_names(report) == [
        "Small, 0-shot, 3 prompts",
        "Small, 6-shot, 3 prompts, 3 seeds",
        "m1, 0-shot, 3 prompts",
        "Large (k=6)",
    ]
    with pytest.raises(AfriSentiError, match=r"is named 'm2'\. The names include 'm0', 'm1'"):
        build_report(runs, names=["m2=X"])
    for text in ("m0", "m0="):
        with pytest.raises(AfriSentiError, match="must be OLD=NEW"):
            build_report(runs, names=[text])


def test_shots_from_another_language_are_named(tmp_path):
    for options in ({}, {"shots_from": "tso"}):
        save_run(tmp_path, "afrisenti_orm", limit=3, num_fewshot=3, options=options)
    first, second = invoke_cli("report", tmp_path, "-o", tmp_path / "a.md", "--json")["runs"]
    assert second["name"] == first["name"].replace("3-shot", "3-shot, shots from tso")
    assert "not zero-shot" in str(first["notes"]) and "not zero-shot" not in str(second["notes"])


def test_partial_run_is_named_without_its_results_file(tmp_path):
    save_run(tmp_path, "afrisenti_tso", limit=6)
    next(tmp_path.rglob("results_*")).unlink()
    assert list_system_names(build_report(load_runs(tmp_path))) == ["stub, partial"]


def test_caveat_names_the_averaged_prompts_and_rows():
    runs = create_sweep_runs(1, ["hau"], "m")
    average = "Averaged over the prompts cot, default, definitions"
    assert build_report(runs).caveats == [f"{average}: every system."]
    assert build_report(runs[:4]).caveats == [f"{average}: m, 0-shot, 3 prompts."]


def test_a_caveat_lists_a_bounded_number_of_rows():
    runs = [create_run(f"m{i}", {"hau": ([0, 1], [0, 1])}, system=str(i)) for i in range(9)]
    assert build_report(runs).caveats == [
        "The runs differ in system instruction: 0 (m0) against 1 (m1) against 2 (m2) against "
        "3 (m3) against 5 more."
    ]


@pytest.mark.parametrize("metric", ORACLES)
def test_score_at_or_below_the_baseline_is_neither_best_nor_significant(metric):
    gold = np.repeat([0, 1, 2], [180, 90, 30])
    runs = [create_run(f"m{label}", {"hau": (gold, [label] * 300)}) for label in (0, 2)]
    report = build_report(runs, metric)
    cells = [row.cells["hau"] for row in report.select_rows("system")]
    assert cells[0].score == pytest.approx(report.baseline.cells["hau"].score)
    assert [(c.is_best, c.is_significant, c.flags) for c in cells] == [
        (False, False, ("collapsed",))
    ] * 2


def test_partial_run_must_exceed_the_baseline_of_its_subset():
    gold = np.repeat([0, 1, 2], 100)
    complete = create_run("complete", {"hau": (gold, np.roll(gold, 50))})
    partial = create_run("partial", {"hau": (gold[:110], [0] * 110)})
    report = build_report([complete, partial])
    assert report.rows[1].cells["hau"].score > report.rows[0].cells["hau"].score
    assert not any(cell.is_best for cell in report.cells)


def test_average_has_the_flags_of_any_of_its_runs():
    runs = create_sweep_runs(1, ["hau", "ibo"], "m")
    runs[-1].tracks["ibo"].predictions[:] = ["neutral"] * 100
    flags = [[cell.flags for cell in row.cells.values()] for row in build_report(runs).rows[:2]]
    assert flags == [[(), (), ()], [(), ("collapsed",), ("collapsed",)]]


def test_shared_settings_move_from_the_titles_to_the_caption():
    runs = create_sweep_runs(2, ["hau"], "m{}")
    report = build_report(runs, names=["m1, 0-shot=Large"])
    assert [row.title for row in report.rows[:3]] == ["m0, 0-shot", "m0, 6-shot, 3 seeds", "Large"]
    caption, table = render_markdown(report).split("\n\n")[:2]
    assert "Every evaluated system: 3 prompts." in caption and "prompts" not in table


def test_lowest_nll_is_best_and_its_baseline_predicts_the_label_frequencies():
    rng = np.random.default_rng(0)
    gold, runs, expected = rng.choice(3, 200, p=[0.6, 0.3, 0.1]), [], []
    for margin in (1, 3):
        logits = rng.normal(size=(200, 3)) + margin * np.eye(3)[gold]
        probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        runs.append(create_run(f"m{margin}", {"hau": (gold, logits.argmax(axis=1))}))
        runs[-1].first_track.log_likelihoods = np.log(probabilities / 2)
        expected.append(log_loss(gold, probabilities))
    expected.append(log_loss(gold, [np.bincount(gold) / 200] * 200))
    report = build_report(runs, "nll")
    assert [cell.score for cell in report.cells] == pytest.approx(expected)
    assert [cell.is_best for cell in report.cells] == [False, True, False]
    assert f"**{expected[1]:.3f}**" in render_markdown(report)
    runs[0].first_track.log_likelihoods = None
    with pytest.raises(AfriSentiError, match=r"needs a log-likelihood .* m1/default/None"):
        build_report(runs, "nll")


def test_report_takes_as_many_runs_as_a_sweep_makes(tmp_path, monkeypatch):
    runs = [create_run(f"m{index}", {"hau": ([0, 1], [0, 1])}) for index in range(201)]
    report = build_report(runs)
    write_report(report, [tmp_path / "report.html"])
    assert ">m200</th>" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(AfriSentiError, match="A plot takes at most 200 systems, got 201"):
        write_report(report, [tmp_path / "figure.svg"])
    assert builder.MAX_RUN_COUNT == grid.MAX_RUN_COUNT
    monkeypatch.setattr(builder, "MAX_RUN_COUNT", 2)
    for day in range(1, 4):  # these files are invalid, so reading one would raise another error
        (tmp_path / f"samples_afrisenti_hau_2024-01-0{day}T00-00-00.000000.jsonl").write_bytes(b"x")
    with pytest.raises(AfriSentiError, match="at most 2 runs, got 3"):
        invoke_cli("report", tmp_path)
