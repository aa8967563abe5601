"""Parsing of one samples file, as lm-eval writes it with `--log_samples`."""

import codecs
import math
from pathlib import Path
from typing import Any

import msgspec

from afrisenti_tasks.benchmark.data import parse_document_id
from afrisenti_tasks.benchmark.documents import LABELS, Document, validate_unique_ids
from afrisenti_tasks.benchmark.extraction import UNPARSED
from afrisenti_tasks.benchmark.languages import CUSTOM, LANGUAGES, MULTILINGUAL
from afrisenti_tasks.benchmark.likelihoods import select_argmax_label
from afrisenti_tasks.benchmark.metrics import PREDICTIONS
from afrisenti_tasks.benchmark.signature import parse_signature
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.run import Track, format_custom_track_name

MAX_SAMPLE_COUNT = 2_000_000  # per file


class _Sample(msgspec.Struct):
    """The fields that are used. The prompts, which are most of the file, are not decoded."""

    doc: Document
    resps: list[list[Any]]
    filtered_resps: list[tuple[float, Any] | str]
    weighted_f1: tuple[str, str | None] | None = None  # the gold label and the prediction
    unparsed: float | None = None
    truncated: float | None = None


def read_samples_file(
    path: Path, task: str, signature: str | None, full_size: int | None
) -> tuple[str, Track]:
    """Read a samples file and return the name of its track and the track.

    Args:
        path: The `.jsonl` file.
        task: The task's name, or "" if the file was renamed.
        signature: The task's signature, if the results file exists.
        full_size: The size of the complete split, if the results file exists.

    Raises:
        AfriSentiError: The file is empty, truncated, too large or from another task.
    """
    samples = _decode_samples(path)
    documents = [sample.doc for sample in samples]
    name, split = _identify_track(documents, task)
    settings = parse_signature(signature) if signature else {}
    version = int(settings["v"]) if "v" in settings else _infer_version(samples[0])
    track = Track(documents, [], split, full_size, signature=signature, version=version)
    outputs: list[Any] = [sample.filtered_resps for sample in samples]
    if len(outputs[0]) == 1:
        # Extraction depends on the prompt, so the label that the task logged is authoritative.
        track.predictions = [None if label == UNPARSED else label for (label,) in outputs]
        track.responses = [str(sample.resps[0][0]) for sample in samples]
        if samples[0].truncated is not None:
            track.truncated = [bool(sample.truncated) for sample in samples]
        return name, track
    is_afrobench = settings.get("prompt", "").startswith("afrobench_")
    track.breaks_ties_by_id = version >= 3 and not is_afrobench
    track.log_likelihoods = [[value for value, _ in output] for output in outputs]
    track.predictions = [
        sample.weighted_f1[1] if sample.weighted_f1 else predict_label(track, sample.doc, values)
        for sample, values in zip(samples, track.log_likelihoods, strict=True)
    ]
    return name, track


def predict_label(track: Track, document: Document, log_likelihoods: list[float]) -> str | None:
    """Return the label that the task version of `track` predicts from `log_likelihoods`.

    From version 3, `document` is unparsed if every value is -inf: no label was in the top-k list.
    """
    if (track.version or 0) >= 3 and max(log_likelihoods) == -math.inf:
        return None
    return select_argmax_label(log_likelihoods, document["id"] if track.breaks_ties_by_id else None)


def _decode_samples(path: Path) -> list[_Sample]:
    decoder = msgspec.json.Decoder(_Sample, strict=False)  # lm-eval logs numbers as strings
    samples: list[_Sample] = []
    with path.open("rb") as file:
        for line_number, line in enumerate(file, start=1):
            if line_number > MAX_SAMPLE_COUNT:
                raise AfriSentiError(f"{path} exceeds the limit of {MAX_SAMPLE_COUNT:,} samples.")
            if not line.strip():
                continue
            try:
                samples.append(decoder.decode(line.removeprefix(codecs.BOM_UTF8)))
                _validate_sample(samples[-1], len(samples[0].filtered_resps))
            except (ValueError, msgspec.DecodeError):
                raise AfriSentiError(
                    f"{path}, line {line_number}: expected a sample of an afrisenti task, "
                    "got a truncated line or another task's sample."
                ) from None
    if not samples:
        raise AfriSentiError(f"{path}: expected samples, got an empty file.")
    validate_unique_ids((sample.doc["id"] for sample in samples), path)
    return sorted(samples, key=lambda sample: sample.doc["id"])


def _validate_sample(sample: _Sample, output_count: int) -> None:
    match sample.filtered_resps:
        case [tuple(), tuple(), tuple()]:
            is_valid = not sample.weighted_f1 or sample.weighted_f1[1] in PREDICTIONS
        case [label]:
            is_valid = label in (*LABELS, UNPARSED) and any(sample.resps[:1])
        case _:
            is_valid = False
    is_valid &= sample.doc["label"] in LABELS and len(sample.filtered_resps) == output_count
    if not is_valid:
        raise ValueError


def _identify_track(documents: list[Document], task: str) -> tuple[str, str]:
    """Return the track name and the split, from the documents alone if `task` is empty."""
    language, *other_languages = {document["language"] for document in documents}
    origin = parse_document_id(documents[0]["id"])
    if task.endswith(CUSTOM) or language not in LANGUAGES or origin is None:
        return format_custom_track_name(documents[0]["language"]), CUSTOM
    id_track, split = origin
    is_pooled = other_languages or task.endswith("subtask_b") or id_track == MULTILINGUAL
    return MULTILINGUAL if is_pooled else language, split


def _infer_version(sample: _Sample) -> int:
    """Distinguish version 3 from earlier likelihood samples, for a file without a signature."""
    has_spellings = any(len(spellings) > 1 for spellings in sample.resps)
    return 3 if has_spellings or sample.unparsed is not None else 2
