from unittest.mock import Mock

import pytest
from language_models import (
    WORDS,
    build_backends,
    build_generation_requests,
    build_instances,
    build_model,
    generate_prompts,
    record_inputs,
)

from afrisenti_tasks import AfriSentiError

FREQUENT_EOS = {"eos_token_id": list(range(1, 60))}
FREE_MEMORY = "afrisenti_tasks.backends.hf_fast.engine.measure_free_memory"
ENGINE_MODELS = ["qwen2", "lfm2", "t5"]


@pytest.mark.parametrize(
    ("model_settings", "request_settings", "falls_back"),
    [
        ({"repetition_penalty": 1.5}, {}, False),
        ({}, {"repetition_penalty": 0.5}, False),
        (FREQUENT_EOS, {}, False),
        ({"do_sample": True, "temperature": 0.6, "top_p": 0.9, "num_beams": 1}, {}, False),
        ({"max_new_tokens": 15}, {}, False),
        ({"suppress_tokens": list(range(100, 250))}, {}, False),
        (FREQUENT_EOS | {"min_length": 30}, {}, True),
        (FREQUENT_EOS | {"min_new_tokens": 3}, {}, True),
        ({"forced_eos_token_id": 1}, {}, True),
        ({"no_repeat_ngram_size": 1}, {}, True),
        ({}, {"num_beams": 2}, True),
    ],
)
@pytest.mark.parametrize("name", ENGINE_MODELS)
def test_settings_apply_as_in_hf(name, model_settings, request_settings, falls_back, caplog):
    model = build_model(name)
    model.generation_config.update(**model_settings)
    reference, backend = build_backends(model)
    requests = build_generation_requests(**request_settings)[:8]
    assert backend.generate_until(requests) == reference.generate_until(requests)
    assert ("falls back" in caplog.text) == falls_back


@pytest.mark.parametrize("think_end_token", [70, "e"])
def test_think_end_token_applies_as_in_hf(think_end_token):
    model = build_model("llama")
    model.generation_config.suppress_tokens = [*range(66), *range(74, 300)]
    reference, backend = build_backends(model, think_end_token=think_end_token)
    requests = build_generation_requests(until=[])
    assert backend.generate_until(requests) == reference.generate_until(requests)


@pytest.mark.parametrize("name", ENGINE_MODELS)
def test_truncation_follows_the_token_count(name, monkeypatch):
    model = build_model(name)
    model.generation_config.update(max_new_tokens=3, **FREQUENT_EOS)
    reference, backend = build_backends(model)
    requests = build_instances("generate_until", [(word, {"until": []}) for word in WORDS[:40]])
    for request in requests:
        request.args[1]["max_gen_toks"] = 3
    expected = []
    for request in requests:
        tokens, mask = (t.to(model.device) for t in reference.tok_batch_encode([request.args[0]]))
        last_token = model.generate(tokens, attention_mask=mask)[0, -1]
        expected.append(int(last_token) not in FREQUENT_EOS["eos_token_id"])
    assert set(expected) == {True, False}
    assert [response.truncated for response in backend.generate_until(requests)] == expected


def test_stop_string_in_the_last_token_is_not_truncation():
    model = build_model("llama")
    _, backend = build_backends(model)
    model.generation_config.suppress_tokens = [
        token for token in range(300) if [token] != backend.tok_encode("#")
    ]
    settings = [{"until": [stop], "max_gen_toks": 3} for stop in ("###", "####")]
    responses = backend.generate_until(
        build_instances("generate_until", [("a", s) for s in settings])
    )
    assert [(text, text.truncated) for text in responses] == [("", False), ("###", True)]


@pytest.mark.parametrize("name", ["llama", "lfm2"])
def test_high_token_limit_does_not_shrink_batches(name):
    model = build_model(name, max_position_embeddings=8192)
    model.generation_config.update(eos_token_id=list(range(0, 300, 2)))
    _, backend = build_backends(model, batch_tokens=1024)
    pass_counts = []
    for limit in (128, 4096):
        arguments = [(word, {"until": [], "max_gen_toks": limit}) for word in WORDS[:32]]
        with record_inputs(model) as inputs:
            responses = backend.generate_until(build_instances("generate_until", arguments))
        assert not any(response.truncated for response in responses)
        pass_counts.append(len(inputs))
    assert pass_counts[0] == pass_counts[1] < 60


