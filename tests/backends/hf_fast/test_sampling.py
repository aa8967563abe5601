import numpy as np
import pytest
import torch
from language_models import WORDS, build_backends, build_instances, build_model, record_inputs
from scipy.stats import chisquare

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.hf_fast.generation import ResponseGenerator

SAMPLING = {"until": [], "max_gen_toks": 12, "do_sample": True, "temperature": 0.8}


def build_requests(prompts, **settings):
    return build_instances("generate_until", [(prompt, SAMPLING | settings) for prompt in prompts])


@pytest.mark.parametrize(
    ("model_settings", "request_settings"),
    [
        ({}, {}),  # transformers keeps the top 50
        ({"top_k": 0}, {"temperature": 2.0}),
        ({"top_k": 20, "top_p": 0.8, "temperature": 0.1, "do_sample": True}, {}),
        ({"top_k": 20, "repetition_penalty": 0.3}, {"top_k": 5}),
        ({"suppress_tokens": list(range(100))}, {"top_k": None, "min_p": 0.1}),
        ({}, {"typical_p": 0.5, "top_k": 1000}),
    ],
)
def test_first_tokens_have_the_distribution_of_hf(model_settings, request_settings, monkeypatch):
    model = build_model("llama")
    model.generation_config.update(**model_settings)
    reference, backend = build_backends(model, batch_tokens=8192)
    requests = build_requests(["Habari ya leo"] * 2000, max_gen_toks=1, **request_settings)
    distributions, generate = [], model.generate

    def record_distribution(**arguments):
        output = generate(**arguments, output_scores=True, return_dict_in_generate=True)
        distributions.append(output.scores[0][0].double().softmax(dim=0).cpu().numpy())
        return output.sequences

    monkeypatch.setattr(model, "generate", record_distribution)
    reference.generate_until(requests[:1])
    # The text of a response does not identify a token that is part of a character.
    monkeypatch.setattr(ResponseGenerator, "_decode_response", lambda _, row: str(row.tokens[-1]))
    counts = np.bincount(list(map(int, backend.generate_until(requests))), minlength=300)
    (probabilities,) = distributions
    is_possible = probabilities > 0
    assert not counts[~is_possible].any()
    assert chisquare(counts[is_possible], 2000 * probabilities[is_possible]).pvalue > 0.001


@pytest.mark.parametrize("name", ["gpt_oss", "lfm2", "t5"])
def test_response_depends_on_the_seed_and_not_on_the_batch(name, caplog):
    model = build_model(name)
    requests = build_requests(list(dict.fromkeys(WORDS))[:10], temperature=3.0)
    _, backend = build_backends(model, batch_tokens=1024)
    _, unbatched_backend = build_backends(model, batch_tokens=1)
    responses = backend.generate_until(requests)
    assert unbatched_backend.generate_until(requests[::-2]) == responses[::-2]
    torch.manual_seed(1)
    assert not set(backend.generate_until(requests)) & set(responses)
    assert "falls back" not in caplog.text


def test_repeated_requests_are_sampled_independently_in_one_batch():
    model = build_model("llama")
    _, backend = build_backends(model, batch_tokens=1024)
    with record_inputs(model) as inputs:
        responses = backend.generate_until(build_requests(["Habari"] * 9))
    assert len(set(responses)) == 9
    assert len(inputs) == 1 + 12  # the prefix, and one pass per token


@pytest.mark.parametrize(
    "settings", [{"temperature": 0.0}, {"top_k": -1}, {"top_p": 1.5}, {"repetition_penalty": 0}]
)
def test_invalid_setting_raises_an_error(settings):
    _, backend = build_backends(build_model("llama"))
    with pytest.raises(AfriSentiError, match=r"temperature|top_k|top_p|penalty"):
        backend.generate_until(build_requests(["Habari"], **settings))


def test_setting_that_only_hf_implements_is_sampled_in_batches(caplog):
    model = build_model("llama")
    _, backend = build_backends(model, batch_tokens=1024)
    with record_inputs(model) as inputs:
        backend.generate_until(build_requests(WORDS[:9], eta_cutoff=0.001))
    assert {len(tokens) for tokens in inputs} == {9}
    assert "generation uses eta_cutoff" in caplog.text
