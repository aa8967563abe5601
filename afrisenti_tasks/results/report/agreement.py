"""The columns in which the annotators and the systems are scored on the same cases."""

from collections.abc import Sequence

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.agreement import AGREEMENT_NOTE, score_agreement
from afrisenti_tasks.results.report.columns import Column
from afrisenti_tasks.results.report.model import Cell, ReportRow, ScoredRun

_ROW_NAME = "Human annotator"
_SOURCE = "Muhammad et al. 2023, arXiv 2302.08956"


def add_agreement_cells(
    runs: Sequence[ScoredRun], columns: Sequence[Column]
) -> tuple[list[Column], ReportRow]:
    """Add cells to `runs`, and return their columns and the annotators' row.

    A column holds the cases of the run that has most of them. A run on other tweets gets no cell.
    """
    case_columns, human_cells = [], {}
    for column in columns:
        tracks = [(r, r.tracks[column.name]) for r in runs if column.name in r.tracks]
        scores = [(run, track, score_agreement(track.name, track)) for run, track in tracks]
        if not (annotated := [(run, track, s) for run, track, s in scores if s]):
            continue
        _, largest_track, human_scores = max(annotated, key=lambda entry: entry[2].case_n)
        name, section = f"{column.name} (annotated)", f"{column.section}, annotated cases"
        case_columns.append(Column(name, column.title, section, name, (name,)))
        human_cells[name] = Cell(human_scores.annotator_weighted_f1)
        ids = {document["id"] for document in largest_track.documents}
        for run, track, run_scores in annotated:
            if ids == {document["id"] for document in track.documents}:
                flags = run.cells[column.name].flags
                run.cells[name] = Cell(run_scores.model_weighted_f1, flags=flags)
    if not case_columns:
        raise AfriSentiError(f"--agreement found no annotated tweet in the runs. {AGREEMENT_NOTE}")
    return case_columns, ReportRow(_ROW_NAME, _ROW_NAME, "human", human_cells, _SOURCE)
