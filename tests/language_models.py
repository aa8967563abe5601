"""Tiny random language models of each family, and requests that compare `hf-fast` with `hf`."""

import random
from contextlib import contextmanager
from functools import cache

import pytest
import torch
import transformers
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from stubs import SAMPLE
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from afrisenti_tasks.backends.hf_fast.backend import FastHFLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORDS = SAMPLE.read_text("utf-8").split()
WINDOW = 12  # shorter than most prompts, and than the longest shared prefix

BASE = {
    "vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1, "initializer_range": 0.2,
}  # fmt: skip
DECODER = BASE | {
    "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8,
    "max_position_embeddings": 256,
}  # fmt: skip
SLIDING = DECODER | {
    "sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"],
}  # fmt: skip
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
DELTA_NET = DECODER | {
    "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2,
    "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8,
}  # fmt: skip
VISION = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2,
    "image_size": 16, "patch_size": 8,
}  # fmt: skip
GEMMA4 = SLIDING | {
    "num_hidden_layers": 4, "layer_types": SLIDING["layer_types"] * 2, "num_kv_shared_layers": 2,
    "global_head_dim": 16, "vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 4,
}  # fmt: skip
T5 = BASE | {"d_ff": 48, "d_kv": 8, "num_decoder_layers": 2, "decoder_start_token_id": 0}
LONG_ROPE = {
    "rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 40,
    "short_factor": [1.0] * 4, "long_factor": [4.0] * 4,
}  # fmt: skip

# Configurations by model type. Text after a slash names a variant.
PACKED_MODELS = {
    "cohere": DECODER,
    "cohere2": SLIDING,
    "deepseek_v3": BASE | {
        "intermediate_size": 48, "num_key_value_heads": 4, "first_k_dense_replace": 2,
        "q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8,
        "v_head_dim": 8,
    },
    "gemma2": SLIDING | {"attn_logit_softcapping": 0.1},
    "gemma3": {"text_config": SLIDING, "vision_config": VISION, "mm_tokens_per_image": 4},
    "gemma3_text": SLIDING,
    "gemma3n_text": GEMMA4 | {
        "laurel_rank": 4, "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0],
    },
    "gemma4": {"text_config": GEMMA4},
    "gemma4_text": GEMMA4,
    "gpt2": BASE | {"n_positions": 256, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": BASE | {"intermediate_size": 48},
    "gpt_oss": SLIDING | LOCAL_EXPERTS,
    "granite": DECODER,
    "llama": DECODER,
    "llama/eager": DECODER | {"attn_implementation": "eager"},
    "mistral": DECODER | {"sliding_window": WINDOW},
    "mixtral": DECODER | LOCAL_EXPERTS,
    "olmo3": SLIDING,
    "phi": DECODER,
    "phi3": DECODER | {"sliding_window": WINDOW},
    "qwen2": SLIDING | {"use_sliding_window": True},
    "qwen3": DECODER,
    "qwen3_moe": DECODER | EXPERTS,
    "smollm3": DECODER,
}  # fmt: skip
CACHED_MODELS = {
    "bloom": BASE,
    "falcon_h1": DECODER | {
        "mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8,
    },
    "granitemoehybrid": DECODER | LOCAL_EXPERTS | {
        "layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_state": 4,
        "mamba_chunk_size": 8, "shared_intermediate_size": 16,
    },
    "lfm2": DECODER | {"layer_types": ["conv", "full_attention"]},
    "llama4_text": DECODER | LOCAL_EXPERTS | {
        "intermediate_size_mlp": 48, "attention_chunk_size": WINDOW, "floor_scale": 8,
        "no_rope_layers": [1, 0],
    },
    "mamba2": BASE | {
        "state_size": 4, "num_heads": 8, "head_dim": 8, "n_groups": 1, "chunk_size": 8,
    },
    "qwen3_5_moe_text": DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_5_text": DELTA_NET,
}  # fmt: skip
STEPWISE_MODELS = {
    "jamba": DECODER | {
        "num_experts": 1, "attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_state": 4,
        "use_mamba_kernels": False,
    },
    "mamba": BASE | {"state_size": 4},
}  # fmt: skip
SEQ2SEQ_MODELS = {"mt5": T5, "t5": T5}
FALLBACK_MODELS = {
    "openai-gpt": BASE | {"n_positions": 256},
    "rwkv": BASE,
    "phi3/longrope": DECODER | {
        "rope_parameters": LONG_ROPE, "original_max_position_embeddings": 40,
    },
}  # fmt: skip
MODELS = PACKED_MODELS | CACHED_MODELS | STEPWISE_MODELS | SEQ2SEQ_MODELS | FALLBACK_MODELS


@cache
def build_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([" ".join(WORDS)], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>"
    )


def build_model(name, **overrides):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name.split("/")[0], **MODELS[name] | overrides)
    if name in SEQ2SEQ_MODELS:
        return transformers.AutoModelForSeq2SeqLM.from_config(config).eval().to(DEVICE)
    return transformers.AutoModelForCausalLM.from_config(config).eval().to(DEVICE)


def build_backends(model, batch_tokens=128, **arguments):
    """Return `hf` and `hf-fast` for the same `model`."""
    arguments = {"tokenizer": build_tokenizer()} | arguments
    return HFLM(model, **arguments), FastHFLM(model, batch_tokens=batch_tokens, **arguments)


def generate_prompts(count, seed=0):
    """Return prompts with several prefixes. Some are duplicates, or prefixes of others."""
    rng = random.Random(seed)
    prefixes = ["", "Habari", *["Habari ya leo rafiki yangu mpendwa,"] * 2, "Sannu da zuwa gida"]
    return [
        " ".join([rng.choice(prefixes), *rng.sample(WORDS, rng.randrange(4))]) or "a"
        for _ in range(count)
    ]


def build_instances(request_type, arguments):
    return [Instance(request_type, {}, pair, 0) for pair in arguments]


def build_likelihood_requests(seed=0):
    continuations = (" negative", " neutral", " n", "Q", " ya leo")
    pairs = [(prompt, text) for prompt in generate_prompts(12, seed) for text in continuations]
    random.Random(seed).shuffle(pairs)
    # Some requests are missing, as they are after a cache lookup, and one context is empty.
    return build_instances("loglikelihood", [*pairs[20:], ("", "ya leo")])


def build_generation_requests(**settings):
    choices = [{"until": ["e", "ya"], "max_gen_toks": 9}, {"until": [], "max_gen_toks": 4}]
    arguments = [
        (prompt, choices[index % 2] | settings) for index, prompt in enumerate(generate_prompts(12))
    ]
    return build_instances("generate_until", arguments)


def assert_same_likelihoods(reference, backend, requests):
    expected_scores, expected_flags = zip(*reference.loglikelihood(requests), strict=True)
    scores, flags = zip(*backend.loglikelihood(requests), strict=True)
    assert scores == pytest.approx(expected_scores, abs=1e-3)
    assert flags == expected_flags


def assert_same_results(reference, backend):
    assert_same_likelihoods(reference, backend, build_likelihood_requests())
    requests = build_generation_requests()
    assert backend.generate_until(requests) == reference.generate_until(requests)


@contextmanager
def record_inputs(model):
    """Yield a list that receives the token IDs of each forward pass of `model`."""
    inputs = []
    embeddings = model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        yield inputs
