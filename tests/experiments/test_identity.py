import json

from afrisenti_tasks.compat.cli import HarnessCommand
from afrisenti_tasks.experiments.identity import get_model_name, identify_model


def test_hub_model_is_identified_by_its_commit_without_loading(backend, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--org--tiny"
    (repository / "refs").mkdir(parents=True)
    model_arguments = f"pretrained=org/tiny,cache_dir={tmp_path}"
    command = HarnessCommand(["--model", "recording-stub", "--model_args", model_arguments])
    identities = []
    for commit in ("a" * 40, "b" * 40, "a" * 40):
        (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}", encoding="utf-8")
        (repository / "refs/main").write_text(commit, encoding="utf-8")
        identities.append(identify_model(command))
    assert identities[0] == identities[2] != identities[1]
    assert backend.count_events("load") == 0
    assert get_model_name(command) == "tiny"


def test_model_name_cannot_leave_the_output_directory():
    assert get_model_name(HarnessCommand(["--model_args", "model=../.."])) == "unnamed"
    assert get_model_name(HarnessCommand(["--model_args", "model=gemma3:4b"])) == "gemma3_4b"


def test_classifier_identity_covers_the_hub_commit_of_an_adapters_base(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, adapter = tmp_path / "models--org--tiny", tmp_path / "adapter"
    (repository / "refs").mkdir(parents=True)
    adapter.mkdir()
    config = json.dumps({"base_model_name_or_path": "org/tiny"})
    (adapter / "adapter_config.json").write_text(config, encoding="utf-8")
    command = HarnessCommand(["--model=afrisenti-classifier", f"--model_args=pretrained={adapter}"])
    identities = []
    for commit in ("a" * 40, "b" * 40, "a" * 40):
        (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}", encoding="utf-8")
        (repository / "refs/main").write_text(commit, encoding="utf-8")
        identities.append(identify_model(command))
    assert identities[0] == identities[2] != identities[1]
