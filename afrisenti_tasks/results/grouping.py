"""Groups of runs that differ only in their seed, or in a prompt that one sweep listed."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from more_itertools import map_reduce, unique_everseen
from numpy.typing import NDArray

from afrisenti_tasks.results.run import Run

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
        repeat_counts = Counter[Hashable]()
        seeds: list[Hashable] = []
        for run in self.runs:
            seed = run.first_track.shots.seed
            repeat_counts[run.prompt, seed] += 1
            seeds.append((seed, repeat_counts[run.prompt, seed]))
        return {"prompt": [run.prompt for run in self.runs], "seed": seeds}

    @property
    def weights(self) -> Weights:
        """The weights of the group's mean, in which every prompt counts equally."""
        return np.asarray(np.mean(list(self.get_level_weights("prompt").values()), axis=0))

    @property
    def is_complete(self) -> bool:
        """Whether every prompt was run with every seed."""
        return len(self.runs) == self.count_levels("prompt") * self.count_levels("seed")

    def count_levels(self, factor: Factor) -> int:
        """Return the number of distinct values of `factor`."""
        return len(set(self.levels[factor]))

    def get_level_weights(self, factor: Factor) -> dict[Hashable, Weights]:
        """Return the weights of the mean score at each value of `factor`."""
        levels = self.levels[factor]
        masks = {level: np.array([level == other for other in levels]) for level in levels}
        level_weights = {level: mask / mask.sum() for level, mask in masks.items()}
        if factor == "prompt":
            return level_weights
        # In an incomplete grid, a seed's mean must not depend on which prompts it was run with.
        prompt_weights = self.get_level_weights("prompt")
        prompt_effects = np.array([prompt_weights[run.prompt] for run in self.runs]) - self.weights
        return {seed: weights - weights @ prompt_effects for seed, weights in level_weights.items()}


def group_runs(runs: Iterable[Run]) -> list[RunGroup]:
    """Group `runs` by model and setting.

    A run with the protocol and the outputs of an earlier one is dropped. A likelihood task is
    deterministic, so a repetition with other predictions, as from a retrained checkpoint, starts
    another group.
    """
    repeat_counts = Counter[Hashable]()

    def get_group_key(run: Run) -> Hashable:
        setting = _get_setting_key(run)
        protocol = setting, *(track.signature for track in run.tracks.values())
        repeat_counts[protocol] += not run.is_generation
        return setting, repeat_counts[protocol]

    groups = []
    for distinct_runs in map_reduce(unique_everseen(runs, _get_repeat_key), get_group_key).values():
        # A prompt file that was edited between two runs is two prompts, which no sweep listed.
        hashes = map_reduce(distinct_runs, lambda run: run.prompt, _get_prompt_hashes, set)
        if all(len(prompt_hashes) == 1 for prompt_hashes in hashes.values()):
            groups.append(RunGroup(distinct_runs))
        else:
            groups += map(RunGroup, map_reduce(distinct_runs, _get_prompt_hashes).values())
    return groups


def has_edited_prompt(first: Run, second: Run) -> bool:
    """Return whether two runs of one model and setting read different texts from one path."""
    return (
        first.prompt == second.prompt
        and _get_prompt_hashes(first) != _get_prompt_hashes(second)
        and _get_protocol_key(first) == _get_protocol_key(second)
    )


def _get_setting_key(run: Run) -> str:
    if not all(track.signature for track in run.tracks.values()):
        return repr([run.source, run.is_generation])
    is_listed = run.prompt in run.sweep_prompts and len(run.sweep_prompts) > 1
    prompts = sorted(run.sweep_prompts) if is_listed else _get_prompt_hashes(run)
    return repr([_get_protocol_key(run), prompts, run.is_superseded])


def _get_protocol_key(run: Run) -> str:
    """Describe the model and the protocol of `run`, except for its prompt and seed."""
    protocols = {
        name: track.settings | {"prompt": "", "gen": "", "shots": track.shots._replace(seed=None)}
        for name, track in run.tracks.items()
    }
    model = run.model_hash, run.weights_hash
    return repr([model, run.is_generation, run.generation_hash, protocols])


def _get_prompt_hashes(run: Run) -> tuple[str | None, ...]:
    return tuple(track.settings.get("prompt") for track in run.tracks.values())


def _get_repeat_key(run: Run) -> Hashable:
    outputs = ((t.signature, *(t.responses or t.predictions)) for t in run.tracks.values())
    return _get_setting_key(run), *outputs
