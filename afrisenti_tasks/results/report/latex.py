r"""The main table as LaTeX that fits a two-column page at `\small`, without scaling.

A table that is too wide is split by columns into stacked panels. One that is too tall continues in
further floats. Both splits rely on estimates of the typeset size, in em and in points.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from more_itertools import constrained_batches

from afrisenti_tasks.results.report import table
from afrisenti_tasks.results.report.model import Cell, Report, Row
from afrisenti_tasks.results.text import format_percent

# The dimensions of the article class with the `twocolumn` option, at 10 pt. They also suit
# 11 pt on A4 paper.
_PAGE_WIDTH_EM = 45
_MAX_FLOAT_HEIGHT_PT = 525
_LINE_HEIGHT_PT = 11
_ROW_GAP_PT = 2
_MAX_SCORES_WIDTH_EM = 31  # the remainder is for the names
_MAX_SINGLE_COLUMN_SCORES_WIDTH_EM = 11
_COLUMN_GAP_EM = 0.5
_NAME_CHARACTER_WIDTH_EM = 0.52
_PROSE_CHARACTER_WIDTH_EM = 0.47
_PANEL_HEADER_HEIGHT_PT = 33  # with the rules and the gap below the panel
_MAX_FOOTNOTE_LENGTH = 1000  # in characters; a longer text can continue in another float
_MAX_INLINE_COLUMN_COUNT = 4  # with more columns, deviations go below the score

_REPLACEMENTS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "\N{MULTIPLICATION SIGN}": r"$\times$", "±": r"$\pm$", table.SIGNIFICANCE_MARK: r"$\dagger$",
}  # fmt: skip
_SUPPORTED_ACCENT_PATTERN = re.compile("[A-Za-z][\u0300-\u0303\u0308\u0327]")
_BREAKABLE_PART_PATTERN = re.compile(r"[^/_ ]{0,19}[/_ ]|[^/_ ]{1,20}")
_CELL_MACRO = r"\providecommand{\scorecell}[1]{\begin{tabular}[t]{@{}r@{}}#1\end{tabular}}"
# pdfLaTeX stops at a character that its fonts lack, so it prints the code point instead.
_UNICODE_MACRO = r"\providecommand{\unichar}[2]{\ifdefined\Umathchar#1\else{[U+#2]}\allowbreak\fi}"


class _Block(NamedTuple):
    """LaTeX `lines` that stay on one page, and their estimated `height` in points."""

    lines: list[str]
    height: int


def render_latex(report: Report, label: str) -> str:
    r"""Render the main table of `report` as one or more floats, the first with `\label{label}`."""
    panels = _split_panels(report)
    scores_width = max(_estimate_width(report, columns) for columns in panels)
    is_narrow = scores_width <= _MAX_SINGLE_COLUMN_SCORES_WIDTH_EM
    environment, width = ("table", _PAGE_WIDTH_EM / 2) if is_narrow else ("table*", _PAGE_WIDTH_EM)
    caption = table.format_caption(report).replace(" x 100", " \N{MULTIPLICATION SIGN} 100")
    max_height = _MAX_FLOAT_HEIGHT_PT - _estimate_text_height(caption, width)
    blocks = [
        block
        for columns in panels
        for block in _render_panel(report, columns, width, scores_width, max_height)
    ]
    footnotes = " ".join([*report.caveats, *_format_citations(report)])
    for text in textwrap.wrap(footnotes, _MAX_FOOTNOTE_LENGTH):
        line = rf"{{\raggedright {_escape_text(text)}\par}}"
        block = _Block([line], _estimate_text_height(text, width))
        if blocks[-1].height + block.height <= max_height:  # keep it with the last panel
            panel = blocks.pop()
            block = _Block(panel.lines + block.lines, panel.height + block.height)
        blocks.append(block)
    lines = []
    first_caption = rf"\caption{{{_escape_text(caption)}}}\label{{{label}}}"
    for index, float_blocks in enumerate(_split_by_height(blocks, max_height)):
        lines += [
            rf"\begin{{{environment}}}[tp]",
            r"\addtocounter{table}{-1}\caption{Continued.}" if index else first_caption,
            rf"\medskip\small\setlength{{\tabcolsep}}{{{_COLUMN_GAP_EM / 2}em}}",
            *(line for block in float_blocks for line in block.lines),
            rf"\end{{{environment}}}",
        ]
    text = "\n".join(lines)
    macros = {r"\scorecell": _CELL_MACRO, r"\unichar": _UNICODE_MACRO}
    definitions = [definition for name, definition in macros.items() if name in text]
    return "\n".join([r"% Needs \usepackage{booktabs}", *definitions, text, ""])


def _format_citations(report: Report) -> list[str]:
    """Name the papers behind the published rows. The other formats also name their tables."""
    papers = dict.fromkeys(row.source.partition(", Table")[0] for row in report.published_rows)
    return [f"Published scores: {'; '.join(papers)}."] if papers else []


def _split_panels(report: Report) -> list[list[str]]:
    columns = list(report.column_titles)
    for panel_count in range(1, len(columns) + 1):
        panels = table.split_columns(columns, panel_count)
        if all(_estimate_width(report, panel) <= _MAX_SCORES_WIDTH_EM for panel in panels):
            break
    return panels


def _estimate_width(report: Report, columns: Sequence[str]) -> float:
    """Estimate the width in em of `columns`, with their gaps."""
    titles, width = report.column_titles, 0.0
    for column in columns:
        cells = (row.cells[column] for row in report.rows if column in row.cells)
        lines = [titles[column], *(line for c in cells for line in _format_lines(report, c))]
        width += _COLUMN_GAP_EM + max(sum(map(_get_character_width, line)) for line in lines)
    return width


def _get_character_width(character: str) -> float:
    if not character.isascii() and character not in _REPLACEMENTS:
        return 0.6 if _is_supported(character) else 4.8
    return 0.38 if character in ".() fijlrt" else 0.9 if character in "±mwMW" else 0.58


def _format_lines(report: Report, cell: Cell) -> list[str]:
    deviations = [text.replace("± ", "±") for text in table.format_deviations(cell)]
    lines = [format_percent(cell.score, 1) + table.SIGNIFICANCE_MARK * cell.is_significant]
    lines += deviations
    return [" ".join(lines)] if _has_inline_deviations(report) else lines


def _render_panel(
    report: Report, columns: list[str], width: float, scores_width: float, max_height: int
) -> Iterator[_Block]:
    rows, titles = table.select_rows(report, columns), report.column_titles
    name_width = rf"\dimexpr\linewidth-{scores_width:.1f}em\relax"
    header = [
        rf"\noindent\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}p{{{name_width}}}"
        rf"{('l' if _has_inline_deviations(report) else 'r') * len(columns)}}}",
        r"\toprule",
        " & ".join(["System", *(_escape_text(titles[column]) for column in columns)]) + r" \\",
        r"\midrule",
    ]
    row_blocks = []
    for row, previous_row in zip(rows, [rows[0], *rows], strict=False):
        block = _render_row(report, row, columns, width - scores_width)
        is_first_reference = previous_row.kind == "system" != row.kind
        row_blocks.append(block._replace(lines=[r"\midrule"] * is_first_reference + block.lines))
    for blocks in _split_by_height(row_blocks, max_height - _PANEL_HEADER_HEIGHT_PT):
        body = [line for block in blocks for line in block.lines]
        footer = [r"\bottomrule", r"\end{tabular*}\par\medskip"]
        height = _PANEL_HEADER_HEIGHT_PT + sum(block.height for block in blocks)
        yield _Block([*header, *body, *footer], height)


def _render_row(report: Report, row: Row, columns: list[str], name_width: float) -> _Block:
    cells = [row.cells.get(column) for column in columns]
    name = rf"\raggedright\hangindent=0.7em {_escape_text(row.name)}"
    line = " & ".join([name, *(_render_cell(report, cell) if cell else "" for cell in cells)])
    cell_line_count = max(len(_format_lines(report, cell)) for cell in cells if cell)
    name_height = _estimate_text_height(row.name, name_width - 1, _NAME_CHARACTER_WIDTH_EM)
    height = max(_LINE_HEIGHT_PT * cell_line_count, name_height)
    if height == _LINE_HEIGHT_PT:
        return _Block([rf"{line} \\"], height)
    return _Block([rf"{line} \\ \addlinespace[{_ROW_GAP_PT}pt]"], height + _ROW_GAP_PT)


def _render_cell(report: Report, cell: Cell) -> str:
    score, lines = format_percent(cell.score, 1), _format_lines(report, cell)
    text = r"\\".join(line.replace("±", r"$\pm$") for line in lines)
    if cell.is_best:
        text = text.replace(score, rf"\textbf{{{score}}}", 1)
    # Above deviations or other scores, the mark hangs in the gap so that the digits stay aligned.
    mark = r"$^\dagger$" if " " in lines[0] else r"\rlap{$^\dagger$}"
    text = text.replace(table.SIGNIFICANCE_MARK, mark)
    return rf"\scorecell{{{text}}}" if len(lines) > 1 else text


def _split_by_height(blocks: list[_Block], max_height: int) -> Iterator[tuple[_Block, ...]]:
    return constrained_batches(blocks, max_height, get_len=lambda block: block.height, strict=False)


def _estimate_text_height(
    text: str, width: float, character_width: float = _PROSE_CHARACTER_WIDTH_EM
) -> int:
    line_length = max(int(width / character_width), 1)
    # With a ragged margin, TeX prefers an additional line to a break at a hyphen.
    lines = textwrap.wrap(text.replace("/", "/ "), line_length, break_on_hyphens=False)
    return _LINE_HEIGHT_PT * len(lines)


def _has_inline_deviations(report: Report) -> bool:
    return len(report.column_titles) <= _MAX_INLINE_COLUMN_COUNT


def _escape_text(text: str) -> str:
    """Escape `text`, and allow line breaks inside paths and other long words."""
    parts = _BREAKABLE_PART_PATTERN.findall(unicodedata.normalize("NFC", text))
    escaped_parts = ["".join(map(_escape_character, part)) for part in parts]
    separators = ["" if part.endswith(" ") else r"\allowbreak{}" for part in parts[:-1]]
    return "".join(map("".join, zip(escaped_parts, [*separators, ""], strict=False)))


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    return (
        character
        if _is_supported(character)
        else rf"\unichar{{{character}}}{{{ord(character):04X}}}"
    )


def _is_supported(character: str) -> bool:
    """Return whether pdfLaTeX can typeset `character` in its default font encoding."""
    is_accented = _SUPPORTED_ACCENT_PATTERN.fullmatch(unicodedata.normalize("NFD", character))
    return character.isascii() or (ord(character) < 256 and bool(is_accented))
