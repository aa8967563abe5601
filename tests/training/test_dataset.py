from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies as st
from training_commands import generate_pairs, read_recipe, train_ngram_model, write_csv

from afrisenti_tasks.benchmark.columns import DEFAULT_COLUMNS
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.text_forms import strip_tweet
from afrisenti_tasks.training.config import TrainingConfig
from afrisenti_tasks.training.custom_data import build_custom_data_config
from afrisenti_tasks.training.dataset import (
    load_training_dataset,
    load_unlabelled_texts,
    oversample_documents,
)


def collect_tweets(documents):
    return {document["tweet"] for document in documents}


def test_official_dev_excludes_tweets_that_are_in_train(official_data):
    dataset = load_training_dataset(TrainingConfig(("twi",), "ngram"))
    train_tweets, all_dev_tweets = map(collect_tweets, (dataset.train, load_split("twi", "dev")))
    assert all_dev_tweets & train_tweets
    assert collect_tweets(dataset.dev) <= all_dev_tweets - train_tweets
    assert len(dataset.dev) > len(all_dev_tweets) / 2


def test_dev_languages_replace_dev_and_have_equal_label_shares(official_data):
    config = TrainingConfig(("tso",), "probe", dev_languages=("orm", "tir"))
    dataset = load_training_dataset(config)
    assert collect_tweets(dataset.train) == collect_tweets(load_split("tso", "train"))
    assert {document["language"] for document in dataset.dev} == {"orm", "tir"}
    for language in ("orm", "tir"):
        documents = [document for document in dataset.dev if document["language"] == language]
        assert collect_tweets(documents) == collect_tweets(load_split(language, "dev"))
        assert len(set(Counter(document["label"] for document in documents).values())) == 1


def test_dev_languages_add_no_label_and_hold_out_no_custom_text(tmp_path):
    pairs = generate_pairs("train", ["negative", "positive"])
    custom = build_custom_data_config(write_csv(tmp_path / "a.csv", pairs), None, DEFAULT_COLUMNS)
    config = TrainingConfig((), "probe", custom=custom, dev_languages=("orm",))
    dataset = load_training_dataset(config)
    assert set(dataset.labels) == {d["label"] for d in dataset.dev} == {"negative", "positive"}
    assert len(dataset.train) == len(pairs)


def test_text_form_applies_to_train_and_dev_of_stripped_languages_only(official_data):
    original, stripped, both = (
        load_training_dataset(TrainingConfig(("ibo", "tso"), "ngram", limit=50, text_form=form))
        for form in ("original", "stripped", "both")
    )
    for split in ("train", "dev"):
        documents = getattr(original, split)
        expected = [
            document | {"tweet": strip_tweet(document["tweet"])} for document in documents[:50]
        ]
        assert expected != documents[:50]
        assert getattr(stripped, split) == expected + documents[50:]
        assert getattr(both, split) == documents[:50] + expected + documents[50:]
    assert both.dev_by_language["ibo"] == both.dev[:100]


@pytest.mark.parametrize(
    ("language", "text_form", "counts"), [("hau", "both", (180, 72)), ("tso", "original", (90, 36))]
)
def test_command_uses_both_text_forms_by_default(tmp_path, language, text_form, counts):
    recipe = read_recipe(train_ngram_model(tmp_path / "model", languages=language))
    assert recipe["recipe"]["text_form"] == text_form
    assert (recipe["train_tweets"], recipe["dev_tweets"]) == counts


@hypothesis.given(st.lists(st.sampled_from(AFRISENTI_LABELS), min_size=1), st.integers())
def test_oversampling_keeps_every_document_and_equalizes_groups(labels, seed):
    documents = [{"id": index, "label": label} for index, label in enumerate(labels)]
    oversampled = oversample_documents(documents, "label", seed)
    assert {document["id"] for document in oversampled} == set(range(len(labels)))
    label_counts = Counter(document["label"] for document in oversampled)
    assert set(label_counts.values()) == {max(Counter(labels).values())}


def test_unlabelled_texts_of_language_exclude_test_split():
    expected = [document["tweet"] for document in load_split("tir", "dev")]
    assert load_unlabelled_texts("tir") == expected
