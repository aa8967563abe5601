"""The task class that predicts the label with the highest likelihood."""

import re
from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from more_itertools import chunked

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.likelihoods import select_argmax_label
from afrisenti_tasks.compat.backend import (
    can_count_tokens,
    get_top_logprobs,
    is_backend_instance,
    is_chat_only,
    is_encoder_decoder,
)
from afrisenti_tasks.errors import AfriSentiError, GenerationRequiredError
from afrisenti_tasks.tasks.context import find_continuation_overlap
from afrisenti_tasks.tasks.task import ClassificationTask

_TOKEN_PATTERN = re.compile(r"[^\W\d]+|.")


class LikelihoodTask(ClassificationTask):
    """Sends one request per spelling of each label, and sums a label's probabilities."""

    request_type = "loglikelihood"
    template_name = "_likelihood.yml"
    harness_metrics = ("acc_bytes", "acc_norm", "brier_score", "exact_match", "f1", "mcc")

    def count_response_tokens(self, backend: Any) -> int:
        """Return the number of label tokens that `backend` reads after a prompt."""
        prompt = self.renderer.render("")
        lengths = [len(backend.tok_encode(prompt + text)) for _, text in self._list_continuations()]
        return max(lengths) - len(backend.tok_encode(prompt))

    def configure_requests(self, tweets: Sequence[str]) -> dict[str, str]:
        """Check that the backend and the prompt can score `tweets` by likelihood."""
        backend, prompt = self.evaluation.backend, self.renderer.protocol.prompt
        top_logprobs = get_top_logprobs(backend)
        reason = None
        if is_chat_only(backend) or (self.renderer.is_server_side and not top_logprobs):
            reason = (
                "This backend returns no log-likelihoods for chat messages (afrisenti-api does)"
            )
        elif prompt.reasoning_token_limit:
            reason = "This afrisenti_prompt asks for reasoning before the label"
        elif not is_backend_instance(backend, "ClassifierLM"):  # which reads no label words
            reason = self._describe_shadowed_label()
        if reason:
            raise GenerationRequiredError(
                f"{reason}. Run {self.renderer.generation_task_name} instead."
            )
        metrics = {entry["metric"]: entry.get("aggregation") for entry in self.config.metric_list}
        if metrics.get("f1", "") in (None, "f1") and len(self.definition.labels) > 2:
            raise AfriSentiError(
                f"{self.config.task}: lm-eval's f1 needs two labels or an aggregation of your own. "
                "Remove it from metric_list, which always includes weighted_f1 and macro_f1."
            )
        self._continuations = self._list_continuations()
        self._overlap = 0
        is_causal = can_count_tokens(backend) and not is_encoder_decoder(backend)
        if self.renderer.settings.template and is_causal and not top_logprobs:
            texts = [text for _, text in self._continuations]
            self._overlap = find_continuation_overlap(backend, self.renderer.render("…"), texts)
        return {"logprobs": f"top{top_logprobs}" if top_logprobs else "full", "gen": "none"}

    def construct_requests(self, doc: Document, ctx: Any, **kwargs: Any) -> list[Any]:
        """Return the requests for `doc`, whose prompt is `ctx`."""
        prefix, metadata = "", kwargs.get("metadata")
        if self._overlap:
            ctx, prefix = ctx[: -self._overlap], ctx[-self._overlap :]
        return [
            self.create_request(doc, (ctx, prefix + text), index, metadata, label=label)
            for index, (label, text) in enumerate(self._continuations)
        ]

    def apply_filters(self) -> None:
        """Merge the requests of each label into one, and predict the label of each document."""
        labels = [label for label, _ in self._continuations]
        starts = [labels.index(label) for label in self.definition.labels]
        values = np.array([request.resps[0][0] for request in self.instances], dtype=np.float64)
        with np.errstate(invalid="ignore"):  # NaN raises an error in `select_argmax_label`
            sums = np.logaddexp.reduceat(values.reshape(-1, len(labels)), starts, axis=1).tolist()
        self.predictions, merged_requests = {}, []
        for requests, row in zip(chunked(self.instances, len(labels)), sums, strict=True):
            for start, end, log_likelihood in zip(starts, [*starts[1:], None], row, strict=True):
                merged_requests.append(_merge_requests(requests[start:end], log_likelihood))
            document_id = requests[0].doc["id"]
            is_filtered = any(request.is_filtered for request in requests)
            prediction = None if is_filtered else self._predict_label(document_id, row)
            self.predictions[document_id] = prediction
        self.instances[:] = merged_requests
        self.record_identity()

    def is_unparsed(self, request: Any, result: Any) -> bool:
        return bool(result[0] == -np.inf)

    def describe_unparsed(self, results: Sequence[Any]) -> str:
        return (
            "No label was among the most likely tokens, as when a model reasons or writes a "
            f"sentence first. Add shots, or run {self.renderer.generation_task_name}"
        )

    def _describe_shadowed_label(self) -> str | None:
        """Describe a label that starts with the tokens of another, if there is one."""
        backend, continuations = self.evaluation.backend, self._list_continuations()
        # Without a tokenizer, a token is assumed to be a word or any other character.
        split = backend.tok_encode if can_count_tokens(backend) else _TOKEN_PATTERN.findall
        end_count = int(is_encoder_decoder(backend))  # its tokenizer appends an end token
        tokens = {text: split(text)[: -end_count or None] for _, text in continuations}
        for (label, text), (other_label, other_text) in permutations(continuations, 2):
            is_prefix = tokens[other_text][: len(tokens[text])] == tokens[text]
            if label != other_label and other_text.startswith(text) and is_prefix:
                return f"The label {other_text!r} starts with {text!r}, so it is never more likely"
        return None

    def _list_continuations(self) -> list[tuple[str, str]]:
        """Return the label and the text of each continuation."""
        delimiter = "" if self.renderer.settings.template else self.config.target_delimiter
        prompt = self.renderer.protocol.prompt
        return [
            (label, delimiter + word)
            for label in prompt.labels
            for word in prompt.get_spellings(label)
        ]

    def _predict_label(self, document_id: str, log_likelihoods: list[float]) -> str | None:
        if log_likelihoods.count(-np.inf) < len(log_likelihoods):
            tie_key = None if self.renderer.protocol.prompt.afrobench_scoring else document_id
            return select_argmax_label(log_likelihoods, tie_key, self.definition.labels)
        if get_top_logprobs(self.evaluation.backend):
            return None  # No label is among the most likely tokens.
        raise AfriSentiError(
            f"Expected a finite log-likelihood for some label of tweet {document_id}, got -inf for "
            "all. Set dtype=bfloat16 or dtype=float32."
        )


def _merge_requests(requests: list[Any], log_likelihood: float) -> Any:
    """Return the first of a label's `requests`, extended with every spelling and result."""
    merged = requests[0]
    merged.arguments = (merged.args[0], *(request.args[1] for request in requests))
    merged.resps = [request.resps[0] for request in requests]
    merged.filtered_resps["none"] = (log_likelihood, any(greedy for _, greedy in merged.resps))
    return merged
