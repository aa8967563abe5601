"""The wording of the main table that several formats share, and its plain text formats."""

import math
import re
from collections.abc import Sequence

from more_itertools import divide

from afrisenti_tasks.results.report.model import Cell, Report, Row
from afrisenti_tasks.results.significance import SIGNIFICANCE_LEVEL
from afrisenti_tasks.results.text import TextTable, format_percent

SIGNIFICANCE_MARK = "†"
_MAX_MARKDOWN_COLUMN_COUNT = 9
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$]")
_COLUMN_DEFINITIONS = {
    "multilingual": "B is Subtask B, the pooled tweets of 12 languages",
    "subtask_a": "mean A averages the 12 languages of Subtask A",
    "subtask_c": "mean C averages orm and tir",
}


def format_deviations(cell: Cell) -> list[str]:
    """Return the standard deviations that `cell` has: "± seeds" and then "(prompts)"."""
    deviations = (("± {}", cell.sd_seeds), ("({})", cell.sd_prompts))
    return [form.format(format_percent(sd, 1)) for form, sd in deviations if sd is not None]


def format_deviation_legend(report: Report) -> list[str]:
    """Return the sentences that explain the standard deviations in `report`."""
    cells = [cell for row in report.rows for cell in row.cells.values()]
    sentences = {
        "± is the standard deviation over seeds.": any(c.sd_seeds is not None for c in cells),
        "Parentheses give the standard deviation over prompts.": any(
            cell.sd_prompts is not None for cell in cells
        ),
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def format_caption(report: Report) -> str:
    """Return the caption of the main table, which explains the notation that it uses."""
    sentences = [f"{report.title} on AfriSenti.", *format_deviation_legend(report)]
    if any(cell.is_best for row in report.rows for cell in row.cells.values()):
        sentences.append(
            f"The best evaluated system is in bold, with {SIGNIFICANCE_MARK} if it is "
            f"significantly better than the second best (paired test, p < {SIGNIFICANCE_LEVEL}, "
            "uncorrected)."
        )
    if definitions := [text for key, text in _COLUMN_DEFINITIONS.items() if key in report.columns]:
        sentences.append(f"Columns: {'; '.join(definitions)}.")
    return " ".join(sentences)


def format_sources(report: Report) -> list[str]:
    """Return one sentence for each source of the published rows of `report`."""
    names_by_source: dict[str, list[str]] = {}
    for row in report.published_rows:
        names_by_source.setdefault(row.source, []).append(row.name)
    return [f"{' and '.join(names)}: {source}." for source, names in names_by_source.items()]


def split_columns(columns: Sequence[str], part_count: int) -> list[list[str]]:
    """Split `columns` into `part_count` consecutive parts of nearly equal length."""
    return [list(part) for part in divide(part_count, columns)]


def select_rows(report: Report, columns: Sequence[str]) -> list[Row]:
    """Return the rows of `report` that have a score in one of `columns`."""
    return [row for row in report.rows if not row.cells.keys().isdisjoint(columns)]


def format_terminal_table(report: Report) -> TextTable:
    """Format the main table with each standard deviation on its own line, to keep it narrow."""
    titles = report.column_titles
    rows = [
        [row.name, *(_format_terminal_cell(row.cells.get(column)) for column in titles)]
        for row in report.rows
    ]
    title = " ".join([f"{report.title}.", *format_deviation_legend(report)])
    return TextTable(title, ["", *titles.values()], rows)


def render_markdown(report: Report) -> str:
    """Render the main table as Markdown. A wide table is split by columns into several."""
    titles = report.column_titles
    tables = []
    for columns in split_columns(list(titles), math.ceil(len(titles) / _MAX_MARKDOWN_COLUMN_COUNT)):
        lines = [
            ["System", *(_escape_markdown(titles[column]) for column in columns)],
            ["---", *["--:"] * len(columns)],
            *(
                [
                    _escape_markdown(row.name),
                    *map(_format_markdown_cell, map(row.cells.get, columns)),
                ]
                for row in select_rows(report, columns)
            ),
        ]
        tables.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    footnotes = map(_escape_markdown, [*report.caveats, *format_sources(report)])
    return "\n\n".join([format_caption(report), *tables, *footnotes]) + "\n"


def _format_terminal_cell(cell: Cell | None) -> str:
    return "\n".join([format_percent(cell.score, 1), *format_deviations(cell)]) if cell else ""


def _format_markdown_cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    score = format_percent(cell.score, 1)
    score = (f"**{score}**" if cell.is_best else score) + SIGNIFICANCE_MARK * cell.is_significant
    return " ".join([score, *format_deviations(cell)])


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text)
