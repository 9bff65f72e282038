"""The layout of an export: its header, its students with their ids and names, and its maxima."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bnlib.errors import UserError
from bnlib.grading.lms.sheets import Sheet, number
from bnlib.grading.names import key_of, words

CANVAS, MOODLE, USERNAME, EMAIL = "canvas", "moodle", "username", "email"
"""The kinds of id that we know. Any other id is of the kind that its column's title gives."""
GRADE_ITEM = re.compile(r"[(（]\d+[)）]$|Total Pts:|Points Grade", re.IGNORECASE)
"""Matches the title of a column of marks in Canvas, Blackboard or Brightspace."""

_STATED_POINTS = re.compile(r"(?:Total Pts:|MaxPoints:)\s*(\d+(?:[.,]\d+)?)", re.IGNORECASE)
_ID = re.compile(
    r"(?:\b|defined|user|student|net)id$|identifier|\bid ?n|student ?n[oru]|matri(?:k|cul)"
)
_USERNAME = re.compile(r"user ?name|login|benutzer|utilisateur|usuario|用户名")
_NAME = re.compile(
    r"name|^(?:student|last|first)$|\b(?:pre)?nom|apellido|naam|姓|名|имя|фамилия|фио"
)
_NOT_A_PERSON = re.compile(r"section|group|team|course|file|marker|grader")
_INSTEAD_OF_A_MARK = re.compile(r"-?|EX|N/A|Needs \w+|In Progress", re.IGNORECASE)
_PARTICIPANT = re.compile(r"([^\d.,@]+)(\d+)\s*")
"""Moodle's identifier: a word in the user's language, then the participant's number."""


@dataclass(frozen=True)
class Row:
    """One student's line of an export."""

    key: str
    """Names the line in commands, and finds it again in a later export."""
    ids: dict[str, str]
    """By kind, with the most dependable first."""
    name: str
    groups: list[str]
    """In a Moodle worksheet, the cells that may hold the name of the student's team."""
    cells: list[str]
    """The sheet's own list, so that a change to it changes the sheet."""

    @property
    def who(self) -> str:
        known_as = next(iter(self.ids.values()), "")
        return f"{self.name} ({known_as})" if self.name and known_as else self.name or known_as


