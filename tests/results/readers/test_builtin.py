import json
from pathlib import Path

import lm_eval
import pandas as pd
import pytest
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from sklearn.metrics import f1_score
from stubs import StubLM, invoke_cli, read_json_lines, save_run

from afrisenti_tasks import AfriSentiError, compare_runs, load_run, load_split, score_run


class HashingLM(StubLM):
    """Scores a request by its text alone, with many ties."""

    def score_continuation(self, request):
        return -float(sum("".join(request.args).encode()) ** 2 % 7 % 3)


def save_builtin_run(directory, tasks, edit_table=lambda table: table, **arguments):
    """Run lm-eval's own YAML files on local copies of the test sets, in the Hub's columns."""
    root = Path(lm_eval.__file__).parent / "tasks/afrobench/afrisenti"
    manager, configs = TaskManager(include_path=root, include_defaults=False), []
    directory.mkdir()
    for task in tasks:
        path = directory / f"{task}.tsv"
        table = edit_table(pd.DataFrame(load_split(task.split("_")[1]))[["tweet", "label"]])
        table.to_csv(path, sep="\t", index=False)
        files = dict.fromkeys(["train", "validation", "test"], str(path))
        options = {"data_files": files, "delimiter": "\t", "cache_dir": str(directory / ".cache")}
        config = lm_eval.tasks.manager.load_yaml(manager.task_index[task].yaml_path)
        configs.append(config | {"dataset_path": "csv", "dataset_kwargs": options})
    tracker = EvaluationTracker(output_path=str(directory))
    results = lm_eval.simple_evaluate(
        HashingLM(),
        {"model": "stub"},
        configs,
        task_manager=manager,
        evaluation_tracker=tracker,
        **arguments,
    )
    samples = results["samples"]
    tracker.save_results_aggregated({k: v for k, v in results.items() if k != "samples"}, samples)
    for task, task_samples in samples.items():
        tracker.save_results_samples(task, task_samples)
    return json.loads(next(directory.rglob("results_*")).read_bytes())["results"]


def test_builtin_run_keeps_its_accuracy_and_equals_the_same_prompt_here(tmp_path):
    tasks = [f"afrisenti_{code}_prompt_{number}" for code in ("hau", "orm") for number in (1, 3)]
    logged = save_builtin_run(tmp_path / "builtin", tasks, lambda table: table[::-1])
    scores = invoke_cli("score", tmp_path / "builtin", "--only", "afrobench_3", "--json")
    for code, row in scores["languages"].items():
        assert row["acc"] == pytest.approx(logged[f"afrisenti_{code}_prompt_3"]["acc,none"])
    samples = read_json_lines(next(tmp_path.rglob("samples_afrisenti_orm_prompt_3*")))
    expected = f1_score(
        *zip(*(sample["f1"] for sample in samples), strict=True), average="weighted"
    )
    assert scores["languages"]["orm"]["weighted_f1"] == pytest.approx(expected)
    save_run(
        tmp_path / "own",
        "afrisenti_hau,afrisenti_orm",
        HashingLM(),
        options={"prompt": "afrobench_3"},
    )
    comparison = compare_runs(load_run(tmp_path / "builtin", only="afrobench_3"), tmp_path / "own")
    assert (comparison.mean.n, comparison.mean.difference_interval) == (120, [0, 0])
    report = invoke_cli("report", tmp_path / "builtin", "-o", tmp_path / "a.md", "--json")
    assert (len(report["table"]), len(report["runs"])) == (1, 2)
    with pytest.raises(AfriSentiError, match="select one, with --only"):
        load_run(tmp_path / "builtin")
    with pytest.raises(AfriSentiError, match="one of likelihood, afrobench_1, afrobench_3 for"):
        load_run(tmp_path / "builtin", only="gen")


def test_builtin_run_on_a_part_of_the_tweets_is_partial(tmp_path):
    def edit_table(table):
        codes = table["label"].map({"negative": 0, "positive": 1, "neutral": 2})
        return table.assign(tweet='"' + table["tweet"] + '" ', label=codes)[::2]

    logged = save_builtin_run(
        tmp_path / "run", ["afrisenti_tso_prompt_2"], edit_table, num_fewshot=2
    )
    scores = score_run(tmp_path / "run").languages["tso"]
    assert (scores.n, scores.full_size) == (30, 60)
    assert scores.acc == pytest.approx(logged["afrisenti_tso_prompt_2"]["acc,none"])
    assert "shots:2,tso/train,seed=1234" in scores.signature
    next(tmp_path.rglob("results_*")).unlink()
    assert score_run(tmp_path / "run").languages["tso"].acc == scores.acc


def test_builtin_run_on_other_labels_is_not_the_official_data(tmp_path):
    task = "afrisenti_orm_prompt_4"
    logged = save_builtin_run(tmp_path / "run", [task], lambda t: t.replace("neutral", "negative"))
    scores = score_run(tmp_path / "run").languages
    assert list(scores) == ["masakhane/afrisenti/orm"]
    assert scores["masakhane/afrisenti/orm"].acc == pytest.approx(logged[task]["acc,none"])
