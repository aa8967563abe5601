"""Label likelihoods by token ID on llama.cpp's server, which merges the tokens of a character."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import nlargest
from typing import Any

from yarl import URL

from afrisenti_tasks.backends.api.client import APIClient, Payload
from afrisenti_tasks.backends.api.failures import APIError, TransientError

_Tokens = tuple[int, ...]
_TopLists = dict[_Tokens, dict[int, float]]  # next-token probabilities after each answer prefix

_EXACT_LABEL_COUNT = 3  # less likely labels get an upper bound, which limits the requests
_NEGLIGIBLE_SHARE = 1e-3  # of a label's probability, for a spelling
_INITIAL_LIST_LENGTH = 256
_PROMPT_TAIL_LENGTH = 8  # the characters that determine how a following word is tokenized


@dataclass
class TokenScorer:
    """Reads the probability of each token of a spelling from the top list at its position."""

    client: APIClient
    _tokens: dict[tuple[Any, str], _Tokens] = field(default_factory=dict)

    async def score_spellings(
        self, payload: Payload, labels: Mapping[str, str]
    ) -> dict[str, float]:
        """Return the log-likelihood of each key of `labels` after the prompt in `payload`."""
        prompt = payload.get("prompt") or await self._post("apply-template", payload, "prompt")
        tokens = {spelling: await self._tokenize(payload, prompt, spelling) for spelling in labels}
        top_lists: _TopLists = {}
        while True:
            bounds = {spelling: _compute_bound(tokens[spelling], top_lists) for spelling in labels}
            totals: dict[str, float] = defaultdict(float)
            for spelling, (probability, _) in bounds.items():
                totals[labels[spelling]] += probability
            prefixes = [
                prefix
                for label in nlargest(_EXACT_LABEL_COUNT, totals, key=totals.__getitem__)
                for spelling, (probability, prefix) in bounds.items()
                if labels[spelling] == label and prefix is not None
                if probability > totals[label] * _NEGLIGIBLE_SHARE
            ]
            if not prefixes:
                return {s: math.log(p) if p else -math.inf for s, (p, _) in bounds.items()}
            prefix = max(prefixes)  # depth first, since the server caches only its last prompt
            known_count = len(top_lists.get(prefix, ()))
            fields = {
                "model": payload["model"],
                "prompt": [*([prompt] if isinstance(prompt, str) else prompt), *prefix],
                "max_tokens": 1,
                "logprobs": max(_INITIAL_LIST_LENGTH, 16 * known_count),
                "grammar": 'root ::= "A"',  # a list is reported only with a complete character
            }
            path = ("choices", 0, "logprobs", "content", 0, "top_logprobs")
            entries = await self._post("v1/completions", fields, *path)
            if len(entries) <= known_count:
                raise APIError("top_logprobs omits a token of a label. Use an afrisenti_gen_ task")
            top_lists[prefix] = {entry["id"]: math.exp(entry["logprob"]) for entry in entries}

    async def _tokenize(self, payload: Payload, prompt: str | list[int], spelling: str) -> _Tokens:
        key = (tuple(prompt[-_PROMPT_TAIL_LENGTH:]), spelling)
        if key not in self._tokens:
            fields = {"model": payload["model"]}
            if not isinstance(prompt, str):
                prompt = await self._post("detokenize", fields | {"tokens": prompt}, "content")
            context, complete = [
                await self._post("tokenize", fields | {"content": f"{prompt}{text}"}, "tokens")
                for text in ("", spelling)
            ]
            if complete[: len(context)] != context:  # the word merges with the end of the prompt
                context = []
                complete = await self._post("tokenize", fields | {"content": spelling}, "tokens")
            self._tokens[key] = tuple(complete[len(context) :])
        return self._tokens[key]

    async def _post(self, endpoint: str, payload: Payload, *path: str | int) -> Any:
        def parse_body(body: Any) -> Any:
            try:
                for key in path:
                    body = body[key]
            except (LookupError, TypeError):
                raise TransientError(f"the response of /{endpoint} has no {key!r}") from None
            return body

        url = URL(self.client.config.url)
        root = url.path.removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
        url = url.with_path(f"{root}/{endpoint}").with_query(url.query)
        return await self.client.post(payload, parse_body, str(url))


def _compute_bound(tokens: _Tokens, top_lists: _TopLists) -> tuple[float, _Tokens | None]:
    """Return an upper bound on the probability of `tokens`, and the prefix that would refine it."""
    probability = 1.0
    for index, token in enumerate(tokens):
        top_list = top_lists.get(tokens[:index], {})
        if token not in top_list:
            return probability * min(top_list.values(), default=1.0), tokens[:index]
        probability *= top_list[token]
    return probability, None
