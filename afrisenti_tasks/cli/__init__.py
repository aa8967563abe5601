"""The `afrisenti` command. Commands import lazily, so that `--help` starts quickly."""

import io
import sys

import typer

from afrisenti_tasks.cli import data, experiments, render, report, results, training
from afrisenti_tasks.errors import AfriSentiError, print_error

app = typer.Typer(
    help="Download the AfriSenti data, run sweeps, analyse saved runs and train baselines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (data, experiments, render, results, report, training):
    app.add_typer(module.app)


def main() -> None:
    """Run the command. An input error or an OS error prints one line and exits with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # model names in an ASCII locale
    try:
        app()
    except (AfriSentiError, OSError) as error:
        print_error(error)
        sys.exit(1)
