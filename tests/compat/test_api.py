"""This plugin's requests on lm-eval's API backends, against a mock server."""

import math
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.models.api_models import JsonChatStr
from lm_eval.models.openai_completions import LocalChatCompletion
from mock_api import (
    Response,
    create_chat_body,
    create_error,
    evaluate_endpoint,
    get_metric,
    get_samples,
    serve_responses,
)
from stubs import SMOL, StubLM, run_evaluation
from transformers import AutoTokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.compat.api import identify_served_model, run_api_requests

TASK = "afrisenti_gen_hau"
TOKENIZER = {"tokenizer": SMOL, "tokenizer_backend": "huggingface"}
ENDPOINTS = {
    "local-chat-completions": ("/v1/chat/completions", {}),
    "openai-chat-completions": ("/v1/chat/completions", {}),
    "afrisenti-api": ("/v1/chat/completions", {}),
    "anthropic-chat": ("/v1/messages", {}),
    "local-completions": ("/v1/completions", {"tokenizer_backend": "none"}),
    "openai-completions": ("/v1/completions", {"tokenizer_backend": "none"}),
    "sglang-generate": ("/generate", {"tokenizer_backend": "none"}),
    "gguf": ("", {}),
}
ERROR_BODY = create_error(200, "upstream is overloaded")
CONTEXT_ERROR = create_error(400, "This model's maximum context length is 2048 tokens.")


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-secret")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-secret")
    monkeypatch.setattr("afrisenti_tasks.backends.api.client.INITIAL_RETRY_DELAY_SECONDS", 0)


def evaluate_backend(server, backend="local-chat-completions", task=TASK, arguments=(), **options):
    path, defaults = ENDPOINTS[backend]
    return evaluate_endpoint(server, task, backend, path, defaults | dict(arguments), **options)


def create_body(backend, text, truncated=False):
    reason = "length" if truncated else "stop"
    if backend == "anthropic-chat":
        content = [{"type": "text", "text": text}]
        return {"content": content, "stop_reason": "max_tokens" if truncated else "end_turn"}
    if backend == "sglang-generate":
        return {"text": text, "meta_info": {"finish_reason": {"type": reason}}}
    if "chat" in ENDPOINTS[backend][0]:
        return create_chat_body(text, reason)
    return {"choices": [{"index": 0, "text": text, "finish_reason": reason}]}


def create_choice_error(error):
    return {"choices": [{"message": {"content": ""}, "finish_reason": "stop", "error": error}]}


def get_predictions(results):
    return [sample["filtered_resps"][0] for sample in get_samples(results)]


@pytest.mark.parametrize("backend", ENDPOINTS)
def test_error_body_is_retried_and_finish_reason_marks_truncation(backend):
    truncated_body = create_body(
        backend, "Let me think. The first word is positive, and", truncated=True
    )
    with serve_responses(ERROR_BODY, create_body(backend, "Neutral"), truncated_body) as server:
        results = evaluate_backend(server, backend, limit=2)
    assert sorted(get_predictions(results)) == ["neutral", "unparsed"]
    assert (get_metric(results, "truncated"), len(server.payloads)) == (0.5, 3)


@pytest.mark.parametrize(
    ("body", "expected_truncated"),
    [
        (create_chat_body("Hm", "MAX_TOKENS"), True),
        (create_chat_body("Hm", "Length"), True),
        (create_chat_body("Hm", "STOP") | {"usage": {"completion_tokens": 8}}, False),
        (create_chat_body("Hm", "other") | {"usage": {"completion_tokens": 8}}, True),
        (create_chat_body("Hm", "other") | {"usage": {"completion_tokens": 7}}, False),
        (create_chat_body("Hm", None) | {"usage": {"completion_tokens": 8}}, True),
        (create_chat_body("Hm", None) | {"usage": None}, False),
        ({"content": [{"text": "Hm"}], "usage": {"output_tokens": 8}}, True),
        ({"text": "Hm", "meta_info": {"completion_tokens": 8}}, True),
    ],
)
def test_truncation_follows_known_finish_reason_or_token_count(body, expected_truncated):
    with serve_responses(body) as server:
        results = evaluate_backend(server, gen_kwargs={"max_gen_toks": 8})
    assert get_metric(results, "truncated") == expected_truncated


