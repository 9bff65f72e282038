"""What the intake hands on to be marked: one student's notebook for one lesson."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from bnlib.grading.intake.senders import Sender
from bnlib.marking.answers import Work, find_work
from bnlib.marking.cells import Cell
from bnlib.marking.template import Template


@dataclass
class Submission:
    """With a `problem` it has no score, and perhaps no lesson. Its `repr` decides on a regrade."""

    sender: Sender
    """With the student's id and name from the roster."""
    lesson: str
    cells: list[Cell] = field(default_factory=list)
    problem: str = ""
    repairs: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """These two are about the file. `work` has those that are about its cells."""
    template: Template = field(default=Template("", []), repr=False)
    file: str = field(default="", repr=False)
    """The code of the file that counts."""
    other_files: list[str] = field(default_factory=list, repr=False)
    """The codes of the student's other notebooks of this lesson."""

    @property
    def without_name(self) -> "Submission":
        """What a result depends on. An export that spells a name better causes no regrade."""
        return replace(self, sender=replace(self.sender, name=""))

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
