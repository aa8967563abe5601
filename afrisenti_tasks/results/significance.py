"""Paired tests of the difference between two systems."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.benchmark.metrics import Counts, Metric
from afrisenti_tasks.results.grouping import FACTORS, RunGroup, Weights
from afrisenti_tasks.results.run import Track, get_track_seed

SIGNIFICANCE_LEVEL = 0.05
_ROUNDING_TOLERANCE = 1e-12


class DifferenceEstimate(NamedTuple):
    """The scores of A and B, the 95% interval of A - B, and the two-sided p-value."""

    score_a: float
    score_b: float
    interval: list[float]
    p_value: float


def estimate_differences(
    group_a: RunGroup,
    group_b: RunGroup,
    members: Mapping[str, Sequence[str]],
    metric: Metric = metrics.compute_weighted_f1,
    with_interval: bool = True,
) -> dict[str, DifferenceEstimate]:
    """Test the difference between two groups whose runs are aligned on the same tweets.

    Two single runs get a permutation test over tweets. Larger groups get a test over tweets,
    prompts and seeds together. `members` lists the tracks whose mean each result tests. A caller
    that needs only p-values saves the bootstrap with `with_interval=False`.
    """
    runs = group_a.runs + group_b.runs
    track_names = {name for names in members.values() for name in names}
    tracks = {name: [run.tracks[name] for run in runs] for name in track_names}
    if len(runs) == 2:
        draw_scores = partial(_draw_paired_scores, metric=metric, with_interval=with_interval)
        with ThreadPoolExecutor(os.cpu_count()) as executor:  # the draws release the GIL
            draws = dict(
                zip(tracks, executor.map(draw_scores, tracks, tracks.values()), strict=True)
            )
        return {
            key: _estimate_from_draws([draws[name] for name in names])
            for key, names in members.items()
        }
    moments = {name: _compute_score_moments(tracks[name], metric) for name in tracks}
    return {
        key: _estimate_from_moments(group_a, group_b, [moments[name] for name in names])
        for key, names in members.items()
    }


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` corrected for their number by Holm's step-down method."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in corrected[np.argsort(order)]]


class _PairedDraws(NamedTuple):
    """Scores of one track, with A and B along the first axis."""

    observed: metrics.Scores
    resampled: metrics.Scores  # tweets resampled, each with both of its predictions
    permuted: metrics.Scores  # each tweet's two predictions exchanged at random


def _draw_paired_scores(
    name: str, tracks: Sequence[Track], metric: Metric, with_interval: bool
) -> _PairedDraws:
    """Draw the count of each triple of a gold label and two predictions that occurs."""
    labels, size = tracks[0].labels, tracks[0].confusion_matrix.size
    cells_a, cells_b = (_find_cells(track, labels) for track in tracks)
    # A multinomial draw gives its remainder to the last triple, so that one is always listed.
    triples, counts = np.unique([*cells_a * size + cells_b, size**2 - 1], return_counts=True)
    counts[-1] -= 1

    def score_counts(kept: Counts, exchanged: Counts) -> metrics.Scores:
        matrices = np.zeros((2, size, len(kept)), np.int64)
        for system, cells in enumerate(np.divmod(triples, size)):
            np.add.at(matrices[system], cells, kept.T)
            np.add.at(matrices[1 - system], cells, exchanged.T)
        return metric(matrices.swapaxes(1, 2).reshape(2, len(kept), len(labels), -1))

    bootstrap_rng, permutation_rng = (np.random.default_rng(get_track_seed(name)) for _ in range(2))
    resampled, permuted = [], []
    for batch in metrics.split_batches(metrics.RESAMPLE_COUNT, max(size, len(counts))):
        if with_interval:
            draws = bootstrap_rng.multinomial(counts.sum(), counts / counts.sum(), len(batch))
            resampled.append(score_counts(draws, 0 * draws))
        exchanged = permutation_rng.binomial(counts, 0.5, (len(batch), len(counts)))
        permuted.append(score_counts(counts - exchanged, exchanged))
    observed = score_counts(counts[np.newaxis], 0 * counts[np.newaxis])
    return _PairedDraws(observed[:, 0], np.hstack(resampled or [observed]), np.hstack(permuted))


def _find_cells(track: Track, labels: Sequence[str]) -> Counts:
    """Return each document's index in the flattened confusion matrix of `labels`."""
    rows = metrics.encode_labels(track.gold_labels, labels)
    return rows * (len(labels) + 1) + metrics.encode_labels(track.predictions, labels)