@pytest.mark.parametrize(
    "failure",
    [
        {"choices": []},
        {"choices": None},
        {"choices": [{"index": 0}]},
        {"choices": "none"},
        {"object": "error", "message": "engine is dead"},
        create_chat_body("posi", "error"),
        create_chat_body("posi", "ERROR"),
        create_chat_body(None, None),
        create_choice_error({"code": 502, "message": "Provider returned error"}),
        create_choice_error("Provider returned error"),
        Response(200, "<html>Bad gateway</html>"),
        Response(503, "Service unavailable"),
        Response(200, None),
    ],
    ids=str,
)
def test_response_without_completion_is_retried(failure):
    with serve_responses(failure, create_chat_body("negative")) as server:
        assert get_predictions(evaluate_backend(server)) == ["negative"]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_persistent_failure_stops_run_and_cache_resumes_it(tmp_path, concurrency):
    answer = create_chat_body("positive")
    options = {"limit": 5, "use_cache": str(tmp_path / "cache")}
    options["arguments"] = {"num_concurrent": concurrency}
    with serve_responses(answer, answer, ERROR_BODY) as server:
        with pytest.raises(AfriSentiError, match=r"overloaded \(attempts: 3\).*--use_cache"):
            evaluate_backend(server, **options)
        server.payloads, server.create_response = [], lambda _: answer
        assert get_predictions(evaluate_backend(server, **options)) == ["positive"] * 5
    assert len(server.payloads) == 3


@pytest.mark.parametrize(
    ("backend", "response"),
    [
        ("openai-chat-completions", create_error(400, "Filtered.", code="content_filter")),
        (
            "openai-chat-completions",
            create_error(200, "Rejected.", code="content_policy_violation"),
        ),
        ("local-chat-completions", create_chat_body("positive", "content_filter")),
        ("local-chat-completions", create_chat_body("positive", "SAFETY")),
        ("afrisenti-api", create_error(400, "We've limited access.", code="invalid_prompt")),
        ("afrisenti-api", create_chat_body("positive", "content_filter: PROHIBITED_CONTENT")),
        ("local-chat-completions", create_choice_error({"code": "content_filter"})),
        ("local-chat-completions", create_chat_body(None, refusal="I cannot call it negative.")),
        ("local-chat-completions", create_chat_body(None, reasoning_content="It is positive.")),
        ("local-chat-completions", create_chat_body("")),
        ("anthropic-chat", {"content": [], "stop_reason": "end_turn"}),
        (
            "anthropic-chat",
            {"content": [{"type": "text", "text": "neutral"}], "stop_reason": "refusal"},
        ),
    ],
)
def test_filtered_or_empty_response_is_unparsed_without_retry(backend, response):
    with serve_responses(response, create_body(backend, "negative")) as server:
        results = evaluate_backend(server, backend, limit=2)
    assert sorted(get_predictions(results)) == ["negative", "unparsed"]


@pytest.mark.parametrize("backend", ["local-chat-completions", "anthropic-chat"])
def test_content_parts_are_joined_without_thinking_blocks(backend):
    parts = [
        {"type": "thinking", "thinking": "It is positive."},
        {"type": "redacted_thinking", "data": "abc"},
        {"type": "text", "text": "Sentiment: "},
        {"type": "text", "text": "neutral"},
    ]
    body = {"content": parts} if backend == "anthropic-chat" else create_chat_body(parts)
    with serve_responses(body) as server:
        assert get_samples(evaluate_backend(server, backend))[0]["resps"] == [
            ["Sentiment: neutral"]
        ]


