"""Resolves the settings of a generation request as `HFLM` does, and selects tokens under them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from lm_eval.models.utils import handle_stop_sequences, normalize_gen_kwargs
from torch import Tensor

from afrisenti_tasks.backends.hf_fast.sequences import Row, pad_sequences
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.hardware import copy_to_device

# Each setting's processor and neutral value, in the order in which transformers applies them.
_SAMPLING_PROCESSORS: dict[str, tuple[Any, float]] = {
    "temperature": (transformers.TemperatureLogitsWarper, 1),
    "top_p": (transformers.TopPLogitsWarper, 1),
    "min_p": (transformers.MinPLogitsWarper, 0),
    "typical_p": (transformers.TypicalLogitsWarper, 1),
}
_DEFAULT_TOP_K = 50  # what transformers uses if neither the request nor the model sets `top_k`
_SELECTION_SETTINGS = {"do_sample", "top_k", "repetition_penalty", "suppress_tokens"}
_SUPPORTED_SETTINGS = _SELECTION_SETTINGS | _SAMPLING_PROCESSORS.keys()
# Fields of a model's `GenerationConfig` that only end a response, or that have no effect here.
_OTHER_MODEL_SETTINGS = {
    "eos_token_id", "max_new_tokens", "bos_token_id", "pad_token_id", "decoder_start_token_id",
    "max_length", "use_cache", "cache_implementation", "length_penalty", "early_stopping",
    "transformers_version", "_from_model_config",
}  # fmt: skip
_NEUTRAL_SETTINGS = {"num_beams": 1, "num_return_sequences": 1}


class GenerationSettings:
    """The settings of a request, combined with the generation configuration of the model.

    Attributes:
        max_gen_toks: The request's token limit, which `HFLM` subtracts from the context length.
        max_new_tokens: The model's token limit, which takes precedence in `HFLM`, or `None`.
        unsupported_names: The settings that only `HFLM` implements.
    """

    def __init__(self, backend: Any, generation_kwargs: dict[str, Any]) -> None:
        request = normalize_gen_kwargs(generation_kwargs, backend.max_gen_toks)
        config = backend.model.generation_config
        eos_text = backend.tok_decode(backend.eot_token_id, skip_special_tokens=False)
        self.stop_strings: list[str] = handle_stop_sequences(request.pop("until"), eos_text)
        self.max_gen_toks: int = request.pop("max_gen_toks")
        self.max_new_tokens: int | None = config.max_new_tokens
        self.do_sample: bool = request["do_sample"]
        model_settings = {
            name: value
            for name, value in config.to_diff_dict().items()
            if name not in _OTHER_MODEL_SETTINGS
            and hasattr(type(config)(), name)
            and (value or name in _SUPPORTED_SETTINGS)
        }
        # `HFLM` always passes a temperature, so that of the model never applies.
        settings = {"top_k": _DEFAULT_TOP_K} | model_settings | {"temperature": 0.0} | request
        self.unsupported_names = sorted(
            name
            for name, value in settings.items()
            if name not in _SUPPORTED_SETTINGS and value != _NEUTRAL_SETTINGS.get(name)
        )
        self._suppressed_tokens = settings.get("suppress_tokens")
        self._top_k = settings["top_k"]
        try:
            self._create_processors(settings)
        except (TypeError, ValueError) as error:
            raise AfriSentiError(f"Invalid generation setting: {error}") from error

    def _create_processors(self, settings: dict[str, Any]) -> None:
        penalty = settings.get("repetition_penalty")
        self._penalty_processor: Any = None
        if penalty not in (None, 1):
            self._penalty_processor = transformers.RepetitionPenaltyLogitsProcessor(float(penalty))
        if self.do_sample and self._top_k:
            transformers.TopKLogitsWarper(self._top_k)  # validates it
        self._sampling_processors = [
            processor_class(float(settings[name]))
            for name, (processor_class, neutral_value) in _SAMPLING_PROCESSORS.items()
            if self.do_sample and settings.get(name) not in (None, neutral_value)
        ]

    def select_tokens(self, logits: Tensor, rows: Sequence[Row]) -> list[int]:
        """Return the next token of each of `rows`. Sampling draws once from its `random`."""
        if self._penalty_processor is not None:
            tokens = pad_sequences([np.array(r.tokens[r.decoder_start :]) for r in rows], -1)
            # Padding repeats the first token, so that it penalizes no additional token.
            input_ids = copy_to_device(np.where(tokens < 0, tokens[:, :1], tokens), logits.device)
            logits = self._penalty_processor(input_ids, logits)
        if self._suppressed_tokens:
            logits[:, self._suppressed_tokens] = -torch.inf
        if not self.do_sample:
            return logits.argmax(dim=-1).tolist()
        # Selecting the top k first gives the same distribution, with far less to process.
        candidates = None
        if self._top_k:
            logits, candidates = logits.topk(min(self._top_k, logits.shape[1]))
        for processor in self._sampling_processors:
            logits = processor(None, logits)
        quantiles = np.array([[row.random.random()] for row in rows], dtype=np.float32)
        indices = _invert_distribution(logits, copy_to_device(quantiles, logits.device))
        return (indices if candidates is None else candidates.gather(1, indices))[:, 0].tolist()


def _invert_distribution(logits: Tensor, quantiles: Tensor) -> Tensor:
    """Return the index at which the cumulative probability of each row reaches its quantile."""
    probabilities = logits.softmax(dim=-1)
    # The mask prevents rounding in the sum from selecting a token of probability 0.
    cumulative = probabilities.cumsum(dim=-1).masked_fill_(probabilities == 0, -1)
    is_reached = cumulative >= quantiles * cumulative.amax(dim=-1, keepdim=True)
    return is_reached.byte().argmax(dim=-1, keepdim=True)
