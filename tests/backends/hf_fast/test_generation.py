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
def test_responses_that_exceed_the_cache_are_interrupted_and_resumed(name, monkeypatch):
    monkeypatch.setattr("afrisenti_tasks.backends.hf_fast.generation.EXPECTED_RESPONSE_TOKENS", 2)
    model = build_model(name)
    model.generation_config.update(eos_token_id=list(range(1, 12)), repetition_penalty=1.2)
    reference, backend = build_backends(model, batch_tokens=256)
    cached_counts = []

    class SmallCacheEngine(backend.engine_class):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.max_cached_tokens = 110

        def decode(self, row_indices, tokens):
            cached_counts.append(self.cached_token_count)
            return super().decode(row_indices, tokens)

    backend.engine_class = SmallCacheEngine
    arguments = [(p, {"until": [], "max_gen_toks": 40}) for p in generate_prompts(14)]
    requests = build_instances("generate_until", arguments)
    assert backend.generate_until(requests) == reference.generate_until(requests)
    assert 100 < max(cached_counts) < 120


def test_last_rows_of_a_batch_join_the_next_batch():
    model = build_model("llama")
    model.generation_config.update(**FREQUENT_EOS)
    reference, backend = build_backends(model, batch_tokens=256)
    arguments = [(word, {"until": [], "max_gen_toks": 30}) for word in dict.fromkeys(WORDS[:80])]
    requests = build_instances("generate_until", arguments)
    assert backend.generate_until(requests) == reference.generate_until(requests)


def test_sampling_is_batched_under_a_high_token_limit():
    model = build_model("llama", max_position_embeddings=8192)
    model.generation_config.update(**FREQUENT_EOS)
    _, backend = build_backends(model, batch_tokens=1024)
    settings = {"until": [], "max_gen_toks": 4096, "do_sample": True, "temperature": 1.0}
    with record_inputs(model) as inputs:
        backend.generate_until(
            build_instances("generate_until", [(w, settings) for w in WORDS[:9]])
        )
    assert {len(tokens) for tokens in inputs} == {9}


def test_model_whose_batched_generation_is_wrong_generates_row_by_row():
    reference, backend = build_backends(build_model("rwkv"), batch_tokens=1024)
    arguments = [(f"ya {character}", {"until": [], "max_gen_toks": 6}) for character in "#$%&"]
    requests = build_instances("generate_until", arguments)
    assert backend.generate_until(requests) == reference.generate_until(requests)


def test_token_limit_that_fills_the_context_raises_an_error():
    _, backend = build_backends(build_model("llama"))
    with pytest.raises(AfriSentiError, match="max_length of 256, got 256"):
        backend.generate_until(build_generation_requests(max_gen_toks=256))
