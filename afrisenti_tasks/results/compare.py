"""Comparison of two runs, or of two sweeps, on the same tweets."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from msgspec.structs import asdict

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.calibration import CALIBRATION_NOTE, calibrate_track
from afrisenti_tasks.results.grouping import FACTORS, RunGroup, group_runs
from afrisenti_tasks.results.loading import RunPaths, load_runs
from afrisenti_tasks.results.names import format_group_names
from afrisenti_tasks.results.pairing import align_runs
from afrisenti_tasks.results.records import (
    Comparison,
    Difference,
    MeanDifference,
    TrackDifference,
    arrange_means,
)
from afrisenti_tasks.results.run import Run, Track, list_mean_members
from afrisenti_tasks.results.significance import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    estimate_differences,
)

System = Run | Sequence[Run] | RunPaths


def compare_runs(
    a: System, b: System, shared: bool = False, calibrate: bool = False, by_id: bool = False
) -> Comparison:
    """Test whether two systems differ in weighted F1 on the same tweets.

    Args:
        a: System A: one run, the runs of one model and setting over several prompts and seeds, or
            a path to load them from. The test covers every prompt and seed.
        b: System B, in the same forms.
        shared: Whether to compare only the tweets that both scored.
        calibrate: Whether to remove each run's mean label bias first. Needs likelihood tasks.
        by_id: Whether to pair tweets by ID even if their text differs, as after translation.

    Raises:
        AfriSentiError: The tweets differ, or `a` or `b` has several models or settings.
    """
    groups_a, groups_b = _load_groups(a), _load_groups(b)
    for parameter, groups in (("a", groups_a), ("b", groups_b)):
        if len(groups) > 1:
            raise AfriSentiError(
                f"{parameter} must have one setting, got {_describe_groups(groups)}. "
                "Select one, or call compare_sweeps."
            )
    return _compare_groups(groups_a[0], groups_b[0], shared, calibrate, by_id)


def compare_sweeps(
    a: System, b: System, shared: bool = False, calibrate: bool = False, by_id: bool = False
) -> list[Comparison]:
    """Compare two models in each setting that both have, such as 0 shots and 6 shots.

    A side with only one setting is compared with every setting of the other. The arguments are
    those of `compare_runs`.
    """
    groups_a, groups_b = _load_groups(a), _load_groups(b)
    pairs = _pair_groups(groups_a, groups_b)
    all_groups = groups_a + groups_b
    unpaired_groups = [g for g in all_groups if not any(g is a or g is b for a, b in pairs)]
    comparisons = [_compare_groups(*pair, shared, calibrate, by_id) for pair in pairs]
    if unpaired_groups:
        comparisons[-1].notes.append(f"Not compared: {_describe_groups(unpaired_groups)}.")
    return comparisons


def _load_groups(system: System) -> list[RunGroup]:
    runs: list[Any] = list(system) if isinstance(system, list | tuple) else [system]
    if not (runs and isinstance(runs[0], Run)):
        runs = load_runs(cast(RunPaths, system))
    groups = group_runs(runs)
    if len({run.first_track.identity.model.key for run in runs}) > 1:
        raise AfriSentiError(
            f"Expected one model on each side, got {_describe_groups(groups)}. Select one, such "
            f"as {runs[-1].source}, or list them all with `afrisenti report`."
        )
    return groups


def _describe_groups(groups: Sequence[RunGroup]) -> str:
    return "; ".join(format_group_names(groups))


def _pair_groups(
    groups_a: Sequence[RunGroup], groups_b: Sequence[RunGroup]
) -> list[tuple[RunGroup, RunGroup]]:
    if len(groups_a) == 1 or len(groups_b) == 1:
        return [(group_a, group_b) for group_a in groups_a for group_b in groups_b]
    for with_prompts in (False, True):
        by_key_a = {_get_pairing_key(group, with_prompts): group for group in groups_a}
        by_key_b = {_get_pairing_key(group, with_prompts): group for group in groups_b}
        is_unambiguous = len(by_key_a) + len(by_key_b) == len(groups_a) + len(groups_b)
        pairs = [(by_key_a[key], by_key_b[key]) for key in by_key_a if key in by_key_b]
        if is_unambiguous and pairs:
            return pairs
    raise AfriSentiError(
        f"The settings of A ({_describe_groups(groups_a)}) cannot be paired with those of B "
        f"({_describe_groups(groups_b)}). Pass a directory with one setting as A or as B."
    )


def _get_pairing_key(group: RunGroup, with_prompts: bool) -> Hashable:
    run = group.runs[0]
    prompts = frozenset(group.levels["prompt"] if with_prompts else ())
    return run.is_generation, run.first_track.identity.shots.shot_count, prompts


def _compare_groups(
    group_a: RunGroup, group_b: RunGroup, shared: bool, calibrate: bool, by_id: bool
) -> Comparison:
    runs = align_runs(group_a.runs, group_b.runs, shared, by_id)
    notes = []
    if shared:
        notes.append(
            f"Only the {runs[0].document_count:,} tweets that both runs scored, of A's "
            f"{group_a.runs[0].document_count:,} and B's {group_b.runs[0].document_count:,}."
        )
    if by_id:
        notes.append("Tweets were paired by ID, whatever their text.")
    if calibrate:
        notes.append(CALIBRATION_NOTE)
        runs = [
            replace(run, tracks={name: calibrate_track(t) for name, t in run.tracks.items()})
            for run in runs
        ]
    name_a, name_b = _format_system_name(group_a), _format_system_name(group_b)
    group_a, group_b = RunGroup(runs[: len(group_a.runs)]), RunGroup(runs[len(group_a.runs) :])
    track_names, mean_members = list(runs[0].tracks), list_mean_members(runs[0].tracks)
    members = {name: [name] for name in track_names} | mean_members
    differences = {
        key: Difference(
            n=sum(len(runs[0].tracks[name].documents) for name in members[key]),
            weighted_f1_a=estimate.score_a,
            weighted_f1_b=estimate.score_b,
            difference=estimate.score_a - estimate.score_b,
            difference_interval=estimate.interval,
            p_value=estimate.p_value,
        )
        for key, estimate in estimate_differences(group_a, group_b, members).items()
    }
    if conflicting_names := [
        key
        for key, difference in differences.items()
        if (key in track_names or len(members[key]) > 1) and _has_conflicting_interval(difference)
    ]:
        notes.append(
            f"For {', '.join(conflicting_names)}, the interval and the p-value disagree on whether "
            "the difference is significant. Rely on the p-value, because the interval is "
            "approximate, especially with few tweets."
        )
    corrected_p_values = apply_holm_correction([differences[name].p_value for name in track_names])
    means = {
        key: MeanDifference(**asdict(differences[key]), languages=names)
        for key, names in mean_members.items()
    }
    return Comparison(
        a=name_a,
        b=name_b,
        languages={
            name: TrackDifference(**asdict(differences[name]), p_value_corrected=p_value)
            for name, p_value in zip(track_names, corrected_p_values, strict=True)
        },
        **arrange_means(means, runs[0].tracks),
        notes=[*notes, *_find_comparison_notes(group_a, group_b)],
    )


def _has_conflicting_interval(difference: Difference) -> bool:
    low, high = difference.difference_interval
    return (low <= 0 <= high) == (difference.p_value < SIGNIFICANCE_LEVEL)


def _format_system_name(group: RunGroup) -> str:
    return group.runs[0].source if len(group.runs) == 1 else _describe_groups([group])


def _find_comparison_notes(group_a: RunGroup, group_b: RunGroup) -> Iterator[str]:
    run_a, run_b = group_a.runs[0], group_b.runs[0]
    pairs = ((name, track, run_b.tracks[name]) for name, track in run_a.tracks.items())
    if identical_names := [name for name, a, b in pairs if _list_outputs(a) == _list_outputs(b)]:
        yield (
            f"Identical raw outputs in {', '.join(identical_names)}. If these are two models, one "
            "was not run: before task version 3, --use_cache served one model's outputs to another."
        )
    if differences := _list_signature_differences(group_a, group_b):
        yield f"The signatures differ in {'; '.join(differences)}."
    if bool(run_a.first_track.signature) != bool(run_b.first_track.signature):
        yield "Only one run has a signature, so their protocols may differ."
    if len(group_a.runs) + len(group_b.runs) > 2:
        counts = (
            f"{factor}s ({group_a.count_levels(factor)} of A, {group_b.count_levels(factor)} of B)"
            for factor in FACTORS
            if max(group_a.count_levels(factor), group_b.count_levels(factor)) > 1
        )
        yield f"The intervals and p-values cover the sampling of tweets and {' and '.join(counts)}."
    if not (group_a.is_complete and group_b.is_complete):
        yield "Some prompts lack a seed that others have. Every prompt still counts equally."


def _list_outputs(track: Track) -> object:
    values = track.log_likelihoods
    return None if values is None else values.tolist(), track.responses, track.predictions


def _list_signature_differences(group_a: RunGroup, group_b: RunGroup) -> list[str]:
    differences: dict[str, str] = {}
    for name in group_a.runs[0].tracks:
        settings_a = [run.tracks[name].settings for run in group_a.runs]
        settings_b = [run.tracks[name].settings for run in group_b.runs]
        for field in (field for field in settings_a[0] if field in settings_b[0]):
            value_a, value_b = (
                " / ".join(sorted({settings[field] for settings in side}))
                for side in (settings_a, settings_b)
            )
            if value_a != value_b:
                differences.setdefault(field, f"{field} ({value_a} against {value_b})")
    return list(differences.values())
