import itertools
import json

import numpy as np
import pytest
import torch
from encoders import evaluate_classifier, save_tiny_encoder, stack_scores
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from stubs import SAMPLE
from training_commands import invoke_train, read_recipe
from transformers import AutoModel, AutoTokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.text_forms import remove_markup
from afrisenti_tasks.classifiers.embeddings import _REFERENCE_TEXT, TweetEmbedder
from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.probe import ProbeClassifier
from afrisenti_tasks.training import embedding_cache, probe


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("base"), "BertModel", layer_count=8)


@pytest.fixture
def embedded_tweets(monkeypatch):
    """Every tweet that is passed to an encoder, which excludes the reference text."""
    tweets, embed_tweets = [], TweetEmbedder.embed_tweets

    def record_and_embed(self, chunk, *arguments):
        tweets.extend(tweet for tweet in chunk if tweet != _REFERENCE_TEXT)
        return embed_tweets(self, chunk, *arguments)

    monkeypatch.setattr(TweetEmbedder, "embed_tweets", record_and_embed)
    return tweets


def train_probe(output, base_model, *options, languages="swa,tso"):
    invoke_train(output, "--method", "probe", "--model", base_model, *options, languages=languages)
    return output


@torch.no_grad()
def compute_reference_features(base_model, tweets, layers=(2, 4, 6, 8)):
    """Return the means of `layers` from transformers alone, without batching."""
    model, tokenizer = (
        AutoModel.from_pretrained(base_model),
        AutoTokenizer.from_pretrained(base_model),
    )
    inputs = (tokenizer(tweet, return_tensors="pt") for tweet in tweets)
    states = (model(**row, output_hidden_states=True).hidden_states for row in inputs)
    return np.array([torch.cat([s[i][0].mean(dim=0) for i in layers]).tolist() for s in states])


def fit_reference_model(features, documents, c_value, exponent):
    targets = np.array([AFRISENTI_LABELS.index(document["label"]) for document in documents])
    weights = np.bincount(targets)[targets] ** -exponent
    return make_pipeline(
        StandardScaler(),
        FunctionTransformer(lambda rows: rows / np.sqrt(rows.shape[1])),
        LogisticRegression(C=c_value, tol=1e-8, max_iter=1000),
    ).fit(features, targets, logisticregression__sample_weight=weights / weights.mean())


@pytest.mark.parametrize(("options", "splits"), [([], ["train"]), (["--refit"], ["train", "dev"])])
def test_heads_match_transformers_and_scikit_learn(tmp_path, base_model, options, splits):
    output = train_probe(tmp_path / "model", base_model, *options)
    documents = [d for code in ("tso", "swa") for split in splits for d in load_split(code, split)]
    features = compute_reference_features(base_model, [d["tweet"] for d in documents])
    # The generated languages have equal sizes and label shares.
    transfer_model = fit_reference_model(features[:, -16:], documents, 0.3, 1.0)
    c_value, count = float(read_recipe(output)["chosen"].removeprefix("C=")), len(documents) // 2
    language_model = fit_reference_model(features[:count], documents[:count], c_value, 0.5)
    for track, transfer_share in {"tso": 0.25, "tir": 1, "hau": 1}.items():
        scores = evaluate_classifier(f"pretrained={output}", f"afrisenti_{track}", limit=10)
        rows = compute_reference_features(base_model, scores)
        logits = transfer_share * transfer_model.decision_function(rows[:, -16:])
        logits += (1 - transfer_share) * language_model.decision_function(rows)
        assert np.exp(stack_scores(scores)) == pytest.approx(softmax(logits, axis=1), abs=0.005)


def test_saved_probe_reproduces_dev_score(tmp_path, base_model):
    output = train_probe(tmp_path / "model", base_model)
    classifier, gold_labels, predictions = ProbeClassifier(output, LoadingOptions()), [], []
    for language in ("swa", "tso"):
        documents = load_split(language, "dev")
        scores = classifier.compute_log_probabilities([d["tweet"] for d in documents], language)
        gold_labels += [document["label"] for document in documents]
        predictions += [AFRISENTI_LABELS[index] for index in scores.argmax(axis=1)]
    expected = f1_score(gold_labels, predictions, average="weighted")
    assert read_recipe(output)["dev_weighted_f1"] == pytest.approx(expected)


def test_unknown_language_is_routed_without_embedding_again(tmp_path, base_model, embedded_tweets):
    classifier = ProbeClassifier(train_probe(tmp_path / "model", base_model), LoadingOptions())
    for language in ("swa", "tso"):
        embedded_tweets.clear()
        tweets = [document["tweet"] for document in load_split(language, "test")]
        expected, routed, transfer, custom = (
            classifier.compute_log_probabilities(tweets, track)
            for track in (language, "multilingual", "orm", None)
        )
        assert (routed == expected).all(axis=1).mean() > 0.75
        assert custom == pytest.approx(log_softmax((routed + transfer) / 2, axis=1))
        assert embedded_tweets == tweets


def test_custom_file_trains_and_scores_from_another_directory(tmp_path, base_model, monkeypatch):
    monkeypatch.chdir(base_model.parent)
    output = train_probe(tmp_path / "m", base_model.name, "--train-file", SAMPLE, languages=None)
    monkeypatch.chdir(tmp_path)
    scores = evaluate_classifier(f"pretrained={output}")
    expected = ProbeClassifier(output, LoadingOptions()).compute_log_probabilities(
        list(scores), "custom"
    )
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-4)


