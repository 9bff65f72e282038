"""What the gradebook keeps of each graded cell: the answer, its mark and the verdicts on it."""

import hashlib
from dataclasses import dataclass
from typing import Any

from bnlib.checker.verdict import Listing, Verdict
from bnlib.grading.markdown import inert
from bnlib.marking.answers import Work
from bnlib.marking.cells import Cell, pictures, split_checks, text_of
from bnlib.marking.marks import Mark
from bnlib.marking.template import Template

MAX_ANSWER = 20_000
"""How many characters of an answer the feedback shows."""


@dataclass(frozen=True)
class Item:
    auto_score: float | None
    """None if a person has to give the mark."""
    digest: str
    """Changes when the answer does. A manual mark counts only while the digest is the same."""
    answer: str
    exercises: list[str]
    verdicts: list[Verdict]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"verdicts": [_verdict_to_json(each) for each in self.verdicts]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Item":
        verdicts: Any = [_verdict_from_json(each) for each in fields["verdicts"]]
        return cls(**fields | {"verdicts": verdicts})


def items_of(template: Template, work: Work, marks: dict[str, Mark]) -> dict[str, Item]:
    """The item of every graded cell, by grade id."""
    items = {}
    for cell in template.graded:
        untouched = work.answers.get(cell.grade_id) == []
        mark = marks.get(cell.grade_id, Mark(0.0 if untouched else None, []))
        items[cell.grade_id] = Item(
            auto_score=mark.score,
            digest=answer_digest(cell, template, work),
            answer=text_of(_answer(cell, template, work))[:MAX_ANSWER],
            exercises=split_checks(cell.source)[0],
            verdicts=mark.verdicts,
        )
    return items


def answer_digest(cell: Cell, template: Template, work: Work) -> str:
    """A digest of the answer that this cell marks. Spacing does not change it."""
    cells = _answer(cell, template, work)
    words = inert(text_of(cells)).split()
    return hashlib.sha256(repr((words, pictures(cells))).encode()).hexdigest()[:16]


def _answer(cell: Cell, template: Template, work: Work) -> list[Cell]:
    return [found for name in template.slots_of(cell) for found in work.answers.get(name, [])]


def _verdict_to_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "exercise": verdict.exercise,
        "outcome": verdict.outcome,
        "mistake": verdict.mistake,
        "details": [part if isinstance(part, str) else vars(part) for part in verdict.details],
    }


def _verdict_from_json(fields: dict[str, Any]) -> Verdict:
    details = (part if isinstance(part, str) else Listing(**part) for part in fields["details"])
    return Verdict(fields["exercise"], fields["outcome"], tuple(details), fields["mistake"])
