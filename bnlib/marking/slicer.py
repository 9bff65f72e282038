"""Which statements of a notebook a test needs, so that nothing else has to run.

Scratch cells, experiments and `!pip` lines then cost neither time nor marks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bnlib.marking.cells import Cell, defined_names, split_checks
from bnlib.marking.statements import Statement, statements
from bnlib.marking.template import Template

MAX_VERSIONS = 3
"""How many definitions of one answer are tried."""
_STUB = "(*_, **__):\n    raise NotImplementedError"


@dataclass(frozen=True)
class Step:
    """One statement: the text of its cell, and its place in it."""

    cell: str
    index: int

    @property
    def statement(self) -> Statement:
        parsed = statements(self.cell)
        assert not isinstance(parsed, str)
        return parsed[self.index]

    @property
    def is_stub(self) -> bool:
        return self.cell.endswith(_STUB)


Program = tuple[Step, ...]


def steps_of(source: str) -> list[Step]:
    """The steps of a cell: none, if it does not parse."""
    parsed = statements(source)
    return [] if isinstance(parsed, str) else [Step(source, i) for i in range(len(parsed))]


class Slicer:
    """The instructor's setup, then the learner's code, then the instructor's other code.

    The last part is used only for names that the learner's copy has lost.
    """

    def __init__(self, template: Template, cells: list[Cell]) -> None:
        self._exercises = template.exercises
        given = [
            step for cell in template.cells if cell.kind == "code" for step in steps_of(cell.source)
        ]
        self._given = {step.statement.text for step in given}
        blanks = {text for text in self._given if "raise NotImplementedError" in text}
        tests = {test.source for test in template.tests}

        self._steps = [step for cell in template.setup for step in steps_of(cell.source)]
        self._setup_end = len(self._steps)
        self._checks: dict[str, list[int]] = defaultdict(list)
        self._broken: dict[str, str] = {}
        locked = {cell.source for cell in template.setup}
        for cell in cells:
            if cell.kind != "code" or cell.source in locked:
                continue
            if isinstance(error := statements(cell.source), str):
                self._broken |= dict.fromkeys({cell.grade_id, *defined_names(cell.source)}, error)
            self._steps += [s for s in steps_of(cell.source) if s.statement.text not in blanks]
            for name in [*split_checks(cell.source)[0], cell.grade_id]:
                self._checks[name].append(len(self._steps))
        self._own_end = len(self._steps)
        self._steps += [s for s in given if s.cell not in tests and s.statement.text not in blanks]

        self._binders: dict[str, list[int]] = defaultdict(list)
        self._changers: dict[str, list[int]] = defaultdict(list)
        imported: set[str] = set()
        for position, step in enumerate(self._steps):
            statement = step.statement
            imported |= statement.binds if statement.is_import else set()
            for name in statement.binds:
                self._binders[name].append(position)
            for name in statement.changes - imported:
                self._changers[name].append(position)

    def syntax_error(self, name: str) -> str:
        """Why the cell that would define `name` cannot run, if that is so."""
        return self._broken.get(name, "")

    def versions(self, name: str) -> list[Program]:
        """A program for each definition of an answer, starting with the one that its check sees."""
        places = [place for place in self._binders[name] if place < self._own_end]
        last_check = max(self._checks[name], default=self._own_end)
        places.sort(key=lambda place: (place < last_check, place), reverse=True)
        programs = []
        for place in places[:MAX_VERSIONS]:
            check = min((at for at in self._checks[name] if at > place), default=self._own_end)
            later = {at for at in self._binders[name] if at > place}
            programs.append(self._needed([name], check, skip=later))
        return [program for program in programs if not self._untouched(program)]

    def _untouched(self, program: Program) -> bool:
        """Whether it is the given part of an answer alone, without the stub that it relies on."""
        return all(step.statement.text in self._given or step.is_stub for step in program)

    def alone(self, name: str, program: Program) -> Program:
        """The program without the other answers, one of which may be what hangs or crashes."""
        others = set(self._exercises) - {name}
        kept = [step for step in program if not others & step.statement.binds]
        return self._with_stubs(kept)

    def everything(self, program: Program) -> Program:
        """All the learner's own statements, for an answer with a dependency that does not show."""
        own = self._steps[self._setup_end : self._own_end]
        extra = {step for step in own if step.statement.text not in self._given} - set(program)
        extra = {step for step in extra if not set(self._exercises) & step.statement.binds}
        if not extra:
            return program
        chosen = [step for step in own if step in extra or step in program]
        first = [step for step in program if step not in own]
        return (*self._steps[: self._setup_end], *first, *chosen)

    def before(self, test: Cell, code: Iterable[Step]) -> Program:
        """The whole setup, and whatever else an instructor's own test code needs."""
        names = {name for step in code for name in step.statement.uses}
        check = max(self._checks[test.grade_id], default=self._own_end)
        return tuple(dict.fromkeys([*self._steps[: self._setup_end], *self._needed(names, check)]))

    def _needed(self, names: Iterable[str], check: int, skip: Iterable[int] = ()) -> Program:
        """What defines the names at `check`, and in turn all that this uses, in order."""
        skipped, chosen, seen = set(skip), set[int](), set[str]()
        wanted = [*names, "*"]
        while wanted:
            if (name := wanted.pop()) in seen:
                continue
            seen.add(name)
            for place in set(self._defining(name, check)) - skipped - chosen:
                chosen.add(place)
                wanted += self._steps[place].statement.uses
        return self._with_stubs([self._steps[place] for place in sorted(chosen)])

    def _defining(self, name: str, check: int) -> Iterator[int]:
        binders = self._binders[name]
        if binders and binders[0] >= check:  # defined further down than its use
            yield binders[0]
            cell = self._steps[binders[0]].cell
            yield from (at for at in self._changers[name] if self._steps[at].cell == cell)
        elif binders:
            yield from (at for at in (*binders, *self._changers[name]) if at < check)

    def _with_stubs(self, steps: list[Step]) -> Program:
        """Stubs for the answers that are called but missing: the checker stands in for those."""
        used = {name for step in steps for name in step.statement.uses}
        bound = {name for step in steps for name in step.statement.binds}
        missing = [name for name in self._exercises if name in used - bound]
        stubs = [Step(f"def {name}{_STUB}", 0) for name in missing]
        return (*stubs, *steps)
