"""The `sweep` and `predict` commands."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from afrisenti_tasks.cli.options import LabelsOption, TextColumnOption
from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.utils.paths import expand_user_path

app = typer.Typer()

HarnessArguments = Annotated[
    list[str],
    typer.Argument(metavar="-- LM_EVAL_ARGUMENTS", help="Arguments of lm_eval, after --."),
]


class _HarnessArgumentsCommand(TyperCommand):
    """A command that takes lm_eval's arguments after `--`, and reports a missing `--`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known_options = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        options = [argument.partition("=")[0] for argument in args if argument.startswith("--")]
        unknown_options = [option for option in options if option not in known_options]
        if unknown_options and "--" not in args:
            raise AfriSentiError(
                f"{self.name} has no option {unknown_options[0]}. Put lm_eval's arguments last, "
                "after --, as in: --output PATH -- --model hf-fast --model_args pretrained=NAME."
            )
        return super().parse_args(ctx, args)


@app.command("sweep", cls=_HarnessArgumentsCommand)
def run_sweep_command(
    harness_arguments: HarnessArguments,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Directory of the runs. Jobs can share it.")
    ],
    prompts: Annotated[
        str, typer.Option(help="Comma-separated prompt names, or paths of .txt or .yaml files.")
    ] = "default",
    shots: Annotated[str, typer.Option(help="Comma-separated numbers of shots.")] = "0",
    seeds: Annotated[
        str, typer.Option(help="Comma-separated seeds. 0 shots are run once, not per seed.")
    ] = "1,2,3",
) -> None:
    """Evaluate one model on a grid of prompts, shots and seeds, skipping the finished runs."""
    prompt_names = _split_values("prompts", prompts)
    shot_counts, seed_values = _parse_integers("shots", shots), _parse_integers("seeds", seeds)

    from afrisenti_tasks.cli.report import print_report
    from afrisenti_tasks.compat.cli import configure_logging
    from afrisenti_tasks.experiments.sweep import run_sweep
    from afrisenti_tasks.results.loading import load_runs
    from afrisenti_tasks.results.report import build_report

    configure_logging()
    run_directories = run_sweep(
        harness_arguments,
        expand_user_path(output),
        prompts=prompt_names,
        shots=shot_counts,
        seeds=seed_values,
        report_progress=lambda line: print(line, file=sys.stderr),
    )
    if run_directories:
        print_report(build_report(load_runs(run_directories)))
        print(f"The runs are in {run_directories[0].parents[1]}.")


@app.command("predict", cls=_HarnessArgumentsCommand)
def run_predict_command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Table with a text column.")],
    harness_arguments: HarnessArguments,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="File to write: .csv, .tsv, .jsonl, .xlsx or .parquet."
        ),
    ],
    text_column: TextColumnOption = None,
    labels: LabelsOption = None,
    generate: Annotated[
        bool,
        typer.Option(
            "--generate", help="Read labels from generated text, even if likelihoods are available."
        ),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the output file.")] = False,
) -> None:
    """Label the texts of a table with any model, keeping its rows and columns."""
    from afrisenti_tasks.compat.cli import configure_logging
    from afrisenti_tasks.experiments.predict import label_file

    configure_logging()
    predictions = label_file(
        expand_user_path(file),
        expand_user_path(output),
        harness_arguments,
        text_column=text_column,
        labels=labels,
        generate=generate,
        force=force,
    )
    if predictions is not None:
        counts = Counter(prediction or "without text" for prediction in predictions)
        summary = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        print(f"Wrote {len(predictions):,} rows to {output}: {summary}.")


def _split_values(name: str, text: str) -> list[str]:
    values = [value.strip() for value in text.split(",")]
    if not all(values):
        raise AfriSentiError(
            f"--{name} must be a comma-separated list without empty values, "
            f"got {format_value_preview([text])}."
        )
    return values


def _parse_integers(name: str, text: str) -> list[int]:
    values = _split_values(name, text)
    if not all(value.isdecimal() and len(value) <= 10 for value in values):
        raise AfriSentiError(
            f"--{name} must be integers >= 0 of 1 to 10 digits, separated by commas as in 0,6, "
            f"got {format_value_preview([text])}."
        )
    return list(map(int, values))
