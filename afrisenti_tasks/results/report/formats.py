"""Writing of a report, in the formats that the suffixes of the file names select."""

import re
from collections.abc import Sequence
from pathlib import Path

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.report.latex import render_latex
from afrisenti_tasks.results.report.model import Report
from afrisenti_tasks.results.report.page import render_html
from afrisenti_tasks.results.report.plot import render_plot
from afrisenti_tasks.results.report.spreadsheets import build_predictions_table, render_csv
from afrisenti_tasks.results.report.table import render_markdown
from afrisenti_tasks.utils.output import write_files
from afrisenti_tasks.utils.tables import Table, validate_output_suffix


def write_report(
    report: Report, paths: Sequence[Path], predictions_path: Path | None = None, force: bool = False
) -> None:
    """Write `report` to every path, or to none if any cannot be written."""
    contents: dict[Path, str | bytes | Table] = {}
    if predictions_path:
        validate_output_suffix(predictions_path)
        if predictions_path.resolve() in [path.resolve() for path in paths]:
            raise AfriSentiError(
                f"--predictions and --output must differ, got {predictions_path} for both."
            )
        contents[predictions_path] = build_predictions_table(report)
    write_files(contents | {path: _render_report(report, path) for path in paths}, force)


def _render_report(report: Report, path: Path) -> str | bytes:
    match path.suffix.lower():
        case ".html":
            return render_html(report)
        case ".md":
            return render_markdown(report)
        case ".csv":
            return render_csv(report)
        case ".tex":
            return render_latex(report, "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", path.stem))
        case ".pdf" | ".svg" | ".png" as suffix:
            return render_plot(report, suffix.removeprefix("."))
    raise AfriSentiError(
        f"--output must end in .html, .md, .csv, .tex, .pdf, .svg or .png, got {str(path)!r}."
    )
