"""Route this plugin's requests on lm-eval's API backends through the plugin's own client.

Reason: those backends discard `finish_reason`, score and cache a 200 response with an error body
as an empty answer, end the run at a content-filter rejection, and truncate prompts to an assumed
context of 2,048 tokens.

Remove when: lm-eval's API backends retry or raise on such responses, report truncation, and
leave prompts complete. `tests/compat/test_api.py` fails when that behaviour changes.
"""

from typing import Any

from lm_eval.api.instance import Instance

from afrisenti_tasks.compat.backend import is_backend_instance
from afrisenti_tasks.compat.evaluation import find_evaluation

_REPLACED_METHODS = (
    "generate_until",
    "loglikelihood",
    "model_call",
    "amodel_call",
    "parse_generations",
    "parse_logprobs",
    "gguf_completion",
)


def run_api_requests(backend: Any, request_type: str, requests: list[Instance]) -> list[Any] | None:
    """Serve `requests` if `backend` is one of lm-eval's API backends. `backend` is not modified.

    Args:
        backend: The lm-eval backend, without its `CachingLM` wrapper.
        request_type: The name of the backend method that the requests are for.
        requests: Requests of this plugin's tasks.

    Returns:
        One result for each request, or `None` if the backend's own method must serve them.

    Raises:
        AfriSentiError: A request failed permanently. Earlier results are in `backend.cache_hook`.
    """
    if is_backend_instance(backend, "AfriSentiAPI") and backend.dry_run:
        # A backend receives one request type at a time, but the estimate must cover the command.
        tasks = find_evaluation().tasks.values()
        backend.report_dry_run([request for task in tasks for request in task.instances])
    if not _is_builtin_api_backend(backend):
        return None
    # Imported here so that runs of local models do not import aiohttp.
    from afrisenti_tasks.compat.api_endpoints import create_endpoint

    endpoint = create_endpoint(backend)
    if request_type == "generate_until":
        return endpoint.generate_responses(requests)
    if request_type == "loglikelihood" and not endpoint.is_chat:
        return endpoint.compute_likelihoods(requests)
    return None


def _is_builtin_api_backend(backend: Any) -> bool:
    """Return whether `backend` sends and parses requests with lm-eval's code, not a subclass's."""
    has_override = any(
        name in vars(backend_class)
        for backend_class in type(backend).__mro__
        if not backend_class.__module__.startswith("lm_eval.")
        for name in _REPLACED_METHODS
    )
    return not has_override and is_backend_instance(backend, "LocalCompletionsAPI", "GGUFLM")
