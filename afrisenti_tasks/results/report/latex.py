r"""The table as LaTeX that fits a two-column page at `\small`, without scaling.

A wide table is split into stacked panels, and a long one continues in further floats. `longtable`
cannot do that, because it fails in two-column mode.
"""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import partial

from more_itertools import constrained_batches

from afrisenti_tasks.results.report import table
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import Cell, Report, ReportRow

# Widths are numbers of characters, each as wide as a digit (half an em).
_PAGE_WIDTH = 90
_MAX_SCORES_WIDTH = 62  # the remainder is for the names
_FLOAT_LINE_COUNT, _HEADER_LINE_COUNT = 42, 3
_MAX_INLINE_COLUMN_COUNT = 4  # with more columns, deviations go below the score

_REPLACEMENTS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "\N{MULTIPLICATION SIGN}": r"$\times$", "±": r"$\pm$",
    "†": r"$\dagger$", "‡": r"$\ddagger$", "§": r"$\mathsection$",
}  # fmt: skip
_SUPPORTED_PATTERN = re.compile("(?![ÐÞðþ÷])[ -~À-ÿ]")  # by pdfLaTeX's default font encoding
_BREAKABLE_PART_PATTERN = re.compile(r"[^/_ ]{0,19}[/_ ]|[^/_ ]{1,20}")
_MACROS = {
    r"\scorecell": r"[1]{\begin{tabular}[t]{@{}r@{}}#1\end{tabular}}",
    # pdfLaTeX stops at a character that its fonts lack, so it prints the code point instead.
    r"\unichar": r"[2]{\ifdefined\Umathchar#1\else{[U+#2]}\allowbreak\fi}",
}
_FLOAT = r"""\begin{{{0}}}[tp]
{1}
\medskip\small\setlength{{\tabcolsep}}{{0.25em}}
{2}\end{{{0}}}
"""
_PANEL = r"""\noindent
\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}p{{\dimexpr\linewidth-{0}em}}{1}}}
\toprule
{2}
\bottomrule
\end{{tabular*}}\par\medskip
"""


def render_latex(report: Report, label: str) -> str:
    r"""Render the table as one or more floats, the first with `\label{label}`."""
    widths = {column: _measure_column(report, column) for column in report.displayed_columns}
    panels = table.split_columns(report, _MAX_SCORES_WIDTH, widths.__getitem__)
    scores_width = max(sum(map(widths.__getitem__, columns)) for columns in panels)
    is_narrow = scores_width <= _MAX_SCORES_WIDTH // 3
    environment, width = ("table", _PAGE_WIDTH // 2) if is_narrow else ("table*", _PAGE_WIDTH)
    caption = " ".join(table.format_caption(report)).replace("x 100", "\N{MULTIPLICATION SIGN} 100")
    sources = (row.source.partition(", Table")[0] for row in report.select_rows("published"))
    papers = "; ".join(dict.fromkeys(sources))
    footnotes = " ".join([*report.caveats, *[f"Published scores: {papers}."] * bool(papers)])

    max_line_count = max(_FLOAT_LINE_COUNT - len(caption + footnotes) // width, 20)
    batch = partial(constrained_batches, max_size=max_line_count, strict=False)

    def count_lines(row: ReportRow) -> int:
        title_lines = textwrap.wrap(row.title, max(width - scores_width - 6, 1))
        return max(map(len, [title_lines, *(_format_lines(report, c) for c in row.cells.values())]))

    tabulars = [
        (_render_panel(report, columns, rows, scores_width), sum(map(count_lines, rows)))
        for columns in panels
        for rows in batch(table.select_scored_rows(report.rows, columns), get_len=count_lines)
    ]
    batches = batch(tabulars, get_len=lambda tabular: tabular[1] + _HEADER_LINE_COUNT)
    bodies = ["".join(source for source, _ in pairs) for pairs in batches]
    bodies[-1] += rf"{{\raggedright {_escape_text(footnotes)}\par}}" + "\n"
    captions = [rf"\caption{{{_escape_text(caption)}}}\label{{{label}}}"]
    captions += [r"\addtocounter{table}{-1}\caption{Continued.}"] * (len(bodies) - 1)
    text = "".join(map(partial(_FLOAT.format, environment), captions, bodies))
    macros = (rf"\providecommand{{{name}}}{body}" for name, body in _MACROS.items() if name in text)
    return "\n".join([r"% Needs \usepackage{booktabs}", *macros, text])


def _measure_column(report: Report, column: Column) -> int:
    """Return the width of `column` with its gap, and with its share of its section's name."""
    cells = (row.cells[column.name] for row in report.rows if column.name in row.cells)
    widths = [len(line) for cell in cells for line in _format_lines(report, cell)]
    if len(report.sections) > 1:
        column_count = sum(other.section == column.section for other in report.displayed_columns)
        widths.append(len(_escape_text(column.section)) // column_count + 2)
    return max(len(_escape_text(column.title)) + 1, *widths) + 1


def _format_lines(report: Report, cell: Cell, bold_format: str = "{}") -> list[str]:
    lines = table.format_cell_lines(report, cell, bold_format)
    return [" ".join(lines)] if len(report.displayed_columns) <= _MAX_INLINE_COLUMN_COUNT else lines


def _render_panel(
    report: Report, columns: list[Column], rows: Sequence[ReportRow], width: int
) -> str:
    lines = []
    if len(report.sections) > 1:
        counts = Counter(_escape_text(column.section) for column in columns).items()
        lines.append("".join(rf" & \multicolumn{{{n}}}{{l}}{{{s}}}" for s, n in counts) + r" \\")
    lines.append(
        " & ".join(["System", *(_escape_text(c.title) for c in columns)]) + r" \\ \midrule"
    )
    for row in rows:
        cells = (_render_cell(report, row.cells.get(column.name)) for column in columns)
        line = " & ".join([rf"\raggedright\hangindent=0.7em {_escape_text(row.title)}", *cells])
        gap = r" \addlinespace[2pt]" * (r"\scorecell" in line)
        lines.append("\\midrule\n" * (row.kind == "baseline") + rf"{line} \\{gap}")
    return _PANEL.format(width / 2 + 1, "l" * len(columns), "\n".join(lines))


def _render_cell(report: Report, cell: Cell | None) -> str:
    lines = _format_lines(report, cell, r"\textbf{{{}}}") if cell else []
    text = r"\\".join(lines).replace("± ", r"$\pm$")
    text = re.sub("[†‡§]+", lambda marks: rf"\textsuperscript{{{_escape_text(marks[0])}}}", text)
    return rf"\scorecell{{{text}}}" if len(lines) > 1 else text


def _escape_text(text: str) -> str:
    """Escape `text`, and allow line breaks inside paths and other long words."""
    parts = _BREAKABLE_PART_PATTERN.findall(unicodedata.normalize("NFC", text))
    escaped_parts = ("".join(map(_escape_character, part)) for part in parts)
    return r"\allowbreak{}".join(escaped_parts).replace(r" \allowbreak{}", " ")


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS or _SUPPORTED_PATTERN.match(character):
        return _REPLACEMENTS.get(character, character)
    return rf"\unichar{{{character}}}{{{ord(character):04X}}}"
