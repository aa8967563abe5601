"""Formatting of scores and comparisons as tables for the terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from more_itertools import map_reduce

from afrisenti_tasks.results.records import (
    AgreementScores,
    ClassScores,
    Comparison,
    RunScores,
    TrackDifference,
)

# The column name of each attribute of `BaseScores`. A column without any value is omitted.
_SCORE_COLUMNS = {
    "macro_f1": "macro F1",
    "acc": "acc",
    "unparsed": "unparsed",
    "truncated": "truncated",
    "label_probability": "P(labels)",
    "constant_weighted_f1": "constant",
    "unseen_weighted_f1": "unseen",
    "calibrated_weighted_f1": "calibrated",
    "nll": "NLL (nats)",
}
_MAX_LABEL_COLUMNS = 4  # a larger label set gets a row per label


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def format_percent(value: float | None, digits: int = 2) -> str:
    """Format `value` times 100 with `digits` decimal places, and `None` as an empty string."""
    return "" if value is None else f"{100 * value:.{digits}f}"


def format_interval(interval: Sequence[float]) -> str:
    return f"[{format_percent(interval[0], 1)}, {format_percent(interval[1], 1)}]"


def format_score_tables(scores: RunScores) -> list[TextTable]:
    """Format `scores` as tables of the overall scores, the per-class scores and the token usage."""
    tracks = scores.languages
    attributes = [
        attribute
        for attribute in _SCORE_COLUMNS
        if any(getattr(row, attribute) is not None for row in scores.rows.values())
    ]
    overall_table = TextTable(
        f"{scores.model} (scores x 100)",
        ["", "tweets", "weighted F1", "95% interval", *map(_SCORE_COLUMNS.__getitem__, attributes)],
        [
            [
                name,
                f"{row.n:,}",
                format_percent(row.weighted_f1),
                format_interval(row.weighted_f1_interval),
                *(_format_score(attribute, getattr(row, attribute)) for attribute in attributes),
            ]
            for name, row in scores.rows.items()
        ],
    )
    tables = [overall_table]
    for names in map_reduce(tracks, lambda name: tuple(tracks[name].per_class)).values():
        columns = [["", *tracks[names[0]].per_class]]
        columns += [[n, *map(_format_class_scores, tracks[n].per_class.values())] for n in names]
        is_wide = len(columns[0]) > _MAX_LABEL_COLUMNS + 1
        header, *rows = map(list, zip(*columns, strict=True)) if is_wide else columns
        tables.append(TextTable("Per class: precision / recall / F1 (tweets)", header, rows))
    if rows := [[n, *_format_agreement(t.agreement)] for n, t in tracks.items() if t.agreement]:
        header = ["", "annotators", "model (cases)", "unanimous (tweets)", "disputed (tweets)"]
        tables.append(TextTable("Agreement: weighted F1", header, rows))
    if scores.token_usage:
        rows = [[key.replace("_", " "), f"{n:,}"] for key, n in scores.token_usage.items()]
        tables.append(TextTable("API usage", ["", "count"], rows))
    return tables


def format_comparison_table(comparison: Comparison) -> TextTable:
    return TextTable(
        f"A: {comparison.a}\nB: {comparison.b}\nWeighted F1 x 100",
        ["", "tweets", "A", "B", "A - B", "95% interval", "p", "p (Holm)"],
        [
            [
                name,
                f"{row.n:,}",
                *map(format_percent, (row.weighted_f1_a, row.weighted_f1_b, row.difference)),
                format_interval(row.difference_interval),
                f"{row.p_value:.4f}",
                f"{row.p_value_corrected:.4f}" if isinstance(row, TrackDifference) else "",
            ]
            for name, row in comparison.rows.items()
        ],
    )


def _format_score(attribute: str, value: float | None) -> str:
    return f"{value:.3f}" if attribute == "nll" and value is not None else format_percent(value)


def _format_agreement(scores: AgreementScores) -> list[str]:
    return [
        format_percent(scores.annotator_weighted_f1),
        f"{format_percent(scores.model_weighted_f1)} ({scores.case_n:,})",
        f"{format_percent(scores.unanimous_weighted_f1)} ({scores.unanimous_n:,})",
        f"{format_percent(scores.disputed_weighted_f1)} ({scores.disputed_n:,})",
    ]


def _format_class_scores(scores: ClassScores) -> str:
    values = (f"{format_percent(v, 1):>5}" for v in (scores.precision, scores.recall, scores.f1))
    support = f"({scores.support:,})"
    return f"{' /'.join(values)} {support:>8}"
