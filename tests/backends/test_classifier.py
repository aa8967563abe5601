import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from encoders import compute_reference_scores, evaluate_classifier, save_tiny_encoder, stack_scores
from stubs import SAMPLE, StubLM, invoke_cli, run_evaluation, run_program
from training_commands import train_ngram_model
from transformers import AutoModelForSequenceClassification

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.classifier import ClassifierLM
from afrisenti_tasks.classifiers.encoder import EncoderClassifier


@pytest.fixture(scope="module")
def encoder_a(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder_a"))


@pytest.fixture(scope="module")
def encoder_b(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder_b"), seed=1)


@pytest.fixture
def scored_tweets(monkeypatch):
    """The tweets that reach an encoder during the test."""
    recorded_tweets, original_method = [], EncoderClassifier.compute_log_probabilities

    def record_tweets(self, tweets, *arguments, **options):
        recorded_tweets.extend(tweets)
        return original_method(self, tweets, *arguments, **options)

    monkeypatch.setattr(EncoderClassifier, "compute_log_probabilities", record_tweets)
    return recorded_tweets


def test_ensemble_is_normalized_mean_of_log_probabilities(encoder_a, encoder_b):
    scores_a, scores_b, ensemble_scores = (
        stack_scores(evaluate_classifier(f"pretrained={name}"))
        for name in (encoder_a, encoder_b, f"{encoder_a}+{encoder_b}")
    )
    expected = torch.tensor((scores_a + scores_b) / 2).log_softmax(-1).numpy()
    assert ensemble_scores == pytest.approx(expected)


@pytest.mark.parametrize("prompt", ["default", "afrobench_1", "prompt.yaml"])
def test_spellings_of_label_sum_to_its_probability(tmp_path, monkeypatch, encoder_a, prompt):
    monkeypatch.chdir(tmp_path)
    # These words have three spellings, one spelling and two spellings.
    labels = {"negative": "Mbaya Sana", "positive": "ጥሩ", "neutral": "negative"}
    Path("prompt.yaml").write_text(json.dumps({"template": "{tweet}:", "labels": labels}), "utf-8")
    scores = evaluate_classifier(f"pretrained={encoder_a}", "afrisenti_tso", {"prompt": prompt})
    model = AutoModelForSequenceClassification.from_pretrained(encoder_a)
    expected = compute_reference_scores(model, encoder_a, scores)
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-5)


def test_checkpoint_is_selected_by_track_and_not_by_tweet_language(tmp_path, encoder_a, encoder_b):
    for track, source in {"tso": encoder_a, "swa": encoder_b, "multilingual": encoder_a}.items():
        shutil.copytree(source, tmp_path / track)
    expected = {}
    for track, name in {"tso": encoder_a, "swa": encoder_b, "orm": encoder_b}.items():
        expected |= evaluate_classifier(f"pretrained={name}", f"afrisenti_{track}", limit=5)
    model_args = f"pretrained={tmp_path}/@lang,orm={encoder_b}"
    scores = evaluate_classifier(model_args, "afrisenti_tso,afrisenti_swa,afrisenti_orm", limit=5)
    actual = np.array([scores[tweet] for tweet in expected])
    assert actual == pytest.approx(stack_scores(expected), abs=1e-5)
    pooled_scores = evaluate_classifier(model_args, "afrisenti_subtask_b", limit=50)
    assert pooled_scores == evaluate_classifier(
        f"pretrained={encoder_a}", "afrisenti_subtask_b", limit=50
    )
    with pytest.raises(AfriSentiError, match=r"^pretrained in --model_args .*/twi'"):
        evaluate_classifier(model_args, "afrisenti_twi", limit=1)


def test_cache_separates_checkpoints_and_other_backends(tmp_path, encoder_a, encoder_b):
    cache_path, directory = str(tmp_path / "cache"), tmp_path / "model"
    run_evaluation("afrisenti_custom", StubLM(), {"file": SAMPLE}, use_cache=cache_path)
    for name in (encoder_a, encoder_b):
        expected = evaluate_classifier(f"pretrained={name}")
        assert evaluate_classifier(f"pretrained={name}", use_cache=cache_path) == expected
        shutil.copytree(name, directory, dirs_exist_ok=True)  # retrained under the same name
        assert evaluate_classifier(f"pretrained={directory}", use_cache=cache_path) == expected
    results = run_evaluation("afrisenti_custom", StubLM(), {"file": SAMPLE}, use_cache=cache_path)
    assert results["results"]["afrisenti_custom"]["acc,none"] == 1


def test_ensemble_of_cached_members_scores_no_tweet(tmp_path, encoder_a, encoder_b, scored_tweets):
    cache_path, model_args = str(tmp_path / "cache"), f"pretrained={encoder_a}+{encoder_b}"
    expected = evaluate_classifier(model_args)
    for name in (encoder_a, encoder_b):
        scored_tweets.clear()
        evaluate_classifier(f"pretrained={name}", use_cache=cache_path)
        assert sorted(scored_tweets) == sorted(expected)
    scored_tweets.clear()
    assert evaluate_classifier(model_args, use_cache=cache_path) == expected
    assert scored_tweets == []


def test_encoder_scores_tweet_shared_by_two_tasks_once(encoder_a, scored_tweets):
    scores = evaluate_classifier(f"pretrained={encoder_a}", "afrisenti_tso,afrisenti_subtask_b")
    assert sorted(scored_tweets) == sorted(scores)


@pytest.mark.parametrize(
    ("suffix", "task", "arguments", "message"),
    [
        ("", "afrisenti_tso", {"num_fewshot": 3}, "num_fewshot"),
        ("", "afrisenti_tso", {"apply_chat_template": True}, "apply_chat_template"),
        ("", "afrisenti_gen_tso", {}, "only this plugin's likelihood tasks"),
        (",xho=x", "afrisenti_tso", {}, "Unknown model argument 'xho'"),
        (
            ",labels=good+bad",
            "afrisenti_tso",
            {},
            "labels=good.bad in --model_args applies to none",
        ),
        (",labels=3", "afrisenti_tso", {}, "at least two labels, .* got 3"),
        (",labels=neutral+positive+negative", "afrisenti_tso", {}, "applies to none"),
        (",revision=v2", "afrisenti_tso", {}, "revision=v2 .* requires .* on the Hub"),
        (",allow_missing_labels=no", "afrisenti_tso", {}, "must be True or False, got 'no'"),
        (",dtype=fp16", "afrisenti_tso", {}, "dtype must be one of .* got 'fp16'"),
        ("/missing", "afrisenti_tso", {}, "must be a directory or a Hub name"),
        ("/..", "afrisenti_tso", {}, "Cannot load"),
    ],
)
def test_unsupported_arguments_raise_error(encoder_a, suffix, task, arguments, message):
    with pytest.raises(AfriSentiError, match=message):
        evaluate_classifier(f"pretrained={encoder_a}{suffix}", task, limit=2, **arguments)


@pytest.mark.parametrize("option", ["peft=adapter", "labels=negative+positive", "revision=v2"])
def test_option_that_no_member_uses_raises_error(tmp_path, option):
    model = train_ngram_model(tmp_path / "model")
    with pytest.raises(AfriSentiError, match=f"^{re.escape(option)} in .* applies to none of"):
        ClassifierLM.create_from_arg_string(f"pretrained={model},orm=@lexicon,{option}")


def test_labels_argument_applies_only_to_member_that_needs_it(tmp_path, encoder_a):
    generic = save_tiny_encoder(tmp_path / "generic", output_names=["a", "b", "c"], seed=1)
    named = save_tiny_encoder(tmp_path / "named", output_names=["neu", "pos", "neg"], seed=1)
    members = f"{train_ngram_model(tmp_path / 'ngram')}+{encoder_a}"
    scores = evaluate_classifier(f"pretrained={members}+{generic},labels=neutral+positive+negative")
    assert scores == evaluate_classifier(f"pretrained={members}+{named}")


def test_lm_eval_command_runs_classifier_and_report_shows_its_name(tmp_path, encoder_a):
    shutil.copytree(encoder_a, tmp_path / "models/custom")
    shutil.copy(SAMPLE, tmp_path)
    process = run_program(
        *["lm_eval", "--model", "afrisenti-classifier", "--tasks", "afrisenti_custom"],
        *["--model_args", "pretrained=models/@lang,name=Tiny"],
        *["--metadata", '{"afrisenti_file": "sample.tsv"}', "--log_samples", "--output_path=run"],
        cwd=tmp_path,
    )
    assert process.returncode == 0, process.stderr
    report = invoke_cli("report", tmp_path / "run", "-o", tmp_path / "table.md", "--json")
    assert [run["name"] for run in report["runs"]] == ["Tiny"]
