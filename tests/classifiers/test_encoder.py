import numpy as np
import pytest
from encoders import compute_reference_scores, evaluate_classifier, save_tiny_encoder, stack_scores
from transformers import AutoModelForSequenceClassification, pipeline

from afrisenti_tasks import AfriSentiError


@pytest.mark.parametrize(
    "family", ["Bert", "XLMRoberta", "DistilBert", "DebertaV2", "Electra", "Llama"]
)
def test_scores_match_pipeline_for_any_order_and_case_of_output_names(tmp_path, family):
    output_names = ["NEU", "Positive", "negative"]
    save_tiny_encoder(tmp_path, f"{family}ForSequenceClassification", output_names)
    scores = evaluate_classifier(f"pretrained={tmp_path}")
    classify = pipeline("text-classification", str(tmp_path), top_k=None)
    rows = [
        {entry["label"]: entry["score"] for entry in entries}
        for entries in classify(list(scores), truncation=True)
    ]
    expected = np.array([[row[name] for name in reversed(output_names)] for row in rows])
    assert np.exp(stack_scores(scores)) == pytest.approx(expected, abs=1e-5)
    assert stack_scores(scores).std(axis=0).min() > 1e-3


def test_outputs_with_same_label_are_summed_and_allowed_missing_label_is_never_predicted(tmp_path):
    save_tiny_encoder(tmp_path, output_names=["1 star", "2 stars", "4 stars", "5 stars"])
    model_args = f"pretrained={tmp_path},labels=negative+negative+positive+positive"
    with pytest.raises(AfriSentiError, match=r"lacks the task's labels 'neutral'.*allow_missing"):
        evaluate_classifier(model_args)
    scores = evaluate_classifier(f"{model_args},allow_missing_labels=True")
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    stars = np.exp(compute_reference_scores(model, tmp_path, scores))
    expected = np.stack([stars[:, :2].sum(1), stars[:, 2:].sum(1), 0 * stars[:, 0]], axis=1)
    assert np.exp(stack_scores(scores)) == pytest.approx(expected, abs=1e-5)
