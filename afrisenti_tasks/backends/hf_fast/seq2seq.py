"""The engine for encoder-decoder models, which encodes each context once."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from afrisenti_tasks.backends.hf_fast.device import copy_to_device
from afrisenti_tasks.backends.hf_fast.engine import Engine, LogitBatch
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, pad_sequences
from afrisenti_tasks.utils.batching import iter_padded_batches


class Seq2SeqEngine(Engine):
    """Runs the decoder for all continuations of a context on one encoder output."""

    def iter_logits(self, queries: Sequence[Query]) -> Iterator[LogitBatch]:
        """Yield batches that together contain each of `queries` once."""
        for batch in iter_padded_batches(queries, lambda q: len(q.context), 2 * self.batch_tokens):
            yield self._score_batch(batch)

    def build_encoder_inputs(self, contexts: Sequence[IntArray]) -> tuple[Tensor, Tensor]:
        """Return the padded token IDs of `contexts`, and their attention mask."""
        tokens = copy_to_device(pad_sequences(contexts, -1), self.device)
        return tokens.clamp(min=0), (tokens >= 0).long()

    def _score_batch(self, queries: Sequence[Query]) -> LogitBatch:
        input_ids, mask = self.build_encoder_inputs([query.context for query in queries])
        encoded = self.model.get_encoder()(input_ids, attention_mask=mask).last_hidden_state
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
