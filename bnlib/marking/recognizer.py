"""Telling which lesson a notebook is, from its content."""

from collections import Counter

from bnlib.marking.cells import Cell, defined_names, split_checks, without_hidden_tests
from bnlib.marking.template import Template


class Recognizer:
    """Looks for signs that only one lesson has: a text cell, a check, or an exercise's function."""

    def __init__(self, lessons: dict[str, list[Cell]]) -> None:
        """Each lesson's cells may be solved or blank: only what both share is looked at."""
        # Most cells of a student's notebook are these, unchanged, and need no second search.
        self._known = {(c.kind, c.source): _signs(c) for cells in lessons.values() for c in cells}
        signs = {}
        for lesson, cells in lessons.items():
            fixed = [cell for cell in cells if not cell.nbgrader.get("solution")]
            answers = {f"def {name}" for name in Template(lesson, cells).exercises}
            signs[lesson] = {s for s in self._signs_of(fixed) if not s.startswith("def ")} | answers
        self._given = {lesson: _given(cells, fixed_only=True) for lesson, cells in lessons.items()}
        owners = Counter(sign for each in signs.values() for sign in each)
        self._lesson_of = {
            sign: lesson for lesson, each in signs.items() for sign in each if owners[sign] == 1
        }

    def lesson(self, cells: list[Cell], hint: str = "") -> str | None:
        """The lesson with the most signs, or None if no lesson has two.

        One sign is too few, because other courses use the same names. The `hint`, which is the
        lesson in the file's name, counts as a second one.
        """
        found = sorted(self._lesson_of[s] for s in self._signs_of(cells) if s in self._lesson_of)
        votes = Counter([*found, hint] if hint in found else found)
        clear = (lesson for lesson, count in votes.most_common(1) if count >= 2)
        return next(clear, None) or self._most_alike(_given(cells), hint)

    def _signs_of(self, cells: list[Cell]) -> set[str]:
        return set().union(*(self._known.get((c.kind, c.source)) or _signs(c) for c in cells))

    def _most_alike(self, own: set[str], hint: str) -> str | None:
        """The assignment that has most of its cells in the notebook.

        An instructor's own may have no sign to itself: it can be all code, or a copy of a lesson.
        """
        alike = {
            lesson: len(own & given) / len(own | given)
            for lesson, given in self._given.items()
            if len(own & given) > max(1, len(given) / 2)
        }
        best = [lesson for lesson in alike if alike[lesson] == max(alike.values())]
        return hint if hint in best else best[0] if len(best) == 1 else None


def _given(cells: list[Cell], fixed_only: bool = False) -> set[str]:
    """The grade ids and the texts of the cells, with `fixed_only` less the texts of answers."""
    texts = (c.source for c in cells if not (fixed_only and c.nbgrader.get("solution")))
    words = {" ".join(without_hidden_tests(text).split()) for text in texts}
    return (words | {f"id {cell.grade_id}" for cell in cells}) - {"", "id "}


def _signs(cell: Cell) -> set[str]:
    signs = {f"def {name}" for name in defined_names(cell.source)}
    signs |= {f"check {name}" for name in split_checks(cell.source)[0]}
    return signs | {f"text {cell.source.strip()}"} if cell.kind == "markdown" else signs
