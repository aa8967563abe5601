import itertools
import sys
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from encoders import (
    VOCABULARY,
    compute_reference_scores,
    evaluate_classifier,
    save_tiny_encoder,
    stack_scores,
)
from safetensors.torch import load_file, save_file
from sklearn.metrics import f1_score
from stubs import SAMPLE, run_program
from training_commands import fine_tune_encoder, read_recipe
from transformers import AutoModelForSequenceClassification

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.training import encoder, trainer


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("base"), "XLMRobertaForMaskedLM")


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch):
    """Scoring uses float32, in which a near tie can resolve differently."""
    monkeypatch.setattr(trainer, "CPU_HAS_BFLOAT16", False)


def load_weights(directory):
    tensors = load_file(next(directory.glob("*.safetensors")))
    return {name: tensor.tolist() for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    "options",
    [
        "--method full",
        "--method full --frozen-layers 1 --oversample label",
        "--method full --adapt-to orm",
        "--method lora",
        "--method lora --adapt-to orm --frozen-layers 1",
    ],
)
@pytest.mark.parametrize("class_name", ["XLMRobertaForMaskedLM", "BertForMaskedLM"])
def test_saved_model_is_standard_and_reproduces_best_dev_score(tmp_path, class_name, options):
    output, base_model = tmp_path / "model", save_tiny_encoder(tmp_path / "base", class_name)
    recipe = fine_tune_encoder(output, base_model, *options.split())
    assert {path.suffix for path in output.iterdir()} == {".json", ".npz", ".safetensors"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "model"]
    assert recipe["dev_weighted_f1"] == max(recipe["candidates"].values())

    scores = evaluate_classifier(f"pretrained={output}", "afrisenti_tso", {"split": "dev"})
    gold_labels = {document["tweet"]: document["label"] for document in load_split("tso", "dev")}
    predictions = [AFRISENTI_LABELS[np.argmax(scores[tweet])] for tweet in gold_labels]
    expected_f1 = f1_score(list(gold_labels.values()), predictions, average="weighted")
    assert recipe["dev_weighted_f1"] == pytest.approx(expected_f1)
    reference_model = (
        peft.AutoPeftModelForSequenceClassification.from_pretrained(output, num_labels=3)
        if "lora" in options
        else AutoModelForSequenceClassification.from_pretrained(output)
    )
    expected = compute_reference_scores(reference_model, output, scores)
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-3)


def test_concatenated_adapter_equals_trained_model(tmp_path, base_model, monkeypatch):
    output, trainers = tmp_path / "model", []

    def record_trainer(*arguments, **options):
        trainers.append(trainer.run_trainer(*arguments, **options))
        return trainers[-1]

    monkeypatch.setattr(encoder, "run_trainer", record_trainer)
    fine_tune_encoder(output, base_model, "--method", "lora", "--adapt-to", SAMPLE)
    scores = evaluate_classifier(f"pretrained={output}")
    expected = compute_reference_scores(trainers[0].model, output, scores)
    assert stack_scores(scores) == pytest.approx(expected, abs=1e-4)
    matrices = [np.array(rows) for name, rows in load_weights(output).items() if "lora_B" in name]
    assert all(np.abs(half).max() > 0 for matrix in matrices for half in np.hsplit(matrix, 2))


def test_restricting_embedding_rows_does_not_change_weights(tmp_path, base_model, monkeypatch):
    fine_tune_encoder(tmp_path / "restricted", base_model, "--epochs", 1)
    monkeypatch.setattr(encoder, "collect_token_ids", lambda *_: torch.arange(len(VOCABULARY)))
    fine_tune_encoder(tmp_path / "complete", base_model, "--epochs", 1)
    restricted, complete, initial = (
        load_weights(directory)["roberta.embeddings.word_embeddings.weight"]
        for directory in (tmp_path / "restricted", tmp_path / "complete", base_model)
    )
    assert np.array(restricted) == pytest.approx(np.array(complete), abs=1e-4)
    assert restricted != initial


