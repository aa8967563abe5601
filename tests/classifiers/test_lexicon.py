import numpy as np
import pytest
from encoders import evaluate_classifier, stack_scores
from generated_data import generate_words
from scipy.special import log_softmax
from training_commands import train_ngram_model

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.lexicons import load_lexicon
from afrisenti_tasks.classifiers.lexicon import LexiconClassifier


@pytest.mark.parametrize("language", ["orm", "tir"])
def test_each_occurrence_of_word_raises_logit_of_its_label(language):
    words = generate_words(language)
    positive, negative = words[0], words[6]
    tweets = [f"{positive.upper()}, #{positive},{negative}!", f"positive @{negative} x{negative}"]
    scores = LexiconClassifier().compute_log_probabilities(tweets, language)
    assert scores == pytest.approx(log_softmax([[0.5, 1, 0], [0, 0, 0]], axis=1))


def test_word_lists_are_read_once(monkeypatch):
    classifier = LexiconClassifier()
    expected = classifier.compute_log_probabilities(generate_words("orm"), "orm")
    monkeypatch.delattr("afrisenti_tasks.classifiers.lexicon.load_lexicon")
    assert (classifier.compute_log_probabilities(generate_words("orm"), "orm") == expected).all()


def test_ensemble_adds_lexicon_to_model_on_its_track_only(tmp_path):
    model = train_ngram_model(tmp_path / "model")
    model_args = f"pretrained={model},orm={model}+@lexicon"
    scores = evaluate_classifier(model_args, "afrisenti_orm")
    lexicon_scores = LexiconClassifier().compute_log_probabilities(list(scores), "orm")
    model_scores = stack_scores(evaluate_classifier(f"pretrained={model}", "afrisenti_orm"))
    expected = log_softmax((model_scores + lexicon_scores) / 2, axis=1)
    assert stack_scores(scores) == pytest.approx(expected)
    assert not np.allclose(expected, model_scores)
    assert evaluate_classifier(model_args, "afrisenti_tir") == evaluate_classifier(
        f"pretrained={model}", "afrisenti_tir"
    )


def test_track_without_lexicon_raises_error():
    with pytest.raises(AfriSentiError, match="@lexicon supports only orm and tir, got hau"):
        evaluate_classifier("pretrained=@lexicon", "afrisenti_hau")


@pytest.mark.parametrize("language", ["orm", "tir"])
def test_official_lexicon_has_no_title_or_byte_order_mark(official_data, language):
    for label, entries in load_lexicon(language).items():
        assert len(entries) > 100
        assert not any(label in entry or "\ufeff" in entry or "\r" in entry for entry in entries)
