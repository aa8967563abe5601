"""The report as one self-contained HTML page."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from more_itertools import roundrobin, take

from afrisenti_tasks.benchmark.documents import LABELS, Document
from afrisenti_tasks.results.report import table
from afrisenti_tasks.results.report.model import Report
from afrisenti_tasks.results.report.plot import render_plot
from afrisenti_tasks.results.run import Run, Track
from afrisenti_tasks.results.text import format_percent

ERRORS_PER_RUN = 14


class _PredictionError(NamedTuple):
    document: Document
    prediction: str | None
    confidence: float | None
    response: str | None


def render_html(report: Report) -> str:
    """Render `report` as a page that has no scripts and loads no other file."""
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "percent": format_percent,
        "deviations": table.format_deviations,
        "direction": _detect_text_direction,
        "errors": _select_errors,
    }
    svg = render_plot(report, "svg").decode()
    return environment.get_template("page.html").render(
        report=report,
        titles=report.column_titles,
        caption=table.format_caption(report),
        has_intervals=any(cell.interval for row in report.rows for cell in row.cells.values()),
        significance_mark=table.SIGNIFICANCE_MARK,
        sources=table.format_sources(report),
        svg=svg[svg.index("<svg") :],
        labels=LABELS,
    )


def _select_errors(run: Run) -> list[_PredictionError]:
    """Alternate between tracks, or the one with the most extreme values would fill the list."""
    return take(ERRORS_PER_RUN, roundrobin(*map(_iterate_errors, run.tracks.values())))


def _iterate_errors(track: Track) -> Iterator[_PredictionError]:
    """Yield wrong predictions, the most confident first if there are log-likelihoods."""
    confidences = np.zeros(len(track.documents))
    if track.log_likelihoods is not None:
        values = np.array(track.log_likelihoods)
        with np.errstate(invalid="ignore"):  # three -inf values give NaN, which becomes 0
            log_confidences = values.max(axis=1) - np.logaddexp.reduce(values, axis=1)
        confidences = np.nan_to_num(np.exp(log_confidences))
    error_indices = (i for i, gold in enumerate(track.gold_labels) if gold != track.predictions[i])
    for index in heapq.nlargest(ERRORS_PER_RUN, error_indices, key=confidences.item):
        yield _PredictionError(
            track.documents[index],
            track.predictions[index],
            confidences[index] or None,
            track.responses[index] if track.responses else None,
        )


def _detect_text_direction(text: str) -> str:
    """Follow the majority of letters. Browsers follow the first, which is often in `@user`."""
    counts = Counter(map(unicodedata.bidirectional, text.replace("@user", "")))
    return "rtl" if counts["AL"] + counts["R"] > counts["L"] else "ltr"