@pytest.mark.parametrize("method", ["full", "lora"])
def test_interrupted_run_resumes_to_same_weights(tmp_path, base_model, monkeypatch, method):
    output, options, steps = tmp_path / "resumed", ["--method", method, "--adapt-to", SAMPLE], []
    options += ["--batch-size", 32]
    # The last epoch must be the one that is saved, since the first precedes the interruption.
    dev_scores = itertools.cycle([0.1, 0.2, 0.3])
    monkeypatch.setattr(encoder, "score_logits", lambda *_: next(dev_scores))
    expected_recipe = fine_tune_encoder(tmp_path / "expected", base_model, *options)

    def interrupt_once(self, args, state, control, **_):
        if Path(args.output_dir).name == "task":
            steps.append(state.global_step)
            control.should_save |= state.global_step == 4
            if steps == [1, 2, 3, 4, 5]:
                raise InterruptedError

    monkeypatch.setattr(trainer._PeriodicSaveCallback, "on_step_end", interrupt_once)
    with pytest.raises(InterruptedError):
        fine_tune_encoder(output, base_model, *options)
    assert not output.exists()
    with pytest.raises(AfriSentiError, match="unfinished run with other settings"):
        fine_tune_encoder(output, base_model, *options, "--seed", 1)
    recipe = fine_tune_encoder(output, base_model, *options)
    assert steps == [1, 2, 3, 4, 5, 5, 6, 7, 8, 9]
    assert recipe["candidates"] == expected_recipe["candidates"]
    assert load_weights(output) == load_weights(tmp_path / "expected")


def test_run_interrupted_during_evaluation_repeats_it(tmp_path, base_model, monkeypatch):
    monkeypatch.setattr(trainer, "_CPU_SAVE_STEPS", 3)  # the last step of the epoch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(encoder, "score_logits", lambda *_: 1 / 0)
        fine_tune_encoder(tmp_path / "model", base_model, "--epochs", 1)
    recipe = fine_tune_encoder(tmp_path / "model", base_model, "--epochs", 1)
    assert list(recipe["candidates"]) == ["epoch 1"]


def test_best_epoch_is_restored_with_legacy_weight_names(tmp_path, monkeypatch):
    save_tiny_encoder(tmp_path / "current", "BertForMaskedLM")
    path = save_tiny_encoder(tmp_path / "legacy", "BertForMaskedLM") / "model.safetensors"
    legacy_weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for name, weight in load_file(path).items()
    }
    save_file(legacy_weights, path, {"format": "pt"})
    dev_scores = iter([0.9, 0.5, 0.1] * 2)
    monkeypatch.setattr(encoder, "score_logits", lambda *_: next(dev_scores))
    for name in ("current", "legacy"):
        assert fine_tune_encoder(tmp_path / f"from_{name}", tmp_path / name)["chosen"] == "epoch 1"
    assert load_weights(tmp_path / "from_legacy") == load_weights(tmp_path / "from_current")


@pytest.mark.parametrize("method", ["full", "lora"])
def test_force_replaces_encoder_trained_from_home_directory(
    tmp_path, base_model, monkeypatch, method
):
    monkeypatch.setenv("HOME", str(base_model.parent))
    options = ["--method", method, "--adapt-to", SAMPLE, "--epochs", 1, "--force"]
    fine_tune_encoder(tmp_path / "model", f"~/{base_model.name}", *options)
    recipe = fine_tune_encoder(tmp_path / "model", base_model, *options)
    assert recipe["recipe"]["encoder"]["model"] == str(base_model)


def test_two_processes_write_one_model(tmp_path, base_model):
    process = run_program(
        *["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2],
        *["--no-python", Path(sys.executable).with_name("afrisenti"), "train"],
        *["--train-file", SAMPLE, "--model", base_model, "-o", tmp_path / "model"],
    )
    assert process.returncode == 0, process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert list(read_recipe(tmp_path / "model")["candidates"]) == ["epoch 1", "epoch 2", "epoch 3"]
    assert len(evaluate_classifier(f"pretrained={tmp_path}/model")) == 18
