"""Reduces logits to log-likelihoods without making the device wait for the host."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from afrisenti_tasks.backends.hf_fast.engine import LogitBatch
from afrisenti_tasks.utils.hardware import copy_to_device

# A request index, and lm-eval's result: the log-likelihood and whether greedy decoding gives it.
IndexedLikelihood = tuple[int, tuple[float, bool]]


class _PendingScores:
    """The scores of one batch, while they are computed and copied to the host."""

    def __init__(self, batch: LogitBatch) -> None:
        self._queries, logits, row_indices = batch
        targets = np.concatenate([query.branches.target_tokens for query in self._queries])
        rows, tokens = copy_to_device(np.stack([row_indices, targets]), logits.device)
        log_probabilities = logits.log_softmax(dim=-1)[rows, tokens]
        is_greedy = logits.amax(dim=-1)[rows] == logits[rows, tokens]  # `argmax` is far slower
        scores = torch.stack([log_probabilities, is_greedy])
        self._scores = scores.to("cpu", non_blocking=scores.is_cuda)
        self._copy_event = (
            torch.cuda.current_stream(scores.device).record_event() if scores.is_cuda else None
        )

    def collect_results(self) -> list[IndexedLikelihood]:
        """Wait for the scores, and sum them per request."""
        if self._copy_event is not None:
            self._copy_event.synchronize()
        lengths = np.array([len(c) for query in self._queries for c in query.continuations])
        log_likelihoods, greedy_counts = np.add.reduceat(
            self._scores.numpy(), lengths.cumsum() - lengths, axis=1, dtype=np.float64
        )
        results = zip(log_likelihoods.tolist(), (greedy_counts == lengths).tolist(), strict=True)
        indices = [index for query in self._queries for index in query.request_indices]
        return list(zip(indices, results, strict=True))


def iter_likelihoods(batches: Iterable[LogitBatch]) -> Iterator[list[IndexedLikelihood]]:
    """Yield the results of each of `batches`, after the next one is queued on the device."""
    previous = None
    for current in map(_PendingScores, batches):
        if previous is not None:
            yield previous.collect_results()
        previous = current
    if previous is not None:
        yield previous.collect_results()