class Table:
    """An export from Canvas, Moodle, Blackboard or Brightspace, or a list made by hand."""

    def __init__(self, path: Path) -> None:
        self.path, self.sheet = path, Sheet.read(path)
        rows = [row for row in self.sheet.rows if any(map(str.strip, row))]
        widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
        if max(widths, default=0) < 2:
            raise UserError(f"{path} holds no table of students.")
        # A title may stand above the header, which is the first row that is mostly filled.
        top = next(i for i, width in enumerate(widths) if width > max(1, 0.7 * max(widths)))
        self.header = [cell.strip() for cell in rows[top]]
        self._titles = [" ".join(words(title)) for title in self.header]
        body = rows[top + 1 :]
        for row in body:
            row += [""] * (len(self.header) - len(row))
        self._points_rows = [row for row in body[:3] if self._is_points_row(row)]
        self._body = [row for row in body if not self._is_points_row(row)]
        self.rows = list(self._students())
        if not self.rows:
            raise UserError(f"{path} holds no students: no column has their ids or names.")

    @cached_property
    def worksheet(self) -> int | None:
        """The grade's column, if this is the grading worksheet of one Moodle assignment."""
        if self._participants is None:
            return None
        if "grade" in self._titles and "maximum grade" in self._titles:
            return self._titles.index("grade")
        if _NAME.search(self._titles[self._participants]) or any(
            map(GRADE_ITEM.search, self.header)
        ):
            return None
        # Moodle translates the titles but keeps their order: the maximum follows the grade.
        for column in reversed(range(3, len(self.header))):
            maxima = {number(row[column]) for row in self._body}
            grades = map(number, self._filled(column - 1))
            if len(maxima) == 1 and all(maxima) and None not in grades:
                return column - 1
        return None

    @property
    def has_names(self) -> bool:
        return any(row.name for row in self.rows)

    def maximum(self, column: int) -> float | None:
        """The points that the LMS has for a column, if the export says."""
        if stated := _STATED_POINTS.search(self.header[column]):
            return number(stated[1])
        if column == self.worksheet:
            in_english = "maximum grade" in self._titles
            return self._usual(self._titles.index("maximum grade") if in_english else column + 1)
        return next(filter(None, (number(row[column]) for row in self._points_rows)), None)

    def identifies(self, column: int) -> bool:
        """Whether a column says who the student is, so that no mark may go into it."""
        return column in self._ids or column in self._names

    def _students(self) -> Iterator[Row]:
        values = {
            kind: [self._id(row, column) for row in self._body]
            for column, kind in self._ids.items()
        }
        counts = {kind: Counter(column) for kind, column in values.items()}
        seen = Counter[str]()
        for index, cells in enumerate(self._body):
            ids = {kind: column[index] for kind, column in values.items()}
            ids = {kind: text for kind, text in ids.items() if text and counts[kind][text] == 1}
            name = " ".join(" ".join(cells[column] for column in self._names).split())
            name = name if words(name) else ""  # Excel saves a script that it cannot write as "??"
            if ids or name:
                kind, text = next(iter(ids.items()), ("name", name))
                key = key_of("row", kind, text, name if kind == MOODLE else "")
                seen[key] += 1
                key += f":{seen[key]}" * (seen[key] > 1)
                yield Row(key, ids, name, [cells[column] for column in self._groups], cells)

    def _id(self, row: list[str], column: int) -> str:
        text = row[column].strip().lstrip("#'")  # Brightspace's and Excel's marks for "is text"
        if self._ids[column] == MOODLE:
            participant = _PARTICIPANT.fullmatch(text)
            return participant[2] if participant else ""
        return re.sub(r"(?<=\d)[.,]0+$", "", text)

    @cached_property
    def _ids(self) -> dict[int, str]:
        """The kind of id in each column that holds ids, with the most dependable first."""
        kinds = {column: self._kind_of_id(column) for column in self._personal}
        order = [MOODLE, CANVAS, USERNAME, EMAIL, *sorted(set(kinds.values()))]
        found: dict[str, int] = {}
        for column, kind in kinds.items():
            if kind:
                found.setdefault(kind, column)
        return {found[kind]: kind for kind in order if kind in found}

    def _kind_of_id(self, column: int) -> str:
        title, cells = self._titles[column], self._filled(column)
        if column == self._participants and self.worksheet is not None:
            return MOODLE
        if title == "id" and any(re.search(r"^Student$|^SIS |\(\d+\)$", t) for t in self.header):
            return CANVAS
        if _USERNAME.search(title):
            return USERNAME
        if cells and all(re.fullmatch(r"\S+@\S+", cell) for cell in cells):
            return EMAIL
        # Under a title that we do not know, a bare number could be anybody's mark.
        has_word_each = all(" " not in cell and number(cell) is None for cell in cells)
        one_each = len(set(cells)) == len(self._body) and has_word_each
        is_name = _NAME.search(title) and (title != "student" or "id" in self._titles)
        # In a short worksheet the status, too, is one word that differs from row to row.
        guessed = one_each and not is_name and self.worksheet is None
        return title.replace(" ", "") if _ID.search(title) or guessed else ""

    @cached_property
    def _names(self) -> list[int]:
        """The column with the full name, or the two with its parts."""
        rest = [column for column in self._personal if column not in self._ids]
        titled = [column for column in rest if _NAME.search(self._titles[column])]
        if titled:
            whole = [c for c in titled if self._titles[c] in ("name", "full name", "student")]
            return whole[:1] or titled[:2]
        for column in rest:  # in another language: the first column of text that mostly differs
            cells = self._filled(column)
            is_text = not any(re.search(r"\d", cell) for cell in cells)
            # A worksheet for blind marking goes from the identifier straight to the status.
            is_status = self.worksheet is not None and column == self.worksheet - 1
            if is_text and len(set(cells)) > len(self._body) / 2 and not is_status:
                return [] if self._titles[column] == "status" else [column]
        return []

    @cached_property
    def _personal(self) -> list[int]:
        """The columns that may say who a student is."""
        return [
            column
            for column, title in enumerate(self._titles)
            if not (GRADE_ITEM.search(self.header[column]) or _NOT_A_PERSON.search(title))
            and column != self.worksheet
        ]

    @cached_property
    def _groups(self) -> list[int]:
        if self.worksheet is None:
            return []
        if "group" in self._titles:
            return [self._titles.index("group")]
        # In any language, only the marker's name can stand between the group and the grade.
        near = range(max(1, self.worksheet - 2), self.worksheet)
        return [column for column in near if not self.identifies(column)]

    @cached_property
    def _participants(self) -> int | None:
        """The column of Moodle's identifiers: all have one word, and each has its own number."""
        for column, title in enumerate(self._titles):
            if column == 0 or title == "identifier":
                matches = (_PARTICIPANT.fullmatch(cell) for cell in self._filled(column))
                found = {match.groups() for match in matches if match}
                is_moodles = len({word for word, _ in found}) == 1 and not _USERNAME.search(title)
                if is_moodles and len(found) > len(self._body) / 2:
                    return column
        return None

    def _filled(self, column: int) -> list[str]:
        cells = (row[column].strip() for row in self._body)
        return [cell for cell in cells if not _INSTEAD_OF_A_MARK.fullmatch(cell)]

    def _usual(self, column: int) -> float | None:
        """The number that most rows have in a column, if there is one."""
        counts = Counter(number(row[column]) for row in self._body)
        return next((value for value, n in counts.items() if n > len(self._body) / 2), None)

    def _is_points_row(self, row: list[str]) -> bool:
        """Canvas has the maxima in a row near the top, with a translated label and with no id."""
        ids = [cell for title, cell in zip(self._titles, row, strict=False) if title == "id"]
        return bool(ids) and not ids[0].strip() and any(map(GRADE_ITEM.search, self.header))
