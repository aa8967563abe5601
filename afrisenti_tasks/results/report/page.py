"""The report as one self-contained HTML page."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from more_itertools import roundrobin, take

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.errors import escape_control_characters
from afrisenti_tasks.results.report import plot, table
from afrisenti_tasks.results.report.model import Report
from afrisenti_tasks.results.run import Run, Track
from afrisenti_tasks.results.text import format_percent

ERRORS_PER_RUN = 14
MAX_DETAILED_RUN_COUNT = 200


def render_html(report: Report) -> str:
    """Render `report` as a page that has no scripts and loads no other file."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        # The `escape` filter yields a subclass of `str`, so a tweet keeps its line breaks.
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.filters |= {
        "percent": format_percent,
        "score": report.format_score,
        "marks": table.format_marks,
        "lines": partial(table.format_cell_lines, report),
        "direction": _detect_text_direction,
        "errors": _select_errors,
    }
    has_plot = plot.count_plotted_systems(report) <= plot.MAX_SYSTEM_COUNT
    svg = plot.render_plot(report, "svg").decode() if has_plot else ""
    return environment.get_template("page.html").render(
        report=report,
        columns=report.displayed_columns,
        sections=Counter(column.section for column in report.displayed_columns),
        caption=table.format_caption(report),
        sources=table.format_sources(report),
        svg=svg[svg.find("<svg") :],
        detailed_runs=report.runs[:MAX_DETAILED_RUN_COUNT],
    )


def _select_errors(run: Run) -> list[object]:
    """Alternate between tracks, or the one with the most extreme values would fill the list."""
    return take(ERRORS_PER_RUN, roundrobin(*map(_iterate_errors, run.tracks.values())))


def _iterate_errors(track: Track) -> Iterator[tuple[Document, str | None, float, str | None]]:
    """Yield each wrong prediction's document, label, confidence and response, by confidence."""
    confidences = np.zeros(len(track.documents))
    if (values := track.log_likelihoods) is not None:
        with np.errstate(invalid="ignore"):  # a row of -inf gives NaN, which becomes 0
            confidences = np.nan_to_num(np.exp(values.max(1) - np.logaddexp.reduce(values, axis=1)))
    for index in np.argsort(-confidences, kind="stable"):
        document, prediction = track.documents[index], track.predictions[index]
        if prediction != document["label"]:
            response = track.responses[index] if track.responses else None
            yield document, prediction, confidences[index], response


def _detect_text_direction(text: str) -> str:
    """Follow the majority of letters. Browsers follow the first, which is often in `@user`."""
    counts = Counter(map(unicodedata.bidirectional, text.replace("@user", "")))
    return "rtl" if counts["AL"] + counts["R"] > counts["L"] else "ltr"
