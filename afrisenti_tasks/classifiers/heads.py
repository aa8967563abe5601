"""Linear heads, and the safetensors file in which n-gram models and probes store them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.metrics import Scores


class LinearHead(NamedTuple):
    """A linear map to logits. `weight` has a row per feature and a column per output."""

    weight: Scores
    bias: Scores

    def compute_logits(self, features: Any) -> Scores:
        """Return a row of logits for each row of `features`, a dense or sparse matrix."""
        return np.asarray(features @ self.weight + self.bias)


class HeadsFile(NamedTuple):
    """A model's label set, its heads by key, and its other arrays by name."""

    labels: Sequence[str]
    heads: Mapping[str, LinearHead]
    arrays: Mapping[str, Any]


def write_heads_file(path: Path, content: HeadsFile) -> None:
    """Store each head as the tensors `<key>.weight` and `<key>.bias`."""
    arrays = dict(content.arrays)
    for key, head in content.heads.items():
        arrays[f"{key}.weight"], arrays[f"{key}.bias"] = head
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    save_file(tensors, path, {"labels": json.dumps(content.labels)})


def read_heads_file(path: Path) -> HeadsFile:
    """Formats 1 to 3 have AfriSenti's labels, and name `<key>.track.bias` `<key>.track_bias`."""
    with safe_open(path, "numpy") as file:
        metadata, names = file.metadata(), file.keys()
        arrays = {name.replace(".track_", ".track."): file.get_tensor(name) for name in names}
    keys = [name.removesuffix(".weight") for name in arrays if name.endswith(".weight")]
    heads = {k: LinearHead(arrays.pop(f"{k}.weight"), arrays.pop(f"{k}.bias")) for k in keys}
    labels = json.loads(metadata["labels"]) if metadata else AFRISENTI_LABELS
    return HeadsFile(labels, heads, arrays)
