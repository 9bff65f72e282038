"""Changing the entries of one column of an export: only blank ones and our own, unless told to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bnlib.grading.commands import ask
from bnlib.grading.lms.columns import identity
from bnlib.grading.lms.exports import Export, History
from bnlib.grading.lms.sheets import number
from bnlib.grading.lms.table import Row
from bnlib.grading.questions import Question

LISTED = 8
"""How many students of each kind the terminal names. The file of changes has them all."""

_NO_ENTRY = re.compile(r"-?|Needs (?:Grading|Marking)", re.IGNORECASE)
"""What Moodle and Blackboard write where there is no mark yet."""


@dataclass(frozen=True)
class Change:
    column: str
    who: str
    old: str
    new: str

    def __str__(self) -> str:
        return f'"{self.column}", {self.who}: {self.old or "blank"} -> {self.new}'


class Column:
    def __init__(self, export: Export, index: int, lessons: list[str], history: History) -> None:
        self.export, self.index, self.title = export, index, export.table.header[index]
        self.changes: list[Change] = []
        self._lessons, self._history = lessons, history
        self._kept: list[tuple[Row, Change]] = []
        self._key = identity(self.title)
        if not re.search(r"\d", self._key):  # a title such as "Grade" is used for many assignments
            self._key += f" for {','.join(lessons)}"

    def has_no_other_marks(self) -> bool:
        rows = self.export.table.rows
        return all(number(self._entry(row)) is None or self.holds_ours(row) for row in rows)

    def holds_ours(self, row: Row) -> bool:
        return _plain(self._entry(row)) in self._history.ours.get(self._key, {}).get(row.key, [])

    def enter(self, row: Row, student: str, mark: float) -> bool:
        """Write a mark, and return True, unless the row has an entry that is somebody else's."""
        old, new = self._entry(row), self.export.table.sheet.spell(mark)
        change = Change(self.title, row.who, old, new)
        allowed = self.export.overwrite.get(self.index)
        is_allowed = allowed == [] or bool(
            {student, row.key, *row.ids.values()} & {*(allowed or ())}
        )
        is_blank, is_ours = bool(_NO_ENTRY.fullmatch(old)), self.holds_ours(row)
        if not (is_blank or is_ours or is_allowed):
            if _plain(old) != _plain(new):
                self._kept.append((row, change))
            return _plain(old) == _plain(new)

        rows = self._history.ours.setdefault(self._key, {})
        ours = rows.get(row.key, [])
        if not is_blank:
            # The LMS has this entry, so an earlier one of ours can only return by somebody's hand.
            ours = ours[ours.index(_plain(old)) :] if is_ours else [_plain(old)]
        rows[row.key] = list(dict.fromkeys([*ours, _plain(new)]))
        if _plain(old) != _plain(new):
            row.cells[self.index] = new
            self.changes.append(change)
        return True

    def questions(self) -> Iterator[Question]:
        """One on the marks that were kept, and one on the other entries, such as EX for excused."""
        for are_marks in (True, False):
            kept = [each for each in self._kept if (number(each[1].old) is not None) == are_marks]
            if kept:
                entries = "; ".join(_compared(change) for _, change in kept[:LISTED])
                entries += f" and {len(kept) - LISTED} more" * (len(kept) > LISTED)
                is_all = len(kept) == len(self._kept) > LISTED
                yield ask(
                    f'"{self.title}" in {self.export.table.path.name} has entries that we did not '
                    f"write, and they are kept: {entries}. To replace them with the marks for "
                    f"{' + '.join(self._lessons)}:",
                    *self.export.arguments,
                    *("--overwrite", self.title, *(row.key for row, _ in kept if not is_all)),
                )

    def kept(self) -> Iterator[str]:
        return (f'Kept in "{self.title}": {_compared(change)}' for _, change in self._kept)

    def _entry(self, row: Row) -> str:
        return row.cells[self.index].strip()


def _compared(change: Change) -> str:
    return f"{change.who} has {change.old}, ours is {change.new}"


def _plain(entry: str) -> str:
    """An LMS gives back our `7.5` as `7,50`."""
    value = number(entry)
    return entry if value is None else f"{value:.2f}"
