"""Parsing and recognizing each notebook once in a run, without holding a class in memory."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from bnlib.grading.intake.attempts import Facts
from bnlib.marking.cells import Cell
from bnlib.marking.reading import Unreadable, read_cells
from bnlib.marking.recognizer import Recognizer


@dataclass(frozen=True)
class Parsed:
    cells: list[Cell] = field(default_factory=list)
    lesson: str = ""
    """Empty if it is no lesson of this course."""
    problem: str = ""
    """Why the file is no notebook, in words that follow its name."""


class Notebooks:
    """A whole download has to be recognized before any of it is graded.

    Meanwhile the cells wait in `spool`, a temporary file that only this process has open.
    """

    def __init__(self, recognizer: Recognizer, spool: IO[bytes]) -> None:
        self._recognizer, self._spool = recognizer, spool
        self._positions: dict[tuple[str, str], int] = {}

    def parsed(self, facts: Facts, read: Callable[[], bytes], keep: bool = False) -> Parsed:
        """The cells and the lesson of a file. Say `keep` if this run will need them again."""
        key = facts.digest, facts.hint
        if key in self._positions:
            self._spool.seek(self._positions[key])
            return pickle.load(self._spool)
        try:
            cells = read_cells(read())
            parsed = Parsed(cells, self._recognizer.lesson(cells, facts.hint) or "")
            kept = pickle.dumps(parsed) if keep and facts.digest else b""
        except Unreadable as error:
            return Parsed(problem=str(error))
        except RecursionError:
            return Parsed(problem="is cut short or damaged")
        if kept:
            self._positions[key] = self._spool.seek(0, os.SEEK_END)
            self._spool.write(kept)
        return parsed
