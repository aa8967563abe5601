"""`--model hf-fast`: lm-eval's `hf` backend with prefix reuse and batches sized in tokens."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import cached_property, partial
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM
from more_itertools import chunked, consume, map_reduce
from tqdm import tqdm

from afrisenti_tasks.backends.hf_fast import loading
from afrisenti_tasks.backends.hf_fast.engine import Engine, UnsupportedModelError
from afrisenti_tasks.backends.hf_fast.generation import ResponseGenerator
from afrisenti_tasks.backends.hf_fast.likelihood import iter_likelihoods
from afrisenti_tasks.backends.hf_fast.logits import override_output_layer
from afrisenti_tasks.backends.hf_fast.sampling import GenerationSettings
from afrisenti_tasks.backends.hf_fast.selection import (
    PROBE_TEXT,
    get_max_exact_length,
    select_engine,
)
from afrisenti_tasks.backends.hf_fast.sequences import Query, Row
from afrisenti_tasks.backends.hf_fast.tokenization import QueryEncoder, encode_prompts
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils import hardware
from afrisenti_tasks.utils.batching import iter_padded_batches

logger = logging.getLogger("lm_eval.afrisenti")

# Prompts are tokenized in chunks of this size, so that memory does not grow with the test set.
_PROMPTS_PER_CHUNK = 2048
_MIN_BATCH_TOKENS = 64
# The fallback sizes its batches for responses of this length, however high the token limit is.
_EXPECTED_RESPONSE_TOKENS = 128

# Requests by their index in the caller's list, and results with those indices.
_Requests = Mapping[int, Any]
_Results = Iterable[tuple[int, Any]]


class FastHFLM(HFLM):
    """A replacement for `HFLM` that computes each shared prefix once.

    Args:
        pretrained: A checkpoint, or a model in memory, which may be a PEFT model in training.
            Such a model is left as it was after every call.
        batch_tokens: The number of tokens per forward pass. The default depends on the device.
            It is halved whenever the device runs out of memory.
        **kwargs: The keyword arguments of `HFLM`.
    """

    batch_size_per_gpu: int | str

    def __init__(
        self, pretrained: Any, *args: Any, batch_tokens: int | None = None, **kwargs: Any
    ) -> None:
        if batch_tokens is not None and not (type(batch_tokens) is int and batch_tokens > 0):
            raise AfriSentiError(f"batch_tokens must be a positive integer, got {batch_tokens!r}.")
        kwargs["device"] = hardware.resolve_device(kwargs.get("device") or "cuda")
        if getattr(kwargs.get("tokenizer"), "pad_token", "") is None:
            kwargs["tokenizer"] = deepcopy(kwargs["tokenizer"])  # `HFLM` sets its padding token
        with loading.protect_model(pretrained):
            super().__init__(pretrained, *args, **kwargs)
        hardware.raise_malloc_threshold()
        self.batch_tokens = batch_tokens or hardware.get_default_batch_tokens(self.device)
        self._is_causal = self.backend == "causal"
        self._max_exact_length = get_max_exact_length(self.model)
        self._logged_fallback_reasons: set[str] = set()
        self.engine_class: type[Engine] | None = None  # `None` if only `HFLM` supports the model
        probe_tokens = np.array(self.tok_encode(PROBE_TEXT))
        try:
            with self._configure_inference():
                selection = select_engine(self.model, self._is_causal, probe_tokens)
            self.engine_class, self._token_bytes = selection
        except UnsupportedModelError as error:
            self._warn_fallback_once(str(error))

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = False) -> list[Any]:
        if self.enable_thinking:  # `HFLM` raises the error for this combination
            return list(super().loglikelihood(requests, disable_tqdm))
        return self._run_requests("loglikelihood", self._iter_likelihoods, requests, disable_tqdm)

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        """Return the response to each request, as `GeneratedText` unless `HFLM` generated it."""
        iter_results = partial(self._iter_responses, _derive_seeds(requests))
        return self._run_requests("generate_until", iter_results, requests, disable_tqdm)

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        with loading.use_evaluation_mode(self.model):
            return list(super().loglikelihood_rolling(requests, disable_tqdm))

    def _run_requests(
        self,
        request_type: str,
        iter_results: Callable[[_Requests], _Results],
        requests: Sequence[Any],
        disable_tqdm: bool,
    ) -> list[Any]:
        """Collect and cache the results. After running out of memory, resume in smaller batches."""
        results: dict[int, Any] = {}
        with tqdm(
            total=len(requests),
            desc=f"Running {request_type} requests",
            disable=disable_tqdm or self.rank != 0,
        ) as progress_bar:
            while len(results) < len(requests):
                pending = {i: request for i, request in enumerate(requests) if i not in results}
                try:
                    with self._configure_inference(request_type == "generate_until"):
                        for index, result in iter_results(pending):
                            results[index] = result
                            self.cache_hook.add_partial(request_type, requests[index].args, result)
                            progress_bar.update()
                except RuntimeError as error:
                    can_shrink = self.batch_tokens > _MIN_BATCH_TOKENS
                    if not (can_shrink and hardware.is_out_of_memory(error)):
                        raise
                    self.batch_tokens //= 2
                    logger.warning(
                        "Out of memory. Resuming with batch_tokens=%d.", self.batch_tokens
                    )
        return [results[index] for index in range(len(requests))]

    def _create_engine(self) -> Engine | None:
        if self.engine_class is None:
            return None
        return self.engine_class(self.model, self.batch_tokens, self._token_bytes)

    def _iter_likelihoods(self, requests: _Requests) -> _Results:
        encoder = QueryEncoder(self)
        engine = self._create_engine()
        max_length = self.max_length
        for queries in _iter_query_chunks(encoder, requests):
            by_support = map_reduce(queries, lambda query: self._is_supported(query, max_length))
            if engine is not None:
                for results in iter_likelihoods(engine.iter_logits(by_support.get(True, []))):
                    yield from results
            yield from self._iter_fallback_likelihoods(by_support.get(False, []))
        self._warn_truncated(len(encoder.truncated_contexts))

    def _is_supported(self, query: Query, max_length: int) -> bool:
        lengths = [len(continuation) for continuation in query.continuations]
        # `HFLM` raises the errors for empty and oversized inputs.
        is_valid = len(query.context) > 0 and min(lengths) > 0 and max(lengths) <= max_length
        return is_valid and self._is_supported_length(query.input_length)

    def _is_supported_length(self, length: int) -> bool:
        if self.engine_class is not None and length > self._max_exact_length:
            self._warn_fallback_once(
                f"the rotary scaling of the model changes after {self._max_exact_length} tokens"
            )
            return False
        return self.engine_class is not None

    def _iter_fallback_likelihoods(self, queries: Sequence[Query]) -> _Results:
        # `HFLM` computes logits at every position, so its batches hold fewer tokens.
        for batch in self._iter_fallback_batches(
            queries, lambda query: max(1, query.input_length), self.batch_tokens // 2
        ):
            token_requests = [
                (None, query.context.tolist(), list(continuation))
                for query in batch
                for continuation in query.continuations
            ]
            with self._configure_fallback(len(batch)):
                results = super()._loglikelihood_tokens(token_requests, disable_tqdm=True)
            indices = [index for query in batch for index in query.request_indices]
            yield from zip(indices, results, strict=True)

    def _iter_responses(self, seeds: Sequence[str], requests: _Requests) -> _Results:
        for indices in map_reduce(requests, lambda index: repr(requests[index].args[1])).values():
            indices.sort(key=lambda index: requests[index].args[0])
            yield from self._iter_group_responses(seeds, {i: requests[i] for i in indices})

    def _iter_group_responses(self, seeds: Sequence[str], requests: _Requests) -> _Results:
        """Yield the responses to `requests`, which have the same settings."""
        settings = GenerationSettings(self, next(iter(requests.values())).args[1])
        max_prompt_length = self.max_length - (settings.max_gen_toks if self._is_causal else 0)
        if max_prompt_length <= 0:
            raise AfriSentiError(
                f"max_gen_toks must be less than the model's max_length of {self.max_length}, "
                f"got {settings.max_gen_toks}."
            )
        engine, generator = self._create_engine(), ResponseGenerator(self, settings)
        if engine is not None and settings.unsupported_names:
            self._warn_fallback_once(f"generation uses {', '.join(settings.unsupported_names)}")
            engine = None
        pending_lengths: dict[int, int] = {}  # the prompt lengths of the unanswered requests
        truncated_indices = []

        def create_rows(indices: list[int]) -> list[Row]:
            rows, prompts = [], encode_prompts(self, [requests[i].args[0] for i in indices])
            for index, tokens in zip(indices, prompts, strict=True):
                if len(tokens) > max_prompt_length:
                    truncated_indices.append(index)
                prompt = tokens[-max_prompt_length:]
                pending_lengths[index] = len(prompt)
                if len(prompt) and self._is_supported_length(len(prompt) + 1):
                    rows.append(
                        generator.create_row(index, prompt, seeds[index], self._max_exact_length)
                    )
            return rows

        chunks = map(create_rows, chunked(requests, _PROMPTS_PER_CHUNK))
        if engine is None:
            consume(chunks)
        else:
            for row, text in generator.iter_responses(engine, chunks):
                if not text.truncated or self._is_supported_length(len(row.tokens) + 1):
                    del pending_lengths[row.request_index]
                    yield row.request_index, text
        yield from self._iter_fallback_responses(requests, pending_lengths, settings)
        self._warn_truncated(len(truncated_indices))

    def _iter_fallback_responses(
        self, requests: _Requests, lengths: Mapping[int, int], settings: GenerationSettings
    ) -> _Results:
        response_length = min(settings.max_gen_toks, _EXPECTED_RESPONSE_TOKENS)
        # Padding changes the effect of settings such as `min_length`, so deterministic requests
        # are batched only with prompts of the same length.
        groups = map_reduce(lengths, lambda index: settings.do_sample or lengths[index])
        for indices in groups.values():
            max_batch_tokens = 4 * self.batch_tokens if self._can_batch_generation else 1
            for batch in self._iter_fallback_batches(
                indices, lambda index: lengths[index] + response_length, max_batch_tokens
            ):
                with self._configure_fallback(len(batch)):
                    texts = super().generate_until([requests[index] for index in batch], True)
                yield from zip(batch, texts, strict=True)

    @cached_property
    def _can_batch_generation(self) -> bool:
        """Whether a batch generates the same tokens as its rows alone. In RWKV it does not."""
        if self.engine_class is not None:
            return True
        prompts = torch.tensor(self.tok_encode(PROBE_TEXT)[:16], device=self.device).view(2, 8)
        batched, *separate = (
            self._model_generate(rows, 12, [], attention_mask=torch.ones_like(rows))
            for rows in (prompts, *prompts.split(1))
        )
        return all(
            torch.equal(row[: alone.shape[1]], alone[0])
            for row, alone in zip(batched, separate, strict=True)
        )

    def _iter_fallback_batches(
        self, items: Sequence[Any], get_length: Callable[[Any], int], max_batch_tokens: int
    ) -> Iterator[list[Any]]:
        """Batch `items` by an explicit `batch_size` above 1, and otherwise by token count.

        `batch_size=auto` must not reach `HFLM`. Its search for a batch size waits for all ranks,
        and the other ranks may have no request that falls back.
        """
        if isinstance(self.batch_size, int) and self.batch_size > 1:
            return chunked(sorted(items, key=get_length, reverse=True), self.batch_size)
        return iter_padded_batches(items, get_length, max_batch_tokens)

    @contextmanager
    def _configure_fallback(self, batch_size: int) -> Iterator[None]:
        original_batch_size, self.batch_size_per_gpu = self.batch_size_per_gpu, batch_size
        try:
            with override_output_layer(self.model):
                yield
        finally:
            self.batch_size_per_gpu = original_batch_size

    @contextmanager
    def _configure_inference(self, is_decoding: bool = False) -> Iterator[None]:
        dtype = self.mixed_precision_dtype
        with (
            torch.no_grad(),
            loading.use_evaluation_mode(self.model),
            torch.autocast(self.device.type, dtype=dtype, enabled=dtype is not None),
            hardware.select_decoding_mode(self.device) if is_decoding else nullcontext(),
            hardware.select_matmul_mode(self.model) if self._is_causal else nullcontext(),
        ):
            yield

    def _warn_fallback_once(self, reason: str) -> None:
        if reason not in self._logged_fallback_reasons:
            self._logged_fallback_reasons.add(reason)
            logger.warning("hf-fast falls back to HFLM without prefix reuse: %s.", reason)

    def _warn_truncated(self, prompt_count: int) -> None:
        if prompt_count:
            logger.warning(
                "%d prompts exceeded max_length=%d and were truncated from the left.",
                prompt_count,
                self.max_length,
            )


def _derive_seeds(requests: Sequence[Any]) -> list[str]:
    """Return a seed for each request from torch's seed, its prompt, and its repetition number.

    A sampled response therefore depends neither on its batch nor on the other requests.
    """
    seeds, counts = [], Counter[bytes]()
    for request in requests:
        digest = sha256(request.args[0].encode()).digest()
        counts[digest] += 1
        seeds.append(f"{torch.initial_seed()} {digest.hex()} {counts[digest]}")
    return seeds


def _iter_query_chunks(encoder: QueryEncoder, requests: _Requests) -> Iterator[list[Query]]:
    """Tokenize `requests` in chunks. The next chunk is tokenized while the caller uses one."""
    by_context: dict[str, dict[int, str]] = {}
    for index, request in requests.items():
        context, continuation = request.args
        by_context.setdefault(context, {})[index] = continuation
    # Sorting makes the contexts that share a prefix adjacent, whatever their task.
    chunks = map(dict, chunked(sorted(by_context.items()), _PROMPTS_PER_CHUNK))
    with ThreadPoolExecutor(max_workers=1) as executor:
        future = executor.submit(encoder.encode_queries, next(chunks))
        for chunk in chunks:
            queries, future = future.result(), executor.submit(encoder.encode_queries, chunk)
            yield queries
        yield future.result()
