"""A mark or a comment that is given by hand to one member of a team goes to all of them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sql
from nbgrader import api

from bnlib.grading.gradebook import snapshots
from bnlib.grading.gradebook.people import COUNTED
from bnlib.grading.questions import Question

_SHARED = {"grades": (api.Grade, "manual_score"), "comments": (api.Comment, "manual_comment")}
"""Extra credit is not here. It stays with the member to whom it was given."""


def share_manual_marks(gradebook: api.Gradebook) -> list[Question]:
    """Pass on what has changed since the last run, and ask where the members' entries conflict."""
    teams: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for row in gradebook.db.execute(COUNTED.select().where(COUNTED.c.file != "")):
        teams[row.lesson, row.file][row.student] = row.shared
    questions: list[Question] = []
    for (lesson, _), members in sorted(teams.items()):
        if len(members) > 1:
            questions += _share(gradebook, lesson, members)
    gradebook.db.commit()
    return questions


def _share(gradebook: api.Gradebook, lesson: str, members: dict[str, Any]) -> Iterator[Question]:
    """`members` has each one's entries as of the last run, or None for a new member."""
    cells: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)
    for student in sorted(members):
        snapshot = snapshots.take(gradebook, lesson, student) or {"notebooks": []}
        for notebook in snapshot["notebooks"]:
            for kind in _SHARED:
                for row in notebook[kind]:
                    cells[kind, row["cell_id"]][student] = row
    entries: dict[str, dict[str, Any]] = defaultdict(dict)
    for (kind, cell), rows in cells.items():
        model, column = _SHARED[kind]
        values = {student: row[column] for student, row in rows.items()}
        changed = {
            value
            for student, value in values.items()
            if members[student] is not None and value != members[student].get(cell)
        }
        # Clearing the comment box in the formgrader leaves an empty text.
        meant = changed if len(changed) == 1 else set(values.values()) - {None, ""}
        if len(meant) > 1:
            yield _conflict(gradebook, lesson, cell, values)
        elif meant:
            (value,) = meant
            values = dict.fromkeys(values, value)
            for row in (each for each in rows.values() if each[column] != value):
                change = {column: value}
                if model is api.Grade:
                    change["needs_manual_grade"] = value is None and row["auto_score"] is None
                gradebook.db.execute(model.__table__.update().filter_by(id=row["id"]), change)
        for student, value in values.items():
            entries[student][cell] = value
    for student in (each for each in entries if entries[each] != members[each]):
        update = COUNTED.update().filter_by(lesson=lesson, student=student)
        gradebook.db.execute(update, {"shared": entries[student]})


def _conflict(gradebook: api.Gradebook, lesson: str, cell: str, values: dict[str, Any]) -> Question:
    name = gradebook.db.scalar(sql.select(api.BaseCell.name).where(api.BaseCell.id == cell))
    given = ", ".join(
        f'{student} has "{value}"' if isinstance(value, str) else f"{student} has {value:g}"
        for student, value in values.items()
        if value not in (None, "")
    )
    return Question(
        f"The members of a team have different marks or comments for {name} in {lesson}: {given}. "
        "Each keeps theirs for now. In the formgrader, change one member's to what all should "
        "have, and run this again."
    )
