"""The `afrisenti-api` backend, for OpenAI-compatible chat and completions endpoints."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.models.openai_completions import LocalChatCompletion, LocalCompletionsAPI
from lm_eval.models.utils import has_bos_prefix, postprocess_generated_text

from afrisenti_tasks.backends.api.arguments import (
    resolve_endpoint_url,
    validate_arguments,
    validate_no_credentials,
)
from afrisenti_tasks.backends.api.client import ClientConfig, Payload
from afrisenti_tasks.backends.api.generation import Prompt, TextGenerator, decode_prompt
from afrisenti_tasks.backends.api.likelihood import LabelScorer, group_by_context
from afrisenti_tasks.backends.api.negotiation import DISABLE_THINKING, NegotiatingClient
from afrisenti_tasks.errors import AfriSentiError

_ESTIMATED_BYTES_PER_TOKEN = 3
_ESTIMATED_TOKENS_PER_MESSAGE = 5


@dataclass(frozen=True)
class _ReasoningRemovalHook:
    """A cache hook for other tasks, whose responses lm-eval expects without the reasoning."""

    cache_hook: Any
    think_end_token: str | None

    def remove_reasoning(self, response: str) -> str:
        return str(postprocess_generated_text(response, None, self.think_end_token))

    def add_partial(self, request_type: str, arguments: Any, response: str) -> None:
        self.cache_hook.add_partial(request_type, arguments, self.remove_reasoning(response))


class AfriSentiAPI(LocalCompletionsAPI):
    """Scores all labels of a tweet from one call with `top_logprobs`, and generates text.

    The key is read from the environment variable `OPENAI_API_KEY`.

    Args:
        base_url: The URL of a `/chat/completions` or `/completions` endpoint.
        top_logprobs: The number of next tokens to request at each position.
        dry_run: Print the number of requests and prompt tokens, then exit without sending any.
        think_end_token: Text up to this marker is removed from the responses of other tasks.
            This plugin's tasks receive complete responses.
        **arguments: Arguments of lm-eval's API backends, such as `model` (required),
            `num_concurrent`, `max_retries`, `timeout` and `tokenizer`. A tokenizer is needed only
            to apply a chat template or `max_length` for a completions endpoint.

    Raises:
        AfriSentiError: An argument is invalid, is unknown or holds a credential.
    """

    MULTIMODAL = False

    def __init__(
        self,
        base_url: str | None = None,
        top_logprobs: int = 20,
        dry_run: bool = False,
        think_end_token: str | None = None,
        **arguments: Any,
    ) -> None:
        validate_arguments(top_logprobs, dry_run, arguments)
        url = resolve_endpoint_url(base_url)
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
        self.top_logprobs = top_logprobs
        self.dry_run = dry_run
        self.think_end_token = think_end_token
        self._client = NegotiatingClient(ClientConfig.from_backend(self, self._concurrent))

    @property
    def header(self) -> dict[str, str]:
        """The `header` argument, and the key if one is set."""
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        return dict(self._header or {}) | ({"Authorization": f"Bearer {key}"} if key else {})

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """Return the log-likelihood of each request's continuation.

        Requests of other tasks are served as `local-completions` serves them.
        """
        if self.dry_run:
            self.report_dry_run(requests)
        label_requests = [request for request in requests if hasattr(request, "protocol")]
        other_requests = [request for request in requests if not hasattr(request, "protocol")]
        other_results: Iterator[tuple[float, bool]] = iter([])
        if other_requests:
            self._validate_prompt_scoring(other_requests[0])
            other_results = iter(super().loglikelihood(other_requests, disable_tqdm))
        scorer = LabelScorer(self._client, self._create_top_list_payload, self.is_chat)
        label_results = iter(scorer.compute_likelihoods(label_requests, self.cache_hook))
        return [
            next(label_results if hasattr(request, "protocol") else other_results)
            for request in requests
        ]

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        """Return the log-likelihood of each request's text, as `local-completions` does."""
        if self.dry_run:
            self.report_dry_run(requests)
        self._validate_prompt_scoring(requests[0])
        return list(super().loglikelihood_rolling(requests, disable_tqdm))

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        """Return the response to each request."""
        if self.dry_run:
            self.report_dry_run(requests)
        generator = TextGenerator(
            self._client,
            self._create_generation_payload,
            is_chat=self.is_chat,
            requires_token_limit=not self.is_chat,
        )
        plugin_requests = [request for request in requests if hasattr(request, "protocol")]
        other_requests = [request for request in requests if not hasattr(request, "protocol")]
        plugin_responses = iter(generator.generate_responses(plugin_requests, self.cache_hook))
        hook = _ReasoningRemovalHook(self.cache_hook, self.think_end_token)
        other_responses = map(
            hook.remove_reasoning, generator.generate_responses(other_requests, hook)
        )
        return [
            next(plugin_responses) if hasattr(request, "protocol") else next(other_responses)
            for request in requests
        ]

    def report_dry_run(self, requests: Sequence[Instance]) -> NoReturn:
        """Print the number of calls and prompt tokens that `requests` need, and exit with status 0.

        Exiting keeps lm-eval from computing and saving scores.

        Raises:
            AfriSentiError: A request belongs to a task that is not this plugin's.
        """
        for request in requests:
            if not hasattr(request, "protocol"):
                raise AfriSentiError(f"dry_run expects afrisenti_ tasks, got {request.task_name}.")
        label_requests = [r for r in requests if r.request_type == "loglikelihood"]
        sent_requests = [label_requests[indices[0]] for indices in group_by_context(label_requests)]
        sent_requests += [r for r in requests if r.request_type == "generate_until"]
        token_count = sum(
            self._estimate_prompt_tokens(request.args[0]) for request in sent_requests
        )
        print(
            f"Dry run: {len(sent_requests):,} requests with about {token_count:,} prompt tokens. "
            "Nothing was sent."
        )
        if label_requests:
            print("A tweet needs a further request where a first token does not decide its label.")
        raise SystemExit(0)

    def get_cache_identity(self) -> str | None:
        """Return the settings that determine a response, or `None` during a dry run."""
        if self.dry_run:  # a run that is served from the cache alone would save scores
            return None
        tokenizer_name = getattr(self.tokenizer, "name_or_path", None)
        settings = [self.base_url, self.model, self.top_logprobs, self._seed, tokenizer_name]
        return json.dumps([*settings, self.think_end_token, self._eos_string, self._header])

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
        is_text = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else "".join(turn["content"] for turn in prompt)
        template_token_count = 0 if is_text else _ESTIMATED_TOKENS_PER_MESSAGE * len(prompt)
        encoded_prompt = self._encode_prompt(text)
        if isinstance(encoded_prompt, list):
            return template_token_count + len(encoded_prompt)
        return template_token_count + math.ceil(len(text.encode()) / _ESTIMATED_BYTES_PER_TOKEN)

    def _create_generation_payload(self, prompt: Prompt, arguments: dict[str, Any]) -> Payload:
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

    def _create_top_list_payload(self, prompt: Prompt, prefix: str, token_limit: int) -> Payload:
        payload = {"model": self.model, "max_tokens": token_limit, "temperature": 0}
        if isinstance(prompt, str):
            # A trailing space belongs to the label's first token.
            text = prompt.rstrip(" ") + prefix
            return payload | {"prompt": self._encode_prompt(text), "logprobs": self.top_logprobs}
        payload |= {
            "messages": prompt,
            "logprobs": True,
            "top_logprobs": self.top_logprobs,
            "chat_template_kwargs": DISABLE_THINKING,
        }
        if prefix:
            payload |= {
                "messages": [*prompt, {"role": "assistant", "content": prefix}],
                "continue_final_message": True,
                "add_generation_prompt": False,
            }
        return payload
