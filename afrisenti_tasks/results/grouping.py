"""Groups of runs that differ only in their seed, or in a prompt that one sweep listed."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from afrisenti_tasks.results.run import Run, Track

Factor = Literal["prompt", "seed"]
FACTORS: tuple[Factor, ...] = ("prompt", "seed")
Weights = NDArray[np.float64]


@dataclass
class RunGroup:
    """The runs of one model and setting, on the same tracks.

    Every statistic of a group is a weighted sum of its runs' scores, so a group is described by
    weight vectors with one entry per run.
    """

    runs: list[Run]

    @cached_property
    def levels(self) -> dict[Factor, list[Hashable]]:
        """The prompt and the seed of each run.

        A signature omits the seed of sampling, so repeated generation runs are numbered.
        """
        prompts: list[Hashable] = [
            frozenset(track.identity.prompt_hash for track in run.tracks.values())
            for run in self.runs
        ]
        repeat_counts = Counter[Hashable]()
        seeds: list[Hashable] = []
        for prompt, run in zip(prompts, self.runs, strict=True):
            seed = run.first_track.identity.shots.seed
            repeat_counts[prompt, seed] += 1
            seeds.append((seed, repeat_counts[prompt, seed]))
        return {"prompt": prompts, "seed": seeds}

    @property
    def weights(self) -> Weights:
        """The weights of the group's mean, in which every prompt counts equally."""
        return np.asarray(np.mean(list(self.get_level_weights("prompt").values()), axis=0))

    @property
    def is_complete(self) -> bool:
        """Whether every prompt was run with every seed."""
        return len(self.runs) == self.count_levels("prompt") * self.count_levels("seed")

    def count_levels(self, factor: Factor) -> int:
        return len(set(self.levels[factor]))

    def get_level_weights(self, factor: Factor) -> dict[Hashable, Weights]:
        """Return the weights of the mean score at each value of `factor`."""
        levels = self.levels[factor]
        masks = {key: np.array([key == level for level in levels]) for key in dict.fromkeys(levels)}
        level_weights = {level: mask / mask.sum() for level, mask in masks.items()}
        if factor == "prompt":
            return level_weights
        # In an incomplete grid, a seed's mean must not depend on which prompts it was run with.
        prompt_weights = self.get_level_weights("prompt")
        prompt_effects = np.array([prompt_weights[p] for p in self.levels["prompt"]]) - self.weights
        return {seed: weights - weights @ prompt_effects for seed, weights in level_weights.items()}


def group_runs(runs: Iterable[Run]) -> list[RunGroup]:
    """Group `runs` into the rows of a table.

    A run with the identity and the outputs of an earlier one is dropped. A likelihood task has no
    sampling to average over, so a repetition with other predictions starts another group.
    """
    groups: dict[Hashable, list[Run]] = {}
    repetitions: dict[Hashable, list[Run]] = {}
    for run in runs:
        tracks = run.tracks.values()
        row_key = run.is_generation, *map(_get_row_key, tracks)
        levels = ((track.identity.prompt_hash, track.identity.shots.seed) for track in tracks)
        earlier_runs = repetitions.setdefault((row_key, *levels), [])
        if not any(_list_outputs(run) == _list_outputs(other) for other in earlier_runs):
            repetition = 0 if run.is_generation else len(earlier_runs)
            groups.setdefault((row_key, repetition), []).append(run)
            earlier_runs.append(run)
    return list(map(RunGroup, groups.values()))


def _get_row_key(track: Track) -> Hashable:
    prompt = track.identity.prompt_hash
    prompts = track.sweep_prompts if prompt in track.sweep_prompts else frozenset([prompt])
    return track.identity.row_key, prompts


def _list_outputs(run: Run) -> list[object]:
    return [track.responses or track.predictions for track in run.tracks.values()]
