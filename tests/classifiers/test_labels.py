"""Label sets other than AfriSenti's, from training to scoring."""

import hypothesis
import numpy as np
import pytest
from encoders import compute_reference_scores, evaluate_classifier, save_tiny_encoder, stack_scores
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.metrics import f1_score
from stubs import SAMPLE
from training_commands import (
    generate_pairs,
    invoke_train,
    read_recipe,
    train_ngram_model,
    write_csv,
)
from transformers import AutoModelForSequenceClassification

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.classifier import ClassifierLM
from afrisenti_tasks.classifiers.labels import resolve_output_labels
from afrisenti_tasks.training import trainer

TOPICS = ["Sports", "science/technology", "pos", "world news"]


def generate_topic_pairs(split):
    """Return (text, label) pairs, in which the positive texts are divided between two topics."""
    topics = dict(zip(["negative", "neutral", "positive"], TOPICS, strict=False))
    return [
        (f"qq {text}", TOPICS[3]) if label == "positive" and index % 2 else (text, topics[label])
        for index, (text, label) in enumerate(generate_pairs(split))
    ]


@pytest.mark.parametrize("method", ["ngram", "probe", "lora", "full"])
def test_model_of_any_labels_reproduces_dev_score_in_any_order_and_case(
    tmp_path, monkeypatch, method
):
    monkeypatch.setattr(trainer, "CPU_HAS_BFLOAT16", False)
    output, pairs = tmp_path / "model", generate_topic_pairs("dev")
    dev_file = write_csv(tmp_path / "dev.csv", pairs)
    options = ["--method", method, "--labels", ",".join(TOPICS), "--dev-file", dev_file]
    options += ["--train-file", write_csv(tmp_path / "train.csv", generate_topic_pairs("train"))]
    if method != "ngram":
        options += ["--model", save_tiny_encoder(tmp_path / "base", "BertModel")]
    if method in ("lora", "full"):
        options += ["--learning-rate", 0.01, "--epochs", 2]
    invoke_train(output, *options, languages=None)
    assert list(ClassifierLM(pretrained=output).labels) == read_recipe(output)["labels"] == TOPICS

    task_options = {"file": dev_file, "labels": [topic.upper() for topic in reversed(TOPICS)]}
    scores = evaluate_classifier(f"pretrained={output}", options=task_options)
    predictions = [TOPICS[np.argmax(scores[text][::-1])] for text, _ in pairs]
    expected = f1_score([label for _, label in pairs], predictions, average="weighted")
    assert read_recipe(output)["dev_weighted_f1"] == pytest.approx(expected)
    with pytest.raises(AfriSentiError, match="lacks the task's labels 'negative', 'positive'"):
        evaluate_classifier(f"pretrained={output},allow_missing_labels=True")


def test_ngram_model_learns_100_labels(tmp_path):
    labels = [f"topic {number}" for number in range(100)]
    words = [a + b + b + a for a in "bdfghjklmn" for b in "aeiouprstw"]
    pairs = [(f"{w} {s}", label) for w, label in zip(words, labels, strict=True) for s in "xyz"]
    options = ["--train-file", write_csv(tmp_path / "train.csv", pairs), "--labels"]
    output = train_ngram_model(tmp_path / "model", *options, ",".join(labels), languages=None)
    assert read_recipe(output)["dev_weighted_f1"] > 0.9


def test_three_class_ensemble_is_normalized_over_labels_of_two_class_task(tmp_path):
    model_args = (
        f"pretrained={train_ngram_model(tmp_path / 'a')}+{save_tiny_encoder(tmp_path / 'b')}"
    )
    path = write_csv(tmp_path / "test.csv", generate_pairs("test", ["positive", "neutral"]))
    scores = evaluate_classifier(model_args, options={"file": path})
    options = {"file": path, "labels": ["negative", "positive", "neutral"]}
    three_class_scores = evaluate_classifier(model_args, options=options)
    expected = log_softmax([three_class_scores[text][1:] for text in scores], axis=1)
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-5)


def test_two_class_file_with_official_language_has_three_labels_unless_trained_alone(tmp_path):
    path = write_csv(tmp_path / "train.csv", generate_pairs("train", ["negative", "positive"]))
    for name in ("both", "@lang"):
        train_ngram_model(tmp_path / name, "--train-file", path)
    counts = [len(read_recipe(tmp_path / name)["labels"]) for name in ("both", "tso", "custom")]
    assert counts == [3, 3, 2]
    assert ClassifierLM(pretrained=f"{tmp_path}/both+{tmp_path}/custom").labels == (
        "negative",
        "positive",
    )
    with pytest.raises(AfriSentiError, match=r"every label of --languages, .* lacks neutral"):
        train_ngram_model(tmp_path / "x", "--train-file", path, "--labels", "negative,positive")


def test_labels_argument_merges_outputs_of_any_label_set(tmp_path):
    directory = save_tiny_encoder(tmp_path / "model", output_names=["hate", "abuse", "Normal"])
    assert ClassifierLM(pretrained=directory).labels == ("hate", "abuse", "Normal")
    options = {"file": SAMPLE, "labels": ["normal", "hate"]}
    options["label_map"] = {"negative": "hate", "positive": "normal", "neutral": "normal"}
    scores = evaluate_classifier(f"pretrained={directory},labels=hate+hate+normal", options=options)
    model = AutoModelForSequenceClassification.from_pretrained(directory)
    outputs = np.exp(compute_reference_scores(model, directory, scores))
    expected = np.stack([outputs[:, 2], outputs[:, :2].sum(axis=1)], axis=1)
    assert np.exp(stack_scores(scores)) == pytest.approx(expected, abs=1e-5)


@hypothesis.given(st.permutations("abcd"), st.lists(st.sampled_from("abcdxy"), max_size=5))
def test_labels_argument_never_moves_stored_name_to_another_output(names, argument):
    labels = resolve_output_labels("model", names, argument)
    assert labels in (names, argument)
    for name, label in zip(names, labels, strict=True):
        assert label == name or name not in labels
