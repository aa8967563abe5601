"""Inference with a transformers sequence classifier."""

from collections.abc import Sequence

import torch

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.classifiers.batches import iter_encoder_batches
from afrisenti_tasks.classifiers.checkpoint import MIN_LOG_PROBABILITY, ProgressCallback
from afrisenti_tasks.classifiers.encoder_loading import load_encoder
from afrisenti_tasks.classifiers.loading import LoadingOptions, translate_load_errors
from afrisenti_tasks.classifiers.pretrained import get_max_input_length
from afrisenti_tasks.utils.hardware import resolve_device, select_matmul_mode
from afrisenti_tasks.utils.identity import compute_files_fingerprint


class EncoderClassifier:
    """A `Checkpoint` that runs a transformers model, with or without a PEFT adapter.

    Args:
        name: The directory or Hub name of a model or an adapter. If `options.peft` is set, it
            names that adapter's base model.
        options: How to load the model.

    Raises:
        AfriSentiError: The checkpoint is missing or corrupt, or is not a sentiment classifier.
    """

    dedicated_tracks: frozenset[str] = frozenset()

    def __init__(self, name: str, options: LoadingOptions) -> None:
        with translate_load_errors(options.peft or name):
            encoder = load_encoder(name, options)
            self._model = encoder.model.to(resolve_device(options.device))
        self._tokenizer = encoder.tokenizer
        self._output_labels = encoder.output_labels
        self._model.config.pad_token_id = self._tokenizer.pad_token_id
        self._max_input_length = get_max_input_length(self._model, self._tokenizer)
        self.identity = compute_files_fingerprint(
            encoder.directories, self._output_labels, self._model.dtype
        )

    @torch.inference_mode()
    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Scores:
        """See `Checkpoint.compute_log_probabilities`."""
        outputs = torch.empty(len(tweets), len(self._output_labels), dtype=torch.float64)
        batches = iter_encoder_batches(tweets, self._model, self._tokenizer, self._max_input_length)
        for batch, inputs in batches:
            with select_matmul_mode(self._model):
                logits = self._model(**inputs).logits
            outputs[batch] = logits.cpu().double().log_softmax(dim=-1)
            if on_progress:
                on_progress(len(batch))
        # Several outputs can share a label, such as one star and two stars.
        masks = [[output == label for output in self._output_labels] for label in LABELS]
        columns = [outputs[:, mask].logsumexp(dim=1) for mask in masks]
        return torch.stack(columns, dim=1).clamp(min=MIN_LOG_PROBABILITY).numpy()
