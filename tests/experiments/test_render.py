from collections import Counter

import pytest
from stubs import ROOT, StubLM, invoke_cli, read_json_lines, run_evaluation
from trl.data_utils import is_conversational

from afrisenti_tasks import AfriSentiError, load_split
from afrisenti_tasks.experiments import render


def render_file(tmp_path, *arguments):
    invoke_cli("render", "--output", tmp_path / "train.jsonl", *arguments)
    return read_json_lines(tmp_path / "train.jsonl")


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize(
    "prompt", ["default", "definitions", "afrobench_2", f"{ROOT}/examples/prompts/@lang.yaml"]
)
def test_the_examples_are_the_requests_of_the_task(tmp_path, monkeypatch, prompt, chat):
    # The task scores the training tweets, so that its requests can be compared.
    monkeypatch.setattr(
        "afrisenti_tasks.tasks.definition.load_split", lambda code, _: load_split(code, "train")
    )
    model = StubLM()
    run_evaluation("afrisenti_swa", model, {"prompt": prompt}, apply_chat_template=chat)
    expected = {}
    for request in model.requests:
        if request.label == request.doc["label"]:
            expected.setdefault(*request.args[:2])  # the first spelling of the gold label

    rows = render_file(tmp_path, "--languages=swa", "--prompt", prompt, *["--chat"] * chat)
    assert {is_conversational(row) for row in rows} == {chat}
    pairs = [(row["prompt"], row["completion"]) for row in rows]
    if chat:
        assert {answer["role"] for _, (answer,) in pairs} == {"assistant"}
        pairs = [
            (model.apply_chat_template(turns), answer["content"]) for turns, (answer,) in pairs
        ]
    assert sorted(pairs) == sorted(expected.items())


def test_a_prefix_has_the_proportions_of_labels_and_languages(tmp_path):
    rows = render_file(tmp_path, "--languages", "hau,yor")
    assert len(rows) == 180
    labels = Counter(row["completion"] for row in rows[:18])
    assert labels == {" positive": 8, " negative": 6, " neutral": 4}
    assert sum("Hausa tweet" in row["prompt"] for row in rows[:18]) == 9
    assert render_file(tmp_path, "--languages", "yo, ha", "--force") == rows


def test_near_duplicates_of_any_dev_or_test_tweet_are_removed(tmp_path, monkeypatch):
    scored_splits = [("hau", "dev"), ("hau", "test"), ("orm", "test")]
    tweets = [f"@user {load_split(*key)[0]['tweet'].upper()}!! #tag" for key in scored_splits]
    tweets.append('A {new} "tweet"\u2028ሰላም')
    train = [{"id": "", "language": "hau", "tweet": text, "label": "neutral"} for text in tweets]
    monkeypatch.setattr(
        render, "load_split", lambda *key: train if key[1] == "train" else load_split(*key)
    )
    assert render_file(tmp_path, "--languages=hau", "--prompt=bare") == [
        {"prompt": f"Tweet: {tweets[-1]}\nSentiment:", "completion": " neutral"}
    ]


def test_overwriting_requires_force(tmp_path):
    (path := tmp_path / "train.jsonl").write_text("mine", "utf-8")
    with pytest.raises(AfriSentiError, match="--force"):
        render_file(tmp_path, "--languages=hau")
    assert path.read_text("utf-8") == "mine"
    assert len(render_file(tmp_path, "--languages=hau", "--force")) == 90


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--languages=orm", "must have a train split, got orm"),
        ("--languages=xx", "Unknown language 'xx'"),
        ("--prompt=cot", "asks for reasoning"),
        ("--prompt=missing", "Unknown afrisenti_prompt"),
        ("--output=train.csv", r"must end in \.jsonl"),
    ],
)
def test_an_invalid_argument_raises_an_error(tmp_path, monkeypatch, argument, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AfriSentiError, match=message):
        render_file(tmp_path, "--languages=hau", argument)
    assert list(tmp_path.iterdir()) == []
