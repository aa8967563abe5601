"""The table as a figure with a panel per column: a dot plot, or curves over training steps."""

import io
import textwrap
from collections import defaultdict
from itertools import cycle, product
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.report import table
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import METRIC_TITLES, Cell, Report, ReportRow

MAX_SYSTEM_COUNT = 200
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a")
_FLAG_STYLES = {
    "collapsed": ("o", "Collapsed"),
    "low_label_probability": ("^", "Improbable labels"),
}
_FIGURE_WIDTH, _LINE_HEIGHT = 7, 0.12  # in inches
# Without a date, the same runs give the same bytes.
_METADATA = {"svg": dict.fromkeys(["Date", "Creator", "Type"]), "pdf": {"CreationDate": None}}


def render_plot(report: Report, image_format: str) -> bytes:
    """Render the figure as `pdf`, `svg` or `png`. It has a legend, but no caption."""
    if (count := count_plotted_systems(report)) > MAX_SYSTEM_COUNT:
        raise AfriSentiError(f"A plot takes at most {MAX_SYSTEM_COUNT} systems, got {count:,}.")
    output, is_partial = io.BytesIO(), any(run.run.is_partial for run in report.runs)
    is_dev = all(track.split == "dev" for run in report.runs for track in run.tracks.values())
    label = METRIC_TITLES[report.metric] + ", dev split" * is_dev + ", partial runs" * is_partial
    has_published = not (is_partial or report.curves)
    rows = report.select_rows("system", "human", *["published"] * has_published)
    with mpl.rc_context(fname=Path(__file__).with_suffix(".mplstyle")):
        figure = Figure(layout="constrained")
        height = _draw_panels(figure, report, rows)
        figure.supxlabel("Step" if report.curves else label)
        if report.curves:
            figure.supylabel(textwrap.fill(label, 28), ma="center")
        entries = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
        handles = {textwrap.fill(text, 55): handle for pairs in entries for handle, text in pairs}
        column_count = 2 if report.curves else 5
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=column_count)
        figure.set_size_inches(_FIGURE_WIDTH, height + 0.4 + 0.2 * len(handles) / column_count)
        figure.savefig(output, format=image_format, metadata=_METADATA.get(image_format))
    return output.getvalue()


def count_plotted_systems(report: Report) -> int:
    """Count the evaluated systems, of which all the checkpoints of a curve are one."""
    return len(report.select_rows("system")) - sum(len(c) - 1 for c in report.curves.values())


def _draw_panels(figure: Figure, report: Report, rows: list[ReportRow]) -> float:
    """Draw a panel for each column, and return the height of all panels in inches."""
    has_section = len(report.sections) > 1
    is_dense = len(rows) > 12 and not has_section  # narrower panels keep it on one page
    lines = table.split_columns(report, 4 if report.curves else 9 if is_dense else 6)
    rows_by_line = [table.select_scored_rows(rows, columns) for columns in lines]
    heights = [1.3 if report.curves else _measure_rows(rows).sum() for rows in rows_by_line]
    grid = figure.add_gridspec(len(lines), max(map(len, lines)), height_ratios=heights)
    for line_index, (columns, line_rows) in enumerate(zip(lines, rows_by_line, strict=True)):
        for index, column in enumerate(columns):
            axes = figure.add_subplot(grid[line_index, index])
            section = textwrap.fill(column.section, 12) + "\n"
            axes.set_title(section * has_section + column.title, y=1)  # without `y` it is slow
            if cell := report.baseline.cells.get(column.name):
                draw_line = axes.axhline if report.curves else axes.axvline
                draw_line(
                    report.scale * cell.score, c="k", ls="--", lw=0.7, label=report.baseline.name
                )
            if report.curves:
                _draw_curves(axes, report, column, rows)
            else:
                _draw_dots(axes, report, column, line_rows, has_labels=index == 0)
    return sum(heights) + (0.4 + 0.3 * has_section) * len(lines)


def _draw_dots(
    axes: Axes, report: Report, column: Column, rows: list[ReportRow], has_labels: bool
) -> None:
    heights = _measure_rows(rows)
    positions = np.cumsum(heights) - heights / 2
    axes.set(ylim=(heights.sum(), 0), yticks=[])
    if has_labels:
        axes.set_yticks(positions, list(map(_wrap_title, rows)))
    if report.scale == 100:
        axes.set(
            xlim=(-5, 105), xticks=[25, 75] if axes.get_position().width < 0.08 else [0, 50, 100]
        )
    axes.hlines(positions, 0, 1, "#e5e5e5", lw=0.8, transform=axes.get_yaxis_transform(), zorder=0)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    colors = dict(zip((r.name for r in report.select_rows("system")), cycle(_COLORS), strict=False))
    # A few collections draw several times faster than an artist per cell.
    intervals, points = [], defaultdict[tuple[str, str], list[tuple[float, float, str]]](list)
    for row, y in zip(rows, positions, strict=True):
        if cell := row.cells.get(column.name):
            color, x = colors.get(row.name, "#555555"), report.scale * cell.score
            points["o" if row.kind == "system" else "D", ""].append((x, y, color))
            for score in cell.run_scores or ():
                points["|", "Run"].append((report.scale * score, y, color))
            if cell.interval:
                intervals.append((y, *report.scale * np.array(cell.interval), color))
            _draw_flags(axes, cell, x, y)
    if intervals:
        axes.hlines(*zip(*intervals, strict=True), label="95% interval")
    for (marker, label), values in points.items():
        xs, ys, point_colors = zip(*values, strict=True)
        axes.scatter(xs, ys, 25 if label else 9, point_colors, marker=marker, lw=0.6, label=label)


def _draw_curves(axes: Axes, report: Report, column: Column, rows: list[ReportRow]) -> None:
    """A row that is no checkpoint of a curve, such as the base model, is a horizontal line."""
    styles = cycle(product("osDv", _COLORS))
    axes.locator_params(axis="x", nbins=4, integer=True)
    for (name, points), (marker, color) in zip(report.curves.items(), styles, strict=False):
        cells = {step: r.cells[column.name] for step, r in points.items() if column.name in r.cells}
        scores = [report.scale * cell.score for cell in cells.values()]
        axes.plot(list(cells), scores, marker=marker, color=color, label=name)
        for step, cell in cells.items():
            bounds = report.scale * np.array(cell.interval or cell.run_scores or [cell.score])
            axes.vlines(step, bounds.min(), bounds.max(), color, lw=0.6)
            _draw_flags(axes, cell, step, report.scale * cell.score)
    checkpoints = {row.name for points in report.curves.values() for row in points.values()}
    for row, (_, color) in zip(rows, styles, strict=False):
        if row.name not in checkpoints and column.name in row.cells:
            score = report.scale * row.cells[column.name].score
            axes.axhline(score, color=color, linestyle=":", label=row.title)


def _draw_flags(axes: Axes, cell: Cell, x: float, y: float) -> None:
    for marker, label in map(_FLAG_STYLES.__getitem__, cell.flags):
        axes.plot(x, y, marker, color="black", mfc="none", ms=6.5, label=label)


def _wrap_title(row: ReportRow) -> str:
    return textwrap.fill(row.title, 36)


def _measure_rows(rows: list[ReportRow]) -> np.ndarray:
    return np.array([_LINE_HEIGHT * (_wrap_title(row).count("\n") + 1.2) for row in rows])
