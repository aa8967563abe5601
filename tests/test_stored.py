"""Files that a release wrote must open in every later one. Add a directory for each format."""

import json

import numpy as np
import pytest
from stubs import ROOT, invoke_cli, read_json_lines

from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.classifiers.system import open_checkpoint

STORED_DIRECTORY = ROOT / "tests/stored"
parametrize_runs = pytest.mark.parametrize(
    "run_directory",
    sorted(STORED_DIRECTORY.glob("format-*/run/*")),
    ids=lambda path: f"{path.parents[1].name}-{path.name}",
)


@parametrize_runs
def test_stored_run_keeps_its_scores(run_directory):
    (results,) = run_directory.glob("results_*.json")
    expected = json.loads(results.read_bytes())["results"]["afrisenti_custom"]
    scored = invoke_cli("score", run_directory, "--json")["languages"]["custom"]
    for metric in ("weighted_f1", "macro_f1", "acc"):
        assert scored[metric] == pytest.approx(expected[f"{metric},none"])


@parametrize_runs
def test_stored_model_keeps_its_likelihoods(run_directory, monkeypatch):
    monkeypatch.chdir(run_directory.parents[1])  # the stored encoder has a relative path
    (samples,) = map(read_json_lines, run_directory.glob("samples_*.jsonl"))
    expected = [[float(score) for score, _ in sample["filtered_resps"]] for sample in samples]
    # An n-gram model is routed here, and classifiers/test_ngram.py covers its track weights.
    track, tolerance = (None, 1e-6) if run_directory.name == "ngram" else ("custom", 1e-4)
    options = LoadingOptions(language_adapter="language" if run_directory.name == "task" else "")
    checkpoint = open_checkpoint(run_directory.name, options)
    scores = checkpoint.compute_log_probabilities([s["doc"]["tweet"] for s in samples], track)
    assert scores == pytest.approx(np.array(expected), abs=tolerance)
