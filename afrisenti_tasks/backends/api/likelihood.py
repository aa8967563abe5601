"""Likelihood requests served from top-k lists, with one call for all labels of a tweet."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from more_itertools import map_reduce

from afrisenti_tasks.backends.api.client import APIClient, Payload
from afrisenti_tasks.backends.api.failures import (
    ContentFilterError,
    InvalidRequestError,
    NotFoundError,
    OutputLimitError,
    RejectedRequestError,
)
from afrisenti_tasks.backends.api.label_tree import LabelTree, Prefix
from afrisenti_tasks.backends.api.llama_cpp import TokenScorer
from afrisenti_tasks.backends.api.logprobs import (
    UNKNOWN_BYTES,
    MissingLogprobsError,
    TokenTrace,
    parse_token_trace,
)
from afrisenti_tasks.backends.api.prompts import (
    PROBE_TEXT,
    APIPrompt,
    create_prompt,
    decode_prompt,
    send_prompt,
)
from afrisenti_tasks.backends.request import ClassificationRequest, name_generation_task
from afrisenti_tasks.errors import GenerationRequiredError

MAX_PREFIX_REQUESTS = 8  # per tweet
MAX_UNDECIDED_SHARE = 0.02  # of a task's tweets, if its label words are not ASCII
_ASCII_BYTES_PER_TOKEN = 3
_HIDDEN_TOKEN_COUNT = 16  # OpenAI's reasoning models count the framing of a message as output


class LabelScorer:
    """Serves this plugin's `loglikelihood` requests from one endpoint.

    `create_payload` takes a prompt, the start of the answer and the number of tokens to generate.
    """

    def __init__(
        self,
        client: APIClient,
        create_payload: Callable[[APIPrompt, str, int], Payload],
        is_chat: bool,
    ) -> None:
        self._client, self._create_payload, self._is_chat = client, create_payload, is_chat
        self._token_scorer: TokenScorer | None = TokenScorer(client)
        self._accepts_prefill, self._was_probed = True, False
        self._has_seen_logprobs = self._has_seen_distribution = False

    def is_greedy(self) -> bool:
        """Return whether the server gives its chosen token the probability 1, whatever it is."""
        if not (self._was_probed or self._has_seen_distribution):
            prompt = create_prompt(PROBE_TEXT, self._is_chat)

            async def send_probe() -> None:
                with suppress(RejectedRequestError, GenerationRequiredError):
                    await self._request_answer(1, "", prompt)

            self._client.run(send_probe)
            self._was_probed = True
        return self._has_seen_logprobs and not self._has_seen_distribution

    def compute_likelihoods(
        self, requests: Sequence[ClassificationRequest], cache_hook: Any
    ) -> list[tuple[float, bool]]:
        """Return each request's log-likelihood, and add it to `cache_hook` on arrival."""
        results: dict[int, tuple[float, bool]] = {}
        # Two tasks with different label words can have the same prompt.
        groups = map_reduce(requests, lambda request: (request.args[0], request.task_name))
        tweet_counts = Counter(task_name for _, task_name in groups)
        undecided_counts: Counter[str] = Counter()

        async def process_group(group: list[ClassificationRequest]) -> None:
            task_name = group[0].task_name
            log_likelihoods, is_undecided = await self._score_context(group)
            undecided_counts[task_name] += is_undecided and not "".join(log_likelihoods).isascii()
            if undecided_counts[task_name] > MAX_UNDECIDED_SHARE * tweet_counts[task_name]:
                raise GenerationRequiredError(
                    "The server reports no token that is part of a character, or cannot continue "
                    f"one, as the label words of {task_name} need. {_format_task_hint(task_name)}"
                )
            for request in group:
                results[id(request)] = (log_likelihoods[request.args[1]], False)
                if not request.is_filtered:
                    cache_hook.add_partial("loglikelihood", request.args, results[id(request)])

        # The first request checks the server, and fills its prefix cache for the concurrent ones.
        sorted_groups = [groups[key] for key in sorted(groups)]
        self._client.process_items(process_group, sorted_groups, serial_count=1)
        return [results[id(request)] for request in requests]

    async def _score_context(
        self, requests: Sequence[ClassificationRequest]
    ) -> tuple[dict[str, float], bool]:
        """Return each spelling's log-likelihood, and whether a missing top list left them -inf."""
        request, labels = requests[0], {request.args[1]: request.label for request in requests}
        prompt, token_limit = (
            decode_prompt(request.args[0], self._is_chat),
            _estimate_token_count(labels),
        )
        trace = TokenTrace([])
        with suppress(ContentFilterError, OutputLimitError):
            send = partial(self._request_answer, token_limit, request.task_name)
            trace = await send_prompt(send, prompt, request)
        words = request.protocol.prompt.labels.items()
        is_translated = any(word != label or not word.isascii() for label, word in words)
        if is_translated and trace.is_llama_cpp_answer and self._token_scorer:
            try:
                payload = self._create_payload(prompt, "", 1)
                return await self._token_scorer.score_spellings(payload, labels), False
            except NotFoundError:  # a proxy forwards only the OpenAI-compatible endpoints
                self._token_scorer = None
        for request in requests:  # a response without an answer may not recur, so is not cached
            request.is_filtered = not trace.steps
        tree = LabelTree(labels)
        tree.add_steps(b"", trace.steps)
        for _ in range(MAX_PREFIX_REQUESTS):
            prefix = tree.find_deciding_prefix()
            if not prefix or not await self._resolve_prefix(
                tree, prefix, prompt, token_limit, trace.prompt_token_count
            ):
                break
        return tree.compute_log_likelihoods(), tree.find_deciding_prefix() is not None

    async def _request_answer(
        self, token_limit: int, task_name: str, prompt: APIPrompt
    ) -> TokenTrace:
        def parse_body(body: Any) -> TokenTrace:
            try:
                trace = parse_token_trace(body)
            except MissingLogprobsError:
                if self._has_seen_logprobs:
                    raise  # one replica or provider behind a router lacks them, so retry
                raise GenerationRequiredError(
                    f"{task_name} needs log-probabilities, but the server returned none. "
                    + _format_task_hint(task_name)
                ) from None
            for _, top_list in trace.steps[:1]:
                self._has_seen_logprobs = True
                self._has_seen_distribution |= list(top_list.values()) != [1.0]
            return trace

        create_payload = partial(self._create_payload, prompt, "")
        try:
            with suppress(OutputLimitError):
                return await self._client.post(create_payload(token_limit), parse_body)
            payload = create_payload(token_limit + _HIDDEN_TOKEN_COUNT)
            return await self._client.post(payload, parse_body)
        except RejectedRequestError as error:
            if "logprobs" not in str(error).lower():
                raise
            raise GenerationRequiredError(
                f"The server rejected the request for log-probabilities "
                f"({self._client.sanitize_message(str(error))}). If it has a maximum, lower "
                f"top_logprobs in --model_args. {_format_task_hint(task_name)}"
            ) from None

    async def _resolve_prefix(
        self,
        tree: LabelTree,
        prefix: Prefix,
        prompt: APIPrompt,
        token_limit: int,
        prompt_token_count: int | None,
    ) -> bool:
        """Add the tokens that follow `prefix` to `tree`, and return whether that was possible."""
        if not self._accepts_prefill or UNKNOWN_BYTES in prefix.text:
            return False
        try:
            payload = self._create_payload(prompt, prefix.text.decode(), token_limit)
            trace = await self._client.post(payload, parse_token_trace)
        except (UnicodeDecodeError, ContentFilterError, OutputLimitError):
            return False
        except InvalidRequestError:
            if not self._is_chat:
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


def _format_task_hint(task_name: str) -> str:
    return f"To score generated answers, run {name_generation_task(task_name)}."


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
