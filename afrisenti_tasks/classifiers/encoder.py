"""Inference with a transformers sequence classifier."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig

from afrisenti_tasks.benchmark.languages import (
    CUSTOM,
    LANGUAGE_PLACEHOLDER,
    TRACKS,
    resolve_track_path,
)
from afrisenti_tasks.benchmark.metrics import Scores
from afrisenti_tasks.benchmark.signature import compute_digest
from afrisenti_tasks.classifiers.batches import iter_encoder_batches
from afrisenti_tasks.classifiers.checkpoint import MIN_LOG_PROBABILITY, Checkpoint, ProgressCallback
from afrisenti_tasks.classifiers.encoder_loading import (
    find_adapter_base,
    load_adapter,
    load_full_model,
)
from afrisenti_tasks.classifiers.labels import (
    list_distinct_labels,
    parse_labels_argument,
    resolve_output_labels,
)
from afrisenti_tasks.classifiers.language_adapter import LanguageAdapter
from afrisenti_tasks.classifiers.loading import LoadingOptions, translate_load_errors
from afrisenti_tasks.classifiers.pretrained import get_max_input_length
from afrisenti_tasks.classifiers.recipe_file import RECIPE_FILE, RecipeFile, read_recipe_file
from afrisenti_tasks.classifiers.repository import CONFIG_FILE, Repository
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.fingerprints import compute_files_fingerprint
from afrisenti_tasks.utils.hardware import resolve_device, select_matmul_mode

logger = logging.getLogger("lm_eval.afrisenti")


class EncoderClassifier(Checkpoint):
    """A transformers model or a PEFT adapter. With `options.peft`, `name` is the base model."""

    _takes_language_adapter = False

    def __init__(self, name: str, options: LoadingOptions) -> None:
        self._options = options
        self.repository = Repository(str(options.peft or name), str(options.revision))
        argument = parse_labels_argument(options.labels) if options.labels else []
        with translate_load_errors(self.repository.name):
            self._base = find_adapter_base(self.repository, name if options.peft else None)
            recipe_path = self.repository.find_file(RECIPE_FILE)
            self._recipe_file = read_recipe_file(recipe_path.parent) if recipe_path else None
            self._output_labels = self._read_output_labels(argument)
            fingerprints = [r.compute_fingerprint() for r in (self.repository, self._base) if r]
        match self._recipe_file:
            case RecipeFile(recipe={"encoder": {"language_adapter": str()}}):
                self._takes_language_adapter = True
        pattern = str(options.language_adapter) if self._takes_language_adapter else ""
        self._adapter_pattern = pattern
        if pattern:
            directories = (resolve_track_path(pattern, track) for track in TRACKS)
            fingerprints += [compute_files_fingerprint([directory]) for directory in directories]
        if LANGUAGE_PLACEHOLDER in pattern:
            self.dedicated_tracks = frozenset(TRACKS)
        self._models: dict[str | None, tuple[Any, Any]] = {}  # only that of the latest track
        self.labels = list_distinct_labels(self._output_labels)
        self.fingerprint = compute_digest([fingerprints, self._output_labels, options.dtype])
        is_used = {
            "labels": self._output_labels == argument,
            "peft": True,
            "language_adapter": bool(pattern),
            "revision": not self.repository.is_local,
        }
        self.used_options = frozenset(filter(is_used.get, is_used))

    @torch.inference_mode()
    def compute_log_probabilities(
        self,
        tweets: Sequence[str],
        track: str | None = None,
        on_progress: ProgressCallback = lambda _: None,
    ) -> Scores:
        track = track if track in self.dedicated_tracks else None
        if track not in self._models:
            self._models.clear()
            self._models[track] = self._load_model(track or CUSTOM)
        model, tokenizer = self._models[track]
        max_length = get_max_input_length(model, tokenizer)
        outputs = torch.empty(len(tweets), len(self._output_labels), dtype=torch.float64)
        for batch, inputs in iter_encoder_batches(tweets, model, tokenizer, max_length):
            with select_matmul_mode(model):
                logits = model(**inputs).logits
            outputs[batch] = logits.cpu().double().log_softmax(dim=-1)
            on_progress(len(batch))
        # Several outputs can share a label, such as one star and two stars.
        masks = [[output == label for output in self._output_labels] for label in self.labels]
        columns = [outputs[:, mask].logsumexp(dim=1) for mask in masks]
        return torch.stack(columns, dim=1).clamp(min=MIN_LOG_PROBABILITY).numpy()

    def validate_track(self, track: str) -> None:
        if self._takes_language_adapter and not self._open_language_adapter(track):
            logger.warning(
                "%s was trained over a language adapter, and scores %s without one. Pass "
                "language_adapter= in --model_args to apply one.",
                self.repository.name,
                track,
            )

    def _open_language_adapter(self, track: str) -> LanguageAdapter | None:
        pattern = self._adapter_pattern
        return LanguageAdapter.from_pattern(pattern, track) if pattern else None

    def _load_model(self, track: str) -> tuple[Any, Any]:
        adapter, output_count = self._open_language_adapter(track), len(self._output_labels)
        with translate_load_errors(self.repository.name), torch.inference_mode(False):
            model, tokenizer = (
                load_adapter(self.repository, self._base, output_count, self._options, adapter)
                if self._base
                else load_full_model(self.repository, self._options)
            )
            model.config.pad_token_id = tokenizer.pad_token_id
            return model.to(resolve_device(self._options.device)), tokenizer

    def _read_output_labels(self, argument: list[str]) -> list[str]:
        if self._recipe_file and self._recipe_file.labels:
            return list(self._recipe_file.labels)
        if self._recipe_file and self._recipe_file.encoder_digest:
            raise AfriSentiError(
                f"Expected a classifier, got the language adapter {self.repository.name}. Pass it "
                "as language_adapter=, and a task adapter as pretrained=."
            )
        source = self.repository
        if self._base and not source.find_file(CONFIG_FILE):  # PEFT saves no output names
            if argument:
                return argument  # the base model's names may not describe the adapter's head
            source = self._base
        config = AutoConfig.from_pretrained(source.name, **self._options.get_hub_options(source))
        output_names = [str(name) for _, name in sorted(config.id2label.items())]
        return resolve_output_labels(self.repository.name, output_names, argument)
