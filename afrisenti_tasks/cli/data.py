"""The `path` and `data` commands."""

import typer

from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.cli.terminal import print_tables

app = typer.Typer()


@app.command("path")
def run_path_command() -> None:
    """Print the directory of the task files, for lm_eval's --include_path."""
    from afrisenti_tasks.compat.registration import TASK_DIRECTORY

    print(TASK_DIRECTORY)


@app.command("data")
def run_data_command() -> None:
    """Download and verify the official data for offline use, and print sizes and label shares."""
    from afrisenti_tasks.benchmark.data import TERMS_OF_USE, count_labels
    from afrisenti_tasks.benchmark.files import load_checksums, read_official_file

    rows = [
        [track, split, f"{counts.total():,}"]
        + [f"{counts[label] / counts.total():.1%}" for label in AFRISENTI_LABELS]
        for (track, split), counts in count_labels().items()
    ]
    for name in load_checksums():  # also the lexicons and the annotators' labels
        read_official_file(name)
    print_tables(
        [("Every file is verified.", ["language", "split", "tweets", *AFRISENTI_LABELS], rows)],
        [TERMS_OF_USE],
    )
