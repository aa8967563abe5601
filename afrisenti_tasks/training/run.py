"""The training pipeline, from a configuration to finished model directories."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

from afrisenti_tasks.benchmark.documents import LABELS
from afrisenti_tasks.benchmark.files import REVISION
from afrisenti_tasks.benchmark.languages import CUSTOM, LANGUAGE_PLACEHOLDER
from afrisenti_tasks.benchmark.metrics import build_confusion_matrix, compute_majority_baseline
from afrisenti_tasks.classifiers.recipe_file import write_recipe_file
from afrisenti_tasks.training.config import TrainingConfig
from afrisenti_tasks.training.dataset import load_training_dataset
from afrisenti_tasks.training.selection import select_best_candidate
from afrisenti_tasks.training.staging import (
    StagingDirectory,
    is_main_process,
    select_pending_outputs,
    stage_output_directory,
)
from afrisenti_tasks.utils.paths import expand_user_path

_RECORDED_PACKAGES = ("afrisenti-tasks", "torch", "transformers", "peft", "scikit-learn")


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of training one model. The field names are keys of `recipe.json`.

    Attributes:
        labels: The label of each output.
        train_tweets: The number of training tweets, counting each text form and repetition.
        dev_tweets: The number of dev tweets.
        dev_weighted_f1: The dev score of the saved candidate, before any `refit`.
        dev_constant_weighted_f1: The majority-class baseline on the dev tweets.
        chosen: The name of the saved candidate.
        candidates: The dev score of each epoch or each value of C.
        chosen_by_language: For an n-gram model of several languages, the candidate that scores
            each language's track. `chosen` then scores all other tracks.
        seconds: The duration since the run last started or resumed.
        data: The commit of the official data, or `None` if no official language was trained.
        versions: The version of each package that affects training.
    """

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
    """Train one model, or one model per language.

    Args:
        config: The training settings.
        output: The model directory. If it contains `@lang`, each language gets a separate one.
        force: Whether to replace a finished model, or an unfinished run with other settings.

    Yields:
        Each finished directory and its result, in the main process only.
    """
    configs = {
        expand_user_path(name).resolve(): model_config
        for name, model_config in _expand_language_placeholder(config, str(output)).items()
    }
    for directory, model_config in select_pending_outputs(configs, force).items():
        with stage_output_directory(directory, model_config, force) as staging:
            result = _train_model(model_config, staging)
        if is_main_process():
            yield directory, result


def _expand_language_placeholder(config: TrainingConfig, output: str) -> dict[str, TrainingConfig]:
    if LANGUAGE_PLACEHOLDER not in output:
        return {output: config}
    configs = {CUSTOM: replace(config, languages=())} if config.custom else {}
    configs |= {code: replace(config, languages=(code,), custom=None) for code in config.languages}
    return {output.replace(LANGUAGE_PLACEHOLDER, track): configs[track] for track in configs}


def _train_model(config: TrainingConfig, staging: StagingDirectory) -> TrainingResult:
    start_time = time.monotonic()
    dataset = load_training_dataset(config)
    track_candidates: dict[str, str] = {}
    if config.encoder:
        from afrisenti_tasks.training.encoder import train_encoder  # imports torch

        candidates = train_encoder(config, config.encoder, dataset, staging)
    elif config.probe:
        from afrisenti_tasks.training.probe import train_probe  # imports torch and scikit-learn

        candidates = train_probe(config.probe, dataset, config.refit, staging)
    else:
        from afrisenti_tasks.training.ngram import train_ngram_models  # imports scikit-learn

        candidates, track_candidates = train_ngram_models(dataset, config.refit, staging.model)
    best_candidate = select_best_candidate(candidates)
    gold_matrix = build_confusion_matrix((document["label"], None) for document in dataset.dev)
    result = TrainingResult(
        labels=LABELS,
        train_tweets=len(dataset.train),
        dev_tweets=len(dataset.dev),
        dev_weighted_f1=candidates[best_candidate],
        dev_constant_weighted_f1=float(compute_majority_baseline(gold_matrix)),
        chosen=best_candidate,
        candidates=candidates,
        chosen_by_language=track_candidates,
        seconds=round(time.monotonic() - start_time),
        data=REVISION if config.languages else None,
        versions={package: version(package) for package in _RECORDED_PACKAGES},
    )
    if is_main_process():
        write_recipe_file(staging.model, asdict(config), asdict(result))
    return result
