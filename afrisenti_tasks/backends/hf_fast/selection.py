"""Chooses the fastest engine that reproduces a model's plain forward pass."""

import logging
import sys
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

import numpy as np
import torch
from transformers import cache_utils as caches

from afrisenti_tasks.backends.hf_fast.cached import CachedEngine, HybridEngine, StepwiseEngine
from afrisenti_tasks.backends.hf_fast.engine import CausalEngine, Engine, UnsupportedModelError
from afrisenti_tasks.backends.hf_fast.logits import override_output_layer
from afrisenti_tasks.backends.hf_fast.packed import PackedEngine
from afrisenti_tasks.backends.hf_fast.seq2seq import Seq2SeqEngine
from afrisenti_tasks.backends.hf_fast.sequences import IntArray, Query, Row, pad_sequences

logger = logging.getLogger("lm_eval.afrisenti")

PROBE_TEXT = (
    "The market opened late this morning because of the rain, but by noon the stalls were full "
    "and the traders said that they had sold more than on any other day of the week."
)
_PROBE_PREFIX_LENGTH = 6
_PROBE_BATCH_TOKENS = 1024
_RECURRENT_LAYERS = {caches.LinearAttentionLayer, caches.LinearAttentionAndFullAttentionLayer}
_SEQ2SEQ_MODEL_TYPES = ("mt5", "t5")
# The largest accepted mean relative error of the logits. Rounding alone stays well below it.
_TOLERANCES = {torch.bfloat16: 0.08, torch.float16: 0.02}
_FLOAT32_TOLERANCE = 0.001


def select_engine(model: Any, is_causal: bool, probe_tokens: IntArray) -> tuple[type[Engine], int]:
    """Return the fastest engine that supports `model`, and the bytes that it caches per token.

    Raises:
        UnsupportedModelError: If no engine supports the model.
    """
    for adapter in getattr(model, "peft_config", {}).values():
        if adapter.peft_type != "LORA" or getattr(adapter, "alora_invocation_tokens", None):
            raise UnsupportedModelError("the PEFT adapter is not plain LoRA")
    if not is_causal:
        if model.config.model_type not in _SEQ2SEQ_MODEL_TYPES:
            raise UnsupportedModelError(f"model_type={model.config.model_type} is not T5 or mT5")
        return Seq2SeqEngine, 0

    for engine_class in (PackedEngine, HybridEngine, CachedEngine, StepwiseEngine):
        try:
            _validate_config(engine_class, model.config.get_text_config(decoder=True))
            if engine_class in (HybridEngine, CachedEngine):
                _validate_state_continuation(model, probe_tokens)
            engine = engine_class(model, _PROBE_BATCH_TOKENS)
            with _record_dtypes(model) as dtypes:
                error = _measure_engine_error(engine, probe_tokens)
        # The code of an arbitrary model can reject an engine's inputs with any exception.
        except Exception as exception:
            reason = f"{type(exception).__name__}: {exception}".partition("\n")[0]
        else:
            tolerance = max(_TOLERANCES.get(dtype, _FLOAT32_TOLERANCE) for dtype in dtypes)
            if error <= tolerance:
                return engine_class, engine.measure_token_bytes()
            reason = f"the relative error of the logits is {error:.2g}, expected <= {tolerance}"
        logger.debug("%s does not support the model: %s", engine_class.__name__, reason)
    raise UnsupportedModelError(f"prefix reuse failed verification ({reason})")


@contextmanager
def _record_dtypes(model: Any) -> Iterator[set[torch.dtype]]:
    """Yield the dtypes in which `model` computes. A trainer enables autocast inside `forward`."""
    dtypes, device_type = {model.dtype}, model.device.type

    def record_autocast(*_: object) -> None:
        if torch.is_autocast_enabled(device_type):
            dtypes.add(torch.get_autocast_dtype(device_type))

    with model.get_input_embeddings().register_forward_pre_hook(record_autocast):
        yield dtypes


def _validate_config(engine_class: type[Engine], config: Any) -> None:
    """Reject the features that a short probe could miss."""
    if engine_class not in (PackedEngine, HybridEngine):
        return
    layer_classes = {type(layer) for layer in caches.DynamicCache(config=config).layers}
    layer_classes -= {caches.DynamicLayer, caches.DummyLayer}
    if engine_class is PackedEngine and layer_classes - {caches.DynamicSlidingWindowLayer}:
        raise UnsupportedModelError("some layers cache more than keys and values")
    if engine_class is HybridEngine and (not layer_classes or layer_classes - _RECURRENT_LAYERS):
        raise UnsupportedModelError("the layers are not recurrent and full attention layers")
    # Llama 4 computes both from a token's index in the row instead of its position ID.
    for name in ("attention_chunk_size", "attn_temperature_tuning"):
        if getattr(config, name, None):
            raise UnsupportedModelError(f"{name} is set")