def test_think_end_token_does_not_remove_reasoning():
    response = "It is positive.</think>negative"
    with serve_responses(create_chat_body(response)) as server:
        backend = LocalChatCompletion(base_url=server.url, model="mock", think_end_token="</think>")
        context = backend.apply_chat_template([{"role": "user", "content": "Hello"}])
        request = Instance("generate_until", {}, (context, {}), 0)
        assert run_api_requests(backend, "generate_until", [request]) == [response]


@pytest.mark.parametrize("backend", ["local-chat-completions", "afrisenti-api"])
def test_label_after_custom_think_end_token_is_predicted(backend):
    with serve_responses(create_chat_body("It is positive. %% negative")) as server:
        results = evaluate_backend(server, backend, arguments={"think_end_token": "%%"})
    assert get_samples(results)[0]["resps"] == [["It is positive. %% negative"]]
    assert get_predictions(results) == ["negative"]


def test_default_token_limit_is_omitted_when_chat_server_rejects_it():
    with serve_responses(CONTEXT_ERROR, create_chat_body("neutral")) as server:
        assert get_predictions(evaluate_backend(server)) == ["neutral"]
    assert [payload.get("max_tokens") for payload in server.payloads] == [4096, None]


def test_default_token_limit_is_halved_where_required():
    error = create_error(400, "max_tokens: 4096 > 1024, which is the maximum allowed")
    with serve_responses(error, error, create_body("anthropic-chat", "neutral")) as server:
        assert get_predictions(evaluate_backend(server, "anthropic-chat")) == ["neutral"]
    assert [payload["max_tokens"] for payload in server.payloads] == [4096, 2048, 1024]


def test_explicit_token_limit_is_not_changed():
    with (
        serve_responses(CONTEXT_ERROR) as server,
        pytest.raises(AfriSentiError, match=r"2048 tokens\. Lower --num_fewshot or max_gen_toks"),
    ):
        evaluate_backend(server, gen_kwargs={"max_gen_toks": 3000})
    assert len(server.payloads) == 1


@pytest.mark.parametrize("backend", ["afrisenti-api", "local-completions", "anthropic-chat"])
@pytest.mark.parametrize(
    "error",
    [
        create_error(400, "max_tokens=4096 cannot be greater than max_model_len=2048."),
        create_error(413, "Request too large on tokens per minute.", code="rate_limit_exceeded"),
        create_error(400, "Please request fewer output tokens."),
    ],
    ids=["vLLM", "Groq", "unknown wording"],
)
def test_default_token_limit_is_lowered_until_accepted(backend, error):
    def create_response(payload):
        return error if payload.get("max_tokens", 4096) > 100 else create_body(backend, "neutral")

    with serve_responses(create_response) as server:
        assert get_predictions(evaluate_backend(server, backend)) == ["neutral"]
    assert server.payloads[-1]["max_tokens"] == 64


@pytest.mark.parametrize("backend", ["afrisenti-api", "openai-chat-completions"])
def test_output_limit_error_ends_one_response(backend):
    message = "Could not finish the message because max_tokens or model output limit was reached."
    with serve_responses(create_error(400, message), create_chat_body("neutral")) as server:
        results = evaluate_backend(server, backend, limit=2)
    assert sorted(get_predictions(results)) == ["neutral", "unparsed"]
    assert get_metric(results, "truncated") == 0.5


@pytest.mark.parametrize(
    ("backend", "name", "message"),
    [
        ("anthropic-chat", "temperature", "`temperature` is deprecated for this model."),
        ("openai-chat-completions", "stop", "Unsupported parameter: 'stop' is not supported."),
        ("local-completions", "seed", "Unknown field: seed"),
        ("gguf", "stop", "Unknown field: stop"),
    ],
)
def test_rejected_field_is_omitted(backend, name, message):
    def create_response(payload):
        return create_error(400, message) if name in payload else create_body(backend, "neutral")

    with serve_responses(create_response, scripts_probes=True) as server:
        assert get_predictions(evaluate_backend(server, backend, limit=2)) == ["neutral"] * 2
    assert [name in payload for payload in server.payloads] == [True, False, False]


