"""The training pipeline, from a configuration to finished model directories."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from afrisenti_tasks.benchmark.files import REVISION
from afrisenti_tasks.benchmark.languages import (
    CUSTOM,
    LANGUAGE_PLACEHOLDER,
    find_track,
    resolve_track_path,
)
from afrisenti_tasks.benchmark.metrics import build_confusion_matrix, compute_majority_baseline
from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.classifiers.recipe_file import write_recipe_file
from afrisenti_tasks.classifiers.repository import Repository
from afrisenti_tasks.classifiers.text_hashes import (
    TextHashes,
    hash_documents,
    read_text_hashes,
    write_text_hashes,
)
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import AdaptationConfig, TrainingConfig
from afrisenti_tasks.training.dataset import (
    TrainingDataset,
    load_training_dataset,
    load_unlabelled_texts,
)
from afrisenti_tasks.training.selection import select_best_candidate
from afrisenti_tasks.training.staging import (
    is_main_process,
    read_config,
    stage_model_directory,
    validate_output,
)
from afrisenti_tasks.utils.fingerprints import compute_files_fingerprint
from afrisenti_tasks.utils.paths import expand_user_path, resolve_model_name

_RECORDED_PACKAGES = ("afrisenti-tasks", "torch", "transformers", "peft", "scikit-learn")


@dataclass(frozen=True)
class TrainingResult:
    """The keys of `recipe.json` that describe the outcome. docs/classifiers.md defines them."""

    labels: tuple[str, ...]
    train_tweets: int
    dev_tweets: int
    dev_weighted_f1: float
    dev_constant_weighted_f1: float
    chosen: str
    candidates: dict[str, float]
    chosen_by_language: dict[str, str]
    seconds: int
    data: str | None
    versions: dict[str, str]


def train_models(
    config: TrainingConfig, output: Path, force: bool
) -> Iterator[tuple[Path, TrainingResult]]:
    """Train one model, or one per language if `output` contains `@lang`, and yield each result.

    Finished models are skipped, unless all are finished. Only the main process yields.
    """
    configs = {
        expand_user_path(name).resolve(): _hash_language_adapters(model_config)
        for name, model_config in _expand_language_placeholder(config, str(output)).items()
    }
    configs = {p: c for p, c in configs.items() if read_config(p, TrainingConfig) != c} or configs
    for directory, model_config in configs.items():
        validate_output(directory, model_config, force)
    for directory, model_config in configs.items():
        with stage_model_directory(directory, model_config, force) as staging_directories:
            result = _train_model(model_config, *staging_directories)
        if is_main_process():
            yield directory, result


def adapt_encoder(config: AdaptationConfig, output: Path, force: bool) -> tuple[Path, int, float]:
    """Train a language adapter, and return its directory, its token count and its last loss."""
    track = find_track(config.text)
    if LANGUAGE_PLACEHOLDER in str(output) and not track:
        raise AfriSentiError(f"@lang in --output requires a language code, got {config.text}.")
    directory = resolve_track_path(str(output), track or "").resolve()
    texts = load_unlabelled_texts(config.text)
    config = replace(config, content_hash=compute_short_hash(texts))
    with stage_model_directory(directory, config, force) as (model_directory, checkpoints):
        from afrisenti_tasks.training.masked_lm import train_language_adapter  # imports torch

        result = train_language_adapter(config, texts, model_directory, checkpoints / "language")
    return directory, *result


def _expand_language_placeholder(config: TrainingConfig, output: str) -> dict[str, TrainingConfig]:
    if LANGUAGE_PLACEHOLDER not in output:
        return {output: config}
    configs = {CUSTOM: replace(config, languages=())} if config.custom else {}
    configs |= {code: replace(config, languages=(code,), custom=None) for code in config.languages}
    return {output.replace(LANGUAGE_PLACEHOLDER, track): configs[track] for track in configs}


def _hash_language_adapters(config: TrainingConfig) -> TrainingConfig:
    if not (pattern := config.encoder and config.encoder.language_adapter):
        return config
    tracks = [*config.languages, *config.dev_languages, *([CUSTOM] if config.custom else [])]
    directories = (resolve_track_path(pattern, track) for track in tracks)
    return replace(config, language_adapter_hash=compute_files_fingerprint(directories))


def _train_model(
    config: TrainingConfig, model_directory: Path, checkpoint_directory: Path
) -> TrainingResult:
    start_time = time.monotonic()
    dataset = load_training_dataset(config)
    track_candidates: dict[str, str] = {}
    if config.encoder:
        from afrisenti_tasks.training.encoder import train_encoder  # imports torch

        candidates = train_encoder(
            config, config.encoder, dataset, model_directory, checkpoint_directory
        )
    elif config.probe:
        from afrisenti_tasks.training.probe import train_probe  # imports torch and scikit-learn

        candidates = train_probe(
            config, config.probe, dataset, model_directory, checkpoint_directory
        )
    else:
        from afrisenti_tasks.training.ngram import train_ngram_model  # imports scikit-learn

        candidates, track_candidates = train_ngram_model(dataset, config.refit, model_directory)
    best_candidate = select_best_candidate(candidates)
    gold_matrix = build_confusion_matrix(((d["label"], None) for d in dataset.dev), dataset.labels)
    result = TrainingResult(
        labels=dataset.labels,
        train_tweets=len(dataset.train),
        dev_tweets=len(dataset.dev),
        dev_weighted_f1=candidates[best_candidate],
        dev_constant_weighted_f1=float(compute_majority_baseline(gold_matrix)),
        chosen=best_candidate,
        candidates=candidates,
        chosen_by_language=track_candidates,
        seconds=round(time.monotonic() - start_time),
        data=REVISION if config.languages or config.dev_languages else None,
        versions={package: version(package) for package in _RECORDED_PACKAGES},
    )
    if is_main_process():
        write_text_hashes(model_directory, _hash_training_texts(config, dataset))
        write_recipe_file(model_directory, asdict(config), **asdict(result))
    return result


def _hash_training_texts(config: TrainingConfig, dataset: TrainingDataset) -> TextHashes:
    dev_hashes = hash_documents(chain(dataset.dev, *dataset.dev_by_language.values()))
    seen_hashes = hash_documents(dataset.train) | dev_hashes
    base = config.base_model and Repository(resolve_model_name(config.base_model))
    if base and (base_hashes := read_text_hashes(base)):  # `afrisenti train` wrote the encoder
        seen_hashes |= base_hashes.seen
    return TextHashes(seen_hashes, refitted=dev_hashes if config.refit else set())
