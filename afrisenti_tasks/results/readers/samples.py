"""Parsing of the samples of one task, as lm-eval logs them with `--log_samples`."""

import codecs
from itertools import islice
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from afrisenti_tasks.benchmark.documents import validate_unique_ids
from afrisenti_tasks.benchmark.identity import RunIdentity
from afrisenti_tasks.benchmark.labels import UNPARSED
from afrisenti_tasks.errors import AfriSentiError, escape_control_characters
from afrisenti_tasks.results.run import Track

MAX_SAMPLE_COUNT = 2_000_000  # per file
_MIN_SAMPLE_BYTES = 64

DocumentCache = dict[bytes, Any]  # documents take most of a run's memory, so runs share them


class _Likelihood(msgspec.Struct, array_like=True, gc=False):
    value: float


class _Row(TypedDict):
    """A `Document`, or a row of a built-in task."""

    id: NotRequired[str]
    language: NotRequired[str]
    tweet: str
    label: str | int


class Sample(msgspec.Struct, gc=False):
    """The fields that are used."""

    filtered_resps: list[_Likelihood | str]
    doc: Any = None
    resps: list[list[Any]] = []
    weighted_f1: tuple[str, str | None] | None = None  # the gold label and the prediction
    unparsed: float | None = None
    truncated: float | None = None


_DECODER = msgspec.json.Decoder(Sample, strict=False)  # lm-eval logs numbers as strings


def read_samples_file(path: Path, documents: DocumentCache) -> list[Sample]:
    """Return the samples in `path`, in the order of its lines."""
    samples: list[Sample] = []
    with path.open("rb", buffering=2**20) as file:
        # Counting the lines takes a small fraction of the time of decoding them.
        may_exceed_limit = path.stat().st_size > _MIN_SAMPLE_BYTES * MAX_SAMPLE_COUNT
        if may_exceed_limit and next(islice(file, MAX_SAMPLE_COUNT, None), None):
            raise AfriSentiError(f"{path} exceeds the limit of {MAX_SAMPLE_COUNT:,} samples.")
        file.seek(0)
        for line_number, line in enumerate(file, start=1):
            if line.isspace():
                continue
            # `resps` is needed for generated text, and for `_infer_version`.
            needs_responses = not samples or len(samples[0].filtered_resps) == 1
            try:
                samples.append(_decode_line(line, needs_responses, documents))
            except (ValueError, LookupError, msgspec.DecodeError):
                raise AfriSentiError(
                    f"{path}, line {line_number}: expected a sample of an afrisenti task, "
                    "got a truncated line or another task's sample."
                ) from None
    if not samples:
        raise AfriSentiError(f"{path}: expected samples, got an empty file.")
    return samples


def _decode_line(line: bytes, needs_responses: bool, documents: DocumentCache) -> Sample:
    """Skip the prompts, which are most of a line, and a document that was decoded before.

    A key cannot match inside a string, whose quotation marks are escaped.
    """
    start = line.find(b', "arguments": ')
    end = line.rfind(b', "resps": ' if needs_responses else b', "filtered_resps": ')
    if not 0 < start < end:  # the file was reformatted
        sample = _DECODER.decode(line.removeprefix(codecs.BOM_UTF8))
        sample.doc = msgspec.convert(sample.doc, _Row)
        return sample
    sample, head = _DECODER.decode(b"{" + line[end + 1 :]), line[:start]
    if (document := documents.get(head)) is None:
        fields = msgspec.json.decode(head.removeprefix(codecs.BOM_UTF8) + b"}")
        document = documents[head] = msgspec.convert(fields["doc"], _Row)
    sample.doc = document
    return sample


def build_track(
    samples: list[Sample], identity: RunIdentity, signature: str | None, source: object
) -> Track:
    """Return the track of `samples`, sorted by ID. `source` names them in an error message."""
    track = Track([], [], identity.protocol["split"], None, identity=identity, signature=signature)
    version = identity.protocol.get("v", "")
    try:
        track.version = int(version) if version.isdecimal() else _infer_version(samples[0])
        ids = [sample.doc["id"] for sample in samples]
        validate_unique_ids(ids, source)
        samples = [samples[index] for index in sorted(range(len(ids)), key=ids.__getitem__)]
        track.documents = [sample.doc for sample in samples]
        _read_outputs(track, samples)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise AfriSentiError(
            f"{source}: expected samples with the labels {', '.join(identity.labels)}, got another "
            "task's samples or edited ones. Other labels need the run's results file."
        ) from None
    return track


def _read_outputs(track: Track, samples: list[Sample]) -> None:
    outputs: list[Any] = [sample.filtered_resps for sample in samples]
    (output_count,) = set(map(len, outputs))
    if output_count == 1:
        # Extraction depends on the prompt, so the label that the task logged is authoritative.
        predictions = [None if label == UNPARSED else label for (label,) in outputs]
        track.responses = [str(sample.resps[0][0]) for sample in samples]
        if samples[0].truncated is not None:
            track.truncated = [bool(sample.truncated) for sample in samples]
    else:
        values = np.array([likelihood.value for output in outputs for likelihood in output])
        track.log_likelihoods = rows = values.reshape(len(outputs), len(track.labels))
        predictions = [
            sample.weighted_f1[1]
            if sample.weighted_f1
            else track.predict_label(sample.doc["id"], rows[index].tolist())
            for index, sample in enumerate(samples)
        ]
    # This validates and escapes each label, and makes equal labels one object.
    labels: dict[str | None, Any] = {label: label for label in (*track.labels, None)}
    if unknown_labels := {*track.gold_labels, *predictions} - labels.keys():
        labels |= {label: labels[escape_control_characters(str(label))] for label in unknown_labels}
        track.documents = [doc | {"label": labels[doc["label"]]} for doc in track.documents]
    track.predictions = list(map(labels.__getitem__, predictions))


def _infer_version(sample: Sample) -> int:
    """Distinguish version 3 from earlier likelihood samples, for a file without a task version."""
    has_spellings = any(len(spellings) > 1 for spellings in sample.resps)
    return 3 if has_spellings or sample.unparsed is not None else 2
