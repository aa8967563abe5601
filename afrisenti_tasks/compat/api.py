"""Route this plugin's requests on lm-eval's API backends through the plugin's own client.

Reason: those backends discard `finish_reason`, score and cache a 200 response with an error body
as an empty answer, end the run at a content-filter rejection, truncate prompts to an assumed
context of 2,048 tokens, and send a provider's key to any host.

Remove when: lm-eval's API backends retry or raise on such responses, report truncation, and
leave prompts complete. `tests/compat/test_api.py` fails when that behaviour changes.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.compat.backend import is_backend_instance
from afrisenti_tasks.compat.evaluation import find_evaluation

if TYPE_CHECKING:
    from afrisenti_tasks.compat.api_endpoints import Endpoint

_REPLACED_METHODS = (
    "generate_until", "loglikelihood", "model_call", "amodel_call", "parse_generations",
    "parse_logprobs", "gguf_completion",
)  # fmt: skip


def identify_served_model(backend: Any, model_arguments: Mapping[str, Any]) -> str | None:
    """Ask what the server behind one of lm-eval's API backends calls its model."""
    endpoint = _find_endpoint(backend, model_arguments)
    return endpoint.identify_model() if endpoint else None


def run_api_requests(
    backend: Any, request_type: str, requests: list[ClassificationRequest]
) -> list[Any] | None:
    """Serve `requests`, or return `None` if the own method of `backend` must serve them."""
    evaluation = find_evaluation()
    if is_backend_instance(backend, "AfriSentiAPI") and backend.dry_run:
        # A backend receives one request type at a time, but the estimate must cover the command.
        backend.report_dry_run([r for task in evaluation.tasks.values() for r in task.instances])
    endpoint = _find_endpoint(backend, evaluation.model_arguments)
    if endpoint and request_type == "generate_until":
        return endpoint.generator.generate_responses(requests, backend.cache_hook)
    return endpoint.compute_likelihoods(requests) if endpoint else None


def _find_endpoint(backend: Any, model_arguments: Mapping[str, Any]) -> "Endpoint | None":
    """Return `None` unless `backend` sends and parses requests with lm-eval's own code."""
    has_override = any(
        name in vars(backend_class)
        for backend_class in type(backend).__mro__
        if not backend_class.__module__.startswith("lm_eval.")
        for name in _REPLACED_METHODS
    )
    if has_override or not is_backend_instance(backend, "LocalCompletionsAPI", "GGUFLM"):
        return None
    # Imported here so that runs of local models do not import aiohttp.
    from afrisenti_tasks.compat.api_endpoints import create_endpoint

    return create_endpoint(backend, model_arguments)
