import numpy as np
import pytest
from results.run_factory import ScoringLM, edit_results, save_custom_run
from scipy.special import softmax
from sklearn.metrics import f1_score, log_loss, precision_recall_fscore_support
from stubs import StubLM, create_noisy_lm, invoke_cli, run_program, save_run

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.responses import GeneratedText
from afrisenti_tasks.results.loading import load_run
from afrisenti_tasks.results.score import score_run


@pytest.mark.parametrize("prefix", ["afrisenti", "afrisenti_gen"])
def test_saved_samples_reproduce_the_logged_metrics(tmp_path, prefix):
    truncated_response = GeneratedText("Let me think", truncated=True)
    model = create_noisy_lm(0.4, error_labels=[*AFRISENTI_LABELS, "no idea", truncated_response])
    logged = save_run(tmp_path, f"{prefix}_all,{prefix}_subtask_b", model, limit=20)
    scores = invoke_cli("score", tmp_path, "--json")
    assert len(scores["languages"]) == 15
    rows = scores["languages"] | {name: scores[name] for name in ("mean", "subtask_a")}
    for name, row in rows.items():
        task = {"multilingual": "subtask_b", "mean": "all"}.get(name, name)
        for key in (
            "weighted_f1",
            "weighted_f1_stderr",
            "macro_f1",
            "acc",
            "unparsed",
            "truncated",
        ):
            expected = logged[f"{prefix}_{task}"].get(f"{key},none")
            assert row.get(key) == pytest.approx(expected, abs=1e-14)
    assert bool(scores["mean"].get("truncated")) == (prefix == "afrisenti_gen")
    assert "Partial run" in scores["notes"][0] and "amh 20 of 60" in scores["notes"][0]


def test_typed_scores_and_dataframe_match_scikit_learn(tmp_path):
    model = create_noisy_lm(0.5)
    save_run(tmp_path, "afrisenti_hau,afrisenti_ibo", model)
    scores = score_run(load_run(str(tmp_path)))
    documents = load_split("ibo", "test")
    gold_labels, predictions = [d["label"] for d in documents], list(map(model.answer, documents))
    expected = np.transpose(
        precision_recall_fscore_support(gold_labels, predictions, labels=AFRISENTI_LABELS)
    )
    classes = scores.languages["ibo"].per_class.values()
    assert [[c.precision, c.recall, c.f1, c.support] for c in classes] == pytest.approx(expected)
    frame = scores.to_dataframe()
    assert list(frame.index) == ["hau", "ibo", "mean"]
    expected_f1 = f1_score(gold_labels, predictions, average="weighted")
    assert frame.loc["ibo", "weighted_f1"] == pytest.approx(expected_f1)
    assert frame.loc["mean", "weighted_f1_low"] == scores.mean.weighted_f1_interval[0]


def test_constant_model_gets_notes(tmp_path):
    save_run(tmp_path, "afrisenti_tso", StubLM(lambda doc: "positive"))
    output = invoke_cli("score", tmp_path)
    assert output.count("33.33") == 3  # weighted F1, constant and unseen
    assert "Collapsed to one label, positive" in output
    assert "No better than the majority-class baseline: tso" in output
    assert "Partial" not in output


def test_unseen_score_excludes_training_tweets(official_data, tmp_path):
    model, documents = create_noisy_lm(0.5), load_split("pcm", "test")
    rows = [f"{document['id']}\t{model.answer(document)}" for document in documents]
    (tmp_path / "pred_pcm.tsv").write_text("\n".join(["ID\tlabel", *rows]), "utf-8")
    seen_tweets = {doc["tweet"] for split in ("train", "dev") for doc in load_split("pcm", split)}
    unseen = [document for document in documents if document["tweet"] not in seen_tweets]
    gold_labels, predictions = [d["label"] for d in unseen], list(map(model.answer, unseen))
    scores = score_run(tmp_path)
    assert scores.languages["pcm"].unseen_n == 4154 - 1128
    expected = f1_score(gold_labels, predictions, average="weighted")
    assert scores.languages["pcm"].unseen_weighted_f1 == pytest.approx(expected)
    assert scores.notes == []


@pytest.mark.parametrize("task", ["afrisenti_tso", "afrisenti_custom"])
def test_unseen_score_excludes_the_ids_that_the_model_recorded(tmp_path, task):
    save_custom_run(tmp_path, create_noisy_lm(0.3), task)
    track = load_run(tmp_path).first_track
    seen_ids = {task: [document["id"] for document in track.documents[:5]]}
    edit_results(tmp_path, lambda results: results["config"].update(seen_ids=seen_ids))
    (scores,) = score_run(tmp_path).languages.values()
    expected = f1_score(track.gold_labels[5:], track.predictions[5:], average="weighted")
    assert (scores.unseen_n, scores.unseen_weighted_f1) == (scores.n - 5, pytest.approx(expected))


def test_nll_matches_scikit_learn(tmp_path):
    def score_label(document, label):
        return -(len(document["tweet"]) * ord(label[2]) % 11) - 1

    save_run(tmp_path / "full", "afrisenti_tso", ScoringLM(score_label))
    labels, documents = sorted(AFRISENTI_LABELS), load_split("tso")
    probabilities = softmax([[score_label(d, label) for label in labels] for d in documents], 1)
    expected = log_loss([document["label"] for document in documents], probabilities)
    assert score_run(tmp_path / "full").mean.nll == pytest.approx(expected)
    assert f"{expected:.3f}" in invoke_cli("score", tmp_path / "full")
    model = ScoringLM(lambda _, label: -np.inf if label == "neutral" else -1, top_logprobs=20)
    save_run(tmp_path / "top-k", "afrisenti_tso", model)
    assert score_run(tmp_path / "top-k").mean.nll is None


def test_samples_are_scored_without_the_official_data(tmp_path, monkeypatch):
    save_run(tmp_path, "afrisenti_tso")
    monkeypatch.setenv("AFRISENTI_DATA_DIR", str(tmp_path))
    scores = score_run(tmp_path)
    assert (scores.mean.weighted_f1, scores.mean.unseen_weighted_f1) == (1, None)
    assert "No score without tweets seen in training" in scores.notes[0]


def test_intervals_have_about_the_stated_coverage(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLE_COUNT", 1000)
    population = np.array([[380, 90, 70, 10], [60, 180, 40, 10], [50, 40, 65, 5]])
    samples = np.random.default_rng(0).multinomial(300, population.ravel() / 1000, size=600)
    intervals = [
        metrics.compute_interval(metrics.compute_bootstrap_scores(m, metrics.compute_weighted_f1))
        for m in samples.reshape(-1, 3, 4)
    ]
    true_score = metrics.compute_weighted_f1(population)
    assert 0.925 < np.mean([low <= true_score <= high for low, high in intervals]) < 0.975


def test_score_command_imports_no_model_library(tmp_path):
    save_custom_run(tmp_path)
    program = "from afrisenti_tasks.cli import main; main()"
    result = run_program("python", "-X", "importtime", "-c", program, "score", tmp_path)
    assert "100.00" in result.stdout
    assert not {"torch", "lm_eval", "datasets", "matplotlib", "pandas"} & set(result.stderr.split())
