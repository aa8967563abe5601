import csv
import json
import random
from collections import Counter

import hypothesis
import numpy as np
import pytest
from encoders import evaluate_classifier, save_tiny_encoder, stack_scores
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from stubs import invoke_cli
from training_commands import (
    fine_tune_encoder,
    generate_pairs,
    read_recipe,
    train_ngram_model,
    write_csv,
)

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.training import trainer
from afrisenti_tasks.training.custom_data import split_holdout


def score_file(model_directory, path, **options):
    """Return the weighted F1 of the model on the CSV file `path`, according to scikit-learn."""
    scores = evaluate_classifier(f"pretrained={model_directory}", options={"file": path, **options})
    with path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    predictions = [AFRISENTI_LABELS[np.argmax(scores[row["text"]])] for row in rows]
    return f1_score([row["label"] for row in rows], predictions, average="weighted")


@pytest.fixture
def train_file(tmp_path):
    return write_csv(tmp_path / "train.csv", generate_pairs("train"))


@pytest.fixture
def dev_file(tmp_path):
    return write_csv(tmp_path / "dev.csv", generate_pairs("dev"))


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("base"), "BertModel")


def create_documents(labelled_words):
    return [
        {"id": str(index), "tweet": f"{label} {word} {index}", "label": label}
        for index, (label, word) in enumerate(labelled_words)
    ]


@hypothesis.given(
    st.lists(st.tuples(st.sampled_from(AFRISENTI_LABELS), st.text("abc", min_size=1, max_size=3))),
    st.integers(0, 9),
)
def test_holdout_is_stratified_partition_that_keeps_near_duplicates_together(labelled_words, seed):
    documents = create_documents(labelled_words)
    train, dev = split_holdout(documents, seed)
    assert sorted(int(d["id"]) for d in train + dev) == list(range(len(documents)))
    train_words, dev_words = ({labelled_words[int(d["id"])] for d in part} for part in (train, dev))
    assert train_words.isdisjoint(dev_words)
    dev_counts = Counter(label for label, _ in dev_words)
    for label, distinct_count in Counter(label for label, _ in set(labelled_words)).items():
        assert abs(dev_counts[label] - 0.15 * distinct_count) < 1
        assert min(1, distinct_count - 1) <= dev_counts[label] < distinct_count


def test_holdout_depends_on_seed_and_not_on_row_order():
    documents = create_documents((label, tweet) for tweet, label in generate_pairs("train"))
    shuffled = random.Random(0).sample(documents, len(documents))
    dev = split_holdout(documents, 0)[1]
    assert split_holdout(shuffled, 0)[1] == dev != split_holdout(documents, 1)[1]


@pytest.mark.parametrize("method", ["ngram", "full", "lora"])
def test_training_on_files_needs_no_official_data_and_reproduces_dev_score(
    tmp_path, monkeypatch, train_file, dev_file, base_model, method
):
    monkeypatch.setenv("AFRISENTI_DATA_DIR", str(tmp_path / "missing"))
    monkeypatch.setattr(trainer, "CPU_HAS_BFLOAT16", False)
    output, options = tmp_path / "model", ["--train-file", train_file, "--dev-file", dev_file]
    if method == "ngram":
        train_ngram_model(output, *options, languages=None)
    else:
        fine_tune_encoder(output, base_model, *options, "--method", method, languages=None)
    recipe = read_recipe(output)
    assert (recipe["train_tweets"], recipe["dev_tweets"], recipe["data"]) == (90, 36, None)
    assert score_file(output, dev_file, language="Wolof") == pytest.approx(
        recipe["dev_weighted_f1"]
    )


def test_holdout_model_generalizes_to_unseen_file(tmp_path, train_file, dev_file):
    output = train_ngram_model(tmp_path / "model", "--train-file", train_file, languages=None)
    assert (read_recipe(output)["train_tweets"], read_recipe(output)["dev_tweets"]) == (77, 13)
    assert score_file(output, dev_file) > 0.8


def test_predict_labels_file_with_trained_model(tmp_path, train_file):
    output = train_ngram_model(tmp_path / "model", "--train-file", train_file, languages=None)
    pairs = generate_pairs("test")
    input_file = write_csv(tmp_path / "new.csv", [[tweet] for tweet, _ in pairs], header=["text"])
    model_flags = ["--model", "afrisenti-classifier", "--model_args", f"pretrained={output}"]
    invoke_cli("predict", input_file, "--output", tmp_path / "labelled.csv", "--", *model_flags)
    with (tmp_path / "labelled.csv").open(encoding="utf-8-sig") as file:
        predictions = [row["prediction"] for row in csv.DictReader(file)]
    assert f1_score([label for _, label in pairs], predictions, average="weighted") > 0.8