@pytest.mark.parametrize("backend", ["afrisenti-api", "anthropic-chat", "local-completions"])
def test_unknown_rejection_of_one_tweet_leaves_it_unparsed(backend):
    error, answer = create_error(400, "We cannot process this."), create_body(backend, "neutral")
    with serve_responses(answer, error, answer) as server:
        results = evaluate_backend(server, backend, limit=3)
    assert sorted(get_predictions(results)) == ["neutral", "neutral", "unparsed"]
    tweets = [sample["doc"]["tweet"] for sample in get_samples(results)]
    assert not any(tweet in str(server.payloads[2]) for tweet in tweets)


def test_unknown_rejection_of_every_text_stops_run():
    error = create_error(400, "Your credit balance is too low.")
    with (
        serve_responses(create_body("anthropic-chat", "neutral"), error) as server,
        pytest.raises(AfriSentiError, match="credit balance"),
    ):
        evaluate_backend(server, "anthropic-chat", limit=5)
    assert len(server.payloads) == 3


@pytest.mark.parametrize("backend_name", sorted(ENDPOINTS.keys() - {"afrisenti-api"}))
def test_served_model_is_identified(backend_name):
    path, arguments = ENDPOINTS[backend_name]
    with serve_responses({}, model="weights-1") as server:
        backend = get_model(backend_name)(base_url=server.url + path, model="mock", **arguments)
        assert identify_served_model(backend, {}) == "weights-1"
        server.model = "weights-2"
        assert identify_served_model(backend, {}) == "weights-2"
    assert (len(server.probes), server.payloads) == (2, [])
    assert identify_served_model(StubLM(), {}) is None


@pytest.mark.parametrize("backend", ["afrisenti-api", "local-chat-completions"])
def test_model_that_changes_stops_run(backend):
    answer = create_chat_body("neutral")
    with (
        serve_responses(answer, answer | {"model": "weights-2"}, model="weights-1") as server,
        pytest.raises(AfriSentiError, match="changed from 'weights-1' to 'weights-2'"),
    ):
        evaluate_backend(server, backend, limit=5)
    assert len(server.payloads) == 2


@pytest.mark.parametrize("backend", ["afrisenti-api", "local-chat-completions"])
def test_cache_is_not_used_after_model_changes(tmp_path, backend):
    options = {"use_cache": str(tmp_path / "cache")}
    with serve_responses(create_chat_body("neutral"), create_chat_body("positive")) as server:
        for server.model, expected in [("a", "neutral"), ("b", "positive"), ("a", "neutral")]:
            assert get_predictions(evaluate_backend(server, backend, **options)) == [expected]
    assert len(server.payloads) == 2


def test_extra_body_is_rejected_on_builtin_backend():
    with serve_responses({}) as server, pytest.raises(AfriSentiError, match="--gen_kwargs"):
        evaluate_backend(server, arguments={"extra_body": {"top_k": 1}})


def test_prompt_is_complete_when_token_limit_exceeds_assumed_context():
    with serve_responses(create_body("local-completions", "neutral")) as server:
        options = {"arguments": TOKENIZER, "gen_kwargs": {"max_gen_toks": 4096}}
        results = evaluate_backend(server, "local-completions", **options)
    prompt = get_samples(results)[0]["arguments"][0][0]
    assert server.payloads[0]["prompt"] == [AutoTokenizer.from_pretrained(SMOL).encode(prompt)]


def test_gguf_backend_sends_token_limit():
    with serve_responses(create_body("gguf", "neutral")) as server:
        evaluate_backend(server, "gguf", gen_kwargs={"max_gen_toks": 7})
    assert server.payloads[0]["max_tokens"] == 7


