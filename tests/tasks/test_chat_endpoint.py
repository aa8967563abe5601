"""The tasks against a real llama-server and Ollama on loopback, serving SmolLM2 in float32."""

import math
import shutil

import pytest
from llama_server import run_llama_server, run_ollama, write_gguf
from mock_api import (
    AMHARIC_WORDS,
    YORUBA_WORDS,
    get_metric,
    get_predictions,
    get_samples,
    write_label_prompt,
)
from requirements import skip_unavailable
from stubs import SMOL, run_evaluation

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.errors import GenerationRequiredError

CHAT_PATH, COMPLETIONS_PATH = "/v1/chat/completions", "/v1/completions"
CONTEXT_LENGTH = 1024
TWEET_COUNT = 5
PROBE_COUNT = 4


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(SMOL, path)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def server_url(request):
    if not shutil.which("llama-server"):
        skip_unavailable("llama-server on PATH")
    options = ["--threads", 1, "--parallel", 1, "--ctx-size", CONTEXT_LENGTH]
    with run_llama_server(request.getfixturevalue("model_path"), *options) as url:
        yield url


@pytest.fixture(scope="module")
def ollama_url(request):
    if not shutil.which("ollama"):
        skip_unavailable("ollama on PATH")
    # Ollama's default repetition penalty changes generated text, but not log-probabilities.
    parameters = {"num_thread": 1, "num_ctx": 512, "repeat_penalty": 1}
    with run_ollama(request.getfixturevalue("model_path"), SMOL, parameters) as url:
        yield url + "/v1"


@pytest.fixture(scope="module")
def local_backend():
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
    assert TWEET_COUNT <= usage["requests"] <= 1.5 * TWEET_COUNT + PROBE_COUNT
    if shot_count:
        assert usage["cached_prompt_tokens"] > 0.5 * usage["prompt_tokens"]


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
        arguments = {"tokenizer": SMOL, "tokenizer_backend": "huggingface"}
        url = server_url + COMPLETIONS_PATH
        evaluate_server(url, "afrisenti_pcm", "local-completions", arguments, limit=1)


@pytest.mark.parametrize(
    ("words", "path", "arguments"),
    [
        (YORUBA_WORDS, CHAT_PATH, {}),
        (AMHARIC_WORDS, CHAT_PATH, {}),
        (YORUBA_WORDS, COMPLETIONS_PATH, {}),
        (YORUBA_WORDS, COMPLETIONS_PATH, {"tokenizer": SMOL}),
    ],
)
def test_label_words_in_language_have_likelihoods_of_hf_fast(
    server_url, local_backend, tmp_path, words, path, arguments
):
    options = {"limit": 1, "apply_chat_template": path == CHAT_PATH or bool(arguments)}
    options["options"] = write_label_prompt(tmp_path, words)
    results = evaluate_server(server_url + path, "afrisenti_pcm", arguments=arguments, **options)
    expected = run_evaluation("afrisenti_pcm", local_backend, **options)
    values, expected_values = (
        [value for value, _ in get_samples(run)[0]["filtered_resps"]] for run in (results, expected)
    )
    assert values == pytest.approx(expected_values, abs=0.02)


@pytest.mark.parametrize("task", ["afrisenti_pcm", "afrisenti_gen_pcm"])
def test_ollama_predictions_equal_hf_fast(ollama_url, local_backend, task):
    options = {"limit": 3, "num_fewshot": 3, "apply_chat_template": True}
    options["gen_kwargs"] = {"max_gen_toks": 3} if "gen" in task else None
    results = evaluate_server(ollama_url, task, **options)
    expected = run_evaluation(task, local_backend, **options)
    assert get_predictions(results) == get_predictions(expected)
    assert get_metric(results, "unparsed") == 0


@pytest.mark.parametrize(
    ("task", "backend"),
    [("afrisenti_pcm", "afrisenti-api"), ("afrisenti_gen_pcm", "local-chat-completions")],
)
def test_prompt_that_ollama_shortens_raises_error(ollama_url, task, backend):
    options = {"limit": 1, "num_fewshot": 45, "apply_chat_template": True}
    with pytest.raises(AfriSentiError, match=r"read only \d+ tokens.*Lower --num_fewshot"):
        evaluate_server(f"{ollama_url}/chat/completions", task, backend, **options)


def test_label_words_that_ollama_cannot_report_raise_error(ollama_url, tmp_path):
    options = {"limit": 1, "num_fewshot": 3, "apply_chat_template": True}
    options["options"] = write_label_prompt(tmp_path, AMHARIC_WORDS)
    with pytest.raises(GenerationRequiredError, match=r"part of a character.*afrisenti_gen_pcm"):
        evaluate_server(ollama_url, "afrisenti_pcm", **options)
