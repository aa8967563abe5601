"""Time `afrisenti-classifier` against the transformers text-classification pipeline."""

import argparse
import time
from statistics import geometric_mean

from transformers import pipeline

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.sampling import shuffle_stratified
from afrisenti_tasks.classifiers.encoder import EncoderClassifier
from afrisenti_tasks.classifiers.loading import LoadingOptions

WARMUP_TEXT = "The first call loads the weights into memory."


def time_call(function, *arguments, **options):
    """Return the duration in seconds and the result of calling `function`."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_time, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a directory from `afrisenti train --method full`")
    parser.add_argument("--languages", nargs="+", default=["amh", "arq", "hau", "por"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 4, 16, 64])
    parser.add_argument("--limit", type=int, default=200, help="tweets per language")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    classifier = EncoderClassifier(options.checkpoint, LoadingOptions(device=options.device))
    baseline = pipeline("text-classification", options.checkpoint, device=options.device)
    classifier.compute_log_probabilities([WARMUP_TEXT])
    baseline(WARMUP_TEXT)

    speedups = []
    for language in options.languages:
        documents = shuffle_stratified(load_split(language, "test"))[: options.limit]
        tweets = [document["tweet"] for document in documents]
        seconds, scores = time_call(classifier.compute_log_probabilities, tweets)
        baseline_runs = {
            batch_size: time_call(baseline, tweets, batch_size=batch_size, truncation=True)
            for batch_size in options.batch_sizes
        }
        best_batch_size = min(baseline_runs, key=lambda batch_size: baseline_runs[batch_size][0])
        baseline_seconds, baseline_outputs = baseline_runs[best_batch_size]
        pairs = zip(scores.argmax(axis=1), baseline_outputs, strict=True)
        mismatch_count = sum(classifier.labels[index] != output["label"] for index, output in pairs)
        speedups.append(baseline_seconds / seconds)
        print(
            f"{language}: {speedups[-1]:.2f}x, pipeline at batch size {best_batch_size} "
            f"{baseline_seconds:.1f} s, afrisenti-classifier {seconds:.1f} s, "
            f"{mismatch_count} of {len(tweets)} predictions differ",
            flush=True,
        )
    print(f"geometric mean {geometric_mean(speedups):.2f}x")


if __name__ == "__main__":
    main()
