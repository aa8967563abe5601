"""The sentences below a report's table. Each condition is stated once, with the rows it affects."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from more_itertools import map_reduce

from afrisenti_tasks.errors import escape_control_characters
from afrisenti_tasks.results import notes
from afrisenti_tasks.results.report.model import ReportRow, ScoredGroup

Systems = Mapping[str, ScoredGroup]  # by row title

# Without these a reader would misread the table. The page and the CSV have every note of a run.
_CONDITIONS = (notes.PARTIAL, notes.DEV_SHOTS, notes.UNPARSED, notes.TRUNCATED, notes.TOP_K)
_COMPARED_FIELDS = {
    "v": "task version",
    "gen": "generation settings",
    "system": "system instruction",
}
_MAX_LISTED_COUNT = 4
_AGREEMENT_CAVEAT = (
    "In the annotated cases, one of AfriSenti's annotators (Muhammad et al., 2023) and each system "
    "are scored against the other two annotators, where those agree. These scores are not "
    "comparable with the other columns."
)
_AYA_PATTERN = re.compile(r"\baya(?![a-z])", re.IGNORECASE)


def list_caveats(systems: Systems, rows: Sequence[ReportRow]) -> list[str]:
    occurrences = (
        (note.condition, title)
        for title, system in systems.items()
        for run in system.runs
        for note in notes.find_notes(run.run, run.scores.languages, run.scores.mean)
        if note.condition in _CONDITIONS
    )
    caveats = [f"{text}: {titles}." for text, titles in _group_rows(occurrences, systems).items()]
    caveats += [*find_protocol_differences(systems), *_describe_averages(systems)]
    caveats += dict.fromkeys(filter(None, map(get_row_caveat, rows)))
    return list(map(escape_control_characters, caveats))


def get_row_caveat(row: ReportRow) -> str:
    if _AYA_PATTERN.search(row.name):
        return "Aya models may have been trained on AfriSenti, including its test sets."
    return _AGREEMENT_CAVEAT if row.kind == "human" else ""


def find_protocol_differences(systems: Systems) -> Iterator[str]:
    """Yield a sentence for each setting that differs between runs but is not in their names."""
    for field, field_title in _COMPARED_FIELDS.items():
        values = (
            (run.first_track.settings[field], title)
            for title, system in systems.items()
            for run in system.group.runs
            if field in run.first_track.settings
            and (field != "gen" or run.is_generation)
            and (field != "system" or run.is_prompted)
        )
        parts = [f"{value} ({titles})" for value, titles in _group_rows(values, systems).items()]
        if len(parts) > 1:
            yield f"The runs differ in {field_title}: {_format_list(parts, ' against ')}."


def _describe_averages(systems: Systems) -> Iterator[str]:
    prompts = (
        (", ".join(sorted({run.prompt_name for run in system.group.runs})), title)
        for title, system in systems.items()
        if system.group.count_levels("prompt") > 1
    )
    for names, titles in _group_rows(prompts, systems).items():
        yield f"Averaged over the prompts {names}: {titles}."
    if incomplete := [title for title, system in systems.items() if not system.group.is_complete]:
        yield f"Some prompts lack a seed that others have: {_format_list(incomplete, '; ')}."


def _group_rows(occurrences: Iterable[tuple[str, str]], systems: Systems) -> dict[str, str]:
    """Given pairs of a text and a row's title, name the rows of each text."""
    titles_by_text = map_reduce(dict.fromkeys(occurrences), lambda p: p[0], lambda p: p[1])
    return {
        text: "every system" if len(titles) == len(systems) else _format_list(titles, "; ")
        for text, titles in titles_by_text.items()
    }


def _format_list(texts: Sequence[str], separator: str) -> str:
    omitted_count = len(texts) - _MAX_LISTED_COUNT
    omission = [f"{omitted_count:,} more"] * (omitted_count > 0)
    return separator.join([*texts[:_MAX_LISTED_COUNT], *omission])
