"""Adding and removing the cells of a graded assignment, which nbgrader itself refuses to do."""

from collections.abc import Callable
from typing import Any

from nbformat import NotebookNode
from nbgrader import api, utils

from bnlib.grading.gradebook.manual import Basis, Manual, SetAside
from bnlib.grading.gradebook.maximum import as_given
from bnlib.grading.gradebook.tables import RESULTS, editing

# For each kind of cell: its list in nbgrader's Notebook, its table, and how to recognize it.
_KINDS: list[tuple[str, Any, Callable[[NotebookNode], bool]]] = [
    ("grade_cells", api.GradeCell, utils.is_grade),
    ("task_cells", api.TaskCell, utils.is_task),
    ("solution_cells", api.SolutionCell, utils.is_solution),
    ("source_cells", api.SourceCell, lambda cell: "checksum" in cell.metadata.nbgrader),
]


def marked_but_gone(known: api.Notebook, blank: NotebookNode) -> list[str]:
    """The cells that have manual marks or comments in the gradebook, but are not in `blank`."""
    return sorted({cell.name for cell in _differences(known, blank)[0] if _entered(cell)})


def match_cells(gradebook: api.Gradebook, known: api.Notebook, blank: NotebookNode) -> None:
    """Give the gradebook's notebook the cells of `blank`, in one transaction.

    The manual marks and comments of a removed cell are set aside, in case it is put back.
    """
    gone, new = _differences(known, blank)
    if not (gone or new):
        return
    _set_aside(gradebook, known, gone)
    for cell in gone:
        for row in (*getattr(cell, "grades", []), *getattr(cell, "comments", []), cell):
            gradebook.db.delete(row)
    for model, cell in new:
        fields = {} if model is api.SolutionCell else {"cell_type": cell.cell_type}
        if model in (api.GradeCell, api.TaskCell):
            fields["max_score"] = float(cell.metadata.nbgrader.points)
        added = model(name=cell.metadata.nbgrader.grade_id, notebook_id=known.id, **fields)
        gradebook.db.add(added)
        if model is not api.SourceCell:
            _add_to_submissions(gradebook, known, added)
    for submitted in known.submissions if new else []:
        _restore_unconditional(gradebook, submitted)
    lesson = known.assignment.name
    gradebook.db.execute(RESULTS.update().filter_by(lesson=lesson), {"fingerprint": ""})
    gradebook.db.commit()


def _differences(known: api.Notebook, blank: NotebookNode) -> tuple[list[Any], list[Any]]:
    """The gradebook's cells that `blank` lacks, and the (table, cell) pairs that it adds."""
    gone, new = [], []
    cells = [cell for cell in blank.cells if "nbgrader" in cell.metadata]
    for attribute, model, is_of_kind in _KINDS:
        wanted = {cell.metadata.nbgrader.grade_id: cell for cell in cells if is_of_kind(cell)}
        gone += [row for row in getattr(known, attribute) if not wanted.pop(row.name, None)]
        new += [(model, cell) for cell in wanted.values()]
    return gone, new


def _entered(*cells: Any) -> dict[str, Manual]:
    """What was entered by hand for these rows of one cell, by student."""
    found: dict[str, Manual] = {}
    for cell in cells:
        for grade in getattr(cell, "grades", []):
            earlier = found.get(grade.student.id, Manual())
            found[grade.student.id] = earlier._replace(
                mark=grade.manual_score, extra=grade.extra_credit
            )
        for comment in getattr(cell, "comments", []):
            earlier = found.get(comment.student.id, Manual())
            found[comment.student.id] = earlier._replace(comment=comment.manual_comment)
    return {student: manual for student, manual in found.items() if manual}


def _set_aside(gradebook: api.Gradebook, known: api.Notebook, gone: list[Any]) -> None:
    for name in {cell.name for cell in gone}:
        key = _key(known, name)
        for student, manual in _entered(*(cell for cell in gone if cell.name == name)).items():
            with editing(gradebook, known.assignment.name, student) as row:
                given = manual._replace(mark=as_given(row, key, manual.mark))
                basis = row["bases"].pop(key, vars(Basis()))
                row["set_aside"].setdefault(key, []).append(SetAside(manual=[*given], basis=basis))
                row["items"] = row.get("items") or {}


def _add_to_submissions(gradebook: api.Gradebook, known: api.Notebook, cell: Any) -> None:
    """nbgrader expects every submission to have a grade or comment for each such cell."""
    for submitted in known.submissions:
        if not isinstance(cell, api.SolutionCell):
            gradebook.db.add(api.Grade(cell=cell, notebook=submitted))
        if not isinstance(cell, api.GradeCell):
            gradebook.db.add(api.Comment(cell=cell, notebook=submitted))


def _restore_unconditional(gradebook: api.Gradebook, submitted: api.SubmittedNotebook) -> None:
    """Put back what was entered on work that only stock nbgrader has graded.

    That has no basis to compare. All else is put back by `bnlib grade`, if the answer is the same.
    """
    known = submitted.notebook
    grades = {grade.name: grade for grade in submitted.grades}
    comments = {comment.name: comment for comment in submitted.comments}
    with editing(gradebook, known.assignment.name, submitted.student.id) as row:
        for name in grades.keys() | comments.keys():
            entries = row["set_aside"].get(_key(known, name))
            if entries and not entries[-1]["basis"]["answer"]:
                manual = Manual(*entries.pop()["manual"])
                if name in grades and manual.has_points:
                    grades[name].manual_score, grades[name].extra_credit = manual[:2]
                    grades[name].needs_manual_grade = manual.mark is None
                if name in comments and manual.comment:
                    comments[name].manual_comment = manual.comment


def _key(known: api.Notebook, name: str) -> str:
    """Two notebooks of one assignment can use the same grade id."""
    return name if len(known.assignment.notebooks) == 1 else f"{known.name}/{name}"
