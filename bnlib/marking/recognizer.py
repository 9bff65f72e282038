"""Telling which lesson a notebook is, from its content."""

from collections import Counter
from collections.abc import Iterable

from bnlib.marking.cells import Cell, defined_names, split_checks
from bnlib.marking.template import Template


class Recognizer:
    """Tells which lesson a notebook is, by its content."""

    def __init__(self, lessons: dict[str, list[Cell]]) -> None:
        """Each lesson's cells may be solved or blank: only what both share is looked at."""
        signs = {}
        for lesson, cells in lessons.items():
            fixed = [cell for cell in cells if not cell.nbgrader.get("solution")]
            answers = {f"def {name}" for name in Template(lesson, cells).exercises}
            signs[lesson] = {s for s in _signs(fixed) if not s.startswith("def ")} | answers
        owners = Counter(sign for each in signs.values() for sign in each)
        self._lesson_of = {
            sign: lesson for lesson, each in signs.items() for sign in each if owners[sign] == 1
        }

    def lesson(self, cells: list[Cell], hint: str = "") -> str | None:
        """The lesson with the most signs. One is too few: other courses use the same names."""
        found = [self._lesson_of[sign] for sign in _signs(cells) if sign in self._lesson_of]
        votes = Counter([*found, hint] if hint in found else found)
        return next((lesson for lesson, count in votes.most_common(1) if count >= 2), None)


def _signs(cells: Iterable[Cell]) -> list[str]:
    signs = set()
    for cell in cells:
        signs |= {f"def {name}" for name in defined_names(cell.source)}
        signs |= {f"check {name}" for name in split_checks(cell.source)[0]}
        if cell.kind == "markdown":
            signs.add(f"text {cell.source.strip()}")
    return sorted(signs)
