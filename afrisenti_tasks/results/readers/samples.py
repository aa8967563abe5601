"""Parsing of the samples of one task, as lm-eval logs them with `--log_samples`."""

import codecs
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from afrisenti_tasks.benchmark.data import parse_document_id
from afrisenti_tasks.benchmark.documents import Document, validate_unique_ids
from afrisenti_tasks.benchmark.extraction import UNPARSED
from afrisenti_tasks.benchmark.identity import RunIdentity
from afrisenti_tasks.benchmark.languages import CUSTOM, LANGUAGES, MULTILINGUAL
from afrisenti_tasks.benchmark.signature import compute_short_hash
from afrisenti_tasks.errors import AfriSentiError, escape_control_characters
from afrisenti_tasks.results.run import UNKNOWN_IDENTITY, Track

MAX_SAMPLE_COUNT = 2_000_000  # per file
_MIN_SAMPLE_BYTES = 64
_Row = TypeVar("_Row")


class Sample(msgspec.Struct, Generic[_Row], gc=False):
    """The fields that are used. The prompts, which are most of the file, are not decoded."""

    doc: _Row
    resps: list[list[Any]]
    filtered_resps: list[tuple[float, Any] | str]
    weighted_f1: tuple[str, str | None] | None = None  # the gold label and the prediction
    unparsed: float | None = None
    truncated: float | None = None


def read_samples_file(path: Path, sample_type: type[Sample[Any]]) -> list[Sample[Any]]:
    """Return the samples in `path`, in the order of its lines."""
    decoder = msgspec.json.Decoder(sample_type, strict=False)  # lm-eval logs numbers as strings
    samples = []
    with path.open("rb", buffering=2**20) as file:
        # Counting the lines takes a small fraction of the time of decoding them.
        may_exceed_limit = path.stat().st_size > _MIN_SAMPLE_BYTES * MAX_SAMPLE_COUNT
        if may_exceed_limit and next(islice(file, MAX_SAMPLE_COUNT, None), None):
            raise AfriSentiError(f"{path} exceeds the limit of {MAX_SAMPLE_COUNT:,} samples.")
        file.seek(0)
        for line_number, line in enumerate(file, start=1):
            if line.isspace():
                continue
            try:
                samples.append(decoder.decode(line.removeprefix(codecs.BOM_UTF8)))
            except (ValueError, msgspec.DecodeError):
                raise AfriSentiError(
                    f"{path}, line {line_number}: expected a sample of an afrisenti task, "
                    "got a truncated line or another task's sample."
                ) from None
    if not samples:
        raise AfriSentiError(f"{path}: expected samples, got an empty file.")
    return samples


def infer_identity(samples: Iterable[Sample[Document]], task: str) -> RunIdentity:
    """Return the data and the language of `samples`. `task` is empty for a renamed file."""
    documents = sorted((sample.doc for sample in samples), key=lambda document: document["id"])
    language, origin = documents[0]["language"], parse_document_id(documents[0]["id"])
    if task.endswith(CUSTOM) or language not in LANGUAGES or origin is None:
        protocol = {"data": f"file#{compute_short_hash(documents)}", "split": CUSTOM}
        language = escape_control_characters(language)
        return replace(UNKNOWN_IDENTITY, dataset=CUSTOM, language=language, protocol=protocol)
    is_pooled = task.endswith("subtask_b") or any(d["language"] != language for d in documents)
    return replace(
        UNKNOWN_IDENTITY,
        language=MULTILINGUAL if is_pooled or origin[0] == MULTILINGUAL else language,
        protocol=UNKNOWN_IDENTITY.protocol | {"split": origin[1]},
    )


def build_track(
    samples: list[Sample[Document]], identity: RunIdentity, signature: str | None, source: object
) -> Track:
    """Return the track of `samples`, sorted by ID. `source` names them in an error message."""
    validate_unique_ids((sample.doc["id"] for sample in samples), source)
    samples = sorted(samples, key=lambda sample: sample.doc["id"])
    track = Track([sample.doc for sample in samples], [], identity.protocol["split"], None)
    track.identity, track.signature = identity, signature
    version = identity.protocol.get("v", "")
    try:
        track.version = int(version) if version.isdecimal() else _infer_version(samples[0])
        _read_outputs(track, samples)
    except (ValueError, LookupError, TypeError):
        raise AfriSentiError(
            f"{source}: expected samples with the labels {', '.join(identity.labels)}, got another "
            "task's samples or edited ones. Other labels need the run's results file."
        ) from None
    return track


def _read_outputs(track: Track, samples: list[Sample[Document]]) -> None:
    outputs: list[Any] = [sample.filtered_resps for sample in samples]
    if len(outputs[0]) == 1:
        # Extraction depends on the prompt, so the label that the task logged is authoritative.
        predictions = [None if label == UNPARSED else label for (label,) in outputs]
        track.responses = [str(sample.resps[0][0]) for sample in samples]
        if samples[0].truncated is not None:
            track.truncated = [bool(sample.truncated) for sample in samples]
    else:
        rows = [[value for value, _ in output] for output in outputs]
        track.log_likelihoods = np.array(rows, np.float64).reshape(len(rows), len(track.labels))
        predictions = [
            sample.weighted_f1[1]
            if sample.weighted_f1
            else track.predict_label(sample.doc["id"], row)
            for sample, row in zip(samples, rows, strict=True)
        ]
    # This validates and escapes each label, and makes equal labels one object.
    labels = {label: label for label in track.labels}
    names = {*track.gold_labels, *filter(None, predictions)}
    labels |= {name: labels[escape_control_characters(name)] for name in names}
    track.predictions = [None if label is None else labels[label] for label in predictions]
    for document in track.documents:
        document["label"] = labels[document["label"]]


def _infer_version(sample: Sample[Document]) -> int:
    """Distinguish version 3 from earlier likelihood samples, for a file without a task version."""
    has_spellings = any(len(spellings) > 1 for spellings in sample.resps)
    return 3 if has_spellings or sample.unparsed is not None else 2
