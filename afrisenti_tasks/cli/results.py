"""The `score`, `compare` and `export` commands."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from afrisenti_tasks.benchmark.columns import ColumnOptions, parse_column_options
from afrisenti_tasks.cli.options import LabelColumnOption, LabelMapOption, TextColumnOption
from afrisenti_tasks.cli.terminal import print_json, print_tables

app = typer.Typer()

RUN_HELP = (
    "An lm_eval output directory, results file or samples file; or a predictions file, a "
    "directory of them or a submission zip."
)
RunArgument = Annotated[
    list[Path],
    typer.Argument(help=f"{RUN_HELP} Runs on different languages or datasets are merged."),
]
SystemArgument = Annotated[Path, typer.Argument(help=f"{RUN_HELP} It may contain a sweep.")]
LanguageOption = Annotated[
    str | None,
    typer.Option(
        help="Track to select from a run, or the track of a predictions file: an ISO code, a "
        "shared-task code, 'multilingual', 'custom', or the name of a language or dataset."
    ),
]
OnlyOption = Annotated[
    str | None,
    typer.Option(help="Tasks to select: 'likelihood', 'gen', or the name of a prompt."),
]
CalibrateOption = Annotated[
    bool, typer.Option("--calibrate", help="Subtract the model's mean bias towards each label.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]


class RunSelection(NamedTuple):
    """The arguments of `load_runs` after its path."""

    language: str | None
    only: str | None
    columns: ColumnOptions


def _parse_selection(
    language: LanguageOption = None,
    only: OnlyOption = None,
    text_column: TextColumnOption = None,
    label_column: LabelColumnOption = None,
    label_map: LabelMapOption = None,
) -> RunSelection:
    return RunSelection(language, only, parse_column_options(text_column, label_column, label_map))


def add_selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the first parameter of `command`, a `RunSelection`, with the options that set it."""
    options = inspect.signature(_parse_selection).parameters
    _, *parameters = inspect.signature(command).parameters.values()

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        command(_parse_selection(*map(arguments.pop, options)), **arguments)

    run_command.__signature__ = inspect.Signature([*parameters, *options.values()])  # type: ignore[attr-defined]
    return run_command


@app.command("score")
@add_selection_options
def run_score_command(
    selection: RunSelection,
    run: RunArgument,
    calibrate: CalibrateOption = False,
    agreement: Annotated[
        bool, typer.Option("--agreement", help="Compare with the annotators' individual labels.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a saved run, with confidence intervals and the majority-class baseline."""
    from afrisenti_tasks.results.loading import load_run
    from afrisenti_tasks.results.score import score_run
    from afrisenti_tasks.results.text import format_score_tables

    scores = score_run(load_run(run, *selection), calibrate, agreement=agreement)
    if as_json:
        print_json(scores.to_dict())
    else:
        print_tables(format_score_tables(scores), scores.notes)


@app.command("compare")
@add_selection_options
def run_compare_command(
    selection: RunSelection,
    a: SystemArgument,
    b: SystemArgument,
    shared: Annotated[
        bool,
        typer.Option(
            "--shared", help="Compare only the tweets that both scored, as after --limit."
        ),
    ] = False,
    by_id: Annotated[
        bool,
        typer.Option(
            "--by-id", help="Pair tweets by ID even if the text differs (translate-test)."
        ),
    ] = False,
    calibrate: CalibrateOption = False,
    as_json: JsonOption = False,
) -> None:
    """Test whether two runs, or two sweeps, differ in weighted F1 on the same tweets."""
    from afrisenti_tasks.results.compare import compare_sweeps
    from afrisenti_tasks.results.loading import load_runs
    from afrisenti_tasks.results.text import format_comparison_table

    runs_a, runs_b = (load_runs(path, *selection) for path in (a, b))
    comparisons = compare_sweeps(runs_a, runs_b, shared, calibrate, by_id)
    if as_json:
        records = [comparison.to_dict() for comparison in comparisons]
        print_json(records[0] if len(records) == 1 else {"comparisons": records})
        return
    for index, comparison in enumerate(comparisons):
        if index:
            print()
        print_tables([format_comparison_table(comparison)], comparison.notes)


@app.command("export")
@add_selection_options
def run_export_command(
    selection: RunSelection,
    run: RunArgument,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="Output directory.")
    ] = Path("submission"),
    unparsed: Annotated[
        str | None, typer.Option(help="Label to submit for a tweet that has no prediction.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a run as the shared task's submission files."""
    from afrisenti_tasks.results.export import render_submission_files
    from afrisenti_tasks.results.loading import load_run
    from afrisenti_tasks.utils.output import write_files

    files = render_submission_files(load_run(run, *selection), unparsed)
    contents = {output_directory / name: text for name, text in files.items()}
    write_files(contents, force)
    row_counts = {str(path): text.count("\n") - 1 for path, text in contents.items()}
    if as_json:
        print_json({"files": row_counts})
    else:
        rows = [[path, f"{row_count:,}"] for path, row_count in row_counts.items()]
        print_tables([("Written:", ["file", "tweets"], rows)], [])
