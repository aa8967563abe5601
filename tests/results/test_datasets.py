"""Results of other label sets and datasets than AfriSenti's."""

import tracemalloc

import datasets
import lm_eval
import numpy as np
import pytest
from lm_eval.tasks import TaskManager
from results.run_factory import create_run, save_custom_run
from scipy import stats
from sklearn.metrics import f1_score
from stubs import ROOT, StubLM, create_noisy_lm, invoke_cli, save_run

from afrisenti_tasks import AfriSentiError, compare_runs, load_run, score_run
from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.results.export import render_submission_files

TOPICS = ["business", "health", "politics", "sports", "travel"]


def save_file_run(directory, labels, model=None, task="afrisenti_custom", **options):
    path = directory.with_suffix(".csv")
    rows = (f"text {'a' * index},{sorted(labels)[index % len(labels)]}" for index in range(1, 41))
    path.write_text("\n".join(["text,label", *rows]), "utf-8")
    return save_custom_run(directory, model, task, {"file": path, "labels": labels, **options})


@pytest.mark.parametrize("task", ["afrisenti_custom", "afrisenti_gen_custom"])
@pytest.mark.parametrize("labels", [["hate", "normal"], TOPICS])
def test_any_label_set_keeps_the_logged_scores(tmp_path, task, labels):
    model = create_noisy_lm(0.5, error_labels=labels)
    logged = save_file_run(tmp_path / "run", labels, model, task)[task]
    scores = score_run(tmp_path / "run").languages["custom"]
    for metric in ("weighted_f1", "weighted_f1_stderr", "macro_f1", "acc"):
        assert getattr(scores, metric) == pytest.approx(logged[f"{metric},none"], abs=1e-14)
    assert list(scores.per_class) == labels
    assert all(label in invoke_cli("score", tmp_path / "run") for label in labels)


def test_samples_of_other_labels_need_their_results_file(tmp_path):
    save_file_run(tmp_path / "run", TOPICS[:3])
    next(tmp_path.rglob("results_*")).unlink()
    with pytest.raises(AfriSentiError, match="need the run's results file"):
        load_run(tmp_path / "run")


def test_datasets_merge_into_one_run_with_a_mean_for_each(tmp_path):
    save_run(tmp_path / "official", "afrisenti_hau,afrisenti_ibo")
    for language in ("hau", "ibo"):
        for dataset, labels in {"News": TOPICS, "Hate": ["hate", "normal"]}.items():
            model = StubLM(lambda _, label=labels[0]: label)
            options = {"dataset": dataset, "language": language}
            save_file_run(tmp_path / f"{dataset}-{language}", labels, model, **options)
    scores = score_run(tmp_path)
    tracks = ["hau", "ibo", "Hate/hau", "Hate/ibo", "News/hau", "News/ibo"]
    assert list(scores.rows) == [*tracks, "mean", "mean (Hate)", "mean (News)"]
    accuracies = {name: mean.acc for name, mean in scores.datasets.items()}
    assert accuracies == {"AfriSenti": 1, "Hate": 0.5, "News": 0.2}
    assert scores.mean == scores.datasets["AfriSenti"]
    assert "Collapsed to one label, hate (95% of tweets or more): Hate/hau" in str(scores.notes)
    assert list(compare_runs(tmp_path, tmp_path).rows) == list(scores.rows)
    assert list(load_run(tmp_path, "news").tracks) == tracks[4:]
    files = invoke_cli("export", tmp_path, "-o", tmp_path / "submission", "--json")["files"]
    assert len(files) == 2


def test_jobs_of_a_yaml_dataset_merge_under_any_task_name(tmp_path):
    manager = TaskManager(include_path=ROOT / "examples/tasks", include_defaults=False)
    results = []
    for code, column in {"hau": "ha_review", "ibo": "ig_review"}.items():
        rows = [{column: "a" * index, "sentiment": "negative"} for index in range(1, 5)]
        config = lm_eval.tasks.manager.load_yaml(manager.task_index[f"nollysenti_{code}"].yaml_path)
        config["custom_dataset"] = lambda rows=rows, **_: {"test": datasets.Dataset.from_list(rows)}
        results.append(lm_eval.simple_evaluate(StubLM(), tasks=[config], task_manager=manager))
    scores = score_run(results)
    assert list(scores.rows) == ["NollySenti/Hausa", "NollySenti/Igbo", "mean"]
    with pytest.raises(AfriSentiError, match="got custom data"):
        render_submission_files(load_run(results))


@pytest.mark.parametrize("seeds", [[None], [1, 2]])
def test_comparison_does_not_depend_on_the_order_of_labels(seeds):
    gold, *predictions = np.random.default_rng(0).choice(5, (5, 200))

    def create_runs(rows, is_reversed=False):
        labels, indices = (
            (TOPICS[::-1], np.arange(4, -1, -1)) if is_reversed else (TOPICS, np.arange(5))
        )
        return [
            create_run(
                "m", {"x": (indices[gold], indices[row])}, seed=seed, labels=labels, dataset="D"
            )
            for seed, row in zip(seeds, rows, strict=False)
        ]

    runs_a = create_runs(predictions[:2])
    expected = compare_runs(runs_a, create_runs(predictions[2:])).mean
    actual = compare_runs(runs_a, create_runs(predictions[2:], is_reversed=True)).mean
    assert (actual.difference, actual.p_value) == pytest.approx(
        (expected.difference, expected.p_value)
    )
    assert actual.difference_interval == pytest.approx(expected.difference_interval)


def test_runs_with_different_label_sets_are_not_compared():
    indices = {"x": ([0, 1], [0, 1])}
    run_a, run_b = (create_run("m", indices, labels=TOPICS[:n], dataset="D") for n in (2, 3))
    with pytest.raises(AfriSentiError, match="Expected one label set in D/x"):
        compare_runs(run_a, run_b)


def test_hundred_labels_need_little_memory(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLE_COUNT", 2000)  # 160 MB as one array of matrices
    labels, indices = [f"label {index}" for index in range(100)], np.arange(2000)
    gold = indices % 100
    predictions = [(gold + (indices >= count)) % 100 for count in (1000, 994, 990)]
    runs = [
        create_run("m", {"x": (gold, row)}, seed=seed, labels=labels, dataset="D")
        for seed, row in enumerate(predictions)
    ]
    tracemalloc.start()
    scores, difference = score_run(runs[0]).mean, compare_runs(runs[0], runs[1]).mean
    sweep_difference = compare_runs(runs[0], runs[1:]).mean
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 80e6
    expected = [f1_score(gold, row, average="weighted") for row in predictions]
    assert scores.weighted_f1 == pytest.approx(expected[0])
    assert difference.difference == pytest.approx(expected[0] - expected[1])
    assert difference.p_value == pytest.approx(stats.binomtest(6, 6).pvalue, abs=0.015)
    assert sweep_difference.weighted_f1_b == pytest.approx(np.mean(expected[1:]))
