"""Tweet embeddings from a frozen encoder, which are the features of a probe."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel

from afrisenti_tasks.benchmark.text_forms import remove_markup
from afrisenti_tasks.classifiers.batches import iter_encoder_batches
from afrisenti_tasks.classifiers.checkpoint import ProgressCallback
from afrisenti_tasks.classifiers.embedding_settings import EmbeddingSettings
from afrisenti_tasks.classifiers.loading import LoadingOptions, translate_load_errors
from afrisenti_tasks.classifiers.pretrained import (
    get_max_input_length,
    load_model,
    load_tokenizer,
    validate_full_model,
)
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.hardware import resolve_device, select_matmul_mode

Embeddings = NDArray[np.float32]

_REFERENCE_TEXT = "What a good day."  # stored probes depend on it


class TweetEmbedder:
    """Concatenates the mean hidden states of several layers. A task head is ignored.

    Attributes:
        layers: The numbers of those layers, where 0 is the input embedding.
        reference_embedding: The embedding of a fixed text, which differs between encoders.
    """

    def __init__(
        self, encoder: Repository, settings: EmbeddingSettings, options: LoadingOptions
    ) -> None:
        name, self._settings = encoder.name, settings
        with translate_load_errors(name):
            validate_full_model(encoder)
            model, missing_weights = load_model(AutoModel, encoder, options)
            self._tokenizer = load_tokenizer(encoder, options)
            self._model = model.to(resolve_device(options.device))
        if model.config.is_encoder_decoder:
            raise AfriSentiError(f"A probe requires an encoder, got the encoder-decoder {name}.")
        if missing_names := sorted(key for key in missing_weights if not key.startswith("pooler.")):
            raise AfriSentiError(f"{name} lacks the weights {format_value_preview(missing_names)}.")
        self._max_length = min(settings.max_length, get_max_input_length(model, self._tokenizer))
        if (prefix_length := len(self._tokenizer.tokenize(settings.prefix))) > self._max_length / 2:
            raise AfriSentiError(
                f"--prefix must leave half of the {self._max_length} tokens of --max-length for "
                f"the text, got {prefix_length} tokens."
            )
        try:
            self.reference_embedding = self.embed_tweets([_REFERENCE_TEXT])[0]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise AfriSentiError(
                "A probe requires a text encoder with one hidden state per token in each layer, "
                f"got {name}, which raises {type(error).__name__}."
            ) from None

    @torch.inference_mode()
    def embed_tweets(
        self, tweets: Sequence[str], on_progress: ProgressCallback = lambda _: None
    ) -> Embeddings:
        """Return a row for each of `tweets`, and report each batch's size to `on_progress`."""
        # A tokenizer without special tokens would encode an empty text as no token.
        prefix, pad_token = self._settings.prefix, self._tokenizer.pad_token
        texts = [prefix + (remove_markup(tweet) or pad_token) for tweet in tweets]
        indices, rows = [], []
        batches = iter_encoder_batches(texts, self._model, self._tokenizer, self._max_length)
        for batch, inputs in batches:
            with select_matmul_mode(self._model):
                states = self._model(**inputs, output_hidden_states=True).hidden_states
            self.layers = [round(depth * (len(states) - 1)) for depth in self._settings.depths]
            mask = inputs["attention_mask"].float()[:, None]
            sums = torch.cat([(mask @ states[i].float())[:, 0] for i in self.layers], dim=1)
            rows.append(sums / mask.sum(dim=2))
            indices += batch
            on_progress(len(batch))
        return np.asarray(torch.cat(rows).cpu().numpy()[np.argsort(indices)])