def create_echo_body(payload):
    """Give each prompt token, and one generated token, the log-probability -ID / 1000."""
    [tokens] = payload.get("prompt") or payload["input_ids"]
    values = [-token / 1000 for token in tokens]
    if "input_ids" in payload:
        entries = list(zip(values, tokens, strict=True))
        top_entries = [[entry] for entry in entries]
        metadata = {"input_token_logprobs": entries, "input_top_logprobs": top_entries}
        return [{"text": "", "meta_info": metadata}]
    logprobs = {"token_logprobs": [*values, -1], "top_logprobs": [{"a": 0}] * (len(values) + 1)}
    return {"choices": [{"index": 0, "text": "", "logprobs": logprobs}]}


@pytest.mark.parametrize("backend", ["local-completions", "sglang-generate"])
def test_likelihood_request_with_error_body_is_retried(backend):
    with serve_responses(ERROR_BODY, create_echo_body) as server:
        [sample] = get_samples(evaluate_backend(server, backend, "afrisenti_hau", TOKENIZER))
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    words = [
        f" {word}"
        for label in ("negative", "positive", "neutral")
        for word in (label, label.title())
    ]
    expected = [-sum(tokenizer.encode(word)) / 1000 for word in words]
    actual = [value for results in sample["resps"] for value, _ in results]
    assert sorted(actual) == pytest.approx(sorted(expected))


@pytest.mark.parametrize("filtered_index", [0, 1])
def test_content_filter_marks_all_likelihood_requests_of_tweet(filtered_index):
    requests = [
        ClassificationRequest("loglikelihood", {}, (context, continuation), 0, protocol=Mock())
        for context in ("First tweet:", "Second tweet:")
        for continuation in (" negative", " positive", " neutral")
    ]
    responses = [create_echo_body] * filtered_index + [create_error(400, "content_filter")]
    with serve_responses(*responses, create_echo_body) as server:
        backend = get_model("local-completions")(base_url=server.url, model="mock", **TOKENIZER)
        backend.cache_hook = Mock()
        results = run_api_requests(backend, "loglikelihood", requests)
    assert results[:3] == [(-math.inf, False)] * 3
    assert all(math.isfinite(value) for value, _ in results[3:])
    assert [request.is_filtered for request in requests] == [True] * 3 + [False] * 3
    assert [call.args[2] for call in backend.cache_hook.add_partial.call_args_list] == results[3:]


def test_filtered_tweet_is_unparsed_in_likelihood_task_and_is_not_cached(tmp_path):
    options = {"limit": 2, "use_cache": str(tmp_path / "cache")}
    with serve_responses(create_error(400, "content_filter"), create_echo_body) as server:
        for expected_unparsed in (0.5, 0):
            results = evaluate_backend(
                server, "local-completions", "afrisenti_hau", TOKENIZER, **options
            )
            assert get_metric(results, "unparsed") == expected_unparsed
    assert len(server.payloads) == 1 + 6 + 6


def test_gguf_backend_scores_labels():
    """lm-eval 0.4.13 reads an echoed prompt, and later versions force one token at a time."""

    def create_response(payload):
        if "content" in payload:
            return {"tokens": [len(word) for word in payload["content"].split()]}
        if "logit_bias" in payload:
            [(token, _)] = payload["logit_bias"]
            return {"choices": [{"logprobs": {"content": [{"id": token, "logprob": -token}]}}]}
        context, _, word = payload["prompt"].rpartition(" ")
        offsets = [0, len(context), len(payload["prompt"])]
        logprobs = {"text_offset": offsets, "token_logprobs": [None, -len(word), -1]}
        return {"choices": [{"text": "", "logprobs": logprobs}]}

    with serve_responses(create_response) as server:
        [sample] = get_samples(evaluate_backend(server, "gguf", "afrisenti_hau", {"parallel": 1}))
    expected = [-len(label) + math.log(2) for label in ("negative", "positive", "neutral")]
    assert [value for value, _ in sample["filtered_resps"]] == pytest.approx(expected)


