"""Writing outcomes into nbgrader's gradebook, each in one transaction with our record of it."""

import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sql
from nbgrader import api
from nbgrader.preprocessors import AssignLatePenalties
from traitlets.config import Config

from bnlib.grading.gradebook.items import Item, items_of
from bnlib.grading.gradebook.tables import ATTENTION, GRADED, REPAIRED, RESULTS
from bnlib.grading.intake.submissions import Submission
from bnlib.marking.job import Outcome


class Recorder:
    """nbgrader's own methods commit after every cell, which is slow and not atomic."""

    def __init__(self, gradebook: api.Gradebook) -> None:
        RESULTS.create(gradebook.engine, checkfirst=True)
        self._gradebook, self._db = gradebook, gradebook.db
        self._layouts: dict[str, tuple[str, str, dict[str, str], dict[str, str]]] = {}

    def fingerprints(self) -> dict[tuple[str, str], str]:
        """Of each result that the gradebook still holds, by (lesson, student)."""
        submitted = sql.select(api.Assignment.name, api.SubmittedAssignment.student_id).join(
            api.SubmittedAssignment
        )
        held = set(self._db.execute(submitted).tuples())
        rows = self._db.execute(
            sql.select(*RESULTS.c["lesson", "student", "fingerprint", "status"])
        )
        return {
            row[:2]: row[2] if row[:2] in held or row.status == ATTENTION else "" for row in rows
        }

    def forget_problems(self, gone: set[tuple[str, str]]) -> None:
        """Drop the reports on files that are no longer there, or no longer matter."""
        for lesson, student in gone:
            never_graded = RESULTS.c["items"].is_(None)
            self._db.execute(RESULTS.delete().where(_this(lesson, student), never_graded))
        self.commit()

    def record(
        self,
        submission: Submission,
        notebook: str,
        fingerprint: str,
        outcome: Outcome,
        earlier_digests: Callable[[], dict[str, str]],
    ) -> None:
        """Enter one outcome. `earlier_digests` tells what stock nbgrader graded, if it did."""
        lesson, student = submission.lesson, submission.sender.student
        old = self._db.execute(RESULTS.select().where(_this(lesson, student))).mappings().first()
        row: dict[str, Any] = {"name": submission.sender.name, "fingerprint": fingerprint}
        if outcome.problem:  # whatever was marked before stays, and does not count meanwhile
            row |= {"status": ATTENTION, "repairs": [], "flags": [outcome.problem]}
        else:
            before = old and old["items"]
            digests = {name: item["digest"] for name, item in before.items()} if before else None
            set_aside = dict((old and old["set_aside"]) or {})
            items = items_of(submission.template, submission.work, outcome.marks)
            self._enter(submission, notebook, items, digests or earlier_digests(), set_aside)
            repairs, flags = submission.all_repairs, submission.all_flags
            row |= {
                "status": REPAIRED if repairs or flags else GRADED,
                "repairs": repairs,
                "flags": flags,
                "items": {name: item.to_json() for name, item in items.items()},
                "set_aside": set_aside,
            }
        if old:
            self._db.execute(RESULTS.update().where(_this(lesson, student)), row)
        else:
            self._db.execute(RESULTS.insert(), row | {"lesson": lesson, "student": student})

    def commit(self) -> None:
        self._db.commit()

    def apply_late_penalties(self, config: Config) -> None:
        """Ask nbgrader's plugin afresh, since due dates and marks change between runs."""
        plugin = AssignLatePenalties(config=config).plugin_class(config=config)
        notebooks = self._db.query(api.SubmittedNotebook).join(api.SubmittedAssignment)
        could_be_late = sql.or_(
            api.SubmittedAssignment.timestamp > api.Assignment.duedate,
            api.SubmittedNotebook.late_submission_penalty.is_not(None),
        )
        for notebook in notebooks.join(api.Assignment).filter(could_be_late):
            handed_in, penalty = notebook.assignment, None
            if handed_in.assignment.duedate and (late := handed_in.total_seconds_late):
                penalty = plugin.late_submission_penalty(handed_in.student_id, notebook.score, late)
            notebook.late_submission_penalty = penalty and min(max(penalty, 0), notebook.score)
        self.commit()

    def _enter(
        self,
        submission: Submission,
        notebook: str,
        items: dict[str, Item],
        digests: dict[str, str],
        set_aside: dict[str, Any],
    ) -> None:
        assignment_id, notebook_id, graded, commented = self._layout(submission.lesson, notebook)
        sender = submission.sender
        # The formgrader writes a student's name into its pages as it stands.
        name = re.sub(r'[<>"]', "", sender.name) or None
        self._one(api.Student, {"id": sender.student}, last_name=name)
        handed_in = self._one(
            api.SubmittedAssignment, {"assignment_id": assignment_id, "student_id": sender.student}
        )
        self._set(api.SubmittedAssignment, handed_in, timestamp=sender.moment)
        work = self._one(
            api.SubmittedNotebook, {"notebook_id": notebook_id, "assignment_id": handed_in["id"]}
        )
        flagged = bool(submission.all_flags)

        for grade_id, cell_id in graded.items():
            item = items[grade_id]
            automatic = {"auto_score": item.auto_score}
            fresh = automatic | {"needs_manual_grade": item.auto_score is None}
            grade = self._one(api.Grade, {"cell_id": cell_id, "notebook_id": work["id"]}, **fresh)
            manual = [grade.get("manual_score"), grade.get("extra_credit")]
            was = digests.get(grade_id, item.digest)
            # The same cell can fare otherwise, if a helper in another cell has changed.
            if was != item.digest or bool(grade["auto_score"]) != bool(item.auto_score):
                earlier = set_aside.get(grade_id)
                if manual != [None, None]:
                    set_aside[grade_id] = [was, *manual]
                restored = earlier and earlier[0] == item.digest
                manual = earlier[1:] if earlier and restored else [None, None]
                if set_aside.get(grade_id) is earlier and restored:
                    del set_aside[grade_id]
            undecided = manual[0] is None and (item.auto_score is None or grade_id in set_aside)
            flagged |= undecided and grade_id in set_aside
            marks = {"manual_score": manual[0], "extra_credit": manual[1]}
            self._set(api.Grade, grade, **automatic, **marks, needs_manual_grade=undecided)

        for grade_id, cell_id in commented.items():
            blank = submission.work.answers.get(grade_id) == []
            remark = {"auto_comment": "No response." if blank else None}
            comment = self._one(
                api.Comment, {"cell_id": cell_id, "notebook_id": work["id"]}, **remark
            )
            self._set(api.Comment, comment, **remark)
        if flagged:
            self._set(api.SubmittedNotebook, work, flagged=True)

    def _layout(self, lesson: str, name: str) -> tuple[str, str, dict[str, str], dict[str, str]]:
        """The ids of the assignment, its notebook, and the cells that take a mark or a comment."""
        if lesson not in self._layouts:
            notebook = self._gradebook.find_notebook(name, lesson)
            graded = {cell.name: cell.id for cell in notebook.grade_cells + notebook.task_cells}
            commented = {
                cell.name: cell.id for cell in notebook.solution_cells + notebook.task_cells
            }
            self._layouts[lesson] = notebook.assignment_id, notebook.id, graded, commented
        return self._layouts[lesson]

    def _one(self, model: Any, key: dict[str, Any], **if_new: Any) -> dict[str, Any]:
        """The row with this key, which is added if there is none."""
        table = model.__table__
        if row := self._db.execute(table.select().filter_by(**key)).mappings().first():
            return dict(row)
        new = {"id": api.new_uuid()} | key | if_new
        self._db.execute(table.insert(), new)
        return new

    def _set(self, model: Any, row: dict[str, Any], **values: Any) -> None:
        if any(row.get(column) != value for column, value in values.items()):
            self._db.execute(model.__table__.update().filter_by(id=row["id"]), values)


def _this(lesson: str, student: str) -> sql.ColumnElement[bool]:
    return sql.and_(RESULTS.c.lesson == lesson, RESULTS.c.student == student)
