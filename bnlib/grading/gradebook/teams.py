"""A mark or a comment that is given by hand to one member of a team goes to all of them."""

from collections import defaultdict
from typing import Any

from nbgrader import api

from bnlib.grading.gradebook import snapshots
from bnlib.grading.gradebook.people import COUNTED

_SHARED = {"grades": (api.Grade, "manual_score"), "comments": (api.Comment, "manual_comment")}
"""Extra credit is not here. It stays with the member to whom it was given."""


def share_manual_marks(gradebook: api.Gradebook) -> None:
    """Pass on what has changed since the last run, unless it has changed in two different ways."""
    teams: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for row in gradebook.db.execute(COUNTED.select().where(COUNTED.c.file != "")):
        teams[row.lesson, row.file][row.student] = row.shared
    for (lesson, file), members in teams.items():
        if len(members) > 1:
            shared = _share(gradebook, lesson, members)
            if any(before != shared for before in members.values()):
                update = COUNTED.update().filter_by(lesson=lesson, file=file)
                gradebook.db.execute(update, {"shared": shared})
    gradebook.db.commit()


def _share(gradebook: api.Gradebook, lesson: str, members: dict[str, Any]) -> dict[str, Any]:
    """`members` has what the team shared after the last run, or None for a new member."""
    known = [student for student, before in members.items() if before is not None]
    shared = dict(members[known[0]]) if known else {}
    cells: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)
    for student in members:
        snapshot = snapshots.take(gradebook, lesson, student) or {"notebooks": []}
        for notebook in snapshot["notebooks"]:
            for kind in _SHARED:
                for row in notebook[kind]:
                    cells[kind, row["cell_id"]][student] = row
    for (kind, cell), rows in cells.items():
        model, column = _SHARED[kind]
        values = {row[column] for student, row in rows.items() if student in (known or members)}
        changed = values - {shared.get(cell)}
        if len(changed) > 1:
            continue
        value = shared[cell] = next(iter(changed), shared.get(cell))
        for row in (each for each in rows.values() if each[column] != value):
            change = {column: value}
            if model is api.Grade:
                change["needs_manual_grade"] = value is None and row["auto_score"] is None
            gradebook.db.execute(model.__table__.update().filter_by(id=row["id"]), change)
    return shared