def test_server_that_ignores_echo_raises_error():
    logprobs = {"token_logprobs": [-1.0], "top_logprobs": [{"a": -1.0}]}
    with (
        serve_responses({"choices": [{"index": 0, "text": "a", "logprobs": logprobs}]}) as server,
        pytest.raises(AfriSentiError, match="Use --model afrisenti-api"),
    ):
        evaluate_backend(server, "local-completions", "afrisenti_hau", TOKENIZER)


@pytest.mark.parametrize(
    ("backend", "apply_chat_template", "message"),
    [
        ("local-chat-completions", False, "--apply_chat_template"),
        ("local-completions", True, "tokenizer_backend=huggingface"),
    ],
)
def test_prompt_that_endpoint_cannot_take_raises_error(backend, apply_chat_template, message):
    with serve_responses({}) as server, pytest.raises(AfriSentiError, match=message):
        evaluate_backend(server, backend, apply_chat_template=apply_chat_template)
    assert not server.payloads


def test_litellm_errors_are_classified_and_redacted(monkeypatch):
    class ProviderError(Exception):
        status_code, body = 400, "{'code': 'content_filter'}"

    class ErrorBodyError(Exception):
        status_code = 422

    class AuthenticationError(Exception):
        status_code = 401

    outcomes = [
        ProviderError("Blocked"),
        ErrorBodyError("Overloaded"),
        ConnectionError("connection reset"),
        create_chat_body("positive", "length"),
        AuthenticationError("Incorrect key sk-litellm-secret"),
    ]

    async def acompletion(**_):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return SimpleNamespace(model_dump=lambda: outcome)

    monkeypatch.setitem(sys.modules, "litellm", SimpleNamespace(acompletion=acompletion))
    options = {"model_args": {"model": "mock"}, "apply_chat_template": True, "limit": 2}
    results = run_evaluation(TASK, "litellm", **options)
    assert sorted(get_predictions(results)) == ["positive", "unparsed"]
    assert get_metric(results, "truncated") == 0.5
    with pytest.raises(AfriSentiError, match=r"Incorrect key \[redacted\]"):
        run_evaluation(TASK, "litellm", gen_kwargs={"api_key": "sk-litellm-secret"}, **options)


def test_subclass_with_custom_parser_serves_requests_itself():
    class CustomBackend(LocalChatCompletion):
        def parse_generations(self, outputs, **_):
            return [outputs["answer"]]

    with serve_responses({"answer": "neutral"}) as server:
        backend = CustomBackend(base_url=server.url, model="mock")
        results = run_evaluation(TASK, backend, apply_chat_template=True, limit=1)
    assert get_predictions(results) == ["neutral"]


@pytest.mark.parametrize("backend_name", sorted(ENDPOINTS.keys() - {"afrisenti-api", "gguf"}))
def test_payload_equals_that_of_unpatched_backend(backend_name):
    path, arguments = ENDPOINTS[backend_name]
    with serve_responses(create_body(backend_name, "neutral")) as server:
        backend = get_model(backend_name)(base_url=server.url + path, model="mock", **arguments)
        is_chat = "chat" in backend_name
        results = run_evaluation(TASK, backend, apply_chat_template=is_chat, limit=1)
        [(context, settings)] = get_samples(results)[0]["arguments"]
        request_arguments = (JsonChatStr(*context) if is_chat else context, settings)
        backend.generate_until([Instance("generate_until", {}, request_arguments, 0)])
    assert server.payloads[0] == server.payloads[1]


def test_other_tasks_keep_upstream_behavior():
    """This fails when lm-eval stops treating an error body as an empty response."""
    with serve_responses(create_chat_body("neutral"), ERROR_BODY) as server:
        backend = LocalChatCompletion(base_url=server.url, model="mock")
        run_evaluation(TASK, backend, apply_chat_template=True, limit=1)
        context = backend.apply_chat_template([{"role": "user", "content": "Hello"}])
        assert backend.generate_until([Instance("generate_until", {}, (context, {}), 0)]) == [""]
