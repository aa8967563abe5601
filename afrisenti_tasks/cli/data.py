"""The `path` and `data` commands."""

import typer

from afrisenti_tasks.benchmark.documents import LABELS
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
    from afrisenti_tasks.benchmark.lexicons import LEXICON_FILES, load_lexicon

    rows = [
        [track, split, f"{counts.total():,}"]
        + [f"{counts[label] / counts.total():.1%}" for label in LABELS]
        for (track, split), counts in count_labels().items()
    ]
    for language in LEXICON_FILES:
        load_lexicon(language)
    print_tables(
        [("Every file is verified.", ["language", "split", "tweets", *LABELS], rows)],
        [TERMS_OF_USE],
    )