def _validate_state_continuation(model: Any, probe_tokens: IntArray) -> None:
    """Reject a model that ignores its recurrent state when it receives several tokens.

    The resulting error can be as small as bfloat16 rounding, so the state is replaced by NaN.
    """
    input_ids = torch.from_numpy(probe_tokens[None, :_PROBE_PREFIX_LENGTH]).to(model.device)
    cache = model(input_ids, use_cache=True).cache
    states = [
        state.fill_(torch.nan)
        for layer in getattr(cache, "layers", ())
        for state in getattr(layer, "recurrent_states", {}).values()
        if state is not None
    ]
    if states and not model(input_ids, cache=cache, use_cache=True).logits.isnan().any():
        raise UnsupportedModelError("an input of several tokens resets the recurrent state")


def _measure_engine_error(engine: CausalEngine, probe_tokens: IntArray) -> float:
    """Return the mean relative error of the logits in scoring or decoding, whichever is larger."""
    tokens = np.resize(probe_tokens, 32)
    prefix = tokens[:_PROBE_PREFIX_LENGTH]
    contexts = [
        np.concatenate([prefix, part]) for part in np.split(tokens[len(prefix) : 26], [5, 12])
    ]
    continuations = (tuple(tokens[26:29].tolist()), tuple(tokens[29:32].tolist()))
    sequences = [np.concatenate([c, tail]) for c in contexts for tail in continuations]
    input_ids = torch.from_numpy(pad_sequences(sequences)).to(engine.device)
    with override_output_layer(engine.model):
        plain_logits = engine.model(input_ids).logits.float().unflatten(0, (len(contexts), -1))

    engine.set_prefix(prefix)
    actual, expected = [], []
    queries = [Query(context, continuations, [index]) for index, context in enumerate(contexts)]
    for batch in engine.iter_group_logits(queries):
        actual.append(batch.logits[batch.row_indices])
        for query in batch.queries:
            start = len(query.context) - 1
            expected.append(plain_logits[query.request_indices[0], :, start : start + 3])
    scoring_error = _compute_error(torch.cat(actual), torch.cat(expected).flatten(0, 1))

    rows = [
        Row(index, array("q", context), len(context), len(tokens), Random(0), prefix=prefix)
        for index, context in enumerate(contexts)
    ]
    actual = [engine.start_rows(rows[:2])]
    if engine.can_start_row(rows[2]):
        actual.append(engine.start_rows(rows[2:]))
    expected = [plain_logits[row.request_index, :1, row.cached_length - 1] for row in engine.rows]
    for row in rows:
        row.tokens.extend(continuations[0])
    engine.keep_rows([0, 2] if len(engine.rows) == 3 else [1])
    actual.append(engine.decode())
    expected += [plain_logits[row.request_index, :1, row.cached_length - 1] for row in engine.rows]
    return float(np.max([scoring_error, _compute_error(torch.cat(actual), torch.cat(expected))]))


def _compute_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    # Some models disable tokens with a logit of -inf or of the smallest finite value.
    is_enabled = (expected > -1e4).all(dim=0)
    actual, expected = actual[:, is_enabled], expected[:, is_enabled]
    return float(((actual - expected).std(dim=-1) / expected.std(dim=-1)).mean())


def get_max_exact_length(model: Any) -> int:
    """Return the sequence length up to which the position encoding of `model` is fixed.

    Dynamic and LongRoPE scaling recompute their frequencies for a longer sequence, so the keys of
    its prefix differ from those of the prefix alone.
    """
    config = model.config.get_text_config(decoder=True)
    parameters = getattr(config, "rope_parameters", None) or {}
    per_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
    lengths = [sys.maxsize]
    for rope in per_layer_type or [parameters]:
        rope_type = rope.get("rope_type", "default")
        if rope_type == "longrope":
            lengths.append(rope["original_max_position_embeddings"])
        elif "dynamic" in rope_type:
            # At exactly this length, the frequencies of an earlier, longer sequence persist.
            lengths.append(config.max_position_embeddings - 1)
    return min(lengths)
