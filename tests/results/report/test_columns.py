from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from results.run_factory import create_run, save_custom_run
from sklearn.metrics import f1_score
from stubs import SAMPLE

from afrisenti_tasks.results.loading import load_runs
from afrisenti_tasks.results.report import build_report
from afrisenti_tasks.results.report.formats import write_report

DATASETS = {
    "AfriSenti": (["hau", "yor"], ["negative", "positive", "neutral"]),
    "Hate": (["hau"], ["hate", "abuse", "normal", "spam"]),
    "Reviews": (["hau", "ibo"], ["negative", "positive"]),
}


def test_each_dataset_has_separate_columns_mean_and_baseline(tmp_path):
    rng, tracks, scores, baselines = np.random.default_rng(0), {}, {}, {}
    for dataset, (languages, labels) in DATASETS.items():
        indices = {language: rng.choice(len(labels), (2, 50)) for language in languages}
        run = create_run("m", indices, labels=labels, dataset=dataset)
        tracks |= run.tracks
        for name, (gold, predictions) in zip(run.tracks, indices.values(), strict=True):
            scores[name] = f1_score(gold, predictions, average="weighted")
            baselines[name] = f1_score(gold, [np.bincount(gold).argmax()] * 50, average="weighted")
    report = build_report([replace(run, tracks=tracks)])
    assert report.sections == list(DATASETS)
    for row, expected in zip(report.rows, (scores, baselines), strict=False):
        expected["mean"] = fmean([expected["hau"], expected["yor"]])
        expected["mean (Reviews)"] = fmean([expected["Reviews/hau"], expected["Reviews/ibo"]])
        assert {name: cell.score for name, cell in row.cells.items()} == pytest.approx(expected)
    assert list(report.select_rows("published")[0].cells) == ["hau", "yor"]
    write_report(report, [tmp_path / "table.md", tmp_path / "page.html"])
    assert "Hate: hau" in (tmp_path / "table.md").read_text("utf-8")
    assert "<th>spam</th>" in (tmp_path / "page.html").read_text("utf-8")


def test_dev_and_test_runs_share_no_column_and_do_not_compete():
    gold = np.arange(90) % 3
    runs = [
        create_run("a", {"hau": (gold, np.where(np.arange(90) < 70, gold, 0))}),
        create_run("b", {"hau": (gold, np.where(np.arange(90) < 50, gold, 0))}),
        create_run("c", {"hau": (gold, gold)}, split="dev"),
    ]
    report = build_report(runs)
    marks = [{name: cell.is_best for name, cell in row.cells.items()} for row in report.rows[:3]]
    assert marks == [{"hau": True}, {"hau": False}, {"hau (dev)": False}]
    assert list(report.select_rows("published")[0].cells) == ["hau"]
    dev_report = build_report(runs[2:])
    assert (dev_report.sections, dev_report.select_rows("published")) == (["AfriSenti dev"], [])
    assert dev_report.to_dict()["columns"] == ["hau"]


def test_two_custom_files_never_share_a_column(tmp_path):
    other_file = tmp_path / "other.tsv"
    other_file.write_bytes(SAMPLE.read_bytes().replace(b"Asante", b"Ahsante"))
    for language, path in {"Wolof": SAMPLE, "Zulu": other_file}.items():
        save_custom_run(tmp_path / "named", options={"file": path, "language": language})
        save_custom_run(tmp_path / "unnamed", options={"file": path})
    named = build_report(load_runs(tmp_path / "named")).to_dict()
    assert (named["columns"], len(named["runs"])) == (["Wolof", "Zulu", "mean"], 1)
    unnamed = build_report(load_runs(tmp_path / "unnamed")).to_dict()
    assert [list(row["cells"]) for row in unnamed["table"]] == [["custom"], ["custom (2)"]]
