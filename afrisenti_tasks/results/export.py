"""Conversion of a run to the shared task's submission files."""

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.run import Run, Track


def render_submission_files(run: Run, unparsed_label: str | None = None) -> dict[str, str]:
    """Return the content of each submission file, by file name.

    `unparsed_label` is submitted for a tweet that has no prediction. The tracks of other datasets
    are omitted from a run that has official ones.
    """
    tracks = {name: track for name, track in run.tracks.items() if not track.is_custom}
    unparsed_label = unparsed_label and unparsed_label.lower()
    if unparsed_label not in (None, *AFRISENTI_LABELS):
        raise AfriSentiError(
            f"--unparsed must be one of {', '.join(AFRISENTI_LABELS)}, got {unparsed_label!r}."
        )
    files = {}
    for name, track in (tracks or run.tracks).items():
        code = LANGUAGES[name].old_code if name in LANGUAGES else name
        files[f"pred_{code}.tsv"] = _render_track(name, track, unparsed_label)
    return files


def _render_track(name: str, track: Track, unparsed_label: str | None) -> str:
    if track.is_custom or track.split != "test":
        kind = "custom" if track.is_custom else track.split
        raise AfriSentiError(f"A submission needs official test sets, got {kind} data for {name}.")
    expected_ids = [document["id"] for document in load_split(name, "test")]
    ids = (document["id"] for document in track.documents)
    predictions = dict(zip(ids, track.predictions, strict=True))
    if predictions.keys() != set(expected_ids):
        raise AfriSentiError(
            f"A submission needs all {len(expected_ids):,} {name} tweets, "
            f"got a partial run of {len(predictions):,}."
        )
    if (unparsed_count := track.predictions.count(None)) and not unparsed_label:
        raise AfriSentiError(
            f"{name} has {unparsed_count:,} unparsed tweets. "
            "Pass the label to submit for them with --unparsed."
        )
    lines = (f"{key}\t{predictions[key] or unparsed_label}\n" for key in expected_ids)
    return "ID\tlabel\n" + "".join(lines)
