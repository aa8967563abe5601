"""The output of lm-eval's built-in `afrisenti_<language>_prompt_<n>` tasks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from more_itertools import map_reduce

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.identity import RunIdentity
from afrisenti_tasks.benchmark.signature import ShotSetting, compute_short_hash
from afrisenti_tasks.results.readers.samples import Sample

BUILTIN_TASK_PATTERN = re.compile(r"afrisenti_[a-z]{3}_prompt_\d")
BUILTIN_VERSION = "built-in"
_HUB_DATASET = "masakhane/afrisenti"
_QUOTING = re.compile(r"""[\s"'\\]""")  # differs between readers of the TSV files


def join_builtin_samples(
    task: str, samples: Sequence[Sample], results: Mapping[str, Any], unknown: RunIdentity
) -> RunIdentity:
    """Replace each sample's row with its official document, and complete the identity `unknown`.

    If any row is not in the official test set, the rows stay a dataset of their own.
    """
    config = results["configs"].get(task, {})
    _, language, _, number = task.split("_")
    labels = tuple(config.get("doc_to_choice", unknown.labels))
    documents = []
    for index, row in enumerate(sample.doc for sample in samples):
        label = labels[row["label"]] if isinstance(row["label"], int) else row["label"]
        documents.append(
            Document(id=f"{index:05}", language=language, tweet=row["tweet"], label=label)
        )
    dataset, protocol = unknown.dataset, dict(unknown.protocol)
    official_documents = load_split(language)
    candidates = map_reduce(reversed(official_documents), _get_join_key)
    try:
        documents = [candidates[_get_join_key(document)].pop() for document in documents]
    except LookupError:
        dataset, protocol["data"] = _HUB_DATASET, f"file#{compute_short_hash(documents)}"
    for sample, document in zip(samples, documents, strict=True):
        sample.doc = document
    prompt = f"afrobench_{number}"
    seed = results["config"].fewshot_seed or 0
    shots = ShotSetting(config.get("num_fewshot") or 0, language, "train", seed)
    chat = "multiturn" if results["fewshot_as_multiturn"] and shots.shot_count else "yes"
    protocol = {
        "v": BUILTIN_VERSION,
        **protocol,
        "prompt": f"{prompt}#{compute_short_hash(config.get('doc_to_text'))}",
        "shots": str(shots),
        "limit": str(len(samples)) if len(samples) < len(official_documents) else "none",
        "chat": chat if results["chat_template_sha"] else "no",
        "template": (results["chat_template_sha"] or "none")[:8],
        "system": (results["system_instruction_sha"] or "none")[:8],
    }
    identity = replace(
        unknown, dataset=dataset, language=language, labels=labels, protocol=protocol
    )
    return replace(identity, prompt_name=prompt, prompt_hash=prompt)


def _get_join_key(document: Document) -> tuple[str, str]:
    return _QUOTING.sub("", document["tweet"]), document["label"]