def _estimate_from_draws(draws: Sequence[_PairedDraws]) -> DifferenceEstimate:
    observed, resampled, permuted = (np.mean(part, axis=0) for part in zip(*draws, strict=True))
    return DifferenceEstimate(
        float(observed[0]),
        float(observed[1]),
        metrics.compute_interval(resampled[0] - resampled[1]),
        _compute_p_value(observed[0] - observed[1], permuted[0] - permuted[1]),
    )


class _ScoreMoments(NamedTuple):
    """The score of each run on one track, and their covariance under the sampling of tweets."""

    scores: metrics.Scores
    covariance: metrics.Scores


def _compute_score_moments(tracks: Sequence[Track], metric: Metric) -> _ScoreMoments:
    jackknife_scores = np.array([_compute_jackknife_scores(track, metric) for track in tracks])
    covariance = (len(tracks[0].documents) - 1) * np.cov(jackknife_scores, bias=True)
    return _ScoreMoments(np.array([metric(track.confusion_matrix) for track in tracks]), covariance)


def _compute_jackknife_scores(track: Track, metric: Metric) -> metrics.Scores:
    """Return the score without each tweet. Omitting a tweet decrements one matrix cell."""
    matrix, scores = track.confusion_matrix, []
    cells, cell_indices = np.unique(_find_cells(track, track.labels), return_inverse=True)
    for batch in metrics.split_batches(len(cells), matrix.size):
        decrements = cells[batch, np.newaxis] == np.arange(matrix.size)
        scores.append(metric(matrix - decrements.reshape(-1, *matrix.shape)))
    return np.asarray(np.concatenate(scores)[cell_indices])


def _estimate_from_moments(
    group_a: RunGroup, group_b: RunGroup, moments: Sequence[_ScoreMoments]
) -> DifferenceEstimate:
    """Compute a generalized p-value, with tweets, prompts and seeds as random effects.

    The variance of the difference is the sum of one component per effect. A sweep has few prompts
    and seeds, so their variances are uncertain, and treating them as known (as a bootstrap does)
    gives too many false positives. Each draw therefore divides the observed sum of squares by a
    chi-squared variate. It then subtracts the part that the sampling of tweets explains, which
    the first component already contains.
    """
    scores = np.mean([moment.scores for moment in moments], axis=0)
    covariance = np.sum([moment.covariance for moment in moments], axis=0) / len(moments) ** 2
    weights = np.concatenate([group_a.weights, -group_b.weights])
    rng = np.random.default_rng(0)
    variances = np.full(metrics.RESAMPLE_COUNT, max(weights @ covariance @ weights, 0))
    for level_weights in _list_level_contrasts(group_a, group_b):
        level_count = len(level_weights)
        deviations = level_weights - level_weights.mean(axis=0)
        sum_of_squares = np.sum((deviations @ scores) ** 2)
        tweet_variance = np.trace(deviations @ covariance @ deviations.T) / (level_count - 1)
        level_variances = sum_of_squares / rng.chisquare(level_count - 1, len(variances))
        variances += np.maximum(level_variances - tweet_variance, 0) / level_count
    errors = np.sqrt(variances) * rng.standard_normal(len(variances))
    scores_a, scores_b = np.split(scores, [len(group_a.runs)])
    score_a, score_b = float(group_a.weights @ scores_a), float(group_b.weights @ scores_b)
    difference, margin = score_a - score_b, float(np.quantile(abs(errors), 1 - SIGNIFICANCE_LEVEL))
    interval = [max(difference - margin, -1.0), min(difference + margin, 1.0)]
    return DifferenceEstimate(score_a, score_b, interval, _compute_p_value(difference, errors))


def _list_level_contrasts(group_a: RunGroup, group_b: RunGroup) -> Iterator[Weights]:
    """Yield a matrix for each variance component, with a row per level and a column per run.

    If both groups have the same prompts or seeds, they are paired and make one component.
    """
    for factor in FACTORS:
        levels_a, levels_b = group_a.get_level_weights(factor), group_b.get_level_weights(factor)
        if levels_a.keys() == levels_b.keys():
            components = [[(levels_a[level], levels_b[level]) for level in levels_a]]
        else:
            components = [
                [(weights, group_b.weights) for weights in levels_a.values()],
                [(group_a.weights, weights) for weights in levels_b.values()],
            ]
        for component in components:
            if len(component) > 1:
                yield np.array([np.concatenate([a, -b]) for a, b in component])


def _compute_p_value(difference: float, null_differences: metrics.Scores) -> float:
    is_extreme = np.abs(null_differences) >= abs(difference) - _ROUNDING_TOLERANCE
    return float((is_extreme.sum() + 1) / (len(is_extreme) + 1))
