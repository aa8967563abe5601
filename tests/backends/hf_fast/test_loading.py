from copy import copy, deepcopy

import peft
import pytest
import torch
from language_models import (
    DEVICE,
    build_backends,
    build_generation_requests,
    build_instances,
    build_likelihood_requests,
    build_model,
    build_tokenizer,
)

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.hf_fast.backend import FastHFLM
from afrisenti_tasks.backends.hf_fast.packed import PackedEngine
from afrisenti_tasks.compat.backend import validate_output_embeddings


def test_t5_keeps_its_output_layer_under_an_adapter(tmp_path):
    model = build_model("t5")
    weight = model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained(tmp_path / "base")
    adapter = peft.LoraConfig(task_type="SEQ_2_SEQ_LM")
    peft.get_peft_model(model, adapter).save_pretrained(tmp_path / "lora")
    tokenizer = deepcopy(build_tokenizer())
    tokenizer.add_tokens(["<new>"])  # makes lm-eval resize the embeddings
    reference, backend = build_backends(
        str(tmp_path / "base"), peft=str(tmp_path / "lora"), device=DEVICE, tokenizer=tokenizer
    )
    assert torch.equal(backend.model.lm_head.weight[:-1], weight)
    validate_output_embeddings(backend)
    with pytest.raises(AfriSentiError, match="hf-fast"):
        validate_output_embeddings(reference)


def test_adapter_directory_as_pretrained_names_the_arguments_to_use(tmp_path):
    model = build_model("llama")
    model.name_or_path = "example/base"
    peft.get_peft_model(model, peft.LoraConfig()).save_pretrained(
        tmp_path, save_embedding_layers=False
    )
    with pytest.raises(AfriSentiError, match=f"pretrained=example/base,peft={tmp_path}"):
        FastHFLM(str(tmp_path))


def describe_model(model):
    """Return the attributes, hooks and parameters of each module, and the configuration."""
    modules = [
        {name: copy(value) if isinstance(value, dict) else value for name, value in vars(m).items()}
        for m in model.modules()
    ]
    return repr([modules, model.config._attn_implementation, model.generation_config]), [
        (id(parameter), parameter.requires_grad) for parameter in model.parameters()
    ]


@pytest.mark.parametrize("name", ["llama", "qwen3_5_text", "t5"])
def test_model_in_training_is_scored_without_dropout_and_left_unchanged(name, caplog):
    model = build_model(name, tie_word_embeddings=True)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    adapter = peft.LoraConfig(
        task_type="SEQ_2_SEQ_LM" if name == "t5" else "CAUSAL_LM",
        target_modules="all-linear",
        lora_dropout=0.5,
        init_lora_weights=False,
    )
    model = peft.get_peft_model(model, adapter).train()
    model.activation_checkpointing_enable()
    model.get_input_embeddings().eval()
    tokenizer = deepcopy(build_tokenizer())
    tokenizer.pad_token = None
    expected, random_state = describe_model(model), torch.get_rng_state()

    backend = FastHFLM(pretrained=model, tokenizer=tokenizer)
    rolling_requests = build_instances("loglikelihood_rolling", [("Habari ya leo",)])
    requests = build_likelihood_requests()
    assert backend.loglikelihood(requests) == backend.loglikelihood(requests)
    backend.generate_until(build_generation_requests(do_sample=True, temperature=1.0))
    backend.loglikelihood_rolling(rolling_requests)
    assert describe_model(model) == expected
    assert torch.equal(torch.get_rng_state(), random_state)
    assert tokenizer.pad_token is None
    assert "falls back" not in caplog.text


def test_autocast_of_a_trainer_passes_verification():
    model = build_model("llama")
    model.forward = torch.autocast(DEVICE, torch.bfloat16)(model.forward)
    assert build_backends(model)[1].engine_class is PackedEngine
