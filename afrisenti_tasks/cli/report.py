"""The `report` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from afrisenti_tasks.cli.results import (
    RUN_HELP,
    ForceOption,
    JsonOption,
    RunSelection,
    add_selection_options,
)
from afrisenti_tasks.cli.terminal import print_json, print_tables

if TYPE_CHECKING:
    from afrisenti_tasks.results.report import Report

app = typer.Typer()


@app.command("report")
@add_selection_options
def run_report_command(
    selection: RunSelection,
    runs: Annotated[
        list[Path], typer.Argument(help=f"{RUN_HELP} A directory may contain many runs.")
    ],
    output_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--output",
            "-o",
            help="A page (.html), table (.md, .tex, .csv) or plot (.pdf, .svg, .png). Repeatable.",
            show_default="report.html",
        ),
    ] = None,
    predictions_path: Annotated[
        Path | None,
        typer.Option(
            "--predictions",
            help="A table of every tweet, its gold label and each run's prediction: .csv, .tsv, "
            ".jsonl, .xlsx or .parquet.",
        ),
    ] = None,
    metric: Annotated[
        Literal["weighted_f1", "macro_f1", "acc", "nll"], typer.Option(help="Metric of the table.")
    ] = "weighted_f1",
    all_runs: Annotated[
        bool, typer.Option("--all-runs", help="List every run, not means over prompts and seeds.")
    ] = False,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="OLD=NEW", help="Rename a model or a row. Repeatable."),
    ] = None,
    published: Annotated[bool, typer.Option(help="Add the published systems.")] = True,
    agreement: Annotated[
        bool, typer.Option("--agreement", help="Add the annotators' score, and the same cases.")
    ] = False,
    curve: Annotated[
        bool, typer.Option("--curve", help="Plot against the number in the checkpoints' names.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Tabulate runs beside the published systems, as a page, a plot or a table for a paper."""
    from afrisenti_tasks.results.loading import load_runs
    from afrisenti_tasks.results.report.builder import build_report, validate_run_count
    from afrisenti_tasks.results.report.formats import write_report

    validate_run_count(runs)
    report = build_report(
        load_runs(runs, *selection),
        metric,
        all_runs,
        names or (),
        published=published,
        agreement=agreement,
        curve=curve,
    )
    output_paths = output_paths or ([] if predictions_path else [Path("report.html")])
    write_report(report, output_paths, predictions_path, force)
    if as_json:
        print_json(report.to_dict())
    else:
        print_report(report)
        print_tables([], (f"Wrote {path}" for path in [*output_paths, predictions_path] if path))


def print_report(report: "Report") -> None:
    """Print the main table of `report` and its caveats."""
    from afrisenti_tasks.results.report.table import format_terminal_table

    print_tables([format_terminal_table(report)], report.caveats)
