"""Of all that one student handed in, the notebook that counts for each lesson."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property

from bnlib.grading.intake.attempts import Attempt
from bnlib.grading.intake.senders import UNNAMED, Sender
from bnlib.marking.answers import Work, find_work
from bnlib.marking.cells import Cell
from bnlib.marking.reading import Unreadable, read_cells
from bnlib.marking.recognizer import Recognizer
from bnlib.marking.template import Template


@dataclass
class Submission:
    """One student's one lesson. With a `problem` it has no score, and perhaps no lesson."""

    sender: Sender
    lesson: str
    cells: list[Cell] = field(default_factory=list)
    problem: str = ""
    repairs: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """These two are about the file. `work` has those that are about its cells."""
    template: Template = field(default=Template("", []), repr=False)

    @cached_property
    def work(self) -> Work:
        """The answers in the notebook. An unchanged submission never needs them."""
        return find_work(self.template, self.cells)

    @property
    def all_repairs(self) -> list[str]:
        return self.repairs + self.work.repairs

    @property
    def all_flags(self) -> list[str]:
        return self.flags + self.work.flags


def submissions(
    attempts: list[Attempt], recognizer: Recognizer, template_of: Callable[[str], Template | None]
) -> Iterator[Submission]:
    """One student's submissions, from all of their attempts."""
    usable: dict[str, list[tuple[Attempt, list[Cell]]]] = defaultdict(list)
    unusable: dict[str, list[tuple[Attempt, str]]] = defaultdict(list)
    for attempt in attempts:
        try:
            cells = read_cells(attempt.read())
            lesson = recognizer.lesson(cells, attempt.hint)
            if lesson is None:
                raise Unreadable("is a notebook, but no lesson of this course")
            if template_of(lesson) is None:
                raise Unreadable(f"is lesson {lesson}, which is not in source/")
        except Unreadable as error:
            unusable[attempt.hint].append((attempt, f"{attempt.filename} {error}."))
            continue
        usable[lesson].append((attempt, cells))
        if attempt.hint not in ("", lesson):
            unusable[attempt.hint].append((attempt, f"{attempt.filename} is lesson {lesson}."))

    for lesson, candidates in usable.items():
        template = template_of(lesson)
        assert template
        yield _choose(template, candidates, unusable.pop(lesson, []))
    arrivals = {attempt.received for each in usable.values() for attempt, _ in each}
    for lesson, failed in unusable.items():
        if not lesson:  # a picture or a receipt beside a notebook is no submission
            failed = [
                each for each in failed if _is_notebook(each[0]) or each[0].received not in arrivals
            ]
        if failed and (not lesson or template_of(lesson)):
            attempt, problem = max(failed, key=lambda each: (_when(each[0]), _is_notebook(each[0])))
            yield Submission(attempt.sender, lesson, problem=problem)


def _choose(
    template: Template,
    candidates: list[tuple[Attempt, list[Cell]]],
    failed: list[tuple[Attempt, str]],
) -> Submission:
    """The latest notebook with any work in it; of those that came together, the fullest."""

    def rank(attempt: Attempt, copy: Submission) -> tuple[object, ...]:
        worked = copy.work.answered
        return worked > 0, _when(attempt), worked, attempt.sender.sequence, attempt.modified

    copies = [
        (attempt, Submission(attempt.sender, template.lesson, cells, template=template))
        for attempt, cells in candidates
    ]
    ranked = [(rank(*each) if len(copies) > 1 else (), *each) for each in copies]
    best, attempt, chosen = max(ranked, key=lambda each: each[0])

    if rivals := [order for order, _, other in ranked if _text(other.cells) != _text(chosen.cells)]:
        which = f"Of {len(rivals) + 1} different notebooks, {attempt.filename} was graded"
        if any(order[0] and order[1] == best[1] for order in rivals):
            chosen.flags.append(f"{which}, though another that came with it also holds work.")
        else:
            chosen.repairs.append(f"{which}: the latest with any work in it.")
    elif _in_nbgraders_layout(attempt.sender) and attempt.filename != f"{template.lesson}.ipynb":
        chosen.repairs.append(f"{attempt.filename} has another name, and was known by its content.")
    for other, problem in failed:
        if _when(other) > _when(attempt):
            chosen.flags.append(f"An earlier notebook was graded, because the later {problem}")
        elif _when(other) == _when(attempt) and _is_notebook(other) and other is not attempt:
            chosen.flags.append(f"Another file came with it: {problem}")
    if attempt.hint not in ("", template.lesson):
        chosen.repairs.append(f"It was handed in as {attempt.hint}, but is {template.lesson}.")
    if attempt.sender.late:
        chosen.flags.append("Canvas marks it as late. No penalty is applied here.")
    if attempt.sender.student.startswith(UNNAMED):
        chosen.flags.append(
            "Its name says nothing of whose it is. Rename its folder in collected/."
        )
    return chosen


def _text(cells: list[Cell]) -> list[str]:
    return [cell.source for cell in cells]


def _when(attempt: Attempt) -> float:
    moment = attempt.sender.moment
    return moment.replace(tzinfo=UTC).timestamp() if moment else attempt.received


def _is_notebook(attempt: Attempt) -> bool:
    return ".ipynb" in attempt.filename.lower()


def _in_nbgraders_layout(sender: Sender) -> bool:
    """Only there is a file expected to bear the lesson's name."""
    return not sender.from_lms and not sender.name
