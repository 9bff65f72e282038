"""Keeping manual marks within their cell's points, which an instructor can lower after marking.

The mark is cut in nbgrader's own table, so that its formgrader and feedback agree with ours. The
mark as it was given is kept, and counts again if the points are raised.
"""

from typing import Any

import sqlalchemy as sql
from nbgrader import api

from bnlib.grading.gradebook.tables import RESULTS, editing


def cap_manual_marks(gradebook: api.Gradebook) -> None:
    """Cut the manual marks that are too high, and restore those that no longer are."""
    capped = gradebook.db.execute(sql.select(*RESULTS.c["lesson", "student", "capped"]))
    submissions = {(lesson, student) for lesson, student, cells in capped if cells}
    too_high = (
        sql.select(api.Assignment.name, api.SubmittedAssignment.student_id)
        .select_from(api.Grade)
        .join(api.SubmittedNotebook, api.SubmittedNotebook.id == api.Grade.notebook_id)
        .join(api.SubmittedAssignment)
        .join(api.Assignment)
        .where(api.Grade.manual_score.is_not(None), api.Grade.manual_score > api.Grade.max_score)
    )
    for lesson, student in submissions.union(map(tuple, gradebook.db.execute(too_high))):
        try:
            notebooks = gradebook.find_submission(lesson, student).notebooks
        except api.MissingEntry:
            continue
        if len(notebooks) == 1:  # several could share a grade id; `standings` caps those
            with editing(gradebook, lesson, student) as row:
                _cap(notebooks[0].grades, row)
    gradebook.db.commit()


def as_given(row: dict[str, Any], name: str, mark: float | None) -> float | None:
    """The mark that the marker gave to a cell whose manual mark in the gradebook is `mark`."""
    given, counting = row["capped"].get(name, (mark, mark))
    return given if mark == counting else mark


def _cap(grades: list[api.Grade], row: dict[str, Any]) -> None:
    capped = {}
    for grade in grades:
        given = as_given(row, grade.name, grade.manual_score)
        if given is not None:
            grade.manual_score = min(given, grade.max_score)
            if given > grade.max_score:
                capped[grade.name] = [given, grade.max_score]
    row["capped"] = capped