@pytest.mark.parametrize("name", ["gpt_oss", "lfm2"])
def test_rows_that_outgrow_the_free_memory_leave_the_batch_and_resume(name, monkeypatch):
    model = build_model(name)
    model.generation_config.update(suppress_tokens=[1], repetition_penalty=1.2)
    reference, backend = build_backends(model, batch_tokens=256)
    token_bytes = (2 if name == "gpt_oss" else 1) * 2 * 2 * 8 * 4  # layers, heads, width, float32
    monkeypatch.setattr(FREE_MEMORY, lambda _: 2 * 600 * token_bytes)
    cached_counts, resumed_rows = [], []

    class RecordingEngine(backend.engine_class):
        def start_rows(self, queue):
            resumed_rows.extend(row for row in queue if len(row.tokens) > row.prompt_length)
            return super().start_rows(queue)

        def decode(self):
            cached_counts.append(self.count_cached_tokens())
            return super().decode()

    backend.engine_class = RecordingEngine
    arguments = [(p, {"until": [], "max_gen_toks": 100}) for p in generate_prompts(12)]
    requests = build_instances("generate_until", arguments)
    assert backend.generate_until(requests) == reference.generate_until(requests)
    assert resumed_rows
    assert 580 < max(cached_counts) <= 600


@pytest.mark.parametrize(("name", "batch_tokens"), [("gemma3_text", 128), ("qwen3_5_text", 256)])
def test_waiting_rows_start_as_others_finish_whatever_their_prefix(name, batch_tokens, monkeypatch):
    monkeypatch.setattr("afrisenti_tasks.backends.hf_fast.backend._PROMPTS_PER_CHUNK", 20)
    model = build_model(name)
    model.generation_config.update(eos_token_id=list(range(1, 20)), repetition_penalty=1.5)
    reference, backend = build_backends(model, batch_tokens)
    prompts = [f"{text * 60} {word}" for text in ("x", "y", "zz") for word in WORDS[:10]]
    arguments = [(prompt, {"until": [], "max_gen_toks": 70}) for prompt in prompts]
    requests = build_instances("generate_until", arguments)
    with record_inputs(model) as reference_inputs:
        expected = reference.generate_until(requests)
    with record_inputs(model) as inputs:
        assert backend.generate_until(requests) == expected
    # The batch has 8 rows, and `hf` needs one pass per token.
    assert len(inputs) < len(reference_inputs) / 3


def test_each_response_is_reported_when_it_ends_and_an_error_there_propagates():
    model = build_model("llama")
    model.generation_config.update(**FREQUENT_EOS)
    _, backend = build_backends(model, batch_tokens=1024)
    arguments = [(word, {"until": [], "max_gen_toks": 50}) for word in WORDS[:30]]
    backend.cache_hook = Mock(**{"add_partial.side_effect": RuntimeError("stop")})
    with record_inputs(model) as inputs, pytest.raises(RuntimeError, match="stop"):
        backend.generate_until(build_instances("generate_until", arguments))
    assert len(inputs) == 1


def test_model_whose_batched_generation_is_wrong_generates_row_by_row():
    reference, backend = build_backends(build_model("rwkv"), batch_tokens=1024)
    arguments = [(f"ya {character}", {"until": [], "max_gen_toks": 6}) for character in "#$%&"]
    requests = build_instances("generate_until", arguments)
    assert backend.generate_until(requests) == reference.generate_until(requests)


def test_token_limit_that_fills_the_context_raises_an_error():
    _, backend = build_backends(build_model("llama"))
    with pytest.raises(AfriSentiError, match="max_length of 256, got 256"):
        backend.generate_until(build_generation_requests(max_gen_toks=256))
