import csv
import re
from statistics import fmean, stdev
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from results.run_factory import convert_to_version_2, create_run, create_sweep_runs, save_custom_run
from stubs import StubLM, create_noisy_lm, invoke_cli, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.results.report import build_report
from afrisenti_tasks.results.report.formats import write_report
from afrisenti_tasks.results.report.table import format_terminal_table, render_markdown


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    for seed in (1, 2):
        arguments = {"limit": 20, "num_fewshot": 3, "fewshot_random_seed": seed}
        model = create_noisy_lm(0.4, seed)
        save_run(directory / f"seed-{seed}", "afrisenti_subtask_c", model, **arguments)
    model = StubLM(lambda doc: "" if doc["label"] == "negative" else doc["label"])
    save_run(directory / "text-1", "afrisenti_gen_orm", model, "=gen|<b>")
    arguments = {"system_instruction": "Be brief.", "gen_kwargs": {"max_gen_toks": 7}}
    save_run(directory / "text-2", "afrisenti_gen_orm", None, "=gen|<b>", **arguments)
    save_run(directory / "version-2", "afrisenti_orm", name="old")
    convert_to_version_2(directory / "version-2")
    return directory


def test_every_table_states_the_caveats(runs_directory, tmp_path):
    paths = [tmp_path / f"table.{suffix}" for suffix in ("md", "csv", "tex", "html")]
    output = invoke_cli("report", runs_directory, *(f"--output={path}" for path in paths))
    for text in (output, *(path.read_text("utf-8") for path in paths)):
        text = " ".join(re.sub(r"\\", "", text).split())
        for expected in ("Partial run", "not zero-shot Subtask C", "unparsed", "30%"):
            assert expected in text
        for setting in ("task version", "generation settings", "system instruction"):
            assert f"The runs differ in {setting}" in text


def test_csv_has_a_row_per_run_and_statistic(runs_directory, tmp_path):
    report = invoke_cli("report", runs_directory, "-o", tmp_path / "table.csv", "--json")
    reader = csv.DictReader((tmp_path / "table.csv").read_text("utf-8").splitlines())
    rows = {row["system"]: row for row in reader}
    assert reader.fieldnames[1:16:3] == ["orm", "tir", "subtask_c", "mean", "source"]
    scores = [100 * run["mean"]["weighted_f1"] for run in report["runs"][:2]]
    assert rows["stub, 3-shot, seed 1, partial"]["mean"] == f"{scores[0]:.2f}"
    assert rows["stub, 3-shot, partial: mean of 2 runs"]["mean"] == f"{fmean(scores):.2f}"
    assert rows["stub, 3-shot, partial: sd of 2 runs"]["mean"] == f"{stdev(scores):.2f}"
    assert report["spread"][0]["weighted_f1"]["mean"]["sd"] == pytest.approx(stdev(scores) / 100)
    assert rows["old, 0-shot"]["mean"] == ""  # it has only one of the two languages
    assert rows["Best constant label"]["orm"] == "33.33"
    assert rows["SemEval-2023 best"]["subtask_c"] == "58.15"
    assert "'=gen|<b>, 0-shot, gen" in rows


def test_predictions_file_has_every_tweet_and_run(runs_directory, tmp_path):
    invoke_cli("report", runs_directory, "--predictions", tmp_path / "tweets.csv")
    table = pd.read_csv(tmp_path / "tweets.csv", keep_default_na=False)
    assert table["track"].value_counts().to_dict() == {"orm": 60, "tir": 20}
    table = table[table["track"] == "orm"].sort_values("id")
    documents = load_split("orm", "test")
    assert table[list(documents[0])].to_dict("records") == documents
    assert table["'=gen|<b>, 0-shot, gen"].equals(table["label"].replace("negative", "unparsed"))
    predictions = table["stub, 3-shot, seed 2, partial"]
    expected = list(map(create_noisy_lm(0.4, 2).answer, documents))
    assert ((predictions == expected).sum(), (predictions == "").sum()) == (20, 40)


