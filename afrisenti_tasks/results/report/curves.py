"""The training step in a checkpoint's name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from afrisenti_tasks.errors import AfriSentiError, format_value_preview
from afrisenti_tasks.results.report.model import ReportRow

# The rest of the word belongs to the step, as in `step1000-tokens5B`.
_NAMED_STEP_PATTERN = re.compile(r"(.*(?:checkpoint|ckpt|step|epoch|iter)s?[-_=]?)(\d+)[^\s,]*(.*)")
_TRAILING_STEP_PATTERN = re.compile(r"(.*?)(\d+)/?($|,.*)")


def find_curves(
    rows: Sequence[ReportRow], titles: Sequence[str]
) -> dict[str, dict[int, ReportRow]]:
    """Group the `rows` whose `titles` differ only in their step, and order each group by step."""
    curves = defaultdict[str, dict[int, ReportRow]](dict)
    for row, title in zip(rows, titles, strict=True):
        if match := _NAMED_STEP_PATTERN.match(title) or _TRAILING_STEP_PATTERN.match(title):
            prefix, step, suffix = match.groups()
            curves[f"{prefix}N{suffix}"].setdefault(int(step), row)
    if all(len(points) == 1 for points in curves.values()):
        raise AfriSentiError(
            "--curve expects names that differ only in a number, such as checkpoint-100 and "
            f"checkpoint-200, got {format_value_preview(titles)}. Rename the "
            "models with --name."
        )
    return {
        name: dict(sorted(points.items())) for name, points in curves.items() if len(points) > 1
    }
