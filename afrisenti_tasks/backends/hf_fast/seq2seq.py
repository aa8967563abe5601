"""The engine for encoder-decoder models, which encodes each context once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from afrisenti_tasks.backends.hf_fast.engine import Engine, LogitBatch, count_fitting
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, Row, pad_sequences
from afrisenti_tasks.utils.batching import iter_padded_batches
from afrisenti_tasks.utils.hardware import copy_to_device


class Seq2SeqEngine(Engine):
    """Runs the decoder for all continuations of a context on one encoder output."""

    _cache: Any

    def iter_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        def get_size(query: Query) -> int:  # each input needs a copy of the encoder's output
            return len(query.context) * max(1, len(query.branches.inputs) // 4)

        for batch in iter_padded_batches(queries, get_size, 2 * self.batch_tokens):
            yield self._score_batch(batch)

    def sort_rows(self, rows: Sequence[Row]) -> list[Row]:
        return sorted(rows, key=lambda row: row.prompt_length)

    def start_rows(self, queue: Sequence[Row]) -> Tensor:
        widths = np.maximum.accumulate([r.decoder_start for r in queue[: self.max_generation_rows]])
        batch_size = count_fitting(np.arange(1, len(widths) + 1) * widths <= 4 * self.batch_tokens)
        self.rows, self._cache = list(queue[:batch_size]), None
        contexts = [np.array(row.tokens[: row.decoder_start]) for row in self.rows]
        self._encoded, self._mask = self._encode(contexts)
        for row in self.rows:
            row.cached_length = row.decoder_start
        return self.decode()

    def decode(self) -> Tensor:
        logits, output = self._call_model(
            np.arange(len(self.rows)),
            encoder_outputs=BaseModelOutput(self._encoded),
            attention_mask=self._mask,
            decoder_input_ids=copy_to_device(self._advance_rows()[:, None], self.device),
            cache=self._cache,
            use_cache=True,
        )
        self._cache = output.cache
        return logits

    def keep_rows(self, indices: Sequence[int]) -> None:
        super().keep_rows(indices)
        self._encoded, self._mask = self._encoded[indices], self._mask[indices]
        self._cache.reorder_cache(copy_to_device(np.array(indices, dtype=np.int64), self.device))

    def _encode(self, contexts: Sequence[IntArray]) -> tuple[Any, Tensor]:
        """Return the encoder's output for the padded `contexts`, and their attention mask."""
        tokens = copy_to_device(pad_sequences(contexts, -1), self.device)
        mask = (tokens >= 0).long()
        output = self.model.get_encoder()(tokens.clamp(min=0), attention_mask=mask)
        return output.last_hidden_state, mask

    def _score_batch(self, queries: Sequence[Query]) -> LogitBatch:
        encoded, mask = self._encode([query.context for query in queries])
        input_counts = np.array([len(query.branches.inputs) for query in queries])
        sources = copy_to_device(np.repeat(np.arange(len(queries)), input_counts), self.device)
        tokens = pad_sequences([branch for query in queries for branch in query.branches.inputs])
        tokens = np.insert(tokens, 0, self.model.config.decoder_start_token_id, axis=1)
        target_indices = [
            (first_row + query.branches.input_indices) * tokens.shape[1] + query.branches.offsets
            for query, first_row in zip(queries, input_counts.cumsum() - input_counts, strict=True)
        ]
        read_indices, rows = np.unique(np.concatenate(target_indices), return_inverse=True)
        logits, _ = self._call_model(
            read_indices,
            encoder_outputs=BaseModelOutput(encoded[sources.to(encoded.device)]),
            attention_mask=mask[sources],
            decoder_input_ids=copy_to_device(tokens, self.device),
            use_cache=False,
        )
        return LogitBatch(queries, logits, rows)
