"""The rows that evaluated systems are compared with: published systems and the annotators."""

import csv
from dataclasses import replace
from statistics import fmean

import pytest
from results.run_factory import create_run
from stubs import invoke_cli

from afrisenti_tasks import AfriSentiError, load_run
from afrisenti_tasks.benchmark.languages import LANGUAGES, OFFICIAL_TRACKS
from afrisenti_tasks.results.agreement import score_agreement
from afrisenti_tasks.results.report import build_report
from afrisenti_tasks.results.report.spreadsheets import render_csv

# The source increments the last digits of a proprietary model's name in its next four rows.
AFROBENCH_MODELS = {
    "GPT-4o": "gpt-4o-2024-08-06",
    "Gemini 1.5 Pro": "gemini-1.5-pro-002",
    "Gemma 2 27B": "gemma-2-27b-it",
    "Aya-101": "aya-101",
}


def create_official_run(prompt="default"):
    return create_run("m", dict.fromkeys(OFFICIAL_TRACKS, ([0, 1], [0, 1])), prompt)


def test_published_scores_equal_the_reference(shared_directory):
    lines = (shared_directory / "published_scores.csv").read_text("utf-8").splitlines()
    reference = {
        (row["system"], row["track"].replace("mean", "subtask_a"), float(row["value"]))
        for row in csv.DictReader(lines)
        if row["metric"] == "weighted_f1"
    }
    published = {
        (row.name.partition(",")[0], track, round(100 * cell.score, 2))
        for row in build_report([create_official_run()]).select_rows("published")
        for track, cell in row.cells.items()
    }
    assert len(published) == 60
    assert published - reference == {("SemEval-2023 best", "subtask_c", 58.15)}


@pytest.mark.parametrize(
    ("prompt", "offsets", "setting"),
    [("default", range(5), "mean of 5 prompts")]
    + [(f"afrobench_{n}", [n - 1], f"afrobench_{n}") for n in range(1, 6)],
)
def test_afrobench_rows_equal_the_reference(shared_directory, prompt, offsets, setting):
    lines = (shared_directory / "afrobench_accuracy.csv").read_text("utf-8").splitlines()
    reference = list(csv.DictReader(lines))
    report = build_report([create_official_run(prompt)], "acc")
    rows = report.select_rows("published")
    for row, (name, model) in zip(rows, AFROBENCH_MODELS.items(), strict=True):
        start = [record["model"] for record in reference].index(model)
        assert row.name == f"{name}, 0-shot, {setting}"
        for column in (*LANGUAGES, "mean"):
            values = (reference[start + i][column.replace("mean", "avg_score")] for i in offsets)
            expected = pytest.approx(
                fmean(map(float, values)), abs=0.051 * (column == "mean") + 1e-9
            )
            assert 100 * row.cells[column].score == expected
        assert "multilingual" not in row.cells
    assert report.caveats[-1].startswith("Aya models may have been trained on AfriSenti")
    assert report.caveats[-1] in render_csv(report).splitlines()[-1]


def test_published_rows_can_be_switched_off():
    report = build_report([create_official_run()], "acc", published=False)
    assert (report.select_rows("published"), report.caveats) == ([], [])


def test_annotators_and_systems_are_scored_on_the_same_cases(shared_directory, tmp_path):
    paths = [shared_directory / "submissions" / f"{code}.tsv" for code in ("ts", "am")]
    output = invoke_cli("report", *paths, "--agreement", "--json", "-o", tmp_path / "table.md")
    assert output["columns"] == ["amh", "tso", "tso (annotated)"]
    assert output["annotator_weighted_f1"] == {"tso (annotated)": pytest.approx(0.694, abs=0.01)}
    run = load_run(paths[0])
    expected = score_agreement("tso", run.first_track).model_weighted_f1
    assert output["table"][0]["cells"]["tso (annotated)"] == {"score": expected}
    text = (tmp_path / "table.md").read_text("utf-8")
    assert "Human annotator" in text and "annotators (Muhammad et al., 2023)" in text

    subset = replace(
        run, model="subset", tracks={"tso": run.first_track.select_documents(range(99))}
    )
    rows = build_report([subset, run], agreement=True).rows
    assert [list(row.cells) for row in rows[:2]] == [["tso"], ["tso", "tso (annotated)"]]
    with pytest.raises(AfriSentiError, match="needs --metric weighted_f1, got 'acc'"):
        build_report([run], "acc", agreement=True)
    with pytest.raises(AfriSentiError, match="found no annotated tweet"):
        build_report([load_run(paths[1])], agreement=True)
