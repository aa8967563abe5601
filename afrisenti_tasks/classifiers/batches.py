"""Tokenization and batching of tweets for inference with an encoder."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.batching import iter_padded_batches
from afrisenti_tasks.utils.hardware import get_default_batch_tokens, raise_malloc_threshold

logger = logging.getLogger("lm_eval.afrisenti")


def iter_encoder_batches(
    tweets: Sequence[str], model: Any, tokenizer: Any, max_length: int
) -> Iterator[tuple[list[int], Any]]:
    """Yield batches of similar length, each as the indices of its tweets and the model's inputs."""
    raise_malloc_threshold()
    encoding = tokenizer(list(tweets), truncation=True, max_length=max_length)
    _validate_token_ids(encoding["input_ids"], model, tokenizer)
    lengths = [len(token_ids) for token_ids in encoding["input_ids"]]
    if truncated_count := lengths.count(max_length):
        logger.warning(
            "%d tweets reach the model's limit of %d tokens and may be truncated.",
            truncated_count,
            max_length,
        )
    max_batch_tokens = get_default_batch_tokens(model.device)
    for batch in iter_padded_batches(range(len(tweets)), lengths.__getitem__, max_batch_tokens):
        rows = {key: [values[index] for index in batch] for key, values in encoding.items()}
        yield batch, tokenizer.pad(rows, return_tensors="pt").to(model.device)


def _validate_token_ids(sequences: list[list[int]], model: Any, tokenizer: Any) -> None:
    # Only the IDs in use count: some published tokenizers are larger than their embedding.
    max_id = max(chain([tokenizer.pad_token_id or 0], *sequences))
    row_count = getattr(model.config.get_text_config(), "vocab_size", None)
    if row_count is not None and max_id >= row_count:
        raise AfriSentiError(
            f"{tokenizer.name_or_path}: expected token IDs below {row_count:,}, got {max_id:,} "
            "from its tokenizer. Save an adapter with added tokens with save_embedding_layers=True."
        )
