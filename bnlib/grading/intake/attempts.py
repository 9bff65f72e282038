"""Every file that students handed in: those in `submitted/`, and copies of the downloads."""

import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import tzinfo
from pathlib import Path

from nbgrader.utils import parse_utc

from bnlib import files
from bnlib.errors import UserError
from bnlib.grading.course import Course
from bnlib.grading.intake.senders import Sender, lesson_hint, senders, unnamed
from bnlib.grading.intake.uploads import Upload, unpacked, uploads
from bnlib.marking.reading import Unreadable, read_cells
from bnlib.marking.recognizer import Recognizer

_WORK = (".ipynb", ".zip", ".html", ".pdf", ".py", ".json")
"""Loose files that may be somebody's work. Other loose files are passed over."""
_NBGRADERS = ("timestamp.txt", "submission_secret.txt")


@dataclass(frozen=True)
class Attempt:
    sender: Sender
    filename: str
    hint: str
    """The lesson that its name or its download suggests."""
    received: float
    """When it reached the course. Files that came together have the same value."""
    modified: str
    read: Callable[[], bytes]
    """Raises `Unreadable`."""


def collect(
    course: Course,
    path: Path,
    recognizer: Recognizer,
    lessons: Collection[str],
    zone: tzinfo | None,
) -> None:
    """Copy a download into `collected/`. What is already there stays as it is."""
    found = list(_attempts(uploads(path), lessons, zone, time.time(), nested=False))
    if not found:
        raise UserError(f"{path} holds no notebooks.")
    records, recognized = {}, Counter[str]()
    for attempt in found:
        data, problem = b"", ""
        try:
            data = attempt.read()
            recognized[recognizer.lesson(read_cells(data)) or ""] += 1
        except Unreadable as error:
            problem = str(error)
        facts = repr((attempt.sender, attempt.filename, attempt.modified)).encode()
        if not attempt.sender.student:
            attempt = replace(attempt, sender=unnamed(data))
        stem = (
            course.collected
            / attempt.sender.student
            / hashlib.sha256(facts + data).hexdigest()[:16]
        )
        if not problem:
            files.write(stem.with_suffix(".ipynb"), data)
        records[stem.with_suffix(".json")] = attempt, problem

    # An unreadable file most likely belongs to the lesson that the rest of its download does.
    usual = [lesson for lesson, count in recognized.items() if count > recognized.total() / 2]
    for record, (attempt, problem) in records.items():
        if not record.exists():
            fields = vars(attempt) | {"sender": asdict(attempt.sender), "problem": problem}
            fields["hint"] = attempt.hint or "".join(usual)
            del fields["read"]
            files.write(record, json.dumps(fields, ensure_ascii=False, indent=1))


def all_attempts(course: Course, lessons: Collection[str], zone: tzinfo | None) -> list[Attempt]:
    """What is in `collected/` and in `submitted/`."""
    found = []
    for record in sorted(course.collected.glob("*/*.json")):
        fields = json.loads(record.read_bytes())
        problem, notebook = fields.pop("problem"), record.with_suffix(".ipynb")
        # The folder decides, so that renaming it gives a file to another student.
        fields["sender"] = Sender(**fields["sender"] | {"student": record.parent.name})
        found.append(Attempt(**fields, read=_refusal(problem) if problem else notebook.read_bytes))
    if course.folder("submitted").is_dir():
        in_place = _attempts(uploads(course.folder("submitted")), lessons, zone, None, nested=True)
        for attempt in in_place:
            nobody = unnamed(attempt.filename.encode())
            found.append(attempt if attempt.sender.student else replace(attempt, sender=nobody))
    return found


def _attempts(
    found: list[Upload],
    lessons: Collection[str],
    zone: tzinfo | None,
    received: float | None,
    nested: bool,
) -> Iterator[Attempt]:
    stamps = {each.parts[:-1]: each for each in found if each.parts[-1] == "timestamp.txt"}
    found = [each for each in found if each.parts[-1] not in _NBGRADERS]
    newest: dict[tuple[str, ...], str] = {}
    for upload in found:
        newest[upload.parts[:2]] = max(upload.modified, newest.get(upload.parts[:2], ""))

    paths = [upload.parts for upload in found]
    for upload, sender in zip(found, senders(paths, lessons, zone, nested), strict=True):
        name = upload.parts[-1]
        loose = not sender.from_lms and not (nested and len(upload.parts) > 1)
        is_work = name.lower().endswith(_WORK) or ".ipynb" in name.lower()
        if loose and (name == "index.html" or not is_work):
            continue
        read = upload.read
        # In a download from an LMS, a file of that name could only be the student's own.
        stamp = None if sender.from_lms else stamps.get(upload.parts[: 2 if nested else -1])
        try:
            sender = replace(sender, time=_timestamp(stamp)) if stamp else sender
        except (Unreadable, ValueError, OverflowError):
            read = _refusal("has a timestamp.txt that is no date, like 2027-03-01 23:59:00 UTC")
        arrival = received or int(newest[upload.parts[:2]]) / 1e9
        hint = lesson_hint(upload.parts, lessons)
        attempt = Attempt(sender, name, hint, arrival, upload.modified, read)
        yield from (
            _inside_zip(attempt, upload, lessons) if name.lower().endswith(".zip") else [attempt]
        )


def _inside_zip(attempt: Attempt, upload: Upload, lessons: Collection[str]) -> Iterator[Attempt]:
    def notebooks() -> list[Upload]:
        return [each for each in unpacked(upload) if each.parts[-1].lower().endswith(".ipynb")]

    try:
        listed = [(each.parts, each.modified) for each in notebooks()]
    except Unreadable as error:
        yield replace(attempt, read=_refusal(str(error)))
        return
    if not listed:
        yield replace(attempt, read=_refusal("is a zip with no notebook in it"))
    for index, (parts, modified) in enumerate(listed):

        def read(index: int = index) -> bytes:
            return notebooks()[index].read()  # opened anew, so that no zip stays in memory

        hint = lesson_hint(parts, lessons) or attempt.hint
        yield replace(attempt, filename=parts[-1], hint=hint, modified=modified, read=read)


def _timestamp(upload: Upload) -> str:
    text = upload.read().decode("utf-8-sig").strip()[:100]
    text = re.sub(r" (?=[+-]\d{4}$)", "", text)  # nbgrader would take +0100 for 100 seconds
    return parse_utc(text).isoformat(" ") if text else ""


def _refusal(problem: str) -> Callable[[], bytes]:
    def read() -> bytes:
        raise Unreadable(problem)

    return read
