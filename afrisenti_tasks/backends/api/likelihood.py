"""Likelihood requests served from top-k lists, with one call for all labels of a tweet."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lm_eval.api.instance import Instance

from afrisenti_tasks.backends.api.client import APIClient, Payload
from afrisenti_tasks.backends.api.failures import (
    ContentFilterError,
    InvalidRequestError,
    RejectedRequestError,
)
from afrisenti_tasks.backends.api.generation import Prompt, decode_prompt
from afrisenti_tasks.backends.api.label_tree import LabelTree, Prefix
from afrisenti_tasks.backends.api.logprobs import (
    MissingLogprobsError,
    TokenTrace,
    parse_token_trace,
)
from afrisenti_tasks.errors import GenerationRequiredError

MAX_PREFIX_REQUESTS = 8  # per tweet
_ASCII_BYTES_PER_TOKEN = 3


def group_by_context(requests: Sequence[Instance]) -> list[list[int]]:
    """Return the indices of `requests` for each context, with shared prefixes adjacent."""
    indices_by_context = defaultdict(list)
    for index, request in enumerate(requests):
        indices_by_context[request.args[0]].append(index)
    return [indices_by_context[context] for context in sorted(indices_by_context)]


@dataclass
class LabelScorer:
    """Serves this plugin's `loglikelihood` requests from one endpoint.

    Attributes:
        client: The client of the endpoint.
        create_payload: Builds a request for top lists from a prompt, the start of the answer
            and the number of tokens to generate.
        is_chat: Whether the endpoint takes messages.
    """

    client: APIClient
    create_payload: Callable[[Prompt, str, int], Payload]
    is_chat: bool
    _has_seen_logprobs: bool = False
    _accepts_prefill: bool = True

    def compute_likelihoods(
        self, requests: Sequence[Instance], cache_hook: Any
    ) -> list[tuple[float, bool]]:
        """Return each request's log-likelihood, and add it to `cache_hook` on arrival.

        The greedy flag, which the tasks do not read, is always false.

        Raises:
            AfriSentiError: The server returns no log-probabilities, or a request failed.
        """
        results = [(-math.inf, False)] * len(requests)

        async def process_group(indices: list[int]) -> None:
            log_likelihoods = await self._score_context([requests[index] for index in indices])
            for index in indices:
                arguments = requests[index].args
                results[index] = (log_likelihoods[arguments[1]], False)
                cache_hook.add_partial("loglikelihood", arguments, results[index])

        # The first request checks the server, and fills its prefix cache for the concurrent ones.
        self.client.process_items(process_group, group_by_context(requests), serial_count=1)
        return results

    async def _score_context(self, requests: Sequence[Instance]) -> dict[str, float]:
        prompt = decode_prompt(requests[0].args[0], self.is_chat)
        labels = {request.args[1]: request.label for request in requests}
        token_limit = _estimate_token_count(labels)
        trace = await self._request_answer(prompt, token_limit, requests[0].task_name)
        tree = LabelTree(labels)
        tree.add_steps(b"", trace.steps)
        for _ in range(MAX_PREFIX_REQUESTS):
            prefix = tree.find_deciding_prefix()
            if prefix is None or not await self._resolve_prefix(
                tree, prefix, prompt, token_limit, trace.prompt_token_count
            ):
                break
        return tree.compute_log_likelihoods()

    async def _request_answer(self, prompt: Prompt, token_limit: int, task_name: str) -> TokenTrace:
        generation_task_hint = (
            f"use --tasks {task_name.replace('afrisenti_', 'afrisenti_gen_', 1)}."
        )

        def parse_body(body: Any) -> TokenTrace:
            try:
                trace = parse_token_trace(body)
            except MissingLogprobsError:
                if self._has_seen_logprobs:
                    raise  # one replica or provider behind a router lacks them, so retry
                raise GenerationRequiredError(
                    f"{task_name} needs log-probabilities, but the server returned none. "
                    f"To score generated answers, {generation_task_hint}"
                ) from None
            self._has_seen_logprobs |= bool(trace.steps)
            return trace

        try:
            return await self.client.post(self.create_payload(prompt, "", token_limit), parse_body)
        except ContentFilterError:
            return TokenTrace([], None)
        except RejectedRequestError as error:
            if "logprobs" not in str(error).lower():
                raise
            raise GenerationRequiredError(
                f"The server rejected the request for log-probabilities "
                f"({self.client.sanitize_message(str(error))}). "
                "If it has a maximum, lower top_logprobs in --model_args. "
                f"Otherwise {generation_task_hint}"
            ) from None

    async def _resolve_prefix(
        self,
        tree: LabelTree,
        prefix: Prefix,
        prompt: Prompt,
        token_limit: int,
        prompt_token_count: int | None,
    ) -> bool:
        """Add the tokens that follow `prefix` to `tree`, and return whether that was possible."""
        if not self._accepts_prefill:
            return False
        try:
            payload = self.create_payload(prompt, prefix.text.decode(), token_limit)
            trace = await self.client.post(payload, parse_token_trace)
        except (UnicodeDecodeError, ContentFilterError):
            return False
        except InvalidRequestError:
            if not self.is_chat:
                raise
            self._accepts_prefill = False
            return False
        if not trace.steps:
            return False
        # A server that ignores `continue_final_message` adds the tokens of a new turn.
        if prompt_token_count and trace.prompt_token_count:
            has_extra_tokens = trace.prompt_token_count > prompt_token_count + prefix.token_count
            if has_extra_tokens and not tree.begins_spelling(prefix.text + trace.steps[0][0]):
                return False
        tree.add_steps(prefix.text, trace.steps)
        return True


def _estimate_token_count(spellings: Iterable[str]) -> int:
    """Return a number of tokens that covers the longest of `spellings` in most tokenizers."""
    byte_counts = (
        (len(text.encode()), len(text.encode("ascii", errors="ignore")))
        for text in map(str.strip, spellings)
    )
    return max(
        total_count - ascii_count + math.ceil(ascii_count / _ASCII_BYTES_PER_TOKEN)
        for total_count, ascii_count in byte_counts
    )
