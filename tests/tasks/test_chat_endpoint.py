"""The tasks against a real llama-server on loopback, serving SmolLM2 in float32."""

import math
import shutil

import pytest
from llama_server import run_llama_server, write_gguf
from mock_api import get_metric, get_samples
from requirements import skip_unavailable
from stubs import SMOL, run_evaluation

from afrisenti_tasks import AfriSentiError

CHAT_PATH, COMPLETIONS_PATH = "/v1/chat/completions", "/v1/completions"
CONTEXT_LENGTH = 1024
TWEET_COUNT = 5


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    if not shutil.which("llama-server"):
        skip_unavailable("llama-server on PATH")
    model_path = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(SMOL, model_path)
    options = ["--threads", 1, "--parallel", 1, "--ctx-size", CONTEXT_LENGTH]
    with run_llama_server(model_path, *options) as url:
        yield url
    model_path.unlink()


@pytest.fixture(scope="module")
def local_backend(server_url):
    from afrisenti_tasks.backends.hf_fast.backend import FastHFLM

    return FastHFLM(pretrained=SMOL, dtype="float32", device="cpu")


def evaluate_server(url, task, backend="afrisenti-api", arguments=(), **options):
    model_args = {"model": SMOL, "base_url": url, **dict(arguments)}
    return run_evaluation(task, backend, model_args=model_args, **options)


@pytest.mark.parametrize(
    ("path", "shot_count", "apply_chat_template"),
    [(CHAT_PATH, 0, True), (CHAT_PATH, 6, True), (COMPLETIONS_PATH, 3, False)],
)
def test_predictions_equal_hf_fast(
    server_url, local_backend, path, shot_count, apply_chat_template
):
    options = {"limit": TWEET_COUNT, "num_fewshot": shot_count}
    options["apply_chat_template"] = apply_chat_template
    results = evaluate_server(server_url + path, "afrisenti_pcm", **options)
    expected_samples = get_samples(run_evaluation("afrisenti_pcm", local_backend, **options))
    for sample, expected in zip(get_samples(results), expected_samples, strict=True):
        assert sample["weighted_f1"] == expected["weighted_f1"]
        maximum, expected_maximum = (max(s["filtered_resps"])[0] for s in (sample, expected))
        assert math.exp(maximum) == pytest.approx(math.exp(expected_maximum), abs=0.005)
    usage = results["config"]["token_usage"]
    assert TWEET_COUNT <= usage["requests"] <= 1.5 * TWEET_COUNT
    if shot_count:
        assert usage["cached_prompt_tokens"] > 0.6 * usage["prompt_tokens"]


@pytest.mark.parametrize(
    ("backend", "path", "arguments"),
    [
        ("afrisenti-api", CHAT_PATH, {"num_concurrent": 3}),
        ("afrisenti-api", COMPLETIONS_PATH, {"tokenizer": SMOL}),
        ("local-chat-completions", CHAT_PATH, {"num_concurrent": 3}),
    ],
)
def test_generated_text_equals_hf_fast(server_url, local_backend, backend, path, arguments):
    task = "afrisenti_gen_pcm"
    options = {"limit": 2, "apply_chat_template": True, "gen_kwargs": {"max_gen_toks": 4}}
    results = evaluate_server(server_url + path, task, backend, arguments, **options)
    expected = run_evaluation(task, local_backend, **options)
    for field in ("resps", "filtered_resps", "truncated"):
        values = [[sample[field] for sample in get_samples(run)] for run in (results, expected)]
        assert values[0] == values[1]


def test_gguf_backend_stops_at_token_limit(server_url):
    options = {"limit": 1, "gen_kwargs": {"max_gen_toks": 1}}
    results = evaluate_server(server_url, "afrisenti_gen_pcm", "gguf", **options)
    assert get_metric(results, "truncated") == 1


def test_prompt_longer_than_context_raises_error(server_url):
    options = {"limit": 1, "num_fewshot": 45, "apply_chat_template": True}
    with pytest.raises(AfriSentiError, match=rf"\({CONTEXT_LENGTH} tokens\).*Lower --num_fewshot"):
        evaluate_server(server_url + CHAT_PATH, "afrisenti_pcm", **options)


def test_prompt_likelihoods_are_reported_as_unavailable(server_url):
    with pytest.raises(AfriSentiError, match="Use --model afrisenti-api"):
        evaluate_server(server_url, "afrisenti_pcm", "gguf", limit=1)
