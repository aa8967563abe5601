"""The sentences below a report's table. Each condition is stated once, with the rows it affects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from more_itertools import map_reduce

from afrisenti_tasks.results import notes
from afrisenti_tasks.results.report.model import ScoredGroup
from afrisenti_tasks.results.run import MEAN

Systems = Mapping[str, ScoredGroup]  # by row name

# Without these a reader would misread the table, so every format prints them.
_ESSENTIAL_CONDITIONS = (
    notes.PARTIAL, notes.DEV_SPLIT, notes.DEV_SHOTS, notes.UNPARSED, notes.TRUNCATED, notes.TOP_K,
)  # fmt: skip
_COMPARED_FIELDS = {
    "v": "task version",
    "gen": "generation settings",
    "system": "system instruction",
}


def collect_run_notes(systems: Systems) -> tuple[list[str], list[str]]:
    """Return the essential notes on the runs of `systems`, and the remaining notes."""
    occurrences = (
        (note, row_name)
        for row_name, system in systems.items()
        for run in system.runs
        for note in notes.find_notes(run.run, run.scores.languages, run.scores.mean)
    )
    run_count = sum(len(system.runs) for system in systems.values())
    essential_notes, other_notes = [], []
    for condition, pairs in map_reduce(occurrences, lambda pair: pair[0].condition).items():
        notes_by_row = map_reduce(pairs, lambda pair: pair[1], lambda pair: pair[0])
        if condition == notes.PARTIAL and all(", partial" in name for name in notes_by_row):
            essential_notes.append(
                "Partial runs score only some of the tweets, so the rows marked partial are not "
                "comparable with published scores."
            )
        elif condition in _ESSENTIAL_CONDITIONS:
            essential_notes.append(f"{condition}: {_format_rows(notes_by_row, systems)}.")
        elif len(pairs) == run_count and not any(note.details for note, _ in pairs):
            other_notes.append(f"{condition}.")
        else:
            rows = (_format_row_details(*item, systems[item[0]]) for item in notes_by_row.items())
            other_notes.append(f"{condition}: {'; '.join(rows)}.")
    return essential_notes, other_notes


def find_protocol_differences(systems: Systems) -> Iterator[str]:
    """Yield a sentence for each setting that differs between runs but is not in their names."""
    for field, title in _COMPARED_FIELDS.items():
        values = (
            (run.first_track.settings[field], row_name)
            for row_name, system in systems.items()
            for run in system.group.runs
            if field in run.first_track.settings
            and (field != "gen" or run.is_generation)
            and (field != "system" or run.is_prompted)
        )
        rows_by_value = map_reduce(values, lambda pair: pair[0], lambda pair: pair[1])
        if len(rows_by_value) > 1:
            parts = (f"{v} ({_format_rows(rows, systems)})" for v, rows in rows_by_value.items())
            yield f"The runs differ in {title}: {' against '.join(parts)}."


def describe_averages(systems: Systems) -> Iterator[str]:
    """Yield the prompts that the rows of `systems` average, and the runs that they lack."""
    prompts = {
        row_name: sorted({run.prompt_name for run in system.group.runs})
        for row_name, system in systems.items()
        if system.group.count_levels("prompt") > 1
    }
    for names, rows in map_reduce(prompts, lambda row_name: tuple(prompts[row_name])).items():
        average = f"the average over the prompts {', '.join(names[:-1])} and {names[-1]}"
        if len(rows) == len(systems):
            yield f"Each row shows {average}."
        else:
            subject = "This row shows" if len(rows) == 1 else "These rows show"
            yield f"{subject} {average}: {'; '.join(rows)}."
    if rows := [name for name, system in systems.items() if not system.group.is_complete]:
        yield f"Some prompts lack a seed that others have: {_format_rows(rows, systems)}."


def _format_rows(row_names: Iterable[str], systems: Systems) -> str:
    distinct_names = list(dict.fromkeys(row_names))
    return "every row" if len(distinct_names) == len(systems) else "; ".join(distinct_names)


def _format_row_details(row_name: str, row_notes: list[notes.Note], system: ScoredGroup) -> str:
    """Name the affected tracks of a row and, if it averages several runs, count those runs."""
    counts = Counter(name for note in row_notes for name in note.details.split(", "))
    order = [*system.group.runs[0].tracks, MEAN]
    run_count, details = len(system.runs), []
    for name in sorted(counts, key=lambda name: order.index(name) if name in order else -1):
        frequency = f"in {counts[name]} of {run_count} runs" if run_count > 1 else ""
        details.append(f"{name} {frequency}".strip())
    return f"{row_name} ({', '.join(details)})" if any(details) else row_name
