"""The folder `collected/`: a copy of every downloaded notebook, and a record beside each."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bnlib import files
from bnlib.errors import UserError
from bnlib.grading import records
from bnlib.grading.intake import senders
from bnlib.grading.intake.attempts import Attempt, Facts, refusal
from bnlib.grading.intake.notebooks import Notebooks
from bnlib.grading.intake.senders import Sender
from bnlib.grading.intake.uploads import local_time
from bnlib.marking.reading import Unreadable

_CURE = "Restore it from a backup, or delete it and pass its download to `bnlib grade` again."


class Collected:
    def __init__(self, root: Path, notebooks: Notebooks) -> None:
        self._root = root
        self._paths: dict[str, Path] = {}
        self.attempts: dict[str, Attempt] = {}
        """By code."""
        for path in sorted(root.glob("[!.]*/**/[!.]*.json")):
            self._add(path, notebooks)

    def moved(self) -> Iterator[tuple[Attempt, str]]:
        """The files that the instructor has put into another student's folder, with its name."""
        for code, attempt in self.attempts.items():
            if (folder := self._folder(self._paths[code])) != attempt.facts.folder:
                yield attempt, folder

    def store(self, code: str, facts: Facts, data: bytes | None = None) -> None:
        """Add a file, or change the record of one. The record comes last, and makes it count."""
        record = self._paths.setdefault(code, self._root / facts.sender.student / f"{code}.json")
        if data is not None:
            files.write(record.with_suffix(".ipynb"), data)
        facts = replace(facts, folder=self._folder(record))
        records.save(record, facts)
        self.attempts[code] = _attempt(record, facts)

    def _add(self, path: Path, notebooks: Notebooks) -> None:
        try:
            facts = records.load(path, Facts, _CURE)
        except UserError:
            facts = _upgraded(path, notebooks)
            records.save(path, facts)
        # Format 1 collected a file again after its folder was renamed. The renamed one counts.
        if path.stem in self.attempts and self._folder(path) == facts.sender.student:
            return
        self._paths[path.stem], self.attempts[path.stem] = path, _attempt(path, facts)

    def _folder(self, record: Path) -> str:
        """The top folder. `mv old new` puts `old` inside `new` if that exists already."""
        return record.relative_to(self._root).parts[0]


def _attempt(record: Path, facts: Facts) -> Attempt:
    read = refusal(facts.problem) if facts.problem else partial(_copy_beside, record)
    return Attempt(record.stem, facts, read)


def _copy_beside(record: Path) -> bytes:
    try:
        return record.with_suffix(".ipynb").read_bytes()
    except FileNotFoundError:
        raise UserError(f"{record} has lost the notebook beside it. {_CURE}") from None


@dataclass
class _SenderOfFormat1:
    student: str
    name: str
    time: str
    late: bool
    sequence: int
    from_lms: bool


@dataclass
class _RecordOfFormat1:
    sender: _SenderOfFormat1
    filename: str
    hint: str
    received: float
    modified: str
    """Four digits for each field of a zip's date, or else a file's time in nanoseconds."""
    problem: str


def _upgraded(path: Path, notebooks: Notebooks) -> Facts:
    """Format 1 let every notebook count for the lesson that it is, and such notebooks still do."""
    old = records.load(path, _RecordOfFormat1, _CURE)
    was = old.sender
    try:
        fields = tuple(map(int, re.findall("....", old.modified)))
        dated = local_time(fields) if len(fields) == 6 else int(old.modified) / 1e9
        sender = Sender(was.student, was.name, was.time, was.late, was.sequence, _system(was))
    except (ValueError, OverflowError) as error:
        raise UserError(f"{path} is damaged. {_CURE}") from error
    facts = Facts(sender, old.filename, old.hint, old.received, dated, problem=old.problem)
    facts.lessons, facts.run, facts.folder = [old.hint] * bool(old.hint), old.received, was.student
    with suppress(Unreadable):
        data = _attempt(path, facts).read()
        facts.digest = hashlib.sha256(data).hexdigest()
        facts.content = notebooks.parsed(facts, lambda: data, keep=True).lesson
    return facts


def _system(sender: _SenderOfFormat1) -> str:
    """Format 1 did not store the system, but each one fills in other fields."""
    if not sender.from_lms:
        return senders.LOOSE
    if sender.sequence:
        return senders.CANVAS
    if not sender.name:
        return senders.BLACKBOARD
    return senders.BRIGHTSPACE if sender.time else senders.MOODLE
