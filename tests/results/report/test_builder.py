import csv
from statistics import fmean, stdev

import numpy as np
import pytest
from results.run_factory import create_run, create_sweep_runs, save_custom_run
from sklearn.metrics import accuracy_score, f1_score
from stubs import SAMPLE, invoke_cli, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.languages import OFFICIAL_TRACKS
from afrisenti_tasks.results.loading import load_runs
from afrisenti_tasks.results.report import build_report
from afrisenti_tasks.results.report.builder import load_published_rows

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
    assert bool(report.published_rows) == (metric == "weighted_f1")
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
    with pytest.raises(AfriSentiError, match=r"is named 'm2'\. The names are 'm0', 'm1'"):
        build_report(runs, names=["m2=X"])
    for text in ("m0", "m0="):
        with pytest.raises(AfriSentiError, match="must be OLD=NEW"):
            build_report(runs, names=[text])


def test_published_scores_equal_the_reference(shared_directory):
    lines = (shared_directory / "published_scores.csv").read_text("utf-8").splitlines()
    reference = {
        (row["system"], row["track"].replace("mean", "subtask_a"), float(row["value"]))
        for row in csv.DictReader(lines)
        if row["metric"] == "weighted_f1"
    }
    published = {
        (row.name.partition(",")[0], track, round(100 * cell.score, 2))
        for row in load_published_rows([*OFFICIAL_TRACKS, "subtask_a", "subtask_c"])
        for track, cell in row.cells.items()
    }
    assert len(published) == 60
    assert published - reference == {("SemEval-2023 best", "subtask_c", 58.15)}


def test_shots_from_another_language_are_named_and_splits_are_not_mixed(tmp_path):
    for options in ({}, {"shots_from": "tso"}):
        save_run(tmp_path, "afrisenti_orm", limit=3, num_fewshot=3, options=options)
    first, second = invoke_cli("report", tmp_path, "-o", tmp_path / "a.md", "--json")["runs"]
    assert second["name"] == first["name"].replace("3-shot", "3-shot, shots from tso")
    assert "not zero-shot" in str(first["notes"]) and "not zero-shot" not in str(second["notes"])
    save_run(tmp_path, "afrisenti_orm", limit=3, options={"split": "dev"})
    with pytest.raises(AfriSentiError, match="score different orm data"):
        build_report(load_runs(tmp_path))


def test_partial_run_is_named_without_its_results_file(tmp_path):
    save_run(tmp_path, "afrisenti_tso", limit=6)
    next(tmp_path.rglob("results_*")).unlink()
    assert list_system_names(build_report(load_runs(tmp_path))) == ["stub, partial"]


def test_two_custom_files_share_a_table_only_under_different_names(tmp_path):
    other_file = tmp_path / "other.tsv"
    other_file.write_bytes(SAMPLE.read_bytes().replace(b"Asante", b"Ahsante"))
    for language, path in {"Wolof": SAMPLE, "Zulu": other_file}.items():
        save_custom_run(tmp_path / "named", options={"file": path, "language": language})
        save_custom_run(tmp_path / "unnamed", options={"file": path})
    report = build_report(load_runs(tmp_path / "named"))
    assert (report.columns, len(report.runs)) == (["Wolof", "Zulu", "mean"], 1)
    with pytest.raises(AfriSentiError, match="name each with afrisenti_language"):
        build_report(load_runs(tmp_path / "unnamed"))


def test_a_note_on_an_averaged_row_counts_the_affected_runs():
    runs = create_sweep_runs(1, ["hau", "ibo"], "m")
    track = runs[-1].tracks["ibo"]
    track.predictions[:] = ["neutral"] * len(track.predictions)
    (note,) = [note for note in build_report(runs).diagnostics if note.startswith("Collapsed")]
    assert note.endswith(": m, 6-shot, 3 prompts, 3 seeds (ibo in 1 of 9 runs).")


def test_caveat_names_the_averaged_prompts_and_rows():
    runs = create_sweep_runs(1, ["hau"], "m")
    average = "the average over the prompts cot, default and definitions"
    assert build_report(runs).caveats == [f"Each row shows {average}."]
    assert build_report(runs[:4]).caveats == [f"This row shows {average}: m, 0-shot, 3 prompts."]
