import numpy as np
import pytest
from stubs import ROOT, read_json_lines

from afrisenti_tasks.classifiers.ngram import NgramClassifier


@pytest.mark.parametrize(
    ("name", "track", "dedicated_tracks"),
    [
        ("format-1", None, set()),
        ("format-2", "custom", {"custom", "tso"}),
        ("format-3", "custom", {"custom", "hau"}),
    ],
)
def test_stored_model_reproduces_scores_of_its_track(name, track, dedicated_tracks):
    directory = ROOT / "tests/stored" / name
    classifier = NgramClassifier(directory / "ngram")
    assert classifier.dedicated_tracks == dedicated_tracks
    (samples,) = map(read_json_lines, directory.glob("run/ngram/samples_*.jsonl"))
    expected = [[float(score) for score, _ in sample["filtered_resps"]] for sample in samples]
    scores = classifier.compute_log_probabilities([s["doc"]["tweet"] for s in samples], track)
    assert scores == pytest.approx(np.array(expected), abs=1e-6)
