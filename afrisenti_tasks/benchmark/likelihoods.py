"""Prediction from label log-likelihoods."""

import math
from collections.abc import Sequence

from afrisenti_tasks.benchmark.sampling import compute_shuffle_key
from afrisenti_tasks.errors import AfriSentiError


def select_argmax_label(
    log_likelihoods: Sequence[float], tie_key: str | None, labels: Sequence[str]
) -> str:
    """Return the label with the highest log-likelihood.

    The hash of `tie_key`, a document's ID, breaks a tie without favouring a label. With `None` the
    first tied label wins, which is the rule of the AfroBench prompts and of task versions 1 and 2.
    """
    if any(map(math.isnan, log_likelihoods)):
        raise AfriSentiError(
            "Expected label log-likelihoods, got NaN. Set dtype=bfloat16 or dtype=float32."
        )
    maximum = max(log_likelihoods)
    tied_labels = [
        label for label, value in zip(labels, log_likelihoods, strict=True) if value == maximum
    ]
    if tie_key is None or len(tied_labels) == 1:
        return tied_labels[0]
    return min(tied_labels, key=lambda label: compute_shuffle_key("tie", tie_key, label))