def test_nothing_is_written_if_any_output_is_invalid(tmp_path):
    save_custom_run(tmp_path / "run")
    (tmp_path / "old.md").write_text("existing", "utf-8")
    for option, name, message in [
        ("--output", "old.md", "--force"),
        ("--output", "new.docx", "must end in"),
        ("--predictions", "new.docx", "must end in"),
        ("--predictions", "new.csv", "must differ"),
    ]:
        with pytest.raises(AfriSentiError, match=message):
            invoke_cli("report", tmp_path, "-o", tmp_path / "new.csv", option, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.md", "run"]
    assert (tmp_path / "old.md").read_text("utf-8") == "existing"


def test_markdown_splits_wide_tables_and_escapes_names():
    report = build_report(create_sweep_runs(1, LANGUAGES, "a_b|<i>"))
    lines = re.sub(" +", " ", render_markdown(report)).splitlines()
    headers = [line.strip("| ").split(" | ")[1:] for line in lines if line.startswith("| System")]
    assert list(map(len, headers)) == [9, 8]
    assert headers[0] + headers[1] == [*LANGUAGES, "mean A", "mean C", "mean"]
    cell = report.rows[1].cells["amh"]
    values = [100 * value for value in (cell.score, cell.sd_seeds, cell.sd_prompts)]
    expected = r"| a\_b\|\<i\>, 6-shot, 3 seeds | **{:.1f}** ± {:.1f} ({:.1f}) |"
    assert expected.format(*values) in "".join(lines).replace("†", "")


def test_flags_mark_their_cells_in_every_format(tmp_path):
    gold = np.arange(60) % 3
    runs = [create_run("a", {"hau": (gold, [0] * 60)}), create_run("b", {"hau": (gold, gold)})]
    runs[1].first_track.log_likelihoods = np.eye(3)[gold] - 10
    report = build_report(runs)
    paths = {suffix: tmp_path / f"table.{suffix}" for suffix in ("md", "tex", "html", "csv", "svg")}
    write_report(report, list(paths.values()))
    texts = {suffix: path.read_text("utf-8") for suffix, path in paths.items()}
    assert [row[1] for row in format_terminal_table(report).rows[:2]] == ["16.7‡", "100.0†§"]
    assert "16.7‡" in texts["md"] and "**100.0**†§" in texts["md"]
    assert r"16.7\textsuperscript{$\ddagger$}" in texts["tex"]
    assert "16.7<sup>‡</sup>" in texts["html"] and "<b>100.0</b><sup>†§</sup>" in texts["html"]
    assert ">Collapsed<" in texts["svg"] and ">Improbable labels<" in texts["svg"]
    expected = ["collapsed", "low_label_probability"]
    assert list(pd.read_csv(paths["csv"])["hau_flags"][:2]) == expected
    assert [row["cells"]["hau"]["flags"][0] for row in report.to_dict()["table"]] == expected
    assert report.caveats == []


def test_control_characters_in_names_break_no_output(tmp_path):
    tracks = {"x\x1b[2Jy": ([0, 1], [0, 1])}
    runs = [
        create_run("a\x1b[31m", tracks, "p\x1b", dataset="d\x1b", system="\x1b"),
        create_run("b", {"hau": ([0, 1], [0, 1])}),
    ]
    report = build_report(runs, names=["b=c\x1b"])
    paths = [tmp_path / f"table.{suffix}" for suffix in ("svg", "md", "tex", "html", "csv")]
    write_report(report, paths, tmp_path / "tweets.xlsx")
    assert r"a\x1b[31m, p\x1b" in "".join(ElementTree.parse(paths[0]).getroot().itertext())
    assert [path.name for path in paths if b"\x1b" in path.read_bytes()] == []
    title, header, rows = format_terminal_table(report)
    assert "\x1b" not in "".join([title, *header, *(row[0] for row in rows), *report.caveats])
