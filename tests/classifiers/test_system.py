"""The fingerprint of a system of checkpoints."""

import json
import shutil

import peft
import pytest
from encoders import save_tiny_encoder
from training_commands import invoke_train, train_ngram_model
from transformers import AutoModelForSequenceClassification

from afrisenti_tasks.backends.classifier import ClassifierLM


def get_fingerprint(**model_arguments):
    return ClassifierLM(**model_arguments).get_fingerprint()


def test_fingerprint_depends_on_content_and_track_and_not_on_path(tmp_path):
    model_a = train_ngram_model(tmp_path / "a")
    model_b = train_ngram_model(tmp_path / "b", "--limit", 50)
    shutil.copytree(model_a, tmp_path / "copy/tso")
    shutil.copytree(model_b, tmp_path / "copy/swa")
    expected = get_fingerprint(tso=model_a, swa=model_b)
    assert get_fingerprint(pretrained=tmp_path / "copy/@lang", name="Copy") == expected
    fingerprints = {
        expected,
        get_fingerprint(tso=model_b, swa=model_a),
        get_fingerprint(tso=model_a, swa=f"{model_a}+{model_b}"),
        get_fingerprint(tso=model_a, swa=model_b, orm="@lexicon"),
    }
    train_ngram_model(model_b, "--limit", 60, "--force")
    assert len(fingerprints | {get_fingerprint(tso=model_a, swa=model_b)}) == 5


@pytest.mark.parametrize("method", ["probe", "lora"])
def test_fingerprint_covers_base_model(tmp_path, method):
    base, output = save_tiny_encoder(tmp_path / "base"), tmp_path / "model"
    if method == "probe":
        invoke_train(output, "--method", "probe", "--model", base, "--limit", 10)
    else:
        model = AutoModelForSequenceClassification.from_pretrained(base)
        peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS")).save_pretrained(output)
    fingerprints = []
    for seed in (0, 1, 0):
        save_tiny_encoder(base, seed=seed)
        fingerprints.append(get_fingerprint(pretrained=output))
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]


@pytest.mark.parametrize("is_base", [False, True])
def test_fingerprint_of_hub_model_is_its_commit(tmp_path, monkeypatch, is_base):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, fingerprints = tmp_path / "models--org--tiny", []
    (repository / "refs").mkdir(parents=True)
    config = json.dumps({"base_model_name_or_path": "org/tiny"})
    (tmp_path / "adapter_config.json").write_text(config, encoding="utf-8")
    for commit in ("a" * 40, "b" * 40, "a" * 40):
        save_tiny_encoder(repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit, encoding="utf-8")
        fingerprints.append(get_fingerprint(pretrained=tmp_path if is_base else "org/tiny"))
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
