"""Routing of this plugin's requests past lm-eval's response cache and API client.

Reason: `CachingLM` serves one model's results to another, and the backends discard the finish
reason and treat some API failures as responses. Requests of other tasks are passed on unchanged.
Remove when: `CachingLM` keys include the model, and `api.py` and `truncation.py` are removed.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any
from unittest.mock import patch

from more_itertools import ilen

from afrisenti_tasks.backends.request import route_requests
from afrisenti_tasks.benchmark.responses import GeneratedText
from afrisenti_tasks.compat.api import run_api_requests
from afrisenti_tasks.compat.backend import get_top_logprobs, is_backend_instance
from afrisenti_tasks.compat.evaluation import Evaluation
from afrisenti_tasks.compat.identity import is_known_model
from afrisenti_tasks.compat.truncation import TruncationDetector
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.cache import ModelCache, ResultStore
from afrisenti_tasks.utils.credentials import remove_credentials

_CHECKED_COUNT = 50  # a run stops if this many first tweets are all unparsed
_ENGINE_BATCH_SIZE = 1024  # a smaller first batch would leave a GPU idle


def install_dispatcher(evaluation: Evaluation, request_type: str) -> None:
    """Intercept the next call of the method `request_type` on the model of `evaluation`."""
    for target in (evaluation.model, evaluation.backend):
        # Another task installed this one, or an evaluation that failed before calling it.
        if isinstance(previous := vars(target).get(request_type), _Dispatcher):
            previous.uninstall()
    _Dispatcher(evaluation, request_type)


class _LikelihoodCache(ModelCache):
    """The cache of `loglikelihood` requests."""

    def get_result(self, request_type: str, arguments: Iterable[Any]) -> Any:
        entry = super().get_result(request_type, arguments)
        return entry and tuple(entry)

    def observe_backend(self) -> AbstractContextManager[None]:
        return nullcontext()

    def finalize_result(self, request: Any, result: Any) -> Any:
        """Cache `result`, since not every backend calls `add_partial`, and return it."""
        if not request.is_filtered:  # rejected by an API's content filter
            self.add_partial(request.request_type, request.args, result)
        return result


@dataclass(frozen=True)
class _GenerationCache(ModelCache):
    """The cache of `generate_until` requests. It classifies each response as it arrives."""

    detector: TruncationDetector = field(kw_only=True)
    responses: dict[tuple[Any, str], GeneratedText] = field(default_factory=dict)

    def get_result(self, request_type: str, arguments: Iterable[Any]) -> Any:
        prompt, settings = arguments
        entry = super().get_result(request_type, (prompt, remove_credentials(settings)))
        return entry and GeneratedText(*entry)

    def add_partial(self, request_type: str, arguments: Iterable[Any], result: Any) -> None:
        prompt, settings = arguments
        key = (str(prompt), result)
        # A response can be reported twice, and only the first report has its tokens.
        response = self.detector.classify_response(result, settings, self.responses.get(key))
        self.responses[key] = response
        # As in lm-eval, a sample is not cached. An empty response may be a server's failure.
        if not settings.get("do_sample") and response.strip():
            entry = (str(response), response.truncated)
            super().add_partial(request_type, (prompt, remove_credentials(settings)), entry)

    def observe_backend(self) -> AbstractContextManager[None]:
        return self.detector.observe_backend()

    def finalize_result(self, request: Any, result: Any) -> Any:
        """Return `result` with its truncation flag, and cache it under the request's own key."""
        self.add_partial(request.request_type, request.args, result)
        return self.responses[str(request.args[0]), result]


class _Dispatcher:
    """Replaces one method of the model until lm-eval calls it."""

    def __init__(self, evaluation: Evaluation, request_type: str) -> None:
        self._evaluation, self._request_type = evaluation, request_type
        self._patch = patch.object(evaluation.model, request_type, self)
        self._patch.__enter__()

    def uninstall(self) -> None:
        self._patch.__exit__(None, None, None)

    def __call__(self, requests: list[Any], *args: Any, **kwargs: Any) -> list[Any]:
        self.uninstall()
        method = getattr(self._evaluation.model, self._request_type)
        return route_requests(
            requests, self._run_with_cache, lambda others: method(others, *args, **kwargs)
        )

    def _run_with_cache(self, requests: list[Any]) -> list[Any]:
        model, backend = self._evaluation.model, self._evaluation.backend
        with ExitStack() as stack:
            store = model_id = None
            if model is not backend:
                store = stack.enter_context(closing(ResultStore(model.cache_db)))
                identity = self._evaluation.model_identity
                # A backend that sets `caches_results` uses the store under keys of its own.
                if is_known_model(identity) and not getattr(backend, "caches_results", False):
                    model_id = identity.key
            cache = (
                _GenerationCache(store, model_id, detector=TruncationDetector(backend))
                if self._request_type == "generate_until"
                else _LikelihoodCache(store, model_id)
            )
            stack.enter_context(self._evaluation.configure_encoding())
            stack.enter_context(patch.object(backend, "cache_hook", cache, create=True))
            stack.enter_context(cache.observe_backend())
            # Labels are unparsed only in a response, or in a list of the most likely tokens.
            if self._request_type != "generate_until" and not get_top_logprobs(backend):
                return self._run_uncached(requests, cache)
            is_engine = is_backend_instance(backend, "FastHFLM", "VLLM", "SGLangLM")
            count = _count_requests(requests, _ENGINE_BATCH_SIZE if is_engine else _CHECKED_COUNT)
            results = self._run_uncached(requests[:count], cache)
            self._validate_first_results(requests, results)
            return results + self._run_uncached(requests[count:], cache)

    def _run_uncached(self, requests: list[Any], cache: Any) -> list[Any]:
        results = [cache.get_result(self._request_type, request.args) for request in requests]
        # A backend may score the labels of a tweet jointly, so it receives all of them or none.
        pairs = zip(requests, results, strict=True)
        uncached_ids = {id(request.doc) for request, result in pairs if result is None}
        indices = [i for i, request in enumerate(requests) if id(request.doc) in uncached_ids]
        new_results = self._run_backend([requests[i] for i in indices]) if indices else []
        for index, result in zip(indices, new_results, strict=True):
            results[index] = cache.finalize_result(requests[index], result)
        return results

    def _validate_first_results(self, requests: list[Any], results: list[Any]) -> None:
        """Raise `AfriSentiError` if the first tweets are all unparsed."""
        count = _count_requests(requests, _CHECKED_COUNT)
        tasks = [self._evaluation.tasks[request.task_name] for request in requests[:count]]
        if count > _count_requests(requests, _CHECKED_COUNT - 1) and all(
            not task.options.allow_unparsed and task.is_unparsed(request, result)
            for task, request, result in zip(tasks, requests, results, strict=False)
        ):
            raise AfriSentiError(
                f"The first {_CHECKED_COUNT} tweets are all unparsed. "
                f"{tasks[0].describe_unparsed(results[:count])}. To score the run as it is, set "
                "afrisenti_allow_unparsed to true in --metadata."
            )

    def _run_backend(self, requests: list[Any]) -> Sequence[Any]:
        backend = self._evaluation.backend
        results = run_api_requests(backend, self._request_type, requests)
        return getattr(backend, self._request_type)(requests) if results is None else results


def _count_requests(requests: list[Any], document_count: int) -> int:
    """Return how many of `requests` belong to their first `document_count` documents."""
    groups = groupby(requests, lambda request: id(request.doc))
    return sum(ilen(group) for _, group in islice(groups, document_count))