def test_column_flags_give_same_model_as_standard_file(tmp_path, train_file):
    codes = {"negative": "-1", "neutral": "0", "positive": "1"}
    rows = [(codes[label], tweet) for tweet, label in generate_pairs("train")]
    coded_file = write_csv(tmp_path / "coded.csv", rows, header=("score", "body"))
    flags = ["--text-column=body", "--label-column=score", "--label-map"]
    flags.append(json.dumps({code: label for label, code in codes.items()}))
    train_ngram_model(tmp_path / "coded", "--train-file", coded_file, *flags, languages=None)
    train_ngram_model(tmp_path / "standard", "--train-file", train_file, languages=None)
    for name in ("ngrams.json", "ngrams.safetensors"):
        expected = (tmp_path / "standard" / name).read_bytes()
        assert (tmp_path / "coded" / name).read_bytes() == expected


@pytest.mark.parametrize("missing_label", AFRISENTI_LABELS)
def test_listed_label_without_training_tweets_is_never_predicted(tmp_path, missing_label):
    labels = [label for label in AFRISENTI_LABELS if label != missing_label]
    train_file = write_csv(tmp_path / "train.csv", generate_pairs("train", labels))
    options = ["--train-file", train_file, "--labels", ",".join(AFRISENTI_LABELS)]
    output = train_ngram_model(tmp_path / "model", *options, languages=None)
    dev_file = write_csv(tmp_path / "dev.csv", generate_pairs("dev", labels))
    assert score_file(output, dev_file, labels=list(AFRISENTI_LABELS)) > 0.8
    probabilities = np.exp(stack_scores(evaluate_classifier(f"pretrained={output}")))
    assert probabilities[:, AFRISENTI_LABELS.index(missing_label)].max() < 1e-30


@pytest.mark.parametrize("language", ["custom", "Wolof", "tso"])
def test_ngram_model_of_file_and_official_language_equals_separate_models(
    tmp_path, train_file, language
):
    for name in ("both", "@lang"):
        train_ngram_model(tmp_path / name, "--train-file", train_file, languages="tso")
    assert read_recipe(tmp_path / "tso")["recipe"]["custom"] is None
    for task, options in {"custom": {"language": language}, "tso": {}}.items():
        scores, expected = (
            evaluate_classifier(f"pretrained={tmp_path / name}", f"afrisenti_{task}", options)
            for name in ("both", "@lang")
        )
        assert scores == expected


def test_encoder_trains_on_file_and_official_language(tmp_path, train_file, base_model):
    options = ["--train-file", train_file, "--epochs", 1, "--oversample", "language"]
    recipe = fine_tune_encoder(tmp_path / "model", base_model, *options, languages="tso")
    assert (recipe["train_tweets"], recipe["dev_tweets"]) == (2 * 90, 36 + 13)


def test_run_resumes_with_renamed_file_but_not_with_edited_file(
    tmp_path, monkeypatch, train_file, base_model
):
    def interrupt_second_epoch(self, args, state, control, **_):
        if state.epoch > 1:
            raise InterruptedError

    def train_on_file(path, *options):
        options = [*options, "--train-file", path, "--epochs", 2]
        return fine_tune_encoder(tmp_path / "model", base_model, *options, languages=None)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(trainer._PeriodicSaveCallback, "on_step_end", interrupt_second_epoch)
        train_on_file(train_file)
    renamed_file = train_file.rename(tmp_path / "renamed.csv")
    with pytest.raises(AfriSentiError, match="unfinished run with other settings"):
        train_on_file(write_csv(train_file, generate_pairs("train")[1:]))
    with pytest.raises(AfriSentiError, match="unfinished run with other settings"):
        train_on_file(renamed_file, "--labels", "neutral,positive,negative")
    assert list(train_on_file(renamed_file)["candidates"]) == ["epoch 1", "epoch 2"]


@pytest.mark.parametrize(
    ("rows", "reuses_file", "message"),
    [
        (generate_pairs("train", ["neutral"]), False, r"two labels, got only \['neutral'\]"),
        (generate_pairs("train"), True, "not a near-duplicate of a training tweet"),
        ([("good", "positive"), ("bad", "negative")], False, "Pass --dev-file"),
        (list(zip("abcd", ["positive", "negative"] * 2, strict=True)), False, "Add more tweets"),
    ],
    ids=["one_label", "dev_equals_train", "no_holdout", "no_ngram"],
)
def test_unusable_file_raises_error_and_writes_nothing(tmp_path, rows, reuses_file, message):
    path = write_csv(tmp_path / "train.csv", rows)
    options = ["--train-file", path, *(["--dev-file", path] if reuses_file else [])]
    with pytest.raises(AfriSentiError, match=message):
        train_ngram_model(tmp_path / "model", *options, languages=None)
    assert list(tmp_path.iterdir()) == [path]
