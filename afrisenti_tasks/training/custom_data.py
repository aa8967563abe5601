"""A user's own labelled files as a train split and a dev split."""

from pathlib import Path

from more_itertools import map_reduce

from afrisenti_tasks.benchmark.columns import DEFAULT_COLUMNS, ColumnOptions
from afrisenti_tasks.benchmark.custom import load_custom_file
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.overlap import compute_fingerprints
from afrisenti_tasks.benchmark.sampling import compute_shuffle_key, group_documents
from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import HOLDOUT_FRACTION, CustomDataConfig
from afrisenti_tasks.utils.paths import expand_user_path


def build_custom_data_config(
    train_file: Path | None, dev_file: Path | None, columns: ColumnOptions
) -> CustomDataConfig | None:
    """Read and validate the files, and return their settings, or `None` without `train_file`."""
    if train_file is None:
        if dev_file is not None or columns != DEFAULT_COLUMNS:
            raise AfriSentiError(
                "--dev-file, --labels, --text-column, --label-column and --label-map require "
                "--train-file."
            )
        return None
    train = _load_documents(train_file, columns)
    if len(labels := list(group_documents("label", train))) < 2:
        raise AfriSentiError(
            f"--train-file must contain at least two labels, got only {labels} in {train_file}."
        )
    dev = None if dev_file is None else _load_documents(dev_file, columns)
    return CustomDataConfig(
        content_hash=compute_short_hash([train, dev, *(columns.labels or ())]),
        train_file=str(train_file),
        dev_file=None if dev_file is None else str(dev_file),
        columns=columns,
    )


def load_custom_splits(
    config: CustomDataConfig, seed: int
) -> tuple[list[Document], list[Document]]:
    """Return the train and dev documents of `config`. Without a dev file, `seed` selects them."""
    documents = _load_documents(config.train_file, config.columns)
    if config.dev_file is None:
        return split_holdout(documents, seed)
    return documents, _load_documents(config.dev_file, config.columns)


def split_holdout(documents: list[Document], seed: int) -> tuple[list[Document], list[Document]]:
    """Split `documents` into train and dev, with `HOLDOUT_FRACTION` of each label in dev.

    The near-duplicates of a tweet count as one tweet and stay together. A label with two or more
    distinct tweets appears in both splits, and a label with one appears in train. The result
    depends on `seed` and not on the order of `documents`.
    """
    train, dev = [], []
    for label_documents in group_documents("label", documents).values():
        groups = map_reduce(label_documents, lambda d: min(compute_fingerprints(d["tweet"])))
        dev_count = min(max(1, round(HOLDOUT_FRACTION * len(groups))), len(groups) - 1)
        keys = sorted(groups, key=lambda fingerprint: compute_shuffle_key(seed, fingerprint))
        dev += [document for key in keys[:dev_count] for document in groups[key]]
        train += [document for key in keys[dev_count:] for document in groups[key]]
    return train, dev


def _load_documents(path: str | Path, columns: ColumnOptions) -> list[Document]:
    return load_custom_file(expand_user_path(path), columns)
