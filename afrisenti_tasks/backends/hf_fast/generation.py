"""Generation on an engine, with continuous batching and the results of `HFLM` at batch size 1."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
from lm_eval.models.utils import postprocess_generated_text

from afrisenti_tasks.backends.hf_fast.engine import Engine
from afrisenti_tasks.backends.hf_fast.sampling import GenerationSettings
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Row
from afrisenti_tasks.benchmark.responses import GeneratedText


class ResponseGenerator:
    """Generates the responses to requests that have the same `settings`."""

    def __init__(self, backend: Any, settings: GenerationSettings) -> None:
        self._backend = backend
        self._settings = settings
        eos_token_id = backend.model.generation_config.eos_token_id
        self._eos_token_ids = set(np.ravel([] if eos_token_id is None else eos_token_id).tolist())
        # A token holds at least one byte, so this many tokens contain any stop string.
        self._lookback = max(len(text.encode()) for text in settings.stop_strings) + 2
        self._can_end_stop_string: dict[int, bool] = {}

    def create_row(self, index: int, prompt: IntArray, seed: str, max_length: int) -> Row:
        """Return a row that ends at the token limit, or earlier at `max_length` tokens in total."""
        settings, tokens = self._settings, array("q", prompt.tobytes())
        token_limit, decoder_start = settings.max_gen_toks, 0
        if self._backend.backend != "causal":
            tokens.append(self._backend.model.config.decoder_start_token_id)
            # `HFLM` adds the prompt length to the limit, which includes the start token.
            token_limit, decoder_start = token_limit + len(prompt) - 1, len(prompt)
        max_length = min(max_length, len(tokens) + (settings.max_new_tokens or token_limit))
        return Row(index, tokens, len(tokens), max_length, Random(seed), decoder_start)

    def iter_responses(
        self, engine: Engine, chunks: Iterable[Sequence[Row]]
    ) -> Iterator[tuple[Row, GeneratedText]]:
        """Yield each row of `chunks` with its response, as soon as it is finished."""
        queues = filter(None, map(engine.sort_rows, chunks))
        queue: list[Row] = []
        while (queue := queue or next(queues, [])) or engine.rows:
            if queue and engine.can_start_row(queue[0]):
                logits = engine.start_rows(queue)
                del queue[: len(logits)]
            else:
                logits = engine.decode()
            rows = engine.rows[-len(logits) :]
            # A row whose known tokens are not all processed yet has no use for its logits.
            indices = [i for i, row in enumerate(rows) if row.cached_length == len(row.tokens)]
            if not indices:
                continue
            if len(indices) < len(rows):
                rows, logits = [rows[index] for index in indices], logits[indices]

            finished_rows = set()
            for row, token in zip(rows, self._settings.select_tokens(logits, rows), strict=True):
                row.tokens.append(token)
                is_stopped = self._is_stopped(row)
                if is_stopped or len(row.tokens) >= row.max_length:
                    finished_rows.add(row)
                    yield row, GeneratedText(self._decode_response(row), not is_stopped)
            if finished_rows:
                engine.keep_rows([i for i, r in enumerate(engine.rows) if r not in finished_rows])
            # The newest rows leave a full cache, and later resume from the tokens that they have.
            while len(engine.rows) > 1 and engine.count_cached_tokens() > engine.max_cached_tokens:
                queue.insert(0, engine.rows[-1])
                engine.keep_rows(list(range(len(engine.rows) - 1)))

    def _is_stopped(self, row: Row) -> bool:
        """Return whether the last token of `row` ends the sequence or completes a stop string."""
        token, stop_strings = row.tokens[-1], self._settings.stop_strings
        if token in self._eos_token_ids:
            return True
        if token not in self._can_end_stop_string:
            # Decoding a single token can drop its leading space, or yield part of a character.
            text = " " + self._backend.tokenizer.decode([token])
            self._can_end_stop_string[token] = any(
                stop[-1:] in text or not stop[-1].isascii() for stop in stop_strings
            )
        if not self._can_end_stop_string[token]:
            return False
        start = max(row.prompt_length, len(row.tokens) - self._lookback)
        text = self._backend.tokenizer.decode(row.tokens[start:].tolist())
        return any(stop in text for stop in stop_strings)

    def _decode_response(self, row: Row) -> str:
        tokens, think_end_token = row.tokens[row.prompt_length :], self._backend.think_end_token
        if isinstance(think_end_token, int):
            answer_start = np.flatnonzero(np.array(tokens) == think_end_token).max(initial=-1) + 1
            text = self._backend.tok_decode(tokens[answer_start:].tolist()).lstrip()
            think_end_token = None
        else:
            text = self._backend.tok_decode(tokens.tolist())
        return str(postprocess_generated_text(text, self._settings.stop_strings, think_end_token))
