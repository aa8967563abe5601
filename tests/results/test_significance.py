import numpy as np
import pytest
from results.run_factory import create_run
from scipy import stats

from afrisenti_tasks.benchmark import metrics
from afrisenti_tasks.results.grouping import RunGroup
from afrisenti_tasks.results.significance import apply_holm_correction, estimate_differences

LABEL_PROBABILITIES = [0.55, 0.3, 0.15]


def estimate_difference(runs_a, runs_b, metric=metrics.compute_weighted_f1):
    return estimate_differences(RunGroup(runs_a), RunGroup(runs_b), {"": ["hau"]}, metric)[""]


def simulate_sweep(rng, gold, prompts, seeds, prompt_sd, seed_sd, mean_skill=0.0):
    """Draw a model whose skill varies with the tweet, prompt, seed and their interaction."""
    tweet_effects, errors = rng.normal(0, 1, len(gold)), rng.choice(3, len(gold))
    seed_effects = rng.normal(0, seed_sd, len(seeds))
    runs = []
    for prompt, prompt_effect in zip(prompts, rng.normal(0, prompt_sd, len(prompts)), strict=True):
        for seed, seed_effect in zip(seeds, seed_effects, strict=True):
            skill = mean_skill + prompt_effect + seed_effect + rng.normal(0, seed_sd / 2)
            is_known = skill + tweet_effects + rng.normal(0, 0.3, len(gold)) > 0
            indices = {"hau": (gold, np.where(is_known, gold, errors))}
            runs.append(create_run("model", indices, prompt, seed))
    return runs


def measure_rejection_rate(design_a, design_b, prompt_sd, seed_sd, advantage=0.0, trial_count=300):
    rng, rejections = np.random.default_rng(0), []
    for _ in range(trial_count):
        gold = rng.choice(3, 100, p=LABEL_PROBABILITIES)
        runs_a = simulate_sweep(rng, gold, *design_a, prompt_sd, seed_sd, advantage / 2)
        runs_b = simulate_sweep(rng, gold, *design_b, prompt_sd, seed_sd, -advantage / 2)
        rejections.append(estimate_difference(runs_a, runs_b).p_value <= 0.05)
    return np.mean(rejections)


GRID = ("abc", [1, 2, 3])


@pytest.fixture
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLE_COUNT", 999)


@pytest.mark.parametrize(
    ("design_a", "design_b", "prompt_sd", "seed_sd"),
    [
        pytest.param(GRID, GRID, 0, 0, id="tweets only"),
        pytest.param(GRID, GRID, 1, 0, id="prompts dominate"),
        pytest.param(GRID, GRID, 0.5, 0.5, id="prompts and seeds"),
        pytest.param(("a", [1, 2]), ("a", [1, 2]), 0, 1, id="two seeds"),
        pytest.param(GRID, ("de", [4, 5]), 0.5, 0.5, id="unpaired"),
    ],
)
def test_sweep_false_positive_rate(fewer_resamples, design_a, design_b, prompt_sd, seed_sd):
    """The bound is 5% plus two standard errors of the simulation."""
    assert measure_rejection_rate(design_a, design_b, prompt_sd, seed_sd) <= 0.075


def test_one_run_per_side_ignores_the_variance_of_prompts_and_seeds(fewer_resamples):
    """This control shows that the simulation exposes a test that covers only tweets."""
    assert measure_rejection_rate(("a", [1]), ("a", [1]), 0.5, 0.5, trial_count=100) > 0.3


def test_sweep_test_detects_a_real_difference(fewer_resamples):
    assert measure_rejection_rate(GRID, GRID, 0.1, 0.1, advantage=1.5, trial_count=100) > 0.8


def test_single_run_false_positive_rate(fewer_resamples):
    assert 0.03 < measure_rejection_rate(("a", [1]), ("a", [1]), 0, 0, trial_count=500) < 0.07


def test_sweep_test_equals_a_paired_t_test_if_seeds_dominate():
    gold = np.arange(30_000) % 3
    accuracies = {"a": [0.5, 0.62, 0.71, 0.9], "b": [0.45, 0.4, 0.7, 0.65]}
    runs_a, runs_b = (
        [
            create_run(
                name, {"hau": (gold, (gold + (np.arange(30_000) >= 30_000 * a)) % 3)}, seed=i
            )
            for i, a in enumerate(values)
        ]
        for name, values in accuracies.items()
    )
    estimate = estimate_difference(runs_a, runs_b, metrics.compute_accuracy)
    expected = stats.ttest_rel(*accuracies.values())
    assert estimate.p_value == pytest.approx(expected.pvalue, abs=0.01)
    assert estimate.interval == pytest.approx(list(expected.confidence_interval()), abs=0.01)


def test_sweep_test_equals_a_z_test_if_only_tweets_vary():
    rng = np.random.default_rng(0)
    gold, a, b = rng.choice(3, (3, 500))
    runs_a, runs_b = ([create_run("m", {"hau": (gold, p)}, seed=s) for s in (1, 2)] for p in (a, b))
    estimate = estimate_difference(runs_a, runs_b, metrics.compute_accuracy)
    expected = stats.ttest_rel((a == gold) * 1, (b == gold) * 1)
    assert estimate.interval == pytest.approx(list(expected.confidence_interval()), abs=0.002)


def test_permutation_test_equals_the_exact_mcnemar_test():
    indices = np.arange(200)
    runs_a, runs_b = (
        [create_run("m", {"hau": (indices % 3, (indices + (indices >= correct_count)) % 3)})]
        for correct_count in (110, 100)
    )
    estimate = estimate_difference(runs_a, runs_b)
    assert estimate.score_a - estimate.score_b == pytest.approx(0.05, abs=0.001)
    assert 0 < estimate.interval[0] < 0.05 < estimate.interval[1]
    assert estimate.p_value == pytest.approx(stats.binomtest(10, 10).pvalue, abs=0.0015)


def test_holm_correction():
    corrected = apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9])
    assert corrected == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
