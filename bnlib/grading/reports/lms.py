"""Filling in the gradebook that an instructor exported from their learning management system."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from bnlib.errors import UserError
from bnlib.grading.gradebook.standings import Standing
from bnlib.grading.reports.sheets import Sheet, number
from bnlib.locations import lesson_named

_STATED_POINTS = re.compile(r"(?:Total Pts:|MaxPoints:)\s*(\d+(?:[.,]\d+)?)", re.IGNORECASE)
_GRADE_ITEM = re.compile(r"[(（]\d+[)）]$|Total Pts:|Points Grade", re.IGNORECASE)
_NOT_POINTS = re.compile(r"feedback|percentage|letter|scheme|numerator|denominator", re.IGNORECASE)
_KEY = re.compile(r"id$|identifier|user ?name|e-?mail|id ?number", re.IGNORECASE)
_PARTICIPANT = re.compile(r"([^\d.,@]+)(\d+)\s*")
"""Moodle's identifier: a word in the user's language, then the number."""


def fill(
    path: Path, target: Path, standings: Sequence[Standing], columns: Sequence[str] = ()
) -> Iterator[str]:
    """Write the export to `target` with the marks in it, and yield what its owner should know."""
    sheet = Sheet.read(path)
    header, body = _table(sheet, path)
    lessons: dict[str, list[Standing]] = defaultdict(list)
    for standing in standings:
        if standing.lesson:
            lessons[standing.lesson].append(standing)
    targets = _chosen(columns, header, list(lessons)) if columns else _found(header, body, lessons)
    if not targets:
        raise UserError(
            f"It is not clear which column of {path.name} takes which lesson. Say so, as in "
            f'--column "HEADER={next(iter(lessons), "04")[:2]}". The headers are: '
            + ", ".join(filter(None, header))
        )

    notes: list[str] = []
    for column, names in targets.items():
        notes += _fill_column(sheet, header, body, column, {name: lessons[name] for name in names})
    sheet.write(target)
    yield f"{target.name}: your export, filled in."
    yield from notes
    if left := lessons.keys() - {name for names in targets.values() for name in names}:
        yield f"It has no column for {', '.join(sorted(left))}. Use --column if it should."


def _table(sheet: Sheet, path: Path) -> tuple[list[str], list[list[str]]]:
    """The header, below any title, and the rows under it. They are the sheet's own lists."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in sheet.rows]
    if max(filled, default=0) < 2:
        raise UserError(f"{path} holds no table of students.")
    top = next(i for i, count in enumerate(filled) if count > max(1, 0.7 * max(filled)))
    header = [cell.strip() for cell in sheet.rows[top]]
    body = [row for row, count in zip(sheet.rows, filled, strict=True) if count][
        sum(map(bool, filled[: top + 1])) :
    ]
    for row in body:
        row += [""] * (len(header) - len(row))
    return header, body


def _words(text: str) -> list[str]:
    """Lower case, without accents or punctuation."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", bare.casefold())


def _chosen(columns: Sequence[str], header: list[str], lessons: list[str]) -> dict[int, list[str]]:
    targets = {}
    for choice in columns:
        title, _, names = choice.rpartition("=")
        wanted = title.strip().casefold()
        exact = [i for i, cell in enumerate(header) if cell.casefold() == wanted]
        matches = exact or [i for i, cell in enumerate(header) if wanted in cell.casefold()]
        if not wanted or len(matches) != 1:
            raise UserError(
                f'--column "{choice}" must be HEADER=LESSON, and match one of: {", ".join(header)}'
            )
        targets[matches[0]] = [lesson_named(name, lessons) for name in names.split(",")]
    return targets


def _found(
    header: list[str], body: list[list[str]], lessons: dict[str, list[Standing]]
) -> dict[int, list[str]]:
    """Columns that name a lesson; or else the only one there can be, for the only lesson."""
    targets: dict[int, list[str]] = {}
    for lesson in lessons:
        first, *topic = _words(lesson)
        said = re.compile(rf"\b(?:{' '.join(topic) or first}|lesson 0?{first.lstrip('0')})\b")
        named = [
            column
            for column, title in enumerate(header)
            if said.search(" ".join(_words(title))) and not _NOT_POINTS.search(title)
        ]
        if len(named) > 1:
            return {}
        for column in named:
            targets.setdefault(column, []).append(lesson)
    if targets:
        return targets

    if worksheet := _worksheet(
        header, body
    ):  # its identifiers belong to one assignment, and tell which
        present = [name for name, group in lessons.items() if _by_id(header, body, group)]
        return {worksheet[0]: present} if len(present) == 1 else {}
    items = [column for column, title in enumerate(header) if _GRADE_ITEM.search(title)]
    students = [row for row in body if not _is_points_row(header, row)]
    if len(items) == len(lessons) == 1 and all(number(row[items[0]]) is None for row in students):
        return {items[0]: list(lessons)}
    return {}


def _usual(body: list[list[str]], column: int) -> float | None:
    """The number that most rows have in a column, if there is one."""
    counts = Counter(number(row[column]) for row in body)
    return next((value for value, count in counts.items() if count > len(body) / 2), None)


def _participant_column(header: list[str], body: list[list[str]]) -> int | None:
    """Where a Moodle worksheet has its identifiers: one word, and numbers that all differ."""
    for column in (c for c, title in enumerate(header) if c == 0 or title.lower() == "identifier"):
        found = {match.groups() for row in body if (match := _PARTICIPANT.fullmatch(row[column]))}
        if len(found) > len(body) / 2 and len({word for word, _ in found}) == 1:
            return column
    return None


def _worksheet(header: list[str], body: list[list[str]]) -> tuple[int, float | None] | None:
    """The grade's column and its maximum. Moodle translates the headers, but keeps their order."""
    if _participant_column(header, body) is None:
        return None
    titles = [title.lower() for title in header]
    if "grade" in titles and "maximum grade" in titles:
        return titles.index("grade"), _usual(body, titles.index("maximum grade"))
    maxima = ((column - 1, _usual(body, column)) for column in reversed(range(2, len(header))))
    return next((found for found in maxima if found[1]), None)


