"""Where API keys go. Requests are sent to loopback only, and other hosts get headers built."""

import sys
from types import SimpleNamespace

import pytest
from lm_eval.api.registry import get_model
from mock_api import Response, create_chat_body, create_error, evaluate_endpoint, serve_responses
from stubs import run_evaluation

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.api.backend import AfriSentiAPI
from afrisenti_tasks.compat.api_endpoints import create_endpoint

BACKENDS = ["afrisenti-api", "local-chat-completions", "openai-chat-completions"]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "OTHER"):
        monkeypatch.setenv(f"{name}_API_KEY", f"{name.lower()}-secret")


def build_headers(backend_name, url, **arguments):
    backend = get_model(backend_name)(base_url=url, model="mock", **arguments)
    if isinstance(backend, AfriSentiAPI):
        return backend.header
    return create_endpoint(backend, arguments).client.config.headers


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("origin", "receives_key"),
    [
        ("https://api.openai.com", True),
        ("https://eu.api.openai.com", True),
        ("http://localhost:8000", True),
        ("http://127.0.0.1:8000", True),
        ("http://[::1]:8000", True),
        ("http://api.openai.com", False),
        ("https://api.openai.com.example", False),
        ("https://localhost.example", False),
        ("http://192.0.2.1:8000", False),
    ],
)
def test_openai_key_goes_to_openai_and_loopback_only(backend, origin, receives_key):
    url = f"{origin}/v1/chat/completions"
    expected = {"Authorization": "Bearer openai-secret"} if receives_key else {}
    assert build_headers(backend, url) == expected
    headers = build_headers(backend, url, api_key_env="OTHER_API_KEY")
    assert headers == {"Authorization": "Bearer other-secret"}


@pytest.mark.parametrize(
    ("origin", "arguments", "expected_key"),
    [
        ("https://api.anthropic.com", {}, "anthropic-secret"),
        ("https://proxy.example", {}, ""),
        ("https://proxy.example", {"api_key_env": "OTHER_API_KEY"}, "other-secret"),
    ],
)
def test_anthropic_key_goes_to_anthropic_only(origin, arguments, expected_key):
    headers = build_headers("anthropic-chat", f"{origin}/v1/messages", **arguments)
    assert headers == {"x-api-key": expected_key, "anthropic-version": "2023-06-01"}


@pytest.mark.parametrize(
    ("arguments", "expected_key"),
    [
        ({}, None),
        ({"base_url": "https://llm.example/v1"}, "-"),
        ({"base_url": "https://llm.example/v1", "api_key_env": "OTHER_API_KEY"}, "other-secret"),
    ],
)
def test_litellm_selects_key_only_for_default_url(monkeypatch, arguments, expected_key):
    keys = []

    async def acompletion(api_key, **_):
        keys.append(api_key)
        return SimpleNamespace(model_dump=lambda: create_chat_body("neutral"))

    monkeypatch.setitem(sys.modules, "litellm", SimpleNamespace(acompletion=acompletion))
    options = {"model_args": {"model": "mock", **arguments}, "apply_chat_template": True}
    run_evaluation("afrisenti_gen_hau", "litellm", limit=1, **options)
    assert keys == [expected_key]


def test_named_key_needs_no_openai_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    headers = build_headers(BACKENDS[2], "https://llm.example/v1", api_key_env="OTHER_API_KEY")
    assert headers == {"Authorization": "Bearer other-secret"}


def test_explicit_header_of_builtin_backend_is_kept():
    header = {"x-token": "explicit"}
    assert build_headers(BACKENDS[1], "https://llm.example/v1", header=header) == header


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "url",
    [
        "https://name.openai.azure.com/openai/v1/chat/completions",
        "https://gateway.example/openai/deployments/name/chat/completions?api-version=2024-10-21",
    ],
)
def test_azure_key_is_sent_as_api_key(backend, url):
    assert build_headers(backend, url, api_key_env="OTHER_API_KEY")["api-key"] == "other-secret"


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_authentication_error_names_api_key_env(backend):
    with (
        serve_responses(create_error(401, "Unauthorized"), scripts_probes=True) as server,
        pytest.raises(AfriSentiError, match=r"HTTP 401.*api_key_env=NAME"),
    ):
        arguments = {"api_key_env": "OTHER_API_KEY"}
        evaluate_endpoint(server, "afrisenti_gen_hau", backend, arguments=arguments)
    assert server.request_headers["Authorization"] == "Bearer other-secret"


def test_key_does_not_follow_redirect():
    with serve_responses(create_chat_body("neutral")) as other_server:
        redirect = Response(307, "Moved", {"Location": other_server.url})
        with (
            serve_responses(redirect) as server,
            pytest.raises(AfriSentiError, match="HTTP 307"),
        ):
            arguments = {"max_retries": 1}
            evaluate_endpoint(server, "afrisenti_gen_hau", "anthropic-chat", "/messages", arguments)
    assert not other_server.payloads


def test_request_to_loopback_bypasses_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    answer = create_chat_body("neutral")
    with serve_responses(answer) as proxy, serve_responses(answer) as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        evaluate_endpoint(server, "afrisenti_gen_hau", "afrisenti-api")
    assert (len(server.payloads), proxy.payloads) == (1, [])
