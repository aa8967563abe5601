"""Detection of scored documents that a checkpoint was trained or selected on."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.languages import MULTILINGUAL
from afrisenti_tasks.benchmark.task import Task
from afrisenti_tasks.classifiers.checkpoint import Checkpoint
from afrisenti_tasks.classifiers.recipe_file import RecipeFile, read_recipe_file
from afrisenti_tasks.classifiers.text_hashes import hash_documents
from afrisenti_tasks.errors import AfriSentiError


def find_seen_ids(
    checkpoints: Iterable[Checkpoint], documents: Sequence[Document]
) -> list[str] | None:
    """Return the near-duplicates of any checkpoint's texts, or `None` if one has no record."""
    seen_hashes: set[int] = set()
    for checkpoint in checkpoints:
        if (hashes := checkpoint.read_text_hashes()) is None:
            return None
        seen_hashes |= hashes.seen
    return _select_matching_ids(documents, seen_hashes)


def validate_not_refitted(name: str, checkpoint: Checkpoint, task: Task) -> None:
    """Raise `AfriSentiError` if `task` scores dev data on which `--refit` trained `checkpoint`."""
    match read_recipe_file(Path(name)):
        case RecipeFile(recipe={"refit": True, "languages": [_, *_] as languages}):
            if task.split == "dev" and task.track in (*languages, MULTILINGUAL):
                raise AfriSentiError(
                    f"afrisenti_split must be test for {name} on {task.track}, because --refit "
                    "trained it on dev. Train without --refit to score dev."
                )
    hashes = checkpoint.read_text_hashes()
    # `predict` gives all its texts one placeholder label, and reports no score.
    if hashes and hashes.refitted and len({d["label"] for d in task.documents}) > 1:
        dev_count = len(_select_matching_ids(task.documents, hashes.refitted))
        if dev_count > len(task.documents) / 2:
            raise AfriSentiError(
                f"{name} cannot be scored on this data, because --refit trained it on dev, which "
                f"has {dev_count:,} of these {len(task.documents):,} texts. Train without --refit "
                "to score dev."
            )


def _select_matching_ids(documents: Iterable[Document], hashes: set[int]) -> list[str]:
    return [d["id"] for d in documents if not hashes.isdisjoint(hash_documents([d]))]
