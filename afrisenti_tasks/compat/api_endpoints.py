"""The payloads and connection settings of lm-eval's API backends, for `api.py`.

This module reads the private `_create_payload`, `_encode_pair`, `_seed`, `_concurrent`, `_header`,
`_batch_size` and `_litellm`, so that a request is the one that the backend would send.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any
from weakref import WeakKeyDictionary

from lm_eval.models.anthropic_llms import AnthropicChat
from lm_eval.models.api_models import TemplateAPI
from lm_eval.models.gguf import GGUFLM
from lm_eval.models.litellm_llms import LiteLLMChatCompletion
from lm_eval.models.openai_completions import LocalChatCompletion
from more_itertools import map_reduce
from yarl import URL

from afrisenti_tasks.backends.api.client import APIClient, ClientConfig, HTTPResponse, Payload
from afrisenti_tasks.backends.api.failures import ContentFilterError
from afrisenti_tasks.backends.api.generation import TextGenerator
from afrisenti_tasks.backends.api.keys import create_key_headers, is_loopback, select_api_key
from afrisenti_tasks.backends.api.negotiation import NegotiatingClient
from afrisenti_tasks.backends.api.prompts import APIPrompt, decode_prompt, send_prompt
from afrisenti_tasks.backends.api.responses import parse_choice
from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.errors import AfriSentiError, GenerationRequiredError

_Likelihood = tuple[float, bool]
_LikelihoodQuery = tuple[Payload, Callable[[Any], _Likelihood]]
_GGUF_TIMEOUT_SECONDS = 3600  # lm-eval 0.4.13 sets none, and the server often runs on a CPU
_served_models: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()  # by backend


class Endpoint:
    """The endpoint of a `TemplateAPI` backend."""

    def __init__(self, backend: Any, api_key_env: str | None) -> None:
        self.backend, self._api_key_env = backend, api_key_env
        self.is_chat = isinstance(backend, LocalChatCompletion | AnthropicChat)
        self.client = self._create_client()
        self.client.served_model = _served_models.get(backend)
        requires_token_limit = not isinstance(backend, LocalChatCompletion)
        self.generator = TextGenerator(
            self.client, self._create_generation_payload, self.is_chat, requires_token_limit
        )

    def identify_model(self) -> str | None:
        _served_models[self.backend] = model = self.generator.identify_model()
        return model

    def compute_likelihoods(
        self, requests: Sequence[ClassificationRequest]
    ) -> list[_Likelihood] | None:
        """Score `requests`. If one is rejected, all with its context get -inf and `is_filtered`."""
        # After 0.4.13, `gguf` scores labels by token ID, since llama.cpp does not echo the prompt.
        if self.is_chat or hasattr(self.backend, "tokenize_url"):
            return None
        results: dict[int, _Likelihood] = {}

        async def process_group(group: list[ClassificationRequest]) -> None:
            try:
                for request in group:
                    send = partial(self._request_likelihood, request.args[1])
                    prompt = decode_prompt(request.args[0], is_chat=False)
                    results[id(request)] = await send_prompt(send, prompt, request)
            except ContentFilterError:
                for request in group:
                    request.is_filtered, results[id(request)] = True, (-math.inf, False)
                return
            for request in group:
                result = results[id(request)]
                self.backend.cache_hook.add_partial("loglikelihood", request.args, result)

        groups = map_reduce(requests, lambda request: request.args[0])
        self.client.process_items(process_group, list(groups.values()), serial_count=1)
        return [results[id(request)] for request in requests]

    async def _request_likelihood(self, continuation: str, context: APIPrompt) -> _Likelihood:
        payload, parse_likelihood = self._create_likelihood_query(str(context), continuation)

        def parse_body(body: Any) -> _Likelihood:
            parse_choice(body)
            try:
                return parse_likelihood(body)
            except (LookupError, TypeError, AttributeError):
                raise GenerationRequiredError(
                    "Expected log-probabilities of the prompt, but the server returned none. "
                    "Use --model afrisenti-api, or an afrisenti_gen_ task."
                ) from None

        return await self.client.post(payload, parse_body)

    def _create_client(self) -> APIClient:
        # One prompt per request, so that a failure affects one tweet. The server still receives
        # as many prompts at a time as the backend's batches would hold.
        concurrency = max(self.backend._concurrent * self.backend._batch_size, 1)
        headers = self._create_headers()
        config = ClientConfig.from_backend(self.backend, headers, concurrency=concurrency)
        return NegotiatingClient(config)

    def _create_headers(self) -> Mapping[str, str]:
        backend, url, default_key = self.backend, URL(self.backend.base_url or ""), ""
        with suppress(ValueError):  # the provider's variable is not set
            default_key = backend.api_key
        key = select_api_key(url, self._api_key_env, default_key)
        if type(backend).header is AnthropicChat.header:
            return {"x-api-key": key, "anthropic-version": backend.anthropic_version}
        is_custom = backend._header or type(backend).header is not TemplateAPI.header
        key_headers = create_key_headers(url, key) if self._api_key_env or not is_custom else {}
        return dict(backend.header if is_custom else {}) | key_headers

    def _create_generation_payload(self, prompt: APIPrompt, arguments: dict[str, Any]) -> Payload:
        backend = self.backend
        is_tokenized = backend.tokenized_requests and not self.is_chat
        payload: Payload = backend._create_payload(
            [backend.tok_encode(prompt)] if is_tokenized else prompt,
            generate=True,
            gen_kwargs=arguments,
            seed=backend._seed,
            eos=backend.eos_string,
        )
        return payload

    def _create_likelihood_query(self, context: str, continuation: str) -> _LikelihoodQuery:
        backend = self.backend
        if backend.tokenizer is None:
            raise AfriSentiError(
                "Likelihood tasks on this backend need a tokenizer, got tokenizer_backend=None. "
                "Use --model afrisenti-api, which needs none."
            )
        context_tokens, continuation_tokens = backend._encode_pair(context, continuation)
        batch = [context_tokens + continuation_tokens]
        payload = backend._create_payload(
            backend.create_message(batch), generate=False, seed=backend._seed
        )

        def parse_likelihood(body: Any) -> _Likelihood:
            # A server that ignores `echo` returns one token, which lm-eval would sum to 0.
            if "choices" in body:
                token_count = len(body["choices"][0]["logprobs"]["token_logprobs"])
                if token_count <= len(context_tokens):
                    raise IndexError(token_count)
            results: list[_Likelihood] = backend.parse_logprobs(
                body, tokens=batch, ctxlens=[len(context_tokens)]
            )
            return results[0]

        return payload, parse_likelihood


class _GGUFEndpoint(Endpoint):
    """The `gguf` backend builds its payloads inline, and in 0.4.13 omits the token limit."""

    def _create_client(self) -> APIClient:
        settings = vars(self.backend)  # 0.4.13 has only `base_url`
        url = settings.get("completions_url") or f"{settings['base_url']}/v1/completions"
        headers = create_key_headers(URL(url), select_api_key(URL(url), self._api_key_env, ""))
        timeout = settings.get("timeout", _GGUF_TIMEOUT_SECONDS)
        concurrency = int(settings.get("parallel") or 1)
        return NegotiatingClient(ClientConfig(url, headers, concurrency, timeout=timeout))

    def _create_generation_payload(self, prompt: APIPrompt, arguments: dict[str, Any]) -> Payload:
        arguments.pop("do_sample", None)
        return {
            **({"model": self.backend.model} if vars(self.backend).get("model") else {}),
            "prompt": prompt,
            "temperature": self.backend.temperature,
            "max_tokens": arguments.pop("max_gen_toks"),
            "stop": arguments.pop("until", []),
            **arguments,
        }

    def _create_likelihood_query(self, context: str, continuation: str) -> _LikelihoodQuery:
        payload = {"prompt": context + continuation, "max_tokens": 1, "echo": True}
        payload |= {"logprobs": self.backend.logprobs, "temperature": self.backend.temperature}

        def parse_likelihood(body: Any) -> _Likelihood:
            logprobs = body["choices"][0]["logprobs"]
            if logprobs["text_offset"][0] >= len(context):  # the server ignored `echo`
                raise IndexError(logprobs["text_offset"][0])
            start = sum(offset < len(context) for offset in logprobs["text_offset"])
            return sum(logprobs["token_logprobs"][start:-1]), False

        return payload, parse_likelihood


class _LiteLLMClient(NegotiatingClient):
    """Sends payloads with the `litellm` package, which selects the provider's URL and key."""

    def __init__(self, config: ClientConfig, litellm: Any, api_key: str | None) -> None:
        super().__init__(config)
        self._litellm, self._api_key = litellm, api_key

    async def send_payload(self, payload: Payload, url: str) -> HTTPResponse:
        defaults = {"api_base": url or None, "api_key": self._api_key, "max_retries": 0}
        payload = defaults | {"timeout": self.config.timeout} | payload
        if payload["api_key"]:  # redacted like a header
            self.config = replace(self.config, headers={"Authorization": str(payload["api_key"])})
        try:
            response = await self._litellm.acompletion(**payload)
        except Exception as error:  # litellm's exceptions have no common base class of its own
            status = getattr(error, "status_code", HTTPStatus.INTERNAL_SERVER_ERROR)
            if status == HTTPStatus.UNPROCESSABLE_ENTITY:  # assigned to a 200 with an error body
                status = HTTPStatus.OK
            headers = getattr(error, "litellm_response_headers", None) or {}
            details = {"message": str(error), "body": getattr(error, "body", None)}
            return HTTPResponse(status, headers, {"error": details})
        return HTTPResponse(HTTPStatus.OK, {}, response.model_dump())


class _LiteLLMEndpoint(Endpoint):
    def identify_model(self) -> None:
        """Send nothing: the URL and the key may be in `--gen_kwargs`, which a probe lacks."""

    def _create_client(self) -> APIClient:
        config = super()._create_client().config
        key = select_api_key(URL(config.url), self._api_key_env, "") or None
        if config.url and not is_loopback(URL(config.url)):
            # Without a key, litellm would send OPENAI_API_KEY to this URL.
            key = select_api_key(URL(config.url), self._api_key_env, self.backend.api_key) or "-"
        return _LiteLLMClient(config, self.backend._litellm, key)


def create_endpoint(backend: Any, model_arguments: Mapping[str, Any]) -> Endpoint:
    if model_arguments.get("extra_body"):
        raise AfriSentiError(
            "extra_body needs --model afrisenti-api. On this backend, pass the fields in "
            "--gen_kwargs."
        )
    endpoint_class = _GGUFEndpoint if isinstance(backend, GGUFLM) else Endpoint
    if isinstance(backend, LiteLLMChatCompletion):
        endpoint_class = _LiteLLMEndpoint
    return endpoint_class(backend, model_arguments.get("api_key_env"))
