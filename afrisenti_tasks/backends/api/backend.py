"""The `afrisenti-api` backend, for OpenAI-compatible chat and completions endpoints."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.models.openai_completions import LocalChatCompletion, LocalCompletionsAPI
from lm_eval.models.utils import has_bos_prefix, postprocess_generated_text

from afrisenti_tasks.backends.api.arguments import (
    parse_extra_body,
    resolve_endpoint_url,
    validate_arguments,
    validate_no_credentials,
)
from afrisenti_tasks.backends.api.client import ClientConfig, Payload
from afrisenti_tasks.backends.api.generation import TextGenerator
from afrisenti_tasks.backends.api.keys import create_key_headers, select_api_key
from afrisenti_tasks.backends.api.likelihood import LabelScorer
from afrisenti_tasks.backends.api.negotiation import DISABLE_REASONING, NegotiatingClient
from afrisenti_tasks.backends.api.prompts import APIPrompt, decode_prompt, list_texts
from afrisenti_tasks.backends.request import ClassificationRequest, route_requests
from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.errors import AfriSentiError

_ESTIMATED_BYTES_PER_TOKEN = 3
_ESTIMATED_TOKENS_PER_MESSAGE = 5


class AfriSentiAPI(LocalCompletionsAPI):
    """Scores all labels of a tweet from one call with `top_logprobs`, and generates text.

    docs/backends.md lists the arguments. `think_end_token` removes the reasoning from the responses
    of other tasks only, since this plugin's tasks read complete responses.
    """

    MULTIMODAL = False

    def __init__(
        self,
        base_url: str | None = None,
        top_logprobs: int = 20,
        dry_run: bool = False,
        think_end_token: str | None = None,
        api_key_env: str | None = None,
        extra_body: Payload | str | None = None,
        **arguments: Any,
    ) -> None:
        validate_arguments(top_logprobs, dry_run, arguments)
        url, self._extra_body = resolve_endpoint_url(base_url), parse_extra_body(extra_body)
        key = select_api_key(url, api_key_env, os.environ.get("OPENAI_API_KEY", ""))
        self.is_chat = url.path.endswith("/chat/completions")
        arguments.setdefault(
            "tokenizer_backend", "huggingface" if "tokenizer" in arguments else None
        )
        arguments |= {"batch_size": 1, "tokenized_requests": not self.is_chat}
        super().__init__(base_url=str(url), **arguments)
        if "max_length" in arguments and (self.is_chat or self.tokenizer is None):
            raise AfriSentiError(
                f"Cannot enforce max_length={arguments['max_length']}: counting prompt tokens "
                "needs a /completions endpoint in base_url and tokenizer=<model name>. Set both, "
                "or remove max_length so that the server reports a prompt that is too long."
            )
        self.top_logprobs, self.dry_run = top_logprobs, dry_run
        self.think_end_token = think_end_token
        self.header = dict(self._header or {}) | create_key_headers(url, key)
        settings = {"concurrency": self._concurrent, "extra_body": self._extra_body}
        self._client = NegotiatingClient(ClientConfig.from_backend(self, self.header, **settings))
        self._scorer = LabelScorer(self._client, self._create_top_list_payload, self.is_chat)
        self._generator = TextGenerator(
            self._client, self._create_generation_payload, self.is_chat, not self.is_chat
        )

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """Score this plugin's requests from top lists, and others as `local-completions` does."""

        def score_labels(label_requests: list[ClassificationRequest]) -> list[tuple[float, bool]]:
            self._generator.validate_prompts(label_requests)
            return self._scorer.compute_likelihoods(label_requests, self.cache_hook)

        def score_prompts(other_requests: list[Instance]) -> list[tuple[float, bool]]:
            self._validate_prompt_scoring(other_requests[0])
            return list(LocalCompletionsAPI.loglikelihood(self, other_requests, disable_tqdm))

        if self.dry_run:
            self.report_dry_run(requests)
        return route_requests(requests, score_labels, score_prompts)

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        if self.dry_run:
            self.report_dry_run(requests)
        self._validate_prompt_scoring(requests[0])
        return list(super().loglikelihood_rolling(requests, disable_tqdm))

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        def remove_reasoning(response: str) -> str:
            return str(postprocess_generated_text(response, None, self.think_end_token))

        def add_partial(request_type: str, arguments: Any, response: str) -> None:
            self.cache_hook.add_partial(request_type, arguments, remove_reasoning(response))

        if self.dry_run:
            self.report_dry_run(requests)
        generate = self._generator.generate_responses
        answer_hook = SimpleNamespace(add_partial=add_partial)
        return route_requests(
            requests,
            lambda plugin_requests: generate(plugin_requests, self.cache_hook),
            lambda others: list(map(remove_reasoning, generate(others, answer_hook))),
        )

    def report_dry_run(self, requests: Sequence[Instance]) -> NoReturn:
        """Print the size of the run and exit with status 0, so that lm-eval saves no scores."""
        for request in requests:
            if not isinstance(request, ClassificationRequest):
                raise AfriSentiError(f"dry_run expects afrisenti_ tasks, got {request.task_name}.")
        label_contexts = {r.args[0] for r in requests if r.request_type == "loglikelihood"}
        contexts = [r.args[0] for r in requests if r.request_type == "generate_until"]
        contexts += label_contexts
        token_count = sum(map(self._estimate_prompt_tokens, contexts))
        print(
            f"Dry run: {len(contexts):,} requests with about {token_count:,} prompt tokens. "
            "Nothing was sent."
        )
        if label_contexts:
            print("A tweet needs a further request where a first token does not decide its label.")
        raise SystemExit(0)

    def get_fingerprint(self) -> str | None:
        """Ask what the server calls its model. Call this once at the start of an evaluation."""
        self._scorer = LabelScorer(self._client, self._create_top_list_payload, self.is_chat)
        return None if self.dry_run else self._generator.identify_model() or self.model

    def get_signature_fields(self, request_type: str) -> dict[str, str]:
        """Return the fields that this backend adds to or changes in the signature of a task."""
        fields = {}
        if self._extra_body:
            fields["extra_body"] = compute_short_hash(json.dumps(self._extra_body, sort_keys=True))
        if request_type == "loglikelihood" and not self.dry_run and self._scorer.is_greedy():
            fields["logprobs"] = "greedy"
        return fields

    def get_model_info(self) -> dict[str, dict[str, int]]:
        """Return the token usage, which lm-eval adds to `config` in the results file."""
        return {"token_usage": asdict(self._client.usage)}

    def _validate_prompt_scoring(self, request: Instance) -> None:
        if self.is_chat or self.tokenizer is None:
            raise AfriSentiError(
                f"{request.task_name} needs log-probabilities of the prompt. Set base_url to a "
                "/completions endpoint and tokenizer=<model name>, or run it separately."
            )

    def _encode_prompt(self, text: str) -> str | list[int]:
        """Tokenize `text` if possible, since a server would repeat a chat template's BOS token."""
        if self.tokenizer_backend != "huggingface":
            return text
        has_bos_token = has_bos_prefix(text, self.tokenizer.bos_token)
        return list(self.tokenizer.encode(text, add_special_tokens=not has_bos_token))

    def _estimate_prompt_tokens(self, context: Any) -> int:
        prompt = decode_prompt(context, self.is_chat)
        text = "".join(list_texts(prompt))
        template_token_count = _ESTIMATED_TOKENS_PER_MESSAGE * len(prompt) if self.is_chat else 0
        encoded_prompt = self._encode_prompt(text)
        if isinstance(encoded_prompt, list):
            return template_token_count + len(encoded_prompt)
        return template_token_count + math.ceil(len(text.encode()) / _ESTIMATED_BYTES_PER_TOKEN)

    def _create_payload(self, *arguments: Any, **options: Any) -> Payload:
        """Return the body of another task's likelihood request, which lm-eval sends itself."""
        return dict(super()._create_payload(*arguments, **options)) | self._extra_body

    def _create_generation_payload(self, prompt: APIPrompt, arguments: dict[str, Any]) -> Payload:
        validate_no_credentials("--gen_kwargs", arguments)
        backend_class = LocalChatCompletion if self.is_chat else LocalCompletionsAPI
        payload: Payload = backend_class._create_payload(
            self,
            self._encode_prompt(prompt) if isinstance(prompt, str) else prompt,
            generate=True,
            gen_kwargs=arguments,
            seed=self._seed,
            eos=self._eos_string,
        )
        return payload

    def _create_top_list_payload(self, prompt: APIPrompt, prefix: str, token_limit: int) -> Payload:
        payload = {"model": self.model, "max_tokens": token_limit, "temperature": 0}
        if isinstance(prompt, str):
            # A trailing space belongs to the label's first token.
            text = prompt.rstrip(" ") + prefix
            return payload | {"prompt": self._encode_prompt(text), "logprobs": self.top_logprobs}
        payload |= {"messages": prompt, "logprobs": True, "top_logprobs": self.top_logprobs}
        if prefix:
            payload |= {
                "messages": [*prompt, {"role": "assistant", "content": prefix}],
                "continue_final_message": True,
                "add_generation_prompt": False,
            }
        return payload | DISABLE_REASONING
