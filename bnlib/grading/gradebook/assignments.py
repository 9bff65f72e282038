"""A lesson in `source/` as an assignment: what students get, and what the gradebook expects."""

import json
import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Gradebook, MissingEntry
from nbgrader.preprocessors import SaveCells

from bnlib.authoring import release
from bnlib.errors import UserError
from bnlib.grading.course import Course


def prepare(
    course: Course, gradebook: Gradebook, lesson: str, source: Path
) -> tuple[NotebookNode, NotebookNode]:
    """The blank notebook with and without its hidden tests, once the gradebook agrees with it."""
    names = {"assignment": lesson, "notebook": source.stem, "db_url": course.directories.db_url}
    resources = {"nbgrader": names, "metadata": {"path": str(source.parent)}}
    try:
        solved = nbformat.reads(json.dumps(json.loads(source.read_bytes())), as_version=4)
        blank = release.without_answers(solved, course.config, resources)
        released = release.without_hidden_tests(blank, course.config)
    except Exception as error:
        cause = re.sub(r"\s+", " ", str(error))[:300]
        raise UserError(f"nbgrader cannot make an assignment of {source}: {cause}") from error

    checksums = {
        cell.metadata.nbgrader.grade_id: cell.metadata.nbgrader.checksum
        for cell in blank.cells
        if "checksum" in cell.metadata.get("nbgrader", {})
    }
    try:
        known = gradebook.find_notebook(source.stem, lesson)
    except MissingEntry:
        gradebook.update_or_create_assignment(lesson)
    else:
        if checksums == {cell.name: cell.checksum for cell in known.source_cells}:
            return blank, released
        if known.submissions:
            _match_cells(gradebook, known, blank)
        print(f"The graded cells of {lesson} have changed in source/. The gradebook now follows.")
    gradebook.db.commit()
    SaveCells().preprocess(blank, resources)
    gradebook.db.expire_all()
    return blank, released


def _match_cells(gradebook: Gradebook, known: Any, blank: NotebookNode) -> None:
    """Add and remove cells, which nbgrader declines to do once there are submissions."""
    where = (known.name, known.assignment.name)
    roles = [
        (known.grade_cells, utils.is_grade, gradebook.add_grade_cell),
        (known.task_cells, utils.is_task, gradebook.add_task_cell),
        (known.solution_cells, utils.is_solution, gradebook.add_solution_cell),
        (
            known.source_cells,
            lambda c: "checksum" in c.metadata.nbgrader,
            gradebook.add_source_cell,
        ),
    ]
    marked = [cell for cell in blank.cells if "nbgrader" in cell.metadata]
    additions = []
    for rows, has_role, add in roles:
        wanted = {cell.metadata.nbgrader.grade_id: cell for cell in marked if has_role(cell)}
        for row in [row for row in rows if not wanted.pop(row.name, None)]:
            grades, comments = (getattr(row, name, None) or [] for name in ("grades", "comments"))
            if any(g.manual_score is not None or g.extra_credit for g in grades) or any(
                comment.manual_comment for comment in comments
            ):
                gradebook.db.rollback()
                raise UserError(
                    f"The cell {row.name} is gone from source/{where[1]}, but you have marked it "
                    "by hand. Put it back, with 0 points if it should not count."
                )
            for each in (*grades, *comments, row):
                gradebook.db.delete(each)
        additions += [(add, name, cell) for name, cell in wanted.items()]
    for add, name, cell in additions:
        fields: dict[str, Any] = {}
        if add != gradebook.add_solution_cell:
            fields["cell_type"] = cell.cell_type
        if add in (gradebook.add_grade_cell, gradebook.add_task_cell):
            fields["max_score"] = float(cell.metadata.nbgrader.points)
        add(name, *where, **fields)
