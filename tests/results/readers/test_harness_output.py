import json
from xml.etree import ElementTree

import pytest
from results.run_factory import convert_to_version_2, edit_results, save_custom_run
from stubs import create_noisy_lm, invoke_cli, run_evaluation, run_program, save_run

from afrisenti_tasks import AfriSentiError, compare_runs, score_run
from afrisenti_tasks.results.loading import load_run, load_runs


def test_control_characters_in_names_reach_no_output(tmp_path):
    escape = "\x1b[31m"
    table = tmp_path / "table.csv"
    table.write_text(f"text,label\na,x{escape}\nb,y\nc,y\n", "utf-8")
    options = {"file": table, "labels": [f"x{escape}", "y"], "language": f"l{escape}"}
    options["dataset"] = f"d{escape}"
    directory = tmp_path / f"runs{escape}"
    arguments = {"name": f"m{escape}", "model_args": {"revision": f"r{escape}"}}
    save_custom_run(directory, options=options, **arguments)
    paths = [tmp_path / f"report.{suffix}" for suffix in ("html", "md", "csv", "svg")]
    report = ["report", directory, "--force", *(f"--output={path}" for path in paths)]
    outputs = []
    for command in (["score", directory], ["compare", directory, directory], report):
        outputs += [invoke_cli(*command), json.dumps(invoke_cli(*command, "--json"))]
    text = "".join([*outputs, *(path.read_text("utf-8") for path in paths)])
    assert "\x1b" not in text and "\\u001b" not in text
    assert r"m\x1b[31m" in outputs[0] and r"d\x1b[31m/l\x1b[31m" in outputs[0]
    ElementTree.parse(paths[-1])
    result = run_program("afrisenti", "score", tmp_path / f"absent{escape}")
    assert result.returncode == 1 and r"absent\x1b[31m" in result.stderr


def test_missing_samples_file_is_not_omitted_from_the_mean(tmp_path):
    save_run(tmp_path, "afrisenti_subtask_c", limit=3)
    next(tmp_path.rglob("samples_afrisenti_orm*")).unlink()
    with pytest.raises(AfriSentiError, match=r"samples_afrisenti_orm.* is missing"):
        load_run(tmp_path)


def test_unfinished_directories_are_skipped(tmp_path):
    for name in ("run", ".staging", "other.unfinished"):
        save_custom_run(tmp_path / name)
    assert len(load_runs(tmp_path)) == 1


def test_other_tasks_metadata_does_not_affect_reading(tmp_path):
    save_custom_run(tmp_path)
    other_task = {"metadata": [{"version": 1}], "generation_kwargs": "until=."}
    edit_results(tmp_path, lambda results: results["configs"].update(other_task=other_task))
    assert load_run(tmp_path).document_count == 18


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "expected a file of afrisenti sweep"), ('{"format": 3}', "got 3")],
)
def test_invalid_sweep_file_raises_an_error(tmp_path, content, message):
    save_custom_run(tmp_path)
    next(tmp_path.rglob("results_*")).with_name("sweep.json").write_text(content, "utf-8")
    with pytest.raises(AfriSentiError, match=message):
        load_run(tmp_path)


def test_credentials_of_old_runs_appear_in_no_output(tmp_path):
    for index in (1, 2):
        secret, directory = f"SECRET{index}", tmp_path / "runs" / str(index)
        save_custom_run(directory, task="afrisenti_gen_custom")
        settings = (
            f"api_base=https://user:{secret}@example.test/v1,api_key={secret},do_sample=False,"
            f"extra_headers={{'A': 'b', 'Authorization': 'Bearer {secret}'}},"
            f"max_gen_toks=128,temperature={index},until=auto"
        )
        convert_to_version_2(directory, settings)
        url = f"https://user:{secret}@example.test/model?key={secret}"
        model_args = {"model": url, "gguf_file": url, "header": {"X": secret}, "custom": secret}

        def add_credentials(results, url=url, model_args=model_args):
            results["model_name"], results["config"]["model_args"] = url, model_args

        edit_results(directory, add_credentials)
    first, second = tmp_path / "runs/1", tmp_path / "runs/2"
    paths = [tmp_path / f"report.{suffix}" for suffix in ("html", "md", "csv", "tex")]
    report = ["report", first, second, "--force", *(f"--output={path}" for path in paths)]
    outputs = [repr(load_run(first))]
    for command in (["score", first], ["compare", first, second], report):
        outputs += [invoke_cli(*command), str(invoke_cli(*command, "--json"))]
    text = "".join([*outputs, *(path.read_text("utf-8") for path in paths)])
    assert "SECRET" not in text
    assert "temperature=2" in text and "https://example.test/model" in text


@pytest.mark.parametrize("task", ["afrisenti_subtask_c", "afrisenti_gen_subtask_c"])
def test_result_of_simple_evaluate_is_scored_as_its_files_are(tmp_path, task):
    model = create_noisy_lm(0.5)
    save_run(tmp_path, task, model, limit=20)
    results = run_evaluation(task, model, limit=20, model_args={"model": "stub"})
    expected = score_run(tmp_path).to_dict() | {"source": "simple_evaluate"}
    assert score_run(results).to_dict() == expected
    other_results = run_evaluation(task, create_noisy_lm(0.9), limit=20)
    assert len(load_runs([results, other_results])) == 2
    assert compare_runs(other_results, results).mean.difference > 0
    with pytest.raises(AfriSentiError, match="log_samples=True"):
        load_run(run_evaluation(task, limit=1, log_samples=False))
