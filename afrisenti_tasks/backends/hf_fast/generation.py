"""Greedy generation on an engine, with the results of `HFLM` at batch size 1."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
)
from numpy.typing import NDArray
from transformers import RepetitionPenaltyLogitsProcessor

from afrisenti_tasks.backends.hf_fast.device import copy_to_device
from afrisenti_tasks.backends.hf_fast.engine import CausalEngine
from afrisenti_tasks.backends.hf_fast.logits import override_output_layer
from afrisenti_tasks.backends.hf_fast.seq2seq import Seq2SeqEngine
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, pad_sequences
from afrisenti_tasks.benchmark.responses import GeneratedText
from afrisenti_tasks.utils.batching import iter_padded_batches

# Batches are sized for responses of this length, however high the token limit is.
EXPECTED_RESPONSE_TOKENS = 128
# When only this fraction of a batch is unfinished, those rows join a later batch.
_MIN_ACTIVE_FRACTION = 1 / 8
_SUPPORTED_REQUEST_SETTINGS = frozenset(
    {"until", "max_gen_toks", "do_sample", "temperature", "repetition_penalty"}
)
# Fields of `GenerationConfig` that this module implements, or that greedy decoding ignores.
_SUPPORTED_MODEL_SETTINGS = frozenset({
    "eos_token_id", "max_new_tokens", "repetition_penalty", "suppress_tokens",
    "bos_token_id", "pad_token_id", "decoder_start_token_id", "max_length", "use_cache",
    "cache_implementation", "do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p",
    "length_penalty", "early_stopping", "transformers_version", "_from_model_config",
})  # fmt: skip
_NEUTRAL_MODEL_SETTINGS = {"num_beams": 1, "num_return_sequences": 1}


@dataclass(frozen=True)
class GenerationSettings:
    """The settings of a request, combined with those of the model.

    Attributes:
        stop_strings: Generation ends when the response contains one of them.
        max_gen_toks: The request's token limit, which `HFLM` subtracts from the context length.
        max_new_tokens: The token limit in the model's generation configuration, which takes
            precedence in `HFLM`, or `None`.
        repetition_penalty: The penalty, or `None`.
        do_sample: Whether the request samples.
        unsupported_names: The settings that only `HFLM` implements.
    """

    stop_strings: list[str]
    max_gen_toks: int
    max_new_tokens: int | None
    repetition_penalty: float | None
    do_sample: bool
    unsupported_names: list[str]


def resolve_settings(backend: Any, generation_kwargs: dict[str, Any]) -> GenerationSettings:
    """Combine the `generation_kwargs` of a request with the model of `backend`."""
    settings = normalize_gen_kwargs(generation_kwargs, backend.max_gen_toks)
    config = backend.model.generation_config
    unsupported_names = settings.keys() - _SUPPORTED_REQUEST_SETTINGS | {
        name
        for name, value in config.to_diff_dict().items()
        if name not in _SUPPORTED_MODEL_SETTINGS
        and hasattr(type(config)(), name)
        and value
        and value != _NEUTRAL_MODEL_SETTINGS.get(name)
    }
    if settings["do_sample"]:
        unsupported_names.add("do_sample")
    eos_text = backend.tok_decode(backend.eot_token_id, skip_special_tokens=False)
    penalty = settings.get("repetition_penalty", config.repetition_penalty)
    return GenerationSettings(
        stop_strings=handle_stop_sequences(settings["until"], eos_text),
        max_gen_toks=settings["max_gen_toks"],
        max_new_tokens=config.max_new_tokens,
        repetition_penalty=None if penalty in (None, 1) else float(penalty),
        do_sample=settings["do_sample"],
        unsupported_names=sorted(unsupported_names),
    )


class Response(NamedTuple):
    """A finished response.

    Attributes:
        request_index: The index of the request in the caller's list.
        tokens: The generated token IDs.
        truncated: Whether generation ended at the token limit.
    """

    request_index: int
    tokens: IntArray
    truncated: bool


def decode_response(
    backend: Any, response: Response, settings: GenerationSettings
) -> GeneratedText:
    """Convert `response` to text as `backend.generate_until` does under `settings`."""
    tokens, think_end_token = response.tokens, backend.think_end_token
    if isinstance(think_end_token, int):
        answer_start = np.flatnonzero(tokens == think_end_token).max(initial=-1) + 1
        text, think_end_token = backend.tok_decode(tokens[answer_start:].tolist()).lstrip(), None
    else:
        text = backend.tok_decode(tokens.tolist())
    text = postprocess_generated_text(text, settings.stop_strings, think_end_token)
    return GeneratedText(text, response.truncated)


class _StopDetector:
    """Finds the responses that end with an end-of-sequence token or a stop string."""

    def __init__(self, backend: Any, stop_strings: Sequence[str]) -> None:
        self._tokenizer = backend.tokenizer
        self._stop_strings = stop_strings
        eos_token_id = backend.model.generation_config.eos_token_id
        self._eos_token_ids = np.ravel([] if eos_token_id is None else eos_token_id)
        # A token holds at least one byte, so this many tokens contain any stop string.
        self._lookback = max(len(text.encode()) for text in stop_strings) + 2
        self._can_end_stop_string: dict[int, bool] = {}

    def find_stopped(
        self, tokens: IntArray, rows: IntArray, starts: IntArray, ends: IntArray
    ) -> NDArray[np.bool_]:
        """Return whether each response `tokens[rows[i], starts[i] : ends[i]]` has just ended."""
        last_tokens = tokens[rows, ends - 1]
        is_stopped = np.isin(last_tokens, self._eos_token_ids)
        candidates = list(filter(self._is_candidate, np.unique(last_tokens).tolist()))
        for index in np.flatnonzero(np.isin(last_tokens, candidates) & ~is_stopped):
            start = max(starts[index], ends[index] - self._lookback)
            text = self._tokenizer.decode(tokens[rows[index], start : ends[index]].tolist())
            is_stopped[index] = any(stop_string in text for stop_string in self._stop_strings)
        return is_stopped

    def _is_candidate(self, token: int) -> bool:
        if token not in self._can_end_stop_string:
            # Decoding a single token can drop its leading space, or yield part of a character.
            text = " " + self._tokenizer.decode([token])
            self._can_end_stop_string[token] = any(
                stop_string[-1:] in text or not stop_string[-1].isascii()
                for stop_string in self._stop_strings
            )
        return self._can_end_stop_string[token]


class _Row(NamedTuple):
    """An unfinished request: its prompt, followed by the tokens generated so far."""

    request_index: int
    tokens: IntArray
    prompt_length: int
    max_length: int

    @property
    def expected_length(self) -> int:
        generated_count = len(self.tokens) - self.prompt_length
        remaining_count = max(EXPECTED_RESPONSE_TOKENS, generated_count)
        return min(self.max_length, len(self.tokens) + remaining_count)


class GreedyGenerator:
    """Generates the responses to requests that have the same settings.

    Args:
        backend: The `HFLM` that provides the tokenizer and the model.
        settings: The settings, which must have no `unsupported_names`.
    """

    def __init__(self, backend: Any, settings: GenerationSettings) -> None:
        self._backend = backend
        self._settings = settings
        self._stop_detector = _StopDetector(backend, settings.stop_strings)
        self._suppressed_tokens = backend.model.generation_config.suppress_tokens

    def iter_causal_responses(
        self, engine: CausalEngine, prompts: Mapping[int, IntArray], max_length: int
    ) -> Iterator[Response]:
        """Yield a response to each of `prompts` as soon as it is finished.

        Args:
            engine: The engine that runs the model.
            prompts: The token IDs of each prompt, by request index.
            max_length: A bound on the length of a prompt together with its response. It applies
                in addition to the token limit, and exceeds the length of every prompt.
        """
        token_limit = self._settings.max_new_tokens or self._settings.max_gen_toks
        rows = [
            _Row(index, prompt, len(prompt), min(max_length, len(prompt) + token_limit))
            for index, prompt in prompts.items()
        ]
        for prefix_length, indices in engine.group_sequences([row.tokens for row in rows]):
            queue = [rows[index] for index in indices]
            engine.set_prefix(queue[0].tokens[:prefix_length])
            while queue:
                queue.sort(key=lambda row: len(row.tokens))
                candidates = queue[: engine.max_generation_rows]
                fitting_count = engine.count_fitting_prompts(
                    np.array([len(row.tokens) for row in candidates]),
                    np.array([row.expected_length for row in candidates]),
                )
                batch_size = max(1, fitting_count)
                batch, queue = queue[:batch_size], queue[batch_size:]
                yield from self._run_batch(engine, batch, queue)

    def _run_batch(
        self, engine: CausalEngine, batch: Sequence[_Row], queue: list[_Row]
    ) -> Iterator[Response]:
        """Decode `batch`. Rows that are interrupted are appended to `queue` to resume later."""
        logits, lengths = engine.prefill([row.tokens for row in batch])
        known_lengths = np.array([len(row.tokens) for row in batch])
        prompt_lengths = np.array([row.prompt_length for row in batch])
        max_lengths = np.array([row.max_length for row in batch])
        tokens = pad_sequences([row.tokens for row in batch])
        tokens = np.pad(tokens, ((0, 0), (0, max_lengths.max() - tokens.shape[1])))
        min_active_count = (
            len(batch) * _MIN_ACTIVE_FRACTION * (engine.mixes_lengths and bool(queue))
        )
        active: IntArray = np.arange(len(batch))
        while True:
            predictions = self._select_tokens(logits, tokens, active, lengths)
            # A row whose known tokens are not all processed yet ignores its prediction.
            is_generating = lengths[active] >= known_lengths[active]
            generating = active[is_generating]
            tokens[generating, lengths[generating]] = predictions[is_generating]
            lengths[active] += 1

            is_stopped = self._stop_detector.find_stopped(
                tokens, generating, prompt_lengths[generating], lengths[generating]
            )
            is_finished = is_stopped | (lengths[generating] >= max_lengths[generating])
            for row, stopped in zip(generating[is_finished], is_stopped[is_finished], strict=True):
                response = tokens[row, prompt_lengths[row] : lengths[row]]
                yield Response(batch[row].request_index, response, truncated=not stopped)
            kept_indices = np.flatnonzero(~np.isin(active, generating[is_finished]))
            active = active[kept_indices]

            is_full = engine.cached_token_count > engine.max_cached_tokens and len(active) > 1
            if len(active) <= min_active_count or (is_full and is_generating.all()):
                queue += [
                    batch[row]._replace(tokens=tokens[row, : lengths[row]].copy())
                    for row in active.tolist()
                ]
                return
            logits = engine.decode(kept_indices, tokens[active, lengths[active] - 1])

    def _select_tokens(
        self, logits: torch.Tensor, tokens: IntArray, rows: IntArray, lengths: IntArray
    ) -> IntArray:
        """Return the greedy choice after `tokens[row, : lengths[row]]` for each of `rows`."""
        if self._settings.repetition_penalty is not None:
            # Padding repeats the last token, so that it penalizes no additional token.
            columns = np.minimum(np.arange(lengths[rows].max()), lengths[rows, None] - 1)
            input_ids: Any = copy_to_device(tokens[rows[:, None], columns], logits.device)
            processor: Any = RepetitionPenaltyLogitsProcessor(self._settings.repetition_penalty)
            logits = processor(input_ids, logits)
        if self._suppressed_tokens:
            logits[:, self._suppressed_tokens] = -torch.inf
        return logits.argmax(dim=-1).cpu().numpy()

    def iter_seq2seq_responses(
        self, engine: Seq2SeqEngine, prompts: Mapping[int, IntArray]
    ) -> Iterator[Response]:
        """Yield a response to each of `prompts`, which holds token IDs by request index."""
        for batch in iter_padded_batches(
            prompts, lambda i: len(prompts[i]) + EXPECTED_RESPONSE_TOKENS, 4 * engine.batch_tokens
        ):
            yield from self._run_seq2seq_batch(engine, {index: prompts[index] for index in batch})

    def _run_seq2seq_batch(
        self, engine: Seq2SeqEngine, prompts: Mapping[int, IntArray]
    ) -> list[Response]:
        settings, request_indices = self._settings, list(prompts)
        # `HFLM` adds the prompt length to an encoder-decoder's limit. Index 0 is the start token.
        max_lengths = np.array([len(prompt) + settings.max_gen_toks for prompt in prompts.values()])
        if settings.max_new_tokens:
            max_lengths[:] = settings.max_new_tokens + 1
        responses = []
        is_finished = np.zeros(len(prompts), dtype=bool)

        def collect_finished(input_ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            tokens, active = input_ids.cpu().numpy(), np.flatnonzero(~is_finished)
            starts, ends = np.ones_like(active), np.full_like(active, tokens.shape[1])
            is_stopped = self._stop_detector.find_stopped(tokens, active, starts, ends)
            is_finished[active] = is_new = is_stopped | (ends >= max_lengths[active])
            for row, stopped in zip(active[is_new], is_stopped[is_new], strict=True):
                responses.append(Response(request_indices[row], tokens[row], not stopped))
            return torch.tensor(is_finished, device=input_ids.device)

        input_ids, mask = engine.build_encoder_inputs(list(prompts.values()))
        with override_output_layer(engine.model):
            engine.model.generate(
                input_ids=input_ids,
                attention_mask=mask,
                max_length=int(max_lengths.max()),
                stopping_criteria=[collect_finished],
                do_sample=False,
                repetition_penalty=settings.repetition_penalty or 1.0,
                pad_token_id=self._backend.tokenizer.pad_token_id,
                use_cache=True,
            )
        return responses
