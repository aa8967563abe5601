"""Paired tests of the difference between two systems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.results.grouping import FACTORS, RunGroup, Weights
from afrisenti_tasks.results.run import Track, get_track_seed

Metric = Callable[[metrics.Counts], metrics.Scores]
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
) -> dict[str, DifferenceEstimate]:
    """Test the difference between two groups whose runs are aligned on the same tweets.

    Two single runs get a permutation test over tweets. Larger groups get a test over tweets,
    prompts and seeds together.

    Args:
        group_a: The runs of system A.
        group_b: The runs of system B.
        members: For each result to return, the tracks whose mean score is tested.
        metric: The function that scores a stack of confusion matrices.
    """
    runs = group_a.runs + group_b.runs
    track_names = {name for names in members.values() for name in names}
    tracks = {name: [run.tracks[name] for run in runs] for name in track_names}
    if len(runs) == 2:
        draws = {name: _draw_paired_scores(name, tracks[name], metric) for name in tracks}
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


def _draw_paired_scores(name: str, tracks: Sequence[Track], metric: Metric) -> _PairedDraws:
    rows = zip(tracks[0].gold_labels, *(track.predictions for track in tracks), strict=True)
    joint, seed = metrics.build_confusion_matrix(rows, system_count=2), get_track_seed(name)
    draw_shape = (metrics.RESAMPLE_COUNT, *joint.shape)
    exchanged = np.random.default_rng(seed).binomial(joint, 0.5, draw_shape)
    matrices = (
        joint,
        metrics.resample_confusion_matrix(joint, seed),
        joint - exchanged + exchanged.swapaxes(-1, -2),
    )
    return _PairedDraws(*(metric(np.stack([m.sum(-1), m.sum(-2)])) for m in matrices))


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
    """Estimate the covariance by the jackknife. Omitting a tweet decrements one matrix cell."""
    matrices = np.array([track.confusion_matrix for track in tracks])
    shape = matrices.shape[1:]
    unit_matrices = np.eye(matrices[0].size, dtype=np.int64).reshape(-1, *shape)
    scores_by_cell = metric(matrices[:, np.newaxis] - unit_matrices).reshape(-1, *shape)
    gold_indices = list(map(metrics.PREDICTIONS.index, tracks[0].gold_labels))
    jackknife_scores = [
        cell_scores[gold_indices, list(map(metrics.PREDICTIONS.index, track.predictions))]
        for cell_scores, track in zip(scores_by_cell, tracks, strict=True)
    ]
    covariance = (len(gold_indices) - 1) * np.cov(jackknife_scores, bias=True)
    return _ScoreMoments(metric(matrices), covariance)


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
