import numpy as np
import pytest
from encoders import evaluate_classifier, stack_scores
from safetensors.numpy import load_file, save_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize
from training_commands import generate_pairs, read_recipe, train_ngram_model, write_csv

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.classifiers.ngram import NgramClassifier, route_tweets


def fit_reference_model(documents, candidate_name):
    c_value = float(candidate_name.removeprefix("C="))
    tweets, targets = (
        [d["tweet"] for d in documents],
        [AFRISENTI_LABELS.index(d["label"]) for d in documents],
    )
    vectorizer = TfidfVectorizer(
        analyzer="char", ngram_range=(1, 5), min_df=2, sublinear_tf=True, preprocessor=" {} ".format
    )
    naive_bayes = MultinomialNB().fit(vectorizer.fit_transform(tweets) > 0, targets)
    relevance = np.sqrt(naive_bayes.feature_log_prob_.std(axis=0))
    return make_pipeline(
        vectorizer,
        FunctionTransformer(lambda features: normalize(features.multiply(relevance))),
        LogisticRegression(C=c_value, class_weight="balanced", tol=1e-8, max_iter=1000),
    ).fit(tweets, targets)


@pytest.mark.parametrize(("options", "splits"), [([], ["train"]), (["--refit"], ["train", "dev"])])
def test_probabilities_match_scikit_learn(tmp_path, options, splits):
    output = train_ngram_model(tmp_path / "model", *options)
    documents = [document for split in splits for document in load_split("tso", split)]
    reference = fit_reference_model(documents, read_recipe(output)["chosen"])
    scores = evaluate_classifier(f"pretrained={output}", "afrisenti_tso")
    assert np.exp(stack_scores(scores)) == pytest.approx(reference.predict_proba(scores), abs=0.005)


def test_probabilities_of_two_labels_match_scikit_learn(tmp_path, caplog):
    train, dev = (generate_pairs(split, ["negative", "neutral"]) for split in ("train", "dev"))
    options = ["--train-file", write_csv(tmp_path / "train.csv", train)]
    options += ["--dev-file", write_csv(tmp_path / "dev.csv", dev)]
    output = train_ngram_model(tmp_path / "model", *options, languages=None)
    assert read_recipe(output)["labels"] == ["negative", "neutral"]
    assert "two-class" in caplog.text
    documents = [{"tweet": tweet, "label": label} for tweet, label in train]
    reference = fit_reference_model(documents, read_recipe(output)["chosen"])
    scores = evaluate_classifier(f"pretrained={output}", options={"file": tmp_path / "dev.csv"})
    assert np.exp(stack_scores(scores)) == pytest.approx(reference.predict_proba(scores), abs=0.005)


def test_refit_records_dev_scores_from_before_training_on_dev(official_data, tmp_path):
    recipes = [
        read_recipe(train_ngram_model(tmp_path / name, "--limit", 200, *options))
        for name, options in {"plain": [], "refit": ["--refit"]}.items()
    ]
    assert recipes[0]["candidates"] == recipes[1]["candidates"]


def test_refitted_model_is_not_scored_on_dev_of_its_languages(tmp_path):
    model_args = f"pretrained={train_ngram_model(tmp_path / 'model', '--refit')}"
    for task in ("afrisenti_tso", "afrisenti_subtask_b"):
        with pytest.raises(AfriSentiError, match="because --refit trained it on dev"):
            evaluate_classifier(model_args, task, {"split": "dev"})
    assert len(evaluate_classifier(model_args, "afrisenti_orm", {"split": "dev"})) == 36


def test_markup_and_letter_case_do_not_affect_scores(tmp_path):
    classifier = NgramClassifier(train_ngram_model(tmp_path / "model"))
    tweet = load_split("tso", "dev")[0]["tweet"]
    variants = [tweet, f"'RT @user {tweet.upper()} https://example.com/a'"]
    expected, scores = classifier.compute_log_probabilities(variants)
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("languages", ["tso,arq", "tso,swa,arq"])
def test_router_identifies_language_and_reproduces_dev_score(tmp_path, languages):
    output = train_ngram_model(tmp_path / "model", languages=languages)
    documents = [document for code in languages.split(",") for document in load_split(code, "dev")]
    tweets = [document["tweet"] for document in documents]
    classifier = NgramClassifier(output)
    for language, indices in route_tweets(
        classifier._vectorizers, classifier._heads, tweets
    ).items():
        assert {documents[index]["language"] for index in indices} == {language}
    gold_indices = [AFRISENTI_LABELS.index(document["label"]) for document in documents]
    predictions = classifier.compute_log_probabilities(tweets).argmax(axis=1)
    expected_f1 = f1_score(gold_indices, predictions, average="weighted")
    assert read_recipe(output)["dev_weighted_f1"] == pytest.approx(expected_f1)


def test_multilingual_model_equals_monolingual_model_on_each_track(official_data, tmp_path):
    tasks, languages = "afrisenti_arq,afrisenti_ary,afrisenti_tso", "arq,ary,tso"
    for name in ("all", "@lang"):
        train_ngram_model(tmp_path / name, "--limit", 300, languages=languages)
    candidates = {code: read_recipe(tmp_path / code)["chosen"] for code in languages.split(",")}
    assert len(set(candidates.values())) > 1
    assert read_recipe(tmp_path / "all")["chosen_by_language"] == candidates
    scores, expected = (
        evaluate_classifier(f"pretrained={tmp_path / name}", tasks, {"split": "dev"}, limit=100)
        for name in ("all", "@lang")
    )
    assert scores == expected


@pytest.fixture
def model_with_distinct_track_weights(tmp_path):
    """A model whose tso track always predicts neutral."""
    output = train_ngram_model(tmp_path / "model", languages="swa,tso")
    tensors = load_file(output / "ngrams.safetensors")
    tensors["tso.track.bias"] = np.array([0, 0, 50], np.float32)
    save_file(tensors, output / "ngrams.safetensors")
    return output


def test_subtask_b_is_routed_also_with_cached_track_scores(
    tmp_path, model_with_distinct_track_weights
):
    model_args, cache_path = f"pretrained={model_with_distinct_track_weights}", f"{tmp_path}/cache"
    track_scores = evaluate_classifier(model_args, "afrisenti_tso", use_cache=cache_path)
    assert set(stack_scores(track_scores).argmax(axis=1)) == {AFRISENTI_LABELS.index("neutral")}
    pooled_scores = evaluate_classifier(model_args, "afrisenti_subtask_b", use_cache=cache_path)
    documents = load_split("tso", "test")
    matches = [
        AFRISENTI_LABELS[np.argmax(pooled_scores[d["tweet"]])] == d["label"] for d in documents
    ]
    assert np.mean(matches) > 0.8


def test_model_without_track_weights_routes_every_track(tmp_path):
    """Format 1 has no track weights."""
    output = train_ngram_model(tmp_path / "model", languages="swa,tso")
    tensors = load_file(output / "ngrams.safetensors")
    tensors = {key: array for key, array in tensors.items() if ".track." not in key}
    save_file(tensors, output / "ngrams.safetensors")
    scores = evaluate_classifier(f"pretrained={output}", "afrisenti_tso")
    pooled_scores = evaluate_classifier(f"pretrained={output}", "afrisenti_subtask_b")
    assert scores == {tweet: pooled_scores[tweet] for tweet in scores}
