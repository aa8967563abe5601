"""The main table as a dot plot, with a panel per column and a labelled line per system."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from afrisenti_tasks.results.report.model import Report, Row

_COLORBLIND_PALETTE = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a",
)  # fmt: skip
_PUBLISHED_COLOR = "#666666"
_MAX_PANELS_PER_LINE = 6
_MAX_NAME_LINE_LENGTH = 60
_FONT_SIZE = 7.5
# In inches.
_PANEL_WIDTH = 0.85
_MIN_PANELS_WIDTH = 3
_CHARACTER_WIDTH = 0.058
_TEXT_LINE_HEIGHT = 0.115
_PANEL_MARGIN_HEIGHT = 0.4
_PANEL_PADDING = 0.08  # on each side, between the tick labels of adjacent panels
_STYLE: dict[Any, Any] = {
    "figure.constrained_layout.w_pad": _PANEL_PADDING,
    "font.size": _FONT_SIZE,
    "text.parse_math": False,  # a "$" in a name is text
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "afrisenti",
}
# Without a date, the same runs give the same bytes.
_METADATA = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}
_LEGEND = (
    "A line is the 95% bootstrap interval of a single run. Ticks are the runs behind a mean. The "
    "dashed line is the majority-class baseline, and a gray diamond is a published score."
)


def render_plot(report: Report, image_format: str, footnotes: Sequence[str] = ()) -> bytes:
    """Render the main table of `report` as `pdf`, `svg` or `png`, with `footnotes` below it."""
    output = io.BytesIO()
    with mpl.rc_context(_STYLE):
        figure = _draw_figure(report, footnotes)
        figure.savefig(output, format=image_format, dpi=200, metadata=_METADATA.get(image_format))
    return output.getvalue()


def select_colors(count: int) -> list[ColorType]:
    """Return `count` distinct colors. Neighbors differ strongly in hue."""
    if count <= len(_COLORBLIND_PALETTE):
        return list(_COLORBLIND_PALETTE[:count])
    hues = np.arange(count) * (3 - math.sqrt(5)) / 2 % 1  # steps of the golden angle
    return [mpl.colors.to_hex(tuple(mpl.colors.hsv_to_rgb((hue, 0.9, 0.7)))) for hue in hues]


def _draw_figure(report: Report, footnotes: Sequence[str]) -> Figure:
    rows, titles = [row for row in report.rows if row.kind != "baseline"], report.column_titles
    names = [textwrap.wrap(row.name, _MAX_NAME_LINE_LENGTH) for row in rows]
    heights = np.array([len(lines) + 0.15 for lines in names])  # in lines of text
    positions = np.cumsum(heights) - heights / 2
    line_count = math.ceil(len(titles) / _MAX_PANELS_PER_LINE)
    panels_per_line = math.ceil(len(titles) / line_count)
    name_width = _CHARACTER_WIDTH * max(len(line) for lines in names for line in lines)
    width = name_width + max(_PANEL_WIDTH * panels_per_line, _MIN_PANELS_WIDTH)
    footer = [f"{report.title}. {_LEGEND}", *footnotes]
    footer = [
        line for text in footer for line in textwrap.wrap(text, int(width / _CHARACTER_WIDTH))
    ]
    panel_height = _TEXT_LINE_HEIGHT * heights.sum() + _PANEL_MARGIN_HEIGHT
    height = line_count * panel_height + _TEXT_LINE_HEIGHT * (len(footer) + 1)
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.supxlabel("\n".join(footer), x=0.01, ha="left", fontsize=_FONT_SIZE)
    colors = select_colors(sum(row.kind == "system" for row in rows))
    colors += [_PUBLISHED_COLOR] * (len(rows) - len(colors))
    for index, (column, title) in enumerate(titles.items()):
        axes = figure.add_subplot(line_count, panels_per_line, index + 1)
        axes.set_title(title, fontsize=_FONT_SIZE + 1, pad=3)
        axes.set(xlim=(-3, 103), ylim=(heights.sum(), 0), xticks=[0, 50, 100], yticks=[])
        if index % panels_per_line == 0:
            axes.set_yticks(positions, list(map("\n".join, names)))
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.hlines(positions, 0, 100, color="#e5e5e5", linewidth=0.6, zorder=0)
        axes.vlines([0, 25, 50, 75, 100], 0, heights.sum(), "#e5e5e5", linewidth=0.6, zorder=0)
        baseline = 100 * report.baseline.cells[column].score
        axes.axvline(baseline, color="black", linestyle="--", linewidth=0.7)
        for row, position, color in zip(rows, positions, colors, strict=True):
            if column in row.cells:
                _draw_cell(axes, row, column, position, color)
    return figure


def _draw_cell(axes: Axes, row: Row, column: str, position: float, color: ColorType) -> None:
    cell = row.cells[column]
    for scores, style in ((cell.interval, "-"), (cell.run_scores, "|")):
        if scores:
            values = 100 * np.array(scores)
            axes.plot(values, [position] * len(values), style, color=color, ms=5, lw=1, mew=0.6)
    axes.plot(100 * cell.score, position, "o" if row.kind == "system" else "D", color=color, ms=3)