def test_interrupted_run_resumes_with_same_result(
    tmp_path, base_model, embedded_tweets, monkeypatch
):
    def embed_until_interrupted(self, chunk, *arguments):
        if len(embedded_tweets) == 100:
            raise InterruptedError
        return embed_tweets(self, chunk, *arguments)

    monkeypatch.setattr(embedding_cache, "_CHUNK_SIZE", 50)
    embed_tweets = TweetEmbedder.embed_tweets
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(TweetEmbedder, "embed_tweets", embed_until_interrupted)
        train_probe(tmp_path / "model", base_model)
    weights_path = train_probe(tmp_path / "model", base_model) / "probe.safetensors"
    assert len(embedded_tweets) == len(set(embedded_tweets)) == 252
    resumed_weights = weights_path.read_bytes()
    train_probe(tmp_path / "model", base_model, "--force")
    assert weights_path.read_bytes() == resumed_weights
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_hub_encoder_is_pinned_to_its_commit(tmp_path):
    """gpt2 also has no special tokens, so a tweet of only markup would have no token."""
    output = train_probe(
        tmp_path / "model", "openai-community/gpt2", "--limit", 10, languages="tso"
    )
    assert len(json.loads((output / "probe.json").read_bytes())["revision"]) == 40
    scores = ProbeClassifier(output, LoadingOptions()).compute_log_probabilities(["@user"], "tso")
    assert np.exp(scores).sum() == pytest.approx(1)


def test_dataset_over_limit_raises_error_before_loading_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "_MAX_TWEETS", 251)
    with pytest.raises(AfriSentiError, match="at most 251 train and dev tweets, got 252"):
        train_probe(tmp_path / "model", tmp_path / "missing")


@pytest.mark.parametrize("filename", ["probe.json", "probe.safetensors"])
def test_truncated_file_raises_error(tmp_path, base_model, filename):
    path = train_probe(tmp_path / "model", base_model, languages="tso") / filename
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(AfriSentiError, match="Cannot load"):
        evaluate_classifier(f"pretrained={path.parent}")


@pytest.mark.parametrize("layer_count", [2, 4])
def test_changed_or_moved_encoder_raises_error(tmp_path, layer_count):
    base_model = save_tiny_encoder(tmp_path / "base", "BertModel")
    model_args = f"pretrained={train_probe(tmp_path / 'model', base_model, languages='tso')}"
    save_tiny_encoder(base_model, "BertModel", seed=1, layer_count=layer_count)
    with pytest.raises(AfriSentiError, match="differs from the one that"):
        evaluate_classifier(model_args)
    base_model.rename(tmp_path / "moved")
    with pytest.raises(AfriSentiError, match=r"requires the encoder .*base, which does not exist"):
        evaluate_classifier(model_args)


@pytest.mark.parametrize(
    ("class_name", "message"),
    [("T5Model", "got the encoder-decoder"), ("CanineModel", "one hidden state per token")],
)
def test_unsupported_architecture_raises_error(tmp_path, class_name, message):
    base_model = save_tiny_encoder(tmp_path / "base", class_name)
    with pytest.raises(AfriSentiError, match=message):
        train_probe(tmp_path / "model", base_model)


def test_adapter_as_encoder_raises_error(tmp_path, base_model):
    invoke_train(
        tmp_path / "lora", "--method=lora", "--model", base_model, "--epochs=1", "--limit=10"
    )
    with pytest.raises(AfriSentiError, match="must be a full model, got the adapter"):
        train_probe(tmp_path / "model", tmp_path / "lora")


def test_dev_languages_select_layer_and_sources_without_training_on_them(tmp_path, base_model):
    options = ["--dev-languages", "orm,tir", "--prefix", "query: "]
    output = train_probe(tmp_path / "model", base_model, *options, languages="swa,tso,twi")
    recipe = read_recipe(output)
    assert list(recipe["candidates"])[:3] == [f"layer {n} fitted on swa+tso+twi" for n in (6, 7, 8)]
    assert recipe["dev_weighted_f1"] == max(recipe["candidates"].values())
    _, layer, *_, sources = recipe["chosen"].split()
    if "+" in sources:  # no further removal helps
        subsets = itertools.combinations(sources.split("+"), sources.count("+"))
        assert all(
            f"layer {layer} fitted on {'+'.join(s)}" in recipe["candidates"] for s in subsets
        )

    def compute_features(tweets):
        texts = [f"query: {tweet}" for tweet in tweets]
        return compute_reference_features(base_model, texts, [int(layer)])

    documents = [d for code in sources.split("+") for d in load_split(code, "train")]
    features = compute_features(d["tweet"] for d in documents)
    reference_model = fit_reference_model(features, documents, 0.3, 1.0)
    for task in ("afrisenti_tir", "afrisenti_tso", "afrisenti_custom"):
        scores = evaluate_classifier(f"pretrained={output}", task, limit=10)
        expected = reference_model.predict_proba(compute_features(map(remove_markup, scores)))
        assert np.exp(stack_scores(scores)) == pytest.approx(expected, abs=0.005)
