import shutil

import pytest
from encoders import evaluate_classifier, save_tiny_encoder
from sklearn.metrics import f1_score
from stubs import ROOT, SAMPLE, invoke_cli, run_evaluation, save_run
from training_commands import fine_tune_encoder, generate_pairs, train_ngram_model, write_csv

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.classifier import ClassifierLM
from afrisenti_tasks.benchmark.custom import load_custom_file
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.classifiers.ngram import NgramClassifier


def train_on_files(directory, *options):
    for split in ("train", "dev"):
        options += (f"--{split}-file", write_csv(directory / f"{split}.csv", generate_pairs(split)))
    return train_ngram_model(directory / "model", *options, languages=None)


def find_seen_ids(pretrained, task="afrisenti_custom", **options):
    run = run_evaluation(task, ClassifierLM(pretrained=pretrained), options)
    return run["config"].get("seen_ids")


def test_refitted_model_is_not_scored_on_content_of_its_dev_file(tmp_path):
    model_args = f"pretrained={train_on_files(tmp_path, '--refit')}"
    pairs = [(f"{text.upper()}!", label) for text, label in reversed(generate_pairs("dev"))]
    edited_file = write_csv(tmp_path / "edited.csv", [*pairs[1:], ("new text", "neutral")])
    for path in (tmp_path / "dev.csv", edited_file):
        with pytest.raises(AfriSentiError, match="because --refit trained it on dev"):
            evaluate_classifier(model_args, options={"file": path}, limit=5)
    flags = ["--model", "afrisenti-classifier", "--model_args", model_args]
    invoke_cli("predict", tmp_path / "dev.csv", "-o", tmp_path / "labelled.csv", "--", *flags)
    path = write_csv(tmp_path / "dev.csv", generate_pairs("test"))
    assert len(evaluate_classifier(model_args, options={"file": path})) == 60


def test_seen_ids_are_near_duplicates_of_train_or_dev_texts_of_any_member(tmp_path):
    model, official_model = train_on_files(tmp_path), train_ngram_model(tmp_path / "tso")
    texts = [generate_pairs(split)[0][0] for split in ("train", "dev", "test")]
    texts.append(load_split("tso", "train")[0]["tweet"])
    rows = [
        (name, f"@user {text.title()}", "neutral") for name, text in zip("abcd", texts, strict=True)
    ]
    path = write_csv(tmp_path / "scored.csv", rows, header=("id", "text", "label"))
    assert sorted(find_seen_ids(model, file=path)["afrisenti_custom"]) == ["a", "b"]
    seen_ids = find_seen_ids(f"{model}+{official_model}", file=path)
    assert sorted(seen_ids["afrisenti_custom"]) == ["a", "b", "d"]
    assert find_seen_ids(f"{model}+@lexicon", "afrisenti_orm") == {"afrisenti_orm": []}
    assert find_seen_ids(f"{model}+{ROOT}/tests/stored/format-3/ngram", file=path) is None


def test_unseen_score_of_model_trained_on_half_of_test_split_uses_other_half(tmp_path):
    pairs = [(document["tweet"], document["label"]) for document in load_split("tso", "test")]
    train_file = write_csv(tmp_path / "train.csv", pairs[::2])
    model = train_ngram_model(tmp_path / "model", "--train-file", train_file, languages=None)
    save_run(tmp_path / "run", "afrisenti_tso", ClassifierLM(pretrained=model))
    scores = invoke_cli("score", tmp_path / "run", "--json")["languages"]["tso"]
    rows = NgramClassifier(model).compute_log_probabilities([text for text, _ in pairs[1::2]])
    predictions = [AFRISENTI_LABELS[index] for index in rows.argmax(axis=1)]
    expected = f1_score([label for _, label in pairs[1::2]], predictions, average="weighted")
    assert (scores["unseen_n"], scores["unseen_weighted_f1"]) == (30, pytest.approx(expected))


def test_encoder_records_no_text_and_inherits_record_of_its_base(tmp_path):
    base = save_tiny_encoder(tmp_path / "base", "BertModel")
    fine_tune_encoder(tmp_path / "a", base, "--train-file", SAMPLE, "--epochs=1", languages=None)
    fine_tune_encoder(tmp_path / "b", tmp_path / "a", "--epochs=1", "--limit=10")
    documents = load_custom_file(SAMPLE)
    seen_ids = find_seen_ids(tmp_path / "b", file=SAMPLE)["afrisenti_custom"]
    assert sorted(seen_ids) == [document["id"] for document in documents]
    content = b"".join(path.read_bytes().lower() for path in (tmp_path / "a").iterdir())
    assert "umenifurahisha" in documents[0]["tweet"]
    assert b"umenifurahisha" not in content


@pytest.mark.parametrize("byte_count", [0, 20, -20])
def test_truncated_record_raises_error(tmp_path, byte_count):
    shutil.copytree(ROOT / "tests/stored/format-4/ngram", tmp_path / "model")
    path = tmp_path / "model/text_hashes.npz"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(AfriSentiError, match="Cannot load"):
        evaluate_classifier(f"pretrained={path.parent}")


def test_stored_record_identifies_its_training_texts():
    seen_ids = find_seen_ids(ROOT / "tests/stored/format-4/ngram", file=SAMPLE)
    assert len(seen_ids["afrisenti_custom"]) == 18
