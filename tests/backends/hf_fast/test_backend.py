"""`hf-fast` against `hf`, in float32, on tiny random models of each family."""

import random

import lm_eval
import numpy as np
import peft
import pytest
import torch
import transformers
from language_models import (
    CACHED_MODELS,
    DELTA_NET,
    DEVICE,
    FALLBACK_MODELS,
    MODELS,
    PACKED_MODELS,
    WORDS,
    assert_same_likelihoods,
    assert_same_results,
    build_backends,
    build_generation_requests,
    build_instances,
    build_likelihood_requests,
    build_model,
    build_tokenizer,
    record_inputs,
)
from lm_eval.models.huggingface import HFLM
from stubs import FLAN, SAMPLE, SMOL, run_evaluation

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.hf_fast.backend import FastHFLM
from afrisenti_tasks.backends.hf_fast.cached import CachedEngine, HybridEngine
from afrisenti_tasks.backends.hf_fast.loading import disable_weight_retying
from afrisenti_tasks.backends.hf_fast.packed import PackedEngine

CHUNK_SIZE = "afrisenti_tasks.backends.hf_fast.backend._PROMPTS_PER_CHUNK"
FALLBACK_WARNING = "falls back to HFLM"


@pytest.mark.parametrize("name", MODELS)
def test_results_equal_those_of_hf(name, caplog):
    reference, backend = build_backends(build_model(name))
    assert_same_results(reference, backend)
    assert caplog.text.count(FALLBACK_WARNING) == (name in FALLBACK_MODELS)
    if name in PACKED_MODELS:
        assert backend.engine_class is PackedEngine
    elif name in CACHED_MODELS:
        is_hybrid = name not in ("bloom", "llama4_text")
        assert backend.engine_class is (HybridEngine if is_hybrid else CachedEngine)


@pytest.mark.parametrize("request_type", ["loglikelihood", "generate_until"])
@pytest.mark.parametrize("name", PACKED_MODELS | CACHED_MODELS)
def test_each_prefix_passes_through_the_model_once(name, request_type, monkeypatch):
    monkeypatch.setattr(CHUNK_SIZE, 5)
    backend = FastHFLM(build_model(name), tokenizer=build_tokenizer(), batch_tokens=128)
    prompts = [f"{letter * 100}#{number}" for number in range(10) for letter in "xyz"]
    assert {len(backend.tok_encode(prompt)) for prompt in prompts} == {102}
    is_generation = request_type == "generate_until"
    second_arguments = [{"until": [], "max_gen_toks": 1}] if is_generation else ["#", "$", "%"]
    requests = build_instances(request_type, [(p, a) for p in prompts for a in second_arguments])
    with record_inputs(backend.model) as inputs:
        getattr(backend, request_type)(requests)
    assert sum(map(torch.numel, inputs)) == 3 * 101 + 30


def test_spellings_of_several_tokens_add_only_their_distinct_stems():
    _, backend = build_backends(build_model("llama"))
    pairs = [("x" * 20, continuation) for continuation in ("#", "$", "%#", "%$", "%&#", "&#")]
    with record_inputs(backend.model) as inputs:
        backend.loglikelihood(build_instances("loglikelihood", pairs))
    assert sum(map(torch.numel, inputs)) == 20 + len(["%", "%&", "&"])


@pytest.mark.parametrize(("name", "max_row_count"), [("llama", 1), ("lfm2", 32), ("t5", 100)])
def test_a_hundred_labels_do_not_enlarge_the_batches(name, max_row_count):
    reference, backend = build_backends(build_model(name), batch_tokens=1024, batch_size=50)
    pairs = [(letter * 60, f" {number:02}#") for letter in "xy" for number in range(100)]
    requests = build_instances("loglikelihood", pairs)
    assert_same_likelihoods(reference, backend, requests)
    decoder = backend.model.get_decoder()
    with record_inputs(decoder) as inputs:
        backend.loglikelihood(requests)
    assert max(map(len, inputs)) == max_row_count


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_5_text"])
def test_results_do_not_depend_on_batch_or_chunk_size(name, seed, monkeypatch):
    monkeypatch.setattr(CHUNK_SIZE, random.Random(seed).randrange(1, 20))
    reference, backend = build_backends(build_model(name), [1, 7, 30, 64, 200, 4096][seed])
    assert_same_likelihoods(reference, backend, build_likelihood_requests(seed))


def test_sequences_that_are_split_into_segments_agree_with_hf():
    model = build_model("gemma3_text", max_position_embeddings=4096, sliding_window=300)
    text = " ".join(random.Random(0).choices(WORDS, k=240))
    pairs = [(text[:700] + text[start : start + 500], " ya leo") for start in (0, 100, 200)]
    assert_same_likelihoods(*build_backends(model), build_instances("loglikelihood", pairs))


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_long_prompts_are_truncated_as_in_hf_with_one_warning(name, caplog):
    reference, backend = build_backends(build_model(name), max_length=24)
    assert_same_results(reference, backend)
    caplog.clear()
    pairs = [(prompt, text) for prompt in ("x" * 40, "y" * 50, "z") for text in (" a", " b")]
    backend.loglikelihood(build_instances("loglikelihood", pairs))
    assert caplog.messages == ["2 prompts exceeded max_length=24 and were truncated from the left."]


@pytest.mark.parametrize("name", ["llama", "qwen3_5_text", "t5"])
def test_lora_adapter_loads_from_a_directory(name, tmp_path, caplog):
    model = build_model(name)
    model.save_pretrained(tmp_path / "base")
    task_type = "SEQ_2_SEQ_LM" if name == "t5" else "CAUSAL_LM"
    adapter = peft.LoraConfig(
        task_type=task_type, target_modules="all-linear", init_lora_weights=False
    )
    peft.get_peft_model(model, adapter).save_pretrained(tmp_path / "lora")
    backends = build_backends(str(tmp_path / "base"), peft=str(tmp_path / "lora"), device=DEVICE)
    assert_same_results(*backends)
    assert FALLBACK_WARNING not in caplog.text


