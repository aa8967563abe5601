"""The wording and the layout that the table's formats share, and its plain text formats."""

import re
from collections.abc import Callable, Sequence

from more_itertools import constrained_batches, divide, flatten, map_reduce
from tabulate import tabulate

from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import METRIC_TITLES, Cell, Report, ReportRow
from afrisenti_tasks.results.report.scoring import FLAGS
from afrisenti_tasks.results.significance import SIGNIFICANCE_LEVEL
from afrisenti_tasks.results.text import TextTable

_MAX_MARKDOWN_COLUMN_COUNT = 9
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$]")
_COLUMN_DEFINITIONS = {
    "multilingual": "B is Subtask B, the pooled tweets of 12 languages",
    "subtask_a": "mean A averages the 12 languages of Subtask A",
    "subtask_c": "mean C averages orm and tir",
}


def format_marks(cell: Cell) -> str:
    return "†" * cell.is_significant + "".join(FLAGS[flag][0] for flag in cell.flags)


def format_cell_lines(report: Report, cell: Cell | None, bold_format: str = "{}") -> list[str]:
    """Return the marked score, and any "± sd over seeds" and "(sd over prompts)"."""
    if cell is None:
        return []
    score_format = (bold_format if cell.is_best else "{}") + format_marks(cell)
    parts = ((score_format, cell.score), ("± {}", cell.sd_seeds), ("({})", cell.sd_prompts))
    return [form.format(report.format_score(value)) for form, value in parts if value is not None]


def format_caption(report: Report, has_bold: bool = True) -> list[str]:
    """Return the sentences that state the shared settings and the notation that `report` uses."""
    cells, track_names = report.cells, {column.track_name for column in report.columns}
    dataset = f" on {report.sections[0]}" if len(report.sections) == 1 else ""
    definitions = [text for name, text in _COLUMN_DEFINITIONS.items() if name in track_names]
    sentences = {
        f"{METRIC_TITLES[report.metric]}{dataset}.": True,
        f"Every evaluated system: {', '.join(report.shared_settings)}.": report.shared_settings,
        "± is the standard deviation over seeds.": any(c.sd_seeds is not None for c in cells),
        "Parentheses give the standard deviation over prompts.": any(
            cell.sd_prompts is not None for cell in cells
        ),
        "The best evaluated system is in bold, if it beats the baseline.": (
            has_bold and any(cell.is_best for cell in cells)
        ),
        f"† Better than the second best (paired test, p < {SIGNIFICANCE_LEVEL}, uncorrected).": any(
            cell.is_significant for cell in cells
        ),
        **{
            f"{mark} {definition}.": any(name in cell.flags for cell in cells)
            for name, (mark, definition) in FLAGS.items()
        },
        f"Columns: {'; '.join(definitions)}.": definitions,
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def format_sources(report: Report) -> list[str]:
    rows = report.select_rows("published")
    names_by_source = map_reduce(rows, lambda row: row.source, lambda row: row.name)
    return [f"{'; '.join(names)}: {source}." for source, names in names_by_source.items()]


def split_columns(
    report: Report, max_width: int, get_width: Callable[[Column], int] = lambda _: 1
) -> list[list[Column]]:
    """Split the columns into panels. Only a section wider than `max_width` is split, evenly."""

    def sum_widths(columns: Sequence[Column]) -> int:
        return sum(map(get_width, columns))

    parts = []
    for columns in map_reduce(report.displayed_columns, lambda column: column.section).values():
        for part_count in range(1, len(columns) + 1):
            section_parts = [list(part) for part in divide(part_count, columns)]
            if max(map(sum_widths, section_parts)) <= max_width:
                break
        parts += section_parts
    panels = constrained_batches(parts, max_width, get_len=sum_widths, strict=False)
    return [list(flatten(panel)) for panel in panels]


def select_scored_rows(rows: Sequence[ReportRow], columns: Sequence[Column]) -> list[ReportRow]:
    return [row for row in rows if any(column.name in row.cells for column in columns)]


def format_terminal_table(report: Report) -> TextTable:
    """Format the table with each standard deviation on its own line, to keep it narrow."""
    columns, header = report.displayed_columns, [""]
    for index, column in enumerate(columns):
        starts_section = index == 0 or columns[index - 1].section != column.section
        has_section = starts_section and len(report.sections) > 1
        header.append(f"{column.section}\n" * has_section + column.title)
    rows = [
        [row.title, *("\n".join(format_cell_lines(report, row.cells.get(c.name))) for c in columns)]
        for row in report.rows
    ]
    return TextTable("\n".join(format_caption(report, has_bold=False)), header, rows)


def render_markdown(report: Report) -> str:
    tables = []
    for columns in split_columns(report, _MAX_MARKDOWN_COLUMN_COUNT):
        titles = (f"{c.section}: " * (len(report.sections) > 1) + c.title for c in columns)
        header = ["System", *map(_escape_markdown, titles)]
        rows = [
            [
                _escape_markdown(row.title),
                *(
                    " ".join(format_cell_lines(report, row.cells.get(c.name), "**{}**"))
                    for c in columns
                ),
            ]
            for row in select_scored_rows(report.rows, columns)
        ]
        alignments = ["left", *["right"] * len(columns)]
        tables.append(tabulate(rows, header, "pipe", colalign=alignments, disable_numparse=True))
    caption = _escape_markdown(" ".join(format_caption(report)))
    footnotes = map(_escape_markdown, [*report.caveats, *format_sources(report)])
    return "\n\n".join([caption, *tables, *footnotes]) + "\n"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", text)
