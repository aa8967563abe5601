import math

import pytest
from results.run_factory import ScoringLM, save_custom_run
from stubs import invoke_cli

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.results.score import score_run


def score_with_negative_bias(document, label):
    return (-0.5 if label == document["label"] else -3) - 5 * (label != "negative")


def test_calibration_removes_a_label_bias(tmp_path):
    save_custom_run(tmp_path / "biased", ScoringLM(score_with_negative_bias))
    scores = score_run(tmp_path / "biased", calibrate=True).mean
    assert (scores.weighted_f1, scores.calibrated_weighted_f1) == pytest.approx((1 / 6, 1))
    probability = (math.exp(-0.5) + 2 * math.exp(-3)) * (1 + 2 * math.exp(-5)) / 3
    assert scores.label_probability == pytest.approx(probability)
    save_custom_run(tmp_path / "perfect")
    command = ("compare", tmp_path / "perfect", tmp_path / "biased", "--json")
    assert invoke_cli(*command)["mean"]["difference"] == pytest.approx(5 / 6)
    assert invoke_cli(*command, "--calibrate")["mean"]["difference"] == 0


def test_one_infinite_value_does_not_affect_other_tweets(tmp_path):
    def score_label(document, label):
        is_infinite = (document["id"], label) == ("sample_02", "neutral")
        return -math.inf if is_infinite else score_with_negative_bias(document, label)

    save_custom_run(tmp_path, ScoringLM(score_label))
    assert score_run(tmp_path, calibrate=True).mean.calibrated_weighted_f1 == 1


def test_unparsed_tweets_of_a_top_k_run_stay_unparsed(tmp_path):
    def score_label(document, label):
        is_unparsed = document["id"] == "sample_02"
        return -math.inf if is_unparsed else score_with_negative_bias(document, label)

    save_custom_run(tmp_path, ScoringLM(score_label, top_logprobs=20))
    scores = score_run(tmp_path, calibrate=True)
    assert scores.mean.unparsed == pytest.approx(1 / 18)
    assert scores.mean.calibrated_weighted_f1 == pytest.approx((2 + 10 / 11) / 3)
    assert any("top20" in note for note in scores.notes)
    invoke_cli("report", tmp_path, "-o", tmp_path / "report.html")
    assert "nan%" not in (tmp_path / "report.html").read_text("utf-8")


def test_greedy_run_has_no_calibration_and_no_nll(tmp_path):
    model = ScoringLM(lambda document, label: 0 if label == document["label"] else -math.inf)
    model.get_signature_fields = lambda _request_type: {"logprobs": "greedy"}
    save_custom_run(tmp_path, model)
    assert score_run(tmp_path).mean.nll is None
    with pytest.raises(AfriSentiError, match="got logprobs:greedy"):
        score_run(tmp_path, calibrate=True)


def test_calibration_of_a_gen_task_raises_an_error(tmp_path):
    save_custom_run(tmp_path, task="afrisenti_gen_custom")
    with pytest.raises(AfriSentiError, match="of a likelihood task, got a gen task"):
        score_run(tmp_path, calibrate=True)
