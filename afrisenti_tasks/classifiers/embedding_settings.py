"""The settings that determine a probe's features. This module does not import torch."""

import msgspec

DEFAULT_DEPTHS = (0.25, 0.5, 0.75, 1.0)  # also of the probes of formats 3 and 4
POOLED_LAYER_COUNT = len(DEFAULT_DEPTHS)


class EmbeddingSettings(msgspec.Struct):
    """`prefix` precedes each text. `depths` are the pooled layers, as fractions of their count."""

    max_length: int
    prefix: str = ""
    depths: tuple[float, ...] = DEFAULT_DEPTHS
