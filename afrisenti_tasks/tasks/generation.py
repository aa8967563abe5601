"""The task class that predicts the label stated in a generated response."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from afrisenti_tasks.benchmark.chat import has_reasoning_block
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.extraction import extract_label
from afrisenti_tasks.benchmark.labels import UNPARSED
from afrisenti_tasks.benchmark.reasoning import has_open_reasoning_block
from afrisenti_tasks.benchmark.signature import compute_short_hash, format_generation_settings
from afrisenti_tasks.compat.backend import (
    get_template_source,
    get_think_end_marker,
    is_chat_only,
    is_encoder_decoder,
)
from afrisenti_tasks.compat.identity import read_generation_config
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.tasks.task import ClassificationTask
from afrisenti_tasks.utils.credentials import remove_credentials

DEFAULT_TOKEN_LIMIT = 128
REASONING_TOKEN_LIMIT = 4096
MIN_TOKEN_LIMIT = 16  # a default limit shrinks to fit the context, but not below this
END_OF_TURN_MARKERS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>")
_TOKEN_LIMIT_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_INERT_SETTINGS = (
    "bos_token_id", "cache_implementation", "decoder_start_token_id", "eos_token_id",
    "max_length", "max_new_tokens", "pad_token_id", "use_cache",
)  # fmt: skip
_SAMPLING_SETTINGS: tuple[str, ...] = ("min_p", "temperature", "top_k", "top_p", "typical_p")


class GenerationTask(ClassificationTask):
    """Generates a response for each tweet, and extracts its label."""

    request_type = "generate_until"
    template_name = "_generation.yml"

    def count_response_tokens(self, backend: Any) -> int:
        """Return the user's token limit, or the least that a default limit can shrink to."""
        return self._get_requested_token_limit() or MIN_TOKEN_LIMIT

    def configure_requests(self, tweets: Sequence[str]) -> dict[str, str]:
        """Choose the token limit and the stop strings for the prompts of `tweets`."""
        settings = {
            name: value
            for name, value in self.config.generation_kwargs.items()
            if name not in _TOKEN_LIMIT_NAMES
        }
        has_temperature = settings.get("temperature") not in (None, 0)
        if not settings.setdefault("do_sample", has_temperature) and has_temperature:
            raise AfriSentiError(
                f"temperature={settings['temperature']} needs sampling, got do_sample=False."
            )
        requested_limit = self._get_requested_token_limit()
        self._requested_settings = self._read_model_settings(settings) | settings
        self._requested_settings["max_gen_toks"] = requested_limit
        settings["max_gen_toks"] = requested_limit or self._compute_default_token_limit(tweets)
        # The placeholder is not a marker, so only the text around the tweet can open a block.
        prompt = self.renderer.render("…")
        self._starts_in_reasoning = isinstance(prompt, str) and has_open_reasoning_block(prompt)
        self._think_end_marker = get_think_end_marker(self.evaluation.backend) or "</think>"
        self._settings = settings | {"until": settings.get("until") or self._select_stop_strings()}
        signed_settings = self._requested_settings | settings
        return {"logprobs": "none", "gen": format_generation_settings(signed_settings)}

    def get_generation_hash(self) -> str:
        return compute_short_hash(format_generation_settings(self._requested_settings))

    def construct_requests(self, doc: Document, ctx: Any, **kwargs: Any) -> Any:
        """Return the request for `doc`, whose prompt is `ctx`."""
        return self.create_request(
            doc,
            (ctx, deepcopy(self._settings)),
            0,
            kwargs.get("metadata"),
            has_default_token_limit=self._requested_settings["max_gen_toks"] is None,
        )

    def apply_filters(self) -> None:
        """Extract the label of each response, and log it as the filtered response."""
        logged_settings = remove_credentials(self._settings)
        self.predictions, self._truncated_ids = {}, set()
        for request in self.instances:
            response, document_id = request.resps[0] or "", request.doc["id"]
            if getattr(request.resps[0], "truncated", False):
                self._truncated_ids.add(document_id)
            self.predictions[document_id] = prediction = self._extract_label(request.resps[0])
            request.arguments = (request.args[0], logged_settings)
            request.resps = [str(response)]
            request.filtered_resps["none"] = prediction or UNPARSED
        self.record_identity()

    def process_results(self, doc: Document, results: Sequence[Any]) -> dict[str, object]:
        """Add the `truncated` metric to the metric inputs for `doc` and its `results`."""
        values = super().process_results(doc, results)
        is_scored = "acc" in values
        return (
            values | {"truncated": float(doc["id"] in self._truncated_ids)} if is_scored else values
        )

    def is_unparsed(self, request: Any, result: Any) -> bool:
        return self._extract_label(result) is None

    def describe_unparsed(self, results: Sequence[Any]) -> str:
        if 2 * sum(response.truncated for response in results) > len(results):
            limit = self._settings["max_gen_toks"]
            return f"Most reached the limit of {limit:,} tokens. Raise --gen_kwargs max_gen_toks"
        advice = "" if self.renderer.settings.template else "--apply_chat_template, "
        return (
            f"The responses are like {format_value_preview(results)}. Try {advice}--num_fewshot "
            "or another afrisenti_prompt"
        )

    def _extract_label(self, response: str | None) -> str | None:
        prompt, text = self.renderer.protocol.prompt, response or ""
        return extract_label(
            text.replace(self._think_end_marker, "</think>"),
            labels=self.definition.labels,
            label_words=prompt.labels,
            item_prefix=prompt.item_prefix,
            truncated=getattr(response, "truncated", False),
            starts_in_reasoning=self._starts_in_reasoning,
        )

    def _read_model_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the entries of the checkpoint's generation_config.json that change a response."""
        ignored_names = _INERT_SETTINGS + (() if settings.get("do_sample") else _SAMPLING_SETTINGS)
        return {
            name: value
            for name, value in read_generation_config(self.evaluation.backend).items()
            if name not in ignored_names and not name.startswith(("_", "output_"))
        }

    def _get_requested_token_limit(self) -> int | None:
        for name in _TOKEN_LIMIT_NAMES:
            if (value := self.config.generation_kwargs.get(name)) is not None:
                if not str(value).isdecimal() or int(value) < 1:
                    raise AfriSentiError(f"{name} must be a positive integer, got {value!r}.")
                return int(value)
        return None

    def _compute_default_token_limit(self, tweets: Sequence[str]) -> int:
        backend, renderer = self.evaluation.backend, self.renderer
        template, prompt = renderer.settings.template, renderer.protocol.prompt
        if renderer.is_server_side or is_chat_only(backend):
            return REASONING_TOKEN_LIMIT
        may_reason = (
            renderer.settings.implicit_block
            or has_open_reasoning_block(renderer.render("…"))
            or (template and has_reasoning_block(template, get_template_source(backend)))
        )
        limit = prompt.reasoning_token_limit or DEFAULT_TOKEN_LIMIT
        limit = max(limit, REASONING_TOKEN_LIMIT) if may_reason else limit
        return limit if is_encoder_decoder(backend) else self.measure_free_context(tweets, limit)

    def _select_stop_strings(self) -> list[str]:
        """Never choose a bare line break, which would truncate a preamble or reasoning."""
        item_prefix = self.renderer.protocol.prompt.item_prefix
        if self.renderer.settings.template or self._starts_in_reasoning or not item_prefix:
            return list(END_OF_TURN_MARKERS)
        return [self.config.fewshot_delimiter + item_prefix]