def test_text_decoder_of_a_multimodal_checkpoint_reuses_prefixes(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 32}
    config = transformers.Qwen3_5Config(text_config=DELTA_NET, vision_config=vision)
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(tmp_path)
    reference, backend = build_backends(str(tmp_path), device=DEVICE)
    assert backend.engine_class is HybridEngine
    assert_same_results(reference, backend)


@pytest.mark.parametrize("name", ["deepseek_v3", "gemma2", "gemma4", "gpt_oss", "mistral"])
def test_float16_is_about_as_accurate_as_in_hf(name):
    def compute_scores(backend):
        return np.array(backend.loglikelihood(build_likelihood_requests()))[:, 0]

    model = build_model(name).half().float()
    exact_scores = compute_scores(build_backends(model)[0])
    reference, backend = build_backends(model.half())  # on CUDA, this selects FlashAttention
    assert backend.engine_class is PackedEngine
    reference_error, error = (
        np.median(abs(compute_scores(candidate) - exact_scores))
        for candidate in (reference, backend)
    )
    assert error < 2 * reference_error


def test_mixed_precision_stays_close_to_hf():
    reference, backend = build_backends(build_model("gpt_oss"), mixed_precision_dtype="float16")
    assert backend.engine_class is PackedEngine
    requests = build_likelihood_requests()
    expected, actual = ([s for s, _ in b.loglikelihood(requests)] for b in (reference, backend))
    assert actual == pytest.approx(expected, rel=0.03)


def test_fallback_is_batched_by_default():
    _, backend = build_backends(build_model("openai-gpt"), batch_tokens=1024)
    requests = build_instances("loglikelihood", [(f"{word} ya", "#") for word in set(WORDS[:12])])
    with record_inputs(backend.model) as inputs:
        backend.loglikelihood(requests)
    assert [len(tokens) for tokens in inputs] == [len(requests)]
    arguments = [(character, {"until": [], "max_gen_toks": 1}) for character in "#$%&"]
    with record_inputs(backend.model) as inputs:
        backend.generate_until(build_instances("generate_until", arguments))
    assert len(inputs[-1]) == 4


@pytest.mark.parametrize("name", FALLBACK_MODELS)
def test_fallback_with_automatic_batch_size_waits_for_no_other_rank(name, monkeypatch):
    reference, backend = build_backends(build_model(name))
    backend.batch_size_per_gpu = "auto"
    monkeypatch.setattr(FastHFLM, "world_size", 2)
    monkeypatch.setattr(backend, "all_gather", lambda _: pytest.fail("collective operation"))
    assert_same_results(reference, backend)
    assert backend.batch_size == "auto"


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("llama", torch.OutOfMemoryError()),
        ("qwen3_5_text", torch.OutOfMemoryError()),
        ("llama", RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GiB)")),
    ],
)
def test_out_of_memory_halves_the_batch_and_resumes(name, error):
    model = build_model(name)
    reference, backend = build_backends(model, batch_tokens=1024)

    def limit_memory(_, arguments):
        if arguments[0].numel() > 80:
            raise error

    model.get_input_embeddings().register_forward_pre_hook(limit_memory)
    assert_same_results(reference, backend)
    assert backend.batch_tokens < 1024
    with pytest.raises(type(error)):
        backend.loglikelihood(build_instances("loglikelihood", [("x" * 200, " a")]))


def test_rolling_perplexity_equals_that_of_hf():
    reference, backend = build_backends(build_model("llama"))
    requests = build_instances("loglikelihood_rolling", [(" ".join(WORDS[:80]),)])
    assert backend.loglikelihood_rolling(requests) == reference.loglikelihood_rolling(requests)


def test_results_enter_the_response_cache(tmp_path):
    reference, backend = build_backends(build_model("llama"))
    caching_backend = lm_eval.api.model.CachingLM(backend, str(tmp_path / "cache.db"))
    backend.loglikelihood(build_likelihood_requests())
    backend.generate_until(build_generation_requests())
    assert_same_results(reference, caching_backend)
    with record_inputs(backend.model) as inputs:
        caching_backend.loglikelihood(build_likelihood_requests())
        caching_backend.generate_until(build_generation_requests())
    assert not inputs


@pytest.mark.parametrize("batch_tokens", [0, -1, 1.5, "many", True])
def test_invalid_batch_tokens_raises_an_error(batch_tokens):
    with pytest.raises(AfriSentiError, match=f"batch_tokens .* got {batch_tokens!r}"):
        FastHFLM(SMOL, batch_tokens=batch_tokens)


@pytest.mark.parametrize(("name", "chat"), [(SMOL, True), (FLAN, False)])
def test_real_models_agree_with_hf_through_the_harness(name, chat):
    with disable_weight_retying():
        reference = HFLM(name, dtype="float32", device=DEVICE)
        backend = FastHFLM(name, dtype="float32")
    expected, actual = (
        run_evaluation(
            "afrisenti_custom,afrisenti_gen_custom",
            model,
            {"file": SAMPLE},
            limit=3,
            apply_chat_template=chat,
            gen_kwargs={"max_gen_toks": 6},
        )["samples"]
        for model in (reference, backend)
    )
    expected_scores, scores = (
        [score for sample in samples["afrisenti_custom"] for score, _ in sample["filtered_resps"]]
        for samples in (expected, actual)
    )
    assert scores == pytest.approx(expected_scores, abs=1e-3)
    assert actual["afrisenti_gen_custom"] == expected["afrisenti_gen_custom"]
