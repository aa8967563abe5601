import shutil

import pytest
from results.run_factory import save_custom_run
from stubs import StubLM, invoke_cli, run_program, save_run

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.results.loading import load_run, load_runs
from afrisenti_tasks.results.score import score_run


def test_directory_with_two_runs_names_paths_that_select_one(tmp_path):
    save_custom_run(tmp_path)
    save_custom_run(tmp_path, StubLM(lambda doc: "neutral"))
    with pytest.raises(AfriSentiError, match="Expected one run, got 2") as error:
        load_run(str(tmp_path))
    paths = str(error.value).partition("such as ")[2].split(" or ")
    accuracies = [invoke_cli("score", path, "--json")["mean"]["acc"] for path in paths]
    assert accuracies == pytest.approx([1, 1 / 3])


def test_run_with_both_task_kinds_needs_only(tmp_path):
    save_custom_run(tmp_path, task="afrisenti_custom,afrisenti_gen_custom")
    with pytest.raises(AfriSentiError, match="--only"):
        load_run(tmp_path)
    assert load_run(tmp_path, only="gen").is_generation
    assert not load_run(tmp_path, only="likelihood").is_generation
    assert len(invoke_cli("compare", tmp_path, tmp_path, "--json")["comparisons"]) == 2


def test_named_custom_languages_are_separate_tracks(tmp_path):
    for language in ("Wolof", "hau"):
        save_custom_run(tmp_path, options={"language": language})
    save_run(tmp_path, "afrisenti_hau")
    assert list(load_run(tmp_path).tracks) == ["hau", "Wolof", "hau (custom)"]
    selections = {"wolof": ["Wolof"], "ha": ["hau"], "custom": ["Wolof", "hau (custom)"]}
    for language, expected_names in selections.items():
        assert list(load_run(tmp_path, language).tracks) == expected_names
    scores = invoke_cli("score", tmp_path, "--language", "custom", "--json")
    assert (scores["mean"]["languages"], scores["notes"]) == (["Wolof", "hau (custom)"], [])
    with pytest.raises(AfriSentiError, match=r"\(hau, Wolof, hau \(custom\)\), got 'Zulu'"):
        load_run(tmp_path, "Zulu")


def test_column_options_apply_to_files_directories_and_archives(tmp_path):
    codes = {"negative": -1, "neutral": 0, "positive": 1}
    rows = [f"{doc['id']}\t{codes[doc['label']]}" for doc in load_split("tso", "test")]
    path = tmp_path / "submission/pred_ts.tsv"
    path.parent.mkdir()
    path.write_text("\n".join(["ID\ty_hat", *rows[::-1]]), "utf-8")
    archive = shutil.make_archive(str(tmp_path / "submission"), "zip", path.parent)
    label_map = '{"-1": "negative", "0": "neutral", "1": "positive"}'
    options = ["--label-column", "y_hat", "--label-map", label_map, "--json"]
    for run_path in (path, path.parent, archive):
        assert invoke_cli("score", run_path, *options)["languages"]["tso"]["acc"] == 1


@pytest.mark.parametrize("name", ["", "absent.tsv"])
def test_path_without_a_run_prints_one_line(tmp_path, name):
    result = run_program("afrisenti", "score", tmp_path / name)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert str(tmp_path / name) in line


def test_invalid_arguments_raise_the_package_error(tmp_path):
    with pytest.raises(AfriSentiError, match=r"Cannot read .*absent: No such file"):
        load_run(tmp_path / "absent")
    with pytest.raises(AfriSentiError, match="path must be a str or a Path, got NoneType"):
        load_run(None)
    save_custom_run(tmp_path)
    with pytest.raises(AfriSentiError, match="run must be one Run or a path, got a list of 1"):
        score_run(load_runs(tmp_path))
