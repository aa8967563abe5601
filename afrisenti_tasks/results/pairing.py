"""Alignment of several runs on the same tweets, for a paired test."""

from collections.abc import Sequence
from dataclasses import replace

from more_itertools import map_reduce

from afrisenti_tasks.benchmark.data import parse_document_id
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.results.run import Run, Track, sort_tracks


def align_runs(
    runs_a: Sequence[Run], runs_b: Sequence[Run], shared: bool = False, by_id: bool = False
) -> list[Run]:
    """Return all runs with the same tracks, each with the same documents in the same order.

    With `shared`, the tracks and tweets that any run lacks are dropped. With `by_id`, tweets with
    one ID are paired even if their text or track name differs.
    """
    runs = [*runs_a, *runs_b]
    if by_id:
        runs = _match_custom_tracks(runs)
    all_names = list(sort_tracks({name: t for run in runs for name, t in run.tracks.items()}))
    common_names = [name for name in all_names if all(name in run.tracks for run in runs)]
    if not common_names or (not shared and common_names != all_names):
        names_a, names_b = (", ".join(run.tracks) for run in (runs[0], runs[-1]))
        advice = (
            "Compare the common tracks with --shared, or one of them with --language."
            if common_names
            else "No track is in both." + " Pair translated tweets with --by-id." * (not by_id)
        )
        raise AfriSentiError(
            f"The runs have different tweets: A has {names_a}; B has {names_b}. {advice}"
        )
    aligned_tracks = {
        name: tracks
        for name in common_names
        if (tracks := align_tracks(name, [run.tracks[name] for run in runs], shared, by_id))
    }
    if not aligned_tracks:
        raise AfriSentiError(
            "The runs have no tweet in common. Pair translated tweets by their IDs with --by-id."
        )
    return [
        replace(run, tracks={name: tracks[index] for name, tracks in aligned_tracks.items()})
        for index, run in enumerate(runs)
    ]


def align_tracks(
    name: str, tracks: Sequence[Track], shared: bool = False, by_id: bool = False
) -> list[Track]:
    """Align the `tracks` called `name`, as `align_runs` does. Return [] if none is in common."""
    if len(label_sets := {frozenset(track.labels) for track in tracks}) > 1:
        lists = " and ".join(sorted(f"({', '.join(sorted(labels))})" for labels in label_sets))
        raise AfriSentiError(f"Expected one label set in {name}, got {lists}.")
    if all(track.documents == tracks[0].documents for track in tracks):
        return list(tracks)
    indices = [{doc["id"]: index for index, doc in enumerate(track.documents)} for track in tracks]
    all_ids = sorted(set().union(*indices))
    common_ids, relabelled_ids = [], []
    for document_id in all_ids:
        if all(document_id in track_indices for track_indices in indices):
            documents = [t.documents[i[document_id]] for t, i in zip(tracks, indices, strict=True)]
            # Two custom files can use one ID for different tweets.
            if by_id or documents.count(documents[0]) == len(documents):
                common_ids.append(document_id)
            if by_id and len({document["label"] for document in documents}) > 1:
                relabelled_ids.append(document_id)
    if relabelled_ids:
        raise AfriSentiError(
            f"--by-id expects one gold label per ID, got different labels in {name} for "
            f"{format_value_preview(relabelled_ids)}."
        )
    if not shared and common_ids != all_ids:
        sizes = " and ".join(dict.fromkeys(f"{len(track.documents):,}" for track in tracks))
        raise AfriSentiError(
            f"The runs have different tweets in {name} (of {sizes}), such as "
            f"{format_value_preview(sorted(set(all_ids) - set(common_ids)))}. Compare the common "
            "tweets with --shared, or translated tweets with --by-id."
        )
    return [
        track.select_documents([track_indices[document_id] for document_id in common_ids])
        for track, track_indices in zip(tracks, indices, strict=True)
        if common_ids
    ]


def _match_custom_tracks(runs: Sequence[Run]) -> list[Run]:
    """Rename the custom tracks that hold translations to the tracks that hold the originals."""
    runs = [replace(run, tracks=_split_by_official_id(run)) for run in runs]
    if all(len(run.tracks) == 1 and run.first_track.is_custom for run in runs):
        (name,) = runs[0].tracks
        return [replace(run, tracks={name: run.first_track}) for run in runs]
    return runs


def _split_by_official_id(run: Run) -> dict[str, Track]:
    tracks = {name: track for name, track in run.tracks.items() if not track.is_custom}
    for name in [name for name in run.tracks if name not in tracks]:
        origins = [parse_document_id(document["id"]) for document in run.tracks[name].documents]
        id_tracks = [origin[0] if origin else name for origin in origins]
        for id_track, indices in map_reduce(range(len(origins)), id_tracks.__getitem__).items():
            if id_track in tracks:
                raise AfriSentiError(
                    f"--by-id expects each ID once in {run.source}, got {id_track} IDs in two "
                    "tracks. Select one run or track."
                )
            tracks[id_track] = run.tracks[name].select_documents(indices)
    return tracks
