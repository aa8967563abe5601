import peft
import pytest
import torch
from language_models import (
    assert_same_likelihoods,
    build_backends,
    build_instances,
    build_likelihood_requests,
    build_model,
    record_inputs,
)

from afrisenti_tasks.backends.hf_fast.cached import CachedEngine, StepwiseEngine
from afrisenti_tasks.backends.hf_fast.packed import PackedEngine


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_model_that_mixes_tokens_outside_attention_fails_verification(dtype, caplog):
    model = build_model("llama").to(dtype)
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(dim=1))
    reference, backend = build_backends(model)
    assert backend.engine_class is None
    assert "the relative error of the logits is" in caplog.text
    if dtype == torch.float32:
        assert_same_likelihoods(reference, backend, build_likelihood_requests())


def test_model_that_ignores_position_ids_uses_its_cache():
    model = build_model("llama")
    model.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": None}), with_kwargs=True
    )
    reference, backend = build_backends(model)
    assert backend.engine_class is CachedEngine
    assert_same_likelihoods(reference, backend, build_likelihood_requests())


def test_reset_of_the_recurrent_state_is_detected_in_bfloat16():
    assert build_backends(build_model("mamba").bfloat16())[1].engine_class is StepwiseEngine


@pytest.mark.parametrize("name", ["jamba", "mamba"])
def test_stepwise_engine_reuses_a_long_prefix(name):
    reference, backend = build_backends(build_model(name), max_length=512)
    pairs = [("x" * 300 + suffix, " ya leo") for suffix in ("#", "$%", "&&&")]
    requests = build_instances("loglikelihood", pairs)
    assert_same_likelihoods(reference, backend, requests)
    with record_inputs(backend.model) as inputs:
        backend.loglikelihood(requests)
    assert sum(map(torch.numel, inputs)) < 330


def test_bidirectional_attention_fails_verification():
    _, backend = build_backends(build_model("gemma3_text", use_bidirectional_attention=True))
    assert backend.engine_class is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_passes_verification_and_the_attention_is_restored(dtype):
    model = build_model("gemma3").to(dtype)
    implementation = model.config.text_config._attn_implementation
    assert build_backends(model)[1].engine_class is PackedEngine
    assert model.config.text_config._attn_implementation == implementation


def test_prompt_tuning_falls_back(caplog):
    adapter = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    reference, backend = build_backends(peft.get_peft_model(build_model("llama"), adapter))
    assert_same_likelihoods(reference, backend, build_likelihood_requests())
    assert "the PEFT adapter is not plain LoRA" in caplog.text


def test_dynamic_rotary_scaling_falls_back_only_for_long_prompts(caplog):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = build_model("llama", rope_parameters=rope, max_position_embeddings=50)
    reference, backend = build_backends(model, batch_tokens=1, max_length=256)
    requests = build_likelihood_requests()
    short_requests = [r for r in requests if len(backend.tok_encode("".join(r.args))) < 50]
    assert_same_likelihoods(reference, backend, short_requests)
    assert "falls back" not in caplog.text
    backend.loglikelihood(requests)
    assert "changes after 49 tokens" in caplog.text
