import copy
import os
import random
import subprocess

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager
from peft import LoraConfig, get_peft_model
from stubs import SAMPLE, get_signature, invoke_cli, run_evaluation
from tiny_models import create_tiny_backend, create_tiny_model, load_tokenizer

from afrisenti_tasks import AfriSentiError, evaluate_model, load_runs
from afrisenti_tasks.compat.registration import TASK_DIRECTORY


def evaluate_tiny_model(model=None, tasks="afrisenti_hau", tokenizer=None, **options):
    model = create_tiny_model() if model is None else model
    return evaluate_model(model, tokenizer or load_tokenizer(), tasks, **{"limit": 3} | options)


def create_lora_model():
    config = LoraConfig(target_modules="all-linear", lora_dropout=0.5, init_lora_weights=False)
    return get_peft_model(create_tiny_model(), config)


def get_state(model, tokenizer):
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state()[1].tolist(),
        "torch": torch.get_rng_state().tolist(),
        "cuda": [state.tolist() for state in torch.cuda.get_rng_state_all()],
        "modules": [(module.training, sorted(vars(module))) for module in model.modules()],
        "parameters": [(id(p), p.requires_grad, p.sum().item()) for p in model.parameters()],
        "config": (model.config.to_dict(), model.config._attn_implementation),
        "tokenizer": (tokenizer.pad_token, tokenizer.padding_side, sorted(vars(tokenizer))),
        "environment": dict(os.environ),
    }


def test_a_lora_model_in_training_mode_scores_as_its_merged_weights_do_through_hf(caplog):
    model = create_lora_model().train()
    model.activation_checkpointing_enable()
    arguments = {"limit": 6, "num_fewshot": 3, "apply_chat_template": True}
    arguments |= {"fewshot_random_seed": 7, "system_instruction": "Be brief."}
    track = evaluate_tiny_model(model, prompt="bare", **arguments).tracks["hau"]
    assert "falls back" not in caplog.text and "pretrained" not in caplog.text

    reference = create_tiny_backend()
    reference._model = model.merge_and_unload().eval()
    options = {"prompt": "bare", "split": "dev"}
    expected = run_evaluation("afrisenti_hau", reference, options, **arguments)
    samples = sorted(expected["samples"]["afrisenti_hau"], key=lambda sample: sample["doc"]["id"])
    assert track.signature == get_signature(expected)
    assert track.documents == [sample["doc"] for sample in samples]
    values = [[value for value, _ in sample["filtered_resps"]] for sample in samples]
    np.testing.assert_allclose(track.log_likelihoods, values, atol=1e-3)


@pytest.mark.parametrize("is_interrupted", [False, True])
@pytest.mark.parametrize("task", ["afrisenti_hau", "afrisenti_gen_hau"])
def test_evaluation_restores_the_state(task, is_interrupted):
    model, tokenizer = create_lora_model().train(), copy.deepcopy(load_tokenizer())
    model.base_model.model.model.layers[0].mlp.eval()
    model.base_model.model.model.layers[0].mlp.up_proj.train()
    tokenizer.pad_token = None
    random.seed(99)
    np.random.seed(99)
    python_state = random.getstate()

    def interrupt_after_seeding(*_):
        if is_interrupted and random.getstate() != python_state:
            raise KeyboardInterrupt

    model.get_input_embeddings().register_forward_hook(interrupt_after_seeding)
    options = {"gen_kwargs": {"max_gen_toks": 2, "do_sample": True, "temperature": 1.0}}
    expected = get_state(model, tokenizer)
    if is_interrupted:
        with pytest.raises(KeyboardInterrupt):
            evaluate_tiny_model(model, task, tokenizer, **options)
    else:
        run = evaluate_tiny_model(model, task, tokenizer, allow_unparsed=True, **options)
        assert run.document_count == 3
    assert get_state(model, tokenizer) == expected


def test_an_output_layer_that_the_user_untied_stays_untied():
    model = create_tiny_model()
    model.config.tie_word_embeddings = True
    model = type(model)(model.config)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    weight = model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    evaluate_tiny_model(model)
    assert model.lm_head.weight is weight


