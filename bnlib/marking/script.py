"""The cells of a submission in the order in which they run, with the instructor's put back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from bnlib.marking.answers import Work
from bnlib.marking.cells import Cell, checked_exercise, split_checks, without_hidden_tests
from bnlib.marking.dependencies import Dependencies
from bnlib.marking.template import Template

Role = Literal["given", "answer", "own", "test", "experiment", "edited"]
"""What a step is:

- `given`: the instructor's code, such as the setup.
- `answer`: a cell with one of the student's answers.
- `own`: any other cell of the student's, such as a helper or a scratch cell.
- `test`: the instructor's test cell, or another place where the student calls `check`.
- `experiment`: an experiment, or a given cell that the student deleted. It is skipped at first.
- `edited`: the student's version of an experiment or a locked cell. It is skipped at first, too.
"""


@dataclass(frozen=True, eq=False)
class Step:
    role: Role
    source: str
    cell: Cell | None = None
    """The student's cell, if the step is one."""
    original: Cell | None = None
    """The instructor's cell that this step is, or is a version of."""

    @property
    def is_skipped(self) -> bool:
        return self.role in ("experiment", "edited")


class Script:
    """All the steps of one notebook."""

    def __init__(self, template: Template, work: Work) -> None:
        self.template, self.work = template, work
        self._code = [cell for cell in template.cells if cell.kind == "code"]
        self._slot_of = {
            cell: slot
            for slot in template.slots
            for cell in (work.answers[slot.grade_id] if slot.kind == "code" else ())
        }
        self.steps: list[Step] = []
        self._present: set[Cell | None] = set()
        """The instructor's cells of which the notebook has a version."""
        self._restored: dict[Cell, Step] = {}
        for cell in work.cells:
            # A test that is all hidden is handed out empty, and still shows where it runs.
            if cell.kind == "code" and (cell.source.strip() or cell.grade_id):
                self._add(cell)
        self._repair_order()

    @property
    def usual(self) -> list[Step]:
        """The steps of the first run: everything but the experiments."""
        return [step for step in self.steps if not step.is_skipped]

    @cached_property
    def dependencies(self) -> Dependencies:
        experiments = {i for i, step in enumerate(self.steps) if step.role == "experiment"}
        return Dependencies([step.source for step in self.steps], experiments)

    def behind(self, names: Iterable[str], stop: Collection[str] = ()) -> dict[Step, set[int]]:
        """The steps that these names may depend on, each with the numbers of those statements."""
        found: dict[Step, set[int]] = {}
        for index, number in sorted(self.dependencies.behind(names, stop)[0]):
            found.setdefault(self.steps[index], set()).add(number)
        return found

    def _original(self, cell: Cell) -> Cell | None:
        same_id = [each for each in self._code if each.grade_id and each.grade_id == cell.grade_id]
        matches = (
            (each for each in same_id if _is_visible_part(cell, each)),
            (each for each in self._code if each.source.strip() == cell.source.strip()),
            same_id,
            (each for each in self._code if each.id and each.id == cell.id),
            (test for test in self.template.tests if _is_visible_part(cell, test)),
        )
        found = next(filter(None, map(list, matches)), [])
        # The instructor may have several cells with the same text.
        labelled = [each for each in found if each.id == cell.id]
        unused = [each for each in labelled or found if each not in self._present]
        return next(iter(unused or found), None)

    def _add(self, cell: Cell) -> None:
        original = self._slot_of.get(cell) or self._original(cell)
        is_intact = original is not None and cell.source.strip() == original.source.strip()
        checks = split_checks(cell.source)[0]
        role: Role | None = "given" if is_intact else "own"
        restore = False
        if cell in self._slot_of:
            role = "answer"
        elif original in self.template.slots:
            # An untouched copy of the blank cell must not replace the answer.
            role = None if original and self.work.answers[original.grade_id] else role
        elif original in self.template.tests or original in self.template.setup:
            assert original
            restore = original not in self._restored
            role = None if is_intact or _is_visible_part(cell, original) else "edited"
        elif original and original.is_experiment:
            role = "experiment" if is_intact else "edited"
        elif cell.is_experiment:
            role = "edited"  # a copy of an experiment, or one from another version of the lesson
        if role and cell.source.strip() and not checked_exercise(cell.source):
            self.steps.append(Step(role, cell.source, cell, None if restore else original))
        if original and restore:
            self.steps.append(self._instructors(original))
            checks = [name for name in checks if name not in split_checks(original.source)[0]]
        self._present.add(original)
        for name in dict.fromkeys(checks):
            if name in self.template.exercises:
                self.steps.append(Step("test", f'check("{name}", {name})'))

    def _instructors(self, cell: Cell) -> Step:
        is_test, is_setup = cell in self.template.tests, cell in self.template.setup
        role: Role = "test" if is_test else "given" if is_setup else "experiment"
        self._restored[cell] = Step(role, cell.source, original=cell)
        return self._restored[cell]

    def _repair_order(self) -> None:
        """Put back the cells that are lost, and move those that cannot work where they stand."""
        slots = self.template.slots
        first_slot = next((i for i, cell in enumerate(self._code) if cell in slots), 0)
        top = 0
        for index, cell in enumerate(self._code):
            if cell in slots:
                continue
            step = self._restored.get(cell)
            if index < first_slot and cell in self.template.setup:
                answers = (i for i, each in enumerate(self.steps) if each.role == "answer")
                if not step or self.steps.index(step) > next(answers, len(self.steps)):
                    self._place(step or self._instructors(cell), top)
                top = self.steps.index(self._restored[cell]) + 1
            elif cell not in self._present:
                self._place(self._instructors(cell), self._after(self._code[:index]))
            elif step and cell in self.template.tests:
                marked = [slot for slot in slots if slot.grade_id in self.template.slots_of(cell)]
                if self.steps.index(step) < self._last_of(marked):
                    self.steps.remove(step)
                    self._place(step, self._after(marked))

    def _place(self, step: Step, position: int) -> None:
        if step in self.steps:
            self.steps.remove(step)
        self.steps.insert(position, step)

    def _last_of(self, cells: Iterable[Cell]) -> int:
        """The position by which each of these cells of the instructor's has appeared once."""
        first: dict[Cell | None, int] = {}
        for position, step in enumerate(self.steps):
            first.setdefault(step.original, position)
        return max((first.get(cell, -1) for cell in cells), default=-1)

    def _after(self, cells: Iterable[Cell]) -> int:
        """The position after these cells, and after what the student added right below them."""
        later = range(self._last_of(cells) + 1, len(self.steps))
        return next((i for i in later if self.steps[i].original), len(self.steps))


def _is_visible_part(cell: Cell, original: Cell) -> bool:
    """Whether the cell is the instructor's, as it was handed out without its hidden tests."""
    return cell.source.split() == without_hidden_tests(original.source).split()
