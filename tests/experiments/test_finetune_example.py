import runpy

import pytest
import torch
import trl
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from stubs import ROOT, invoke_cli
from tiny_models import create_tiny_model, load_tokenizer

from afrisenti_tasks import load_runs


@pytest.mark.parametrize("chat", [False, True])
def test_training_with_the_callback_gives_the_same_weights(tmp_path, monkeypatch, request, chat):
    """The chat case adds mixed precision and activation checkpointing, as on a GPU."""
    model, config_class = create_tiny_model(), trl.SFTConfig
    model.config.attention_dropout = 0.5
    model.save_pretrained(tmp_path / "model")
    load_tokenizer().save_pretrained(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    overrides = {"use_cpu": True, "bf16": chat, "activation_checkpointing": chat}
    monkeypatch.setattr(trl, "SFTConfig", lambda **options: config_class(**options | overrides))
    request.addfinalizer(lambda: AcceleratorState._reset_state(True))
    invoke_cli("render", "--languages=hau", "--output=train.jsonl", *["--chat"] * chat)

    def train_adapter(output):
        arguments = (
            f"train.jsonl --model model --steps 3 --save-steps 2 --limit 3 --output {output}"
        )
        monkeypatch.setattr("sys.argv", ["finetune_llm.py", *arguments.split()])
        runpy.run_path(str(ROOT / "examples/finetune_llm.py"), run_name="__main__")
        return load_file(f"{output}/checkpoint-3/adapter_model.safetensors")

    weights = train_adapter("with")
    runs = load_runs("with/dev")
    assert [run.model for run in runs] == ["checkpoint-0", "checkpoint-2", "checkpoint-3"]
    assert {run.first_track.settings["chat"] for run in runs} == {"yes" if chat else "no"}
    assert {run.first_track.split for run in runs} == {"dev"}

    monkeypatch.setattr("afrisenti_tasks.evaluate_model", lambda *_, **__: runs[0])
    torch.testing.assert_close(weights, train_adapter("without"), rtol=0, atol=0)
    assert all(weight.any() for weight in weights.values())
