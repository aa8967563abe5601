"""The payloads and connection settings of lm-eval's API backends, for `api.run_api_requests`.

This module reads the private `_create_payload`, `_encode_pair`, `_seed`, `_concurrent`,
`_batch_size` and `_litellm`, so that a request is the one that the backend would send. It shares
its reason and removal condition with `api.py`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.anthropic_llms import AnthropicChat
from lm_eval.models.gguf import GGUFLM, get_result
from lm_eval.models.litellm_llms import LiteLLMChatCompletion
from lm_eval.models.openai_completions import LocalChatCompletion

from afrisenti_tasks.backends.api.client import APIClient, ClientConfig, HTTPResponse, Payload
from afrisenti_tasks.backends.api.failures import ContentFilterError
from afrisenti_tasks.backends.api.generation import Prompt, TextGenerator, decode_prompt
from afrisenti_tasks.backends.api.responses import parse_choice
from afrisenti_tasks.benchmark.responses import GeneratedText
from afrisenti_tasks.errors import AfriSentiError, GenerationRequiredError

_Likelihood = tuple[float, bool]
_LikelihoodQuery = tuple[Payload, Callable[[Any], _Likelihood]]
_GGUF_TIMEOUT_SECONDS = 3600  # the backend has no timeout, and often runs on a CPU


class Endpoint:
    """The endpoint of a `TemplateAPI` backend.

    Args:
        backend: The lm-eval backend.
    """

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.is_chat = isinstance(backend, LocalChatCompletion | AnthropicChat)

    def generate_responses(self, requests: Sequence[Instance]) -> list[GeneratedText]:
        """Return the response to each of the `generate_until` `requests`."""
        generator = TextGenerator(
            self._create_client(),
            self._create_generation_payload,
            is_chat=self.is_chat,
            requires_token_limit=not isinstance(self.backend, LocalChatCompletion),
        )
        return generator.generate_responses(requests, self.backend.cache_hook)

    def compute_likelihoods(self, requests: Sequence[Instance]) -> list[_Likelihood]:
        """Return the log-likelihood and the greedy flag for each `loglikelihood` request.

        If a content filter rejects a request, every request with its context gets the result
        `(-inf, False)` and the attribute `is_filtered = True`. That result is not cached.
        """
        client = self._create_client()
        results: dict[int, _Likelihood] = {}
        filtered_contexts: set[str] = set()

        async def process_request(index: int) -> None:
            context, continuation = arguments = requests[index].args
            decode_prompt(context, is_chat=False)
            if context in filtered_contexts:
                return
            payload, parse_likelihood = self._create_likelihood_query(context, continuation)

            def parse_body(body: Any) -> _Likelihood:
                parse_choice(body)
                try:
                    return parse_likelihood(body)
                except (LookupError, TypeError, AttributeError):
                    raise GenerationRequiredError(
                        "Expected log-probabilities of the prompt, but the server returned none. "
                        "Use --model afrisenti-api, or an afrisenti_gen_ task."
                    ) from None

            try:
                results[index] = await client.post(payload, parse_body)
            except ContentFilterError:
                filtered_contexts.add(context)
            else:
                self.backend.cache_hook.add_partial("loglikelihood", arguments, results[index])

        client.process_items(process_request, range(len(requests)), serial_count=1)
        for index, request in enumerate(requests):
            if request.args[0] in filtered_contexts:
                request.is_filtered = True
                results[index] = (-math.inf, False)
        return [results[index] for index in range(len(requests))]

    def _create_client(self) -> APIClient:
        # One prompt per request, so that a failure affects one tweet. The server still receives
        # as many prompts at a time as the backend's batches would hold.
        concurrency = self.backend._concurrent * self.backend._batch_size
        return APIClient(ClientConfig.from_backend(self.backend, concurrency))

    def _create_generation_payload(self, prompt: Prompt, arguments: dict[str, Any]) -> Payload:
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
    """The `gguf` backend builds its payloads inline, and omits the token limit."""

    def _create_client(self) -> APIClient:
        url = f"{self.backend.base_url}/v1/completions"
        return APIClient(ClientConfig(url, timeout=_GGUF_TIMEOUT_SECONDS))

    def _create_generation_payload(self, prompt: Prompt, arguments: dict[str, Any]) -> Payload:
        arguments.pop("do_sample", None)
        return {
            "prompt": prompt,
            "temperature": self.backend.temperature,
            "max_tokens": arguments.pop("max_gen_toks"),
            "stop": arguments.pop("until", []),
            **arguments,
        }

    def _create_likelihood_query(self, context: str, continuation: str) -> _LikelihoodQuery:
        payload = {
            "prompt": context + continuation,
            "logprobs": self.backend.logprobs,
            "temperature": self.backend.temperature,
            "max_tokens": 1,
            "echo": True,
        }

        def parse_likelihood(body: Any) -> _Likelihood:
            logprobs = body["choices"][0]["logprobs"]
            if logprobs["text_offset"][0] >= len(context):  # the server ignored `echo`
                raise IndexError(logprobs["text_offset"][0])
            likelihood: _Likelihood = get_result(logprobs, len(context))
            return likelihood

        return payload, parse_likelihood


class _LiteLLMClient(APIClient):
    """Sends payloads with the `litellm` package, which selects the provider's URL and key."""

    def __init__(self, config: ClientConfig, litellm: Any) -> None:
        super().__init__(config)
        self._litellm = litellm

    async def send_payload(self, payload: Payload) -> HTTPResponse:
        if api_key := payload.get("api_key"):  # from --gen_kwargs; redacted like a header
            self.config = replace(self.config, headers={"Authorization": str(api_key)})
        defaults = {
            "api_base": self.config.url or None,
            "timeout": self.config.timeout,
            "max_retries": 0,
        }
        try:
            response = await self._litellm.acompletion(**defaults | payload)
        except Exception as error:  # litellm's exceptions have no common base class of its own
            status = getattr(error, "status_code", HTTPStatus.INTERNAL_SERVER_ERROR)
            if status == HTTPStatus.UNPROCESSABLE_ENTITY:  # assigned to a 200 with an error body
                status = HTTPStatus.OK
            headers = getattr(error, "litellm_response_headers", None) or {}
            details = {"message": str(error), "body": getattr(error, "body", None)}
            return HTTPResponse(status, headers, {"error": details})
        return HTTPResponse(HTTPStatus.OK, {}, response.model_dump())


class _LiteLLMEndpoint(Endpoint):
    def _create_client(self) -> APIClient:
        return _LiteLLMClient(super()._create_client().config, self.backend._litellm)


def create_endpoint(backend: Any) -> Endpoint:
    """Return the `Endpoint` of `backend`, one of lm-eval's API backends."""
    if isinstance(backend, GGUFLM):
        return _GGUFEndpoint(backend)
    if isinstance(backend, LiteLLMChatCompletion):
        return _LiteLLMEndpoint(backend)
    return Endpoint(backend)
