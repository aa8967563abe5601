"""Removal of a model's mean bias towards each label. It uses no gold labels."""

from dataclasses import replace

import numpy as np

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.run import Track

CALIBRATION_NOTE = (
    "Calibrated scores are not the benchmark's: each label's mean log-likelihood over the scored "
    "tweets was subtracted before predicting."
)


def calibrate_track(track: Track) -> Track:
    """Return `track` with predictions made after subtracting each label's mean log-likelihood.

    A value of -inf is excluded from the mean and stays -inf, so an unparsed tweet stays unparsed.
    """
    values = track.log_likelihoods
    if values is None:
        source = "a predictions file" if track.responses is None else "a gen task"
        raise AfriSentiError(
            f"--calibrate needs the logged log-likelihoods of a likelihood task, got {source}."
        )
    if track.settings.get("logprobs") == "greedy":
        raise AfriSentiError(
            "--calibrate needs the probability of each label, got logprobs:greedy, which has only "
            "the most likely label."
        )
    is_finite = np.isfinite(values)
    means = values.sum(axis=0, where=is_finite) / np.maximum(is_finite.sum(axis=0), 1)
    predictions = [
        track.predict_label(document["id"], centred_values)
        for document, centred_values in zip(track.documents, (values - means).tolist(), strict=True)
    ]
    return replace(track, predictions=predictions)
