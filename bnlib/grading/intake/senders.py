"""Who handed in a file, and when, told from the name that a download gives it."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

from dateutil import parser

UNNAMED = "unnamed-"

_SYSTEMS = [
    # Moodle: a folder per student, or the same words at the start of a flat name.
    r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)",
    # Blackboard. The assignment's name may hold underscores, and so may the user's.
    r"(?P<id>.+?)_attempt_(?P<stamp>\d{4}(?:-\d\d){5})[_.]?(?P<file>.*)",
    # Brightspace: a folder per attempt, or the same words and a dash before a flat name.
    r"(?P<id>\d+)-\d+ - (?P<name>.+?) - (?P<date>.*?\d{4}.*?)(?: - (?P<file>.*))?",
    # Canvas. No attachment's number starts with a zero, as a month or a lesson's may.
    r"(?P<name>[^_]*)(?P<late>_(?:LATE|late))?_(?P<id>\d+)_(?P<sequence>[1-9]\d*)_(?P<file>.+)",
]
_COPY = re.compile(r"^copy of | ?\(\d+\)$|-(?:copy|fresh)\d*$| copy(?: \d+)?$", re.IGNORECASE)
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*\[\]]|^[. ]|[. ]$')
_DEVICES = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Sender:
    student: str
    """The id in the gradebook, and a safe name for a folder. Empty if the file names nobody."""
    name: str = ""
    time: str = ""
    """When it was handed in, in UTC, if the download says so."""
    late: bool = False
    sequence: int = 0
    from_lms: bool = False

    @property
    def moment(self) -> datetime | None:
        return datetime.fromisoformat(self.time) if self.time else None


def senders(
    paths: Sequence[tuple[str, ...]], lessons: Collection[str], zone: tzinfo | None, nested: bool
) -> list[Sender]:
    """The sender of each file of one download. With `nested`, the top folders are students."""
    matches = _matches([parts[:1] if nested else parts for parts in paths], lessons)
    users = {match["id"] for match in matches if match and "stamp" in match.re.groupindex}
    assignment = _blackboard_assignment(users, lessons)
    plain = [
        tuple(part for part in parts[:-1] if _without_lesson(part, lessons) and part != "submitted")
        for parts, match in zip(paths, matches, strict=True)
        if not match and parts[-1].lower().endswith(".ipynb")
    ]
    wrapper = 0 if nested else _shared_depth(plain)
    return [
        _from_lms(match, assignment, zone) if match else _from_path(parts, wrapper, lessons, nested)
        for parts, match in zip(paths, matches, strict=True)
    ]


def unnamed(mark: bytes) -> Sender:
    """The stand-in for the sender of a file that names nobody: the same for the same mark."""
    return Sender(UNNAMED + hashlib.sha256(mark).hexdigest()[:6])


def lesson_hint(parts: Sequence[str], lessons: Collection[str]) -> str:
    """The lesson that a file's folder or name mentions."""
    named = (lesson for part in parts for lesson in lessons if _mention(lesson).search(part))
    return next(named, "")


def safe_id(text: str) -> str:
    """The text itself if it can name a folder anywhere; else a form of it that is still unique."""
    safe = _UNSAFE.sub("_", text).encode()[:100].decode(errors="ignore")
    if safe == text and not _DEVICES.fullmatch(text):
        return text
    return f"{safe.replace('.', '_')}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _matches(
    paths: Sequence[tuple[str, ...]], lessons: Collection[str]
) -> list[re.Match[str] | None]:
    """Each path, read as the system that fits the most of them would have written it.

    A student chooses the end of a file's name, and could make that look like another system's.
    """
    readings = []
    for system in map(re.compile, _SYSTEMS):
        found = [
            next(filter(None, (system.fullmatch(p[:500]) for p in each)), None) for each in paths
        ]
        readings.append(
            _really_canvas(found, lessons) if "sequence" in system.groupindex else found
        )
    readings.sort(key=lambda found: sum(map(bool, found)), reverse=True)
    return [next(filter(None, each), None) for each in zip(*readings, strict=True)]


def _really_canvas(
    found: list[re.Match[str] | None], lessons: Collection[str]
) -> list[re.Match[str] | None]:
    """Not `ada_2027_1_x` beside `bob_2027_1_x`, and not `ada_7_10_why_it_works`."""
    names = Counter(key for key, _ in {(match["id"], match["name"]) for match in found if match})

    def is_real(match: re.Match[str]) -> bool:
        rest = match.string[match.start("sequence") :]
        return names[match["id"]] == 1 and not rest.startswith(tuple(lessons))

    return [match if match and is_real(match) else None for match in found]


def _from_lms(match: re.Match[str], assignment: str, zone: tzinfo | None) -> Sender:
    fields = match.groupdict(default="")
    moment = None
    with suppress(ValueError, OverflowError):  # a month in another language: then no time is known
        if "stamp" in fields:
            moment = datetime.strptime(fields["stamp"], "%Y-%m-%d-%H-%M-%S")
        elif "date" in fields:
            moment = parser.parse(
                re.sub(r"(\d{4}\s+\d{1,2})[_.]?(\d\d)\b", r"\1:\2", fields["date"])
            )
        moment = moment and moment.replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None)
    return Sender(
        student=safe_id(fields["id"].removeprefix(assignment)),
        name=fields.get("name", ""),
        time=moment.isoformat(" ") if moment else "",
        late=bool(fields.get("late")),
        sequence=int(fields.get("sequence", "0")[:30]),
        from_lms=True,
    )


def _blackboard_assignment(users: set[str], lessons: Collection[str]) -> str:
    """The start that `assignment_user` has in common over a whole download."""
    words = [tuple(user.split("_")[:-1]) for user in sorted(users)]
    shared = "".join(f"{word}_" for word in words[0][: _shared_depth(words, 1)]) if words else ""
    named = (found for lesson in lessons if (found := _mention(lesson).search(shared)))
    end = next((found.end() for found in named), 0)
    if len(users) == 1 and (end or " " in shared):  # then `jo_doe` is the user
        return shared[: shared.index("_", max(end, shared.rfind(" "))) + 1]
    return shared


def _shared_depth(folders: Sequence[tuple[str, ...]], at_least: int = 2) -> int:
    """How many leading parts all have in common."""
    if len(folders) < at_least:
        return 0
    levels = [len(set(level)) == 1 for level in zip(*folders, strict=False)]
    return [*levels, False].index(False)


def _from_path(
    parts: tuple[str, ...], wrapper: int, lessons: Collection[str], nested: bool
) -> Sender:
    if nested and len(parts) > 1:
        return Sender(parts[0])  # nbgrader's own layout, in which the folder's name is the id
    folders = [_without_lesson(part, lessons) for part in parts[:-1] if part != "submitted"]
    folders = [folder for folder in folders if folder]
    stem = _without_lesson(re.sub(r"(\.ipynb)?(\.\w{1,5})?$", "", parts[-1], flags=re.I), lessons)
    who = next(filter(None, [*folders[wrapper:], stem, *reversed(folders)]), "")
    return Sender(safe_id(who) if who else "", name=who)


def _mention(lesson: str) -> re.Pattern[str]:
    return re.compile("[ _-]*".join(map(re.escape, lesson.split("_"))), re.IGNORECASE)


def _without_lesson(text: str, lessons: Collection[str]) -> str:
    text = _COPY.sub("", text)
    for lesson in lessons:
        if _mention(lesson).search(text):
            return _COPY.sub("", _mention(lesson).sub("", text).strip(" _-")).strip(" _-")
    return text