def _maximum(header: list[str], body: list[list[str]], column: int) -> float | None:
    """The points that the system has for a column, if the export says."""
    if stated := _STATED_POINTS.search(header[column]):
        return number(stated[1])
    if (worksheet := _worksheet(header, body)) and worksheet[0] == column:
        return worksheet[1]
    maxima = (number(row[column]) for row in body[:3] if _is_points_row(header, row))
    return next(filter(None, maxima), None)


def _is_points_row(header: list[str], row: list[str]) -> bool:
    """Canvas has the maxima in a row near the top, under a translated label and without an id."""
    ids = [cell for title, cell in zip(header, row, strict=False) if _KEY.search(title)]
    return bool(ids) and not any(map(str.strip, ids)) and any(map(_GRADE_ITEM.search, header))


def _fill_column(
    sheet: Sheet,
    header: list[str],
    body: list[list[str]],
    column: int,
    lessons: dict[str, list[Standing]],
) -> Iterator[str]:
    by_row: dict[int, list[Standing]] = defaultdict(list)
    unmatched, by_name = [], []
    for group in lessons.values():
        rows = _by_id(header, body, group)
        # Where the export has the download's numbers, an unknown number is somebody else.
        numbered = any(student.isdecimal() for student in rows)
        rest = [
            s for s in group if s.student not in rows and not (numbered and s.student.isdecimal())
        ]
        named = _by_name(body, rest, set(rows.values()))
        for standing in group:
            row = rows.get(standing.student, named.get(standing.student))
            if row is None:
                unmatched.append(standing.who)
            else:
                by_row[row].append(standing)
                by_name += [standing.who] * (bool(rows) and standing.student in named)

    points = sum(max(standing.points for standing in group) for group in lessons.values())
    stated = _maximum(header, body, column)
    maximum = stated or points
    withheld, provisional, count = [], [], 0
    for row, group in by_row.items():
        if any(standing.score is None for standing in group):
            withheld.append(group[0].who)
            continue
        total = sum(standing.score or 0.0 for standing in group)
        body[row][column] = sheet.spell(total * maximum / points if points else 0.0)
        provisional += [group[0].who] * any(standing.unmarked for standing in group)
        count += 1

    scaled = f", scaled from {points:g} to {maximum:g} points" if maximum != points else ""
    scaled = scaled if stated else f", out of {points:g}: the export states no maximum"
    yield f'"{header[column]}" has {count} marks for {" + ".join(lessons)}{scaled}.'
    reports = {
        "Unmatched, so not filled in": unmatched,
        "Matched by name, not by id": by_name,
        "Not filled in, as they need attention": withheld,
        "Too low until their written answers are marked": provisional,
    }
    for label, students in reports.items():
        listed = students if students is unmatched else students[:8]  # no other file has those
        more = f" and {len(students) - len(listed)} more" if students != listed else ""
        if students:
            yield f"{label}: {', '.join(listed)}{more}"


def _by_id(header: list[str], body: list[list[str]], group: list[Standing]) -> dict[str, int]:
    """Each student's row, by the key column that knows the most of their ids."""
    best: dict[str, int] = {}
    participants = _participant_column(header, body)
    for column, title in enumerate(header):
        places = defaultdict(list)
        for index, row in enumerate(body):
            key = row[column].strip().lstrip("#'").casefold()
            participant = _PARTICIPANT.fullmatch(key) if column == participants else None
            key = participant[2] if participant else key
            # A bare number in a column that is no key could be anybody's mark.
            if _KEY.search(title) or participant or number(key) is None:
                for spelling in {key, key.partition("@")[0], re.sub(r"\.0+$", "", key)}:
                    places[spelling.lstrip("0")].append(index)
        rows = {s.student: places[s.student.casefold().lstrip("0")] for s in group}
        found = _unique(rows)
        best = max(best, found, key=len)
    return best


def _by_name(body: list[list[str]], group: list[Standing], taken: set[int]) -> dict[str, int]:
    """Each student's row, where one cell or two neighbours spell a name that nobody else has."""
    places = defaultdict(set)
    for index, row in enumerate(body):
        for cells in (*zip(row), *pairwise(row)):
            words = [word for cell in cells for word in _words(cell)]
            for turn in range(min(len(words), 6)):  # "Doe, Jo", "Jo Doe" and Canvas's "doejo"
                places["".join(words[turn:] + words[:turn])].add(index)
    rows = {s.student: list(places["".join(_words(s.name or s.student))]) for s in group}
    return {student: row for student, row in _unique(rows).items() if row not in taken}


def _unique(rows: dict[str, list[int]]) -> dict[str, int]:
    """Only those students who have one row, and have it to themselves."""
    claims = defaultdict(list)
    for student, found in rows.items():
        if len(found) == 1:
            claims[found[0]].append(student)
    return {students[0]: row for row, students in claims.items() if len(students) == 1}
