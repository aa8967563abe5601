"""The documents that a run trains on and selects a candidate on. No test split is read."""

from itertools import cycle, islice
from typing import NamedTuple

from more_itertools import flatten

from afrisenti_tasks.benchmark.columns import DEFAULT_COLUMNS
from afrisenti_tasks.benchmark.custom import resolve_labels
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.languages import CUSTOM, find_track
from afrisenti_tasks.benchmark.overlap import collect_fingerprints, compute_fingerprints
from afrisenti_tasks.benchmark.sampling import (
    compute_shuffle_key,
    group_documents,
    shuffle_stratified,
)
from afrisenti_tasks.benchmark.text_forms import STRIPPED_LANGUAGES, strip_tweet
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import OversampleField, TextForm, TrainingConfig
from afrisenti_tasks.training.custom_data import load_custom_splits
from afrisenti_tasks.utils.files import read_text
from afrisenti_tasks.utils.paths import expand_user_path


class TrainingDataset(NamedTuple):
    """The documents of one training run.

    Attributes:
        train: The training documents, after `limit`, `text_form` and `oversample`.
        dev: The pooled dev documents, without near-duplicates of any training document. Those of
            `dev_languages` are repeated to equal label shares, so that no label prior is selected.
        dev_by_language: For each language, the value of `dev` in a run on only that language.
    """

    labels: tuple[str, ...]
    train: list[Document]
    dev: list[Document]
    dev_by_language: dict[str, list[Document]]

    def merge_splits(self) -> list[Document]:
        """Return the training documents and the dev documents of each language."""
        return [*self.train, *flatten(self.dev_by_language.values())]


def load_training_dataset(config: TrainingConfig) -> TrainingDataset:
    splits = _load_splits(config)
    # The dev sets of other languages add no label, and lose the tweets of a label that is not used.
    split_count = 1 if config.dev_languages else 2
    documents = [d for pair in splits.values() for d in flatten(pair[:split_count])]
    labels = resolve_labels(config.custom.columns if config.custom else DEFAULT_COLUMNS, documents)
    if missing_labels := sorted({document["label"] for document in documents} - set(labels)):
        raise AfriSentiError(
            f"--labels must include every label of --languages, got {', '.join(labels)}, which "
            f"lacks {', '.join(missing_labels)}."
        )
    fingerprints = {language: collect_fingerprints(splits[language][0]) for language in splits}
    all_fingerprints = set().union(*fingerprints.values())
    train, dev, dev_by_language = [], [], {}
    for language, (train_split, dev_split) in splits.items():
        text_form = config.text_form if language in STRIPPED_LANGUAGES else "original"
        train_documents = _select_train_documents(train_split, language, config.limit)
        train += _apply_text_form(train_documents, text_form)
        dev_split = [document for document in dev_split if document["label"] in labels]
        unseen_documents = _remove_near_duplicates(dev_split, fingerprints[language])
        dev_documents = shuffle_stratified(unseen_documents)[: config.limit]
        dev_by_language[language] = _apply_text_form(dev_documents, text_form)
        pooled_documents = _remove_near_duplicates(unseen_documents, all_fingerprints)
        pooled_documents = shuffle_stratified(pooled_documents)[: config.limit]
        if config.dev_languages:
            pooled_documents = oversample_documents(pooled_documents, "label", config.seed)
        dev += _apply_text_form(pooled_documents, text_form)
    if config.dev_languages and len({document["label"] for document in dev}) < 2:
        raise AfriSentiError(f"--dev-languages requires sentiment labels, got {', '.join(labels)}.")
    if config.custom and not (config.dev_languages or dev_by_language[CUSTOM]):
        raise AfriSentiError(
            f"{config.custom.dev_file or config.custom.train_file}: expected a dev tweet that is "
            "not a near-duplicate of a training tweet, got none. Pass --dev-file with other tweets."
        )
    if config.oversample:
        train = oversample_documents(train, config.oversample, config.seed)
    return TrainingDataset(labels, train, dev, dev_by_language)


def oversample_documents(
    documents: list[Document], field: OversampleField, seed: int
) -> list[Document]:
    """Repeat documents until all groups by `field` are as large as the largest."""
    shuffled = sorted(documents, key=lambda document: compute_shuffle_key(seed, document["id"]))
    groups = group_documents(field, shuffled).values()
    group_size = max(map(len, groups), default=0)
    return [document for group in groups for document in islice(cycle(group), group_size)]


def load_unlabelled_texts(source: str) -> list[str]:
    """Return the train and dev tweets of the language `source`, or the lines of that file."""
    if track := find_track(source):
        return [d["tweet"] for split in ("train", "dev") for d in load_split(track, split)]
    lines = read_text(expand_user_path(source)).split("\n")
    if texts := [line.strip() for line in lines if line.strip()]:
        return texts
    raise AfriSentiError(f"Expected one text per line, got the blank file {source}.")


def _load_splits(config: TrainingConfig) -> dict[str, tuple[list[Document], list[Document]]]:
    """Return the train and the dev documents of each language. One of the two can be empty."""
    dev_languages = config.dev_languages or config.languages
    splits = {
        code: (
            load_split(code, "train") if code in config.languages else [],
            load_split(code, "dev") if code in dev_languages else [],
        )
        for code in dict.fromkeys(config.languages + dev_languages)
    }
    if config.custom:
        train, dev = load_custom_splits(config.custom, config.seed)
        splits[CUSTOM] = (train + dev, []) if config.dev_languages else (train, dev)
    return splits


def _select_train_documents(
    documents: list[Document], language: str, limit: int | None
) -> list[Document]:
    subset = shuffle_stratified(documents)[:limit]
    if missing_labels := {d["label"] for d in documents} - {d["label"] for d in subset}:
        raise AfriSentiError(
            f"--limit must keep every label, got {limit}, which leaves {language} with no "
            f"{min(missing_labels)} tweet."
        )
    return subset


def _apply_text_form(documents: list[Document], text_form: TextForm) -> list[Document]:
    if text_form == "original":
        return documents
    stripped: list[Document] = [{**d, "tweet": strip_tweet(d["tweet"])} for d in documents]
    return documents + stripped if text_form == "both" else stripped


def _remove_near_duplicates(documents: list[Document], fingerprints: set[str]) -> list[Document]:
    return [d for d in documents if fingerprints.isdisjoint(compute_fingerprints(d["tweet"]))]
