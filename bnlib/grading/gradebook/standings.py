"""Reading the gradebook: where each student stands in a lesson, with the marks given by hand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sql
from nbgrader import api

from bnlib.grading.gradebook.items import Item
from bnlib.grading.gradebook.tables import ATTENTION, GRADED, RESULTS


@dataclass(frozen=True)
class CellMark:
    score: float
    points: float
    unmarked: bool


@dataclass
class Standing:
    lesson: str
    student: str
    name: str = ""
    status: str = GRADED
    repairs: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    marks: dict[str, CellMark] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    timestamp: datetime | None = None
    penalty: float = 0.0

    @property
    def raw_score(self) -> float:
        return sum(mark.score for mark in self.marks.values())

    @property
    def score(self) -> float | None:
        """None, and never zero, for a submission that needs attention."""
        return None if self.status == ATTENTION else max(0.0, self.raw_score - self.penalty)

    @property
    def points(self) -> float:
        return sum(mark.points for mark in self.marks.values())

    @property
    def unmarked(self) -> int:
        return 0 if self.score is None else sum(mark.unmarked for mark in self.marks.values())

    @property
    def who(self) -> str:
        return self.student if self.name in ("", self.student) else f"{self.name} ({self.student})"


def standings(gradebook: api.Gradebook) -> list[Standing]:
    """Every submission, whether we or stock nbgrader graded it, by lesson and student."""
    found: dict[tuple[str, str], Standing] = {}

    def of(lesson: str, student: str) -> Standing:
        return found.setdefault((lesson, student), Standing(lesson, student))

    def per_cell(model: Any, *columns: Any) -> Any:
        query = sql.select(
            api.Assignment.name, api.SubmittedAssignment.student_id, api.BaseCell.name, *columns
        )
        return gradebook.db.execute(
            query.select_from(model)
            .join(api.BaseCell, api.BaseCell.id == model.cell_id)
            .join(api.SubmittedNotebook, api.SubmittedNotebook.id == model.notebook_id)
            .join(api.SubmittedAssignment)
            .join(api.Assignment)
        )

    columns = (api.Grade.score, api.Grade.max_score, api.Grade.needs_manual_grade)
    for lesson, student, cell, *mark, notebook_id in per_cell(
        api.Grade, *columns, api.Grade.notebook_id
    ):
        marks = of(lesson, student).marks
        marks[f"{cell} {notebook_id}" if cell in marks else cell] = CellMark(*mark)
    for lesson, student, cell, comment in per_cell(api.Comment, api.Comment.manual_comment):
        if comment:
            of(lesson, student).comments[cell] = comment

    notebooks = sql.select(
        api.Assignment.name,
        api.Student.id,
        api.Student.first_name,
        api.Student.last_name,
        api.SubmittedAssignment.timestamp,
        api.SubmittedNotebook.late_submission_penalty,
    ).select_from(api.SubmittedNotebook)
    joined = notebooks.join(api.SubmittedAssignment).join(api.Assignment).join(api.Student)
    for lesson, student, first, last, timestamp, penalty in gradebook.db.execute(joined):
        standing = of(lesson, student)
        standing.name, standing.timestamp = " ".join(filter(None, (first, last))), timestamp
        standing.penalty += penalty or 0.0

    if sql.inspect(gradebook.engine).has_table(RESULTS.name):
        ours = RESULTS.c["lesson", "student", "name", "status", "repairs", "flags", "set_aside"]
        for row in gradebook.db.execute(sql.select(*ours)):
            if row.status == ATTENTION or (row.lesson, row.student) in found:
                standing = of(row.lesson, row.student)
                standing.name = standing.name or row.name
                standing.status, standing.repairs = row.status, row.repairs
                standing.flags = [*row.flags, *_set_aside(standing, row.set_aside or {})]
    return [found[key] for key in sorted(found)]


def items(gradebook: api.Gradebook) -> Iterator[tuple[str, str, dict[str, Item]]]:
    """The lesson, the student and the items by grade id, for one submission at a time."""
    query = sql.select(*RESULTS.c["lesson", "student", "items"]).execution_options(yield_per=50)
    for lesson, student, found in gradebook.db.execute(query):
        yield lesson, student, {name: Item.from_json(item) for name, item in (found or {}).items()}


def _set_aside(standing: Standing, set_aside: dict[str, Any]) -> Iterator[str]:
    for cell, (_, mark, extra) in set_aside.items():
        if cell in standing.marks and standing.marks[cell].unmarked:
            given = (mark or 0) + (extra or 0)
            yield f"The answer {cell} changed after it was given {given:g} by hand. Mark it again."