def test_the_wrappers_of_mixed_precision_and_compilation_do_not_change_the_scores(request, caplog):
    model = create_lora_model()
    expected = evaluate_tiny_model(model).first_track.log_likelihoods
    AcceleratorState._reset_state(True)
    request.addfinalizer(lambda: AcceleratorState._reset_state(True))
    model = Accelerator(mixed_precision="bf16", cpu=True).prepare(model)
    autocast_forward = model.forward
    track = evaluate_tiny_model(torch.compile(model, backend="eager")).first_track
    np.testing.assert_array_equal(track.log_likelihoods, expected)
    assert model.forward is autocast_forward
    assert "falls back" not in caplog.text


def test_evaluation_starts_no_process_and_indexes_no_built_in_task(monkeypatch):
    evaluate_tiny_model()  # An import may start a process.
    managers, original_load = [], TaskManager.load
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **_: pytest.fail(f"started {args}"))
    monkeypatch.setattr("torch.utils.collect_env.get_env_info", lambda: pytest.fail("pip list"))
    monkeypatch.setattr(
        TaskManager, "load", lambda self, tasks: managers.append(self) or original_load(self, tasks)
    )
    evaluate_tiny_model()
    assert all(name.startswith("afrisenti_") for name in managers[0].all_tasks)


def test_the_split_is_dev_unless_it_is_set_or_the_task_reads_a_file():
    run = evaluate_tiny_model(tasks="afrisenti_hau,afrisenti_yor", split=None)
    assert {name: track.split for name, track in run.tracks.items()} == {"hau": "dev", "yor": "dev"}
    assert evaluate_tiny_model(split="test").first_track.split == "test"
    assert evaluate_tiny_model(tasks="afrisenti_custom", file=SAMPLE).first_track.split == "custom"


def test_a_yaml_task_is_found_in_include_path(tmp_path):
    lines = [
        f"include: {TASK_DIRECTORY}/likelihood/hau.yaml",
        "task: mine",
        "description: Rate it.",
    ]
    (tmp_path / "mine.yaml").write_text("\n".join(lines), "utf-8")
    track = evaluate_tiny_model(tasks=["mine"], include_path=tmp_path).tracks["hau"]
    assert (track.identity.prompt_name, track.split) == ("mine", "dev")


def test_saved_runs_form_a_curve_and_overwrite_nothing(tmp_path):
    weights = tmp_path / "checkpoint-100/model.safetensors"
    weights.parent.mkdir()
    weights.touch()
    runs = [
        evaluate_tiny_model(create_tiny_model(n), name=f"checkpoint-{n}", output_directory=tmp_path)
        for n in (20, 100)
    ]
    assert weights.exists()
    for run, saved_run in zip(runs, load_runs(tmp_path), strict=True):
        track, saved_track = run.first_track, saved_run.first_track
        assert (saved_run.model, saved_track.identity) == (run.model, track.identity)
        np.testing.assert_array_equal(saved_track.log_likelihoods, track.log_likelihoods)
    invoke_cli("report", tmp_path, "--curve", "-o", tmp_path / "curve.svg")
    assert "checkpoint-N" in (tmp_path / "curve.svg").read_text("utf-8")


def test_every_rank_gets_the_run_and_only_rank_0_saves(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert evaluate_tiny_model(output_directory=tmp_path).document_count == 3
    assert (list(tmp_path.iterdir()), os.environ["LOCAL_RANK"]) == ([], "1")


def test_a_failed_write_raises_an_error_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(EvaluationTracker, "save_results_samples", lambda *_: None)
    with pytest.raises(AfriSentiError, match="no samples"):
        evaluate_tiny_model(output_directory=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": "hellaswag"}, r"tasks must be .* got \['hellaswag'\]"),
        ({"tasks": []}, r"tasks must be .* got \[\]"),
        ({"split": "train"}, "must be test or dev, got 'train'"),
        ({"dtype": "float16"}, "Unknown option 'afrisenti_dtype'"),
        ({"max_length": 8}, "the context limit is 8"),
        ({"limit": 0}, "limit must be above 0, got 0"),
    ],
)
def test_an_invalid_option_raises_an_error(options, message):
    with pytest.raises(AfriSentiError, match=message):
        evaluate_tiny_model(**options)
