"""Reading the names that Canvas, Moodle, Blackboard and Brightspace give the files in a download.

Canvas writes them in `lib/content_zipper.rb`, and Moodle in `mod/assign/classes/downloader.php`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo

from dateutil import parser

from bnlib.grading.intake.senders import (
    ANONYMOUS,
    BLACKBOARD,
    BRIGHTSPACE,
    CANVAS,
    MOODLE,
    Sender,
    safe_id,
)
from bnlib.grading.names import ASSIGNMENT_WORDS, mention

# No attachment's number starts with a zero, as that of a month or of a lesson may.
_ATTACHMENT = r"_(?:(?P<sequence>[1-9]\d*)_(?P<file>.+)|(?:text|link)\.html)"
_PATTERNS = {
    # A folder for each student or team, or the same words at the start of a file's name. Students
    # who are in no team make up the "Default group", which has no number.
    MOODLE: r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+_?.*",
    # The id is still the assignment's title and the username, and both may hold underscores.
    BLACKBOARD: r"(?P<id>.+?)_attempt_(?P<stamp>\d{4}(?:-\d\d){5})[_.]?.*",
    # A folder for each attempt, or the same words and a dash at the start of a file's name.
    BRIGHTSPACE: r"(?P<id>\d+)-(?P<folder>\d+) - (?P<name>.+?) - (?P<date>.*?\d{4}.*?)(?: - .*)?",
    ANONYMOUS: r"(?P<late>LATE_)?(?P<id>anon_[A-Za-z0-9]{5})" + _ATTACHMENT,
    # A team's name can hold underscores, and can end in a small number, as `team_1` does.
    CANVAS: r"(?P<name>[^_]*(?:_(?!LATE_|late_)(?!\d+_)[^\W_A-Z]*)*?"
    r"(?:_\d\d?(?=_(?:LATE_|\d{3,}_[1-9]\d{3,}_)))?)(?P<late>_(?:LATE|late))?_(?P<id>\d+)"
    + _ATTACHMENT,
}
_RECEIPT = re.compile(r"[^:\n]+:[ \t]*(?P<name>.+?)[ \t]*\((?P<username>\S+)\)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class _Reading:
    system: str
    match: re.Match[str]


def lms_senders(
    paths: Sequence[tuple[str, ...]],
    lessons: Collection[str],
    zone: tzinfo | None,
    known: Mapping[str, str],
) -> list[Sender | None]:
    """The sender of each file of one download, or None where no LMS has named the file.

    `known` has the ids that we have met, in lower case, each with a name if we have one.
    """
    readings = _readings(paths, lessons)
    stems = {each.match["id"] for each in readings if each and each.system == BLACKBOARD}
    titles = dict(_blackboard_titles(stems, lessons, known))
    stand_in = _name_for_blind_marking(readings)

    def sender(reading: _Reading) -> Sender:
        fields = reading.match.groupdict(default="")
        student, name = fields["id"] or fields["name"], fields.get("name", "")
        title = titles.get(student, "") if reading.system == BLACKBOARD else ""
        if title:
            student = student.removeprefix(f"{title}_")
            name = known.get(student.casefold(), "")
        return Sender(
            student=safe_id(student),
            name="" if name == stand_in else name,
            time=_time(fields, zone),
            late=bool(fields.get("late")),
            sequence=int(fields.get("sequence", "")[:30] or 0),
            system=reading.system,
            assignment=title or fields.get("folder", ""),
        )

    return [sender(each) if each else None for each in readings]


def with_usernames(
    senders: Collection[Sender], lessons: Collection[str], usernames: Collection[str]
) -> dict[Sender, Sender]:
    """Corrections for the Blackboard senders whose title and username we cut at the wrong place.

    `usernames` are in lower case, and are those of an export that came after the download.
    """
    assignments = defaultdict(list)
    for sender in senders:
        if sender.system == BLACKBOARD and sender.assignment:
            assignments[sender.assignment].append(sender)
    corrected: dict[Sender, Sender] = {}
    for old, theirs in assignments.items():
        if not any(each.student.casefold() in usernames for each in theirs):
            stems = {each: f"{old}_{each.student}" for each in theirs}
            titles = dict(_blackboard_titles(set(stems.values()), lessons, usernames))
            ids = {each: stem.removeprefix(f"{titles[stem]}_") for each, stem in stems.items()}
            if sum(each.casefold() in usernames for each in ids.values()) > max(1, len(ids) / 2):
                corrected |= {
                    each: replace(each, student=safe_id(student), assignment=titles[stems[each]])
                    for each, student in ids.items()
                }
    return corrected


def enclosing_folder(parts: tuple[str, ...], system: str) -> tuple[str, ...]:
    """The folders above the name that the LMS gave. Each such folder is an unpacked download."""
    named = (i for i, part in enumerate(parts) if re.fullmatch(_PATTERNS[system], part[:500]))
    return parts[: next(named, 0)]


def is_receipt(name: str) -> bool:
    """Blackboard adds a text file to each attempt, which starts "Name: Jo Doe (j_doe)"."""
    match = re.fullmatch(_PATTERNS[BLACKBOARD], name[:500])
    return match is not None and name[match.end("stamp") :] == ".txt"


def person_in_receipt(data: bytes) -> dict[str, str]:
    """The name in a receipt by username, in the form that `lms_senders` takes as `known`."""
    match = _RECEIPT.match(data[:500].decode(errors="replace"))
    return {match["username"].casefold(): match["name"]} if match else {}


def _readings(paths: Sequence[tuple[str, ...]], lessons: Collection[str]) -> list[_Reading | None]:
    """Each path, read as the system that fits the most of them would have written it.

    A student chooses the end of a file's name, and could make that look like another system's.
    """
    by_system = []
    for system, text in _PATTERNS.items():
        pattern = re.compile(text)
        found = [
            next(filter(None, (pattern.fullmatch(p[:500]) for p in each)), None) for each in paths
        ]
        found = _really_canvas(found, lessons) if system == CANVAS else found
        by_system.append([_Reading(system, match) if match else None for match in found])
    by_system.sort(key=lambda readings: sum(map(bool, readings)), reverse=True)
    return [next(filter(None, each), None) for each in zip(*by_system, strict=True)]


def _really_canvas(
    found: list[re.Match[str] | None], lessons: Collection[str]
) -> list[re.Match[str] | None]:
    """Without names such as `ada_7_10_why_it_works`, or `ada_2027_1_x` beside `bob_2027_1_x`."""
    names = Counter(key for key, _ in {(match["id"], match["name"]) for match in found if match})

    def is_real(match: re.Match[str]) -> bool:
        rest = match.string[match.end("id") + 1 :]
        return names[match["id"]] == 1 and not rest.startswith(tuple(lessons))

    return [match if match and is_real(match) else None for match in found]


def _name_for_blind_marking(readings: list[_Reading | None]) -> str:
    """Under blind marking, Moodle calls everybody "Participant", in the instructor's language."""
    people = {each.match.group("id", "name") for each in readings if each and each.system == MOODLE}
    names = {name for _, name in people}
    return names.pop() if len(names) == 1 and len(people) > 2 else "Participant"


def _time(fields: dict[str, str], zone: tzinfo | None) -> str:
    with suppress(ValueError, OverflowError):  # a month in another language: then no time is known
        if "stamp" in fields:
            moment = datetime.strptime(fields["stamp"], "%Y-%m-%d-%H-%M-%S")
        elif "date" in fields:
            with_colon = re.sub(r"(\d{4}\s+\d{1,2})[_.]?(\d\d)\b", r"\1:\2", fields["date"])
            moment = parser.parse(with_colon)
        else:
            return ""
        return moment.replace(tzinfo=zone).astimezone(UTC).replace(tzinfo=None).isoformat(" ")
    return ""


def _blackboard_titles(
    stems: set[str], lessons: Collection[str], known: Collection[str]
) -> Iterator[tuple[str, str]]:
    """The title in each `title_username`. All the files of one assignment have the same."""
    assignments = defaultdict(list)
    for stem in sorted(stem for stem in stems if "_" in stem):
        # No username holds a space or a lesson's name, so the title reaches at least that far.
        head = stem.rpartition("_")[0]
        named = [found.end() for lesson in lessons if (found := mention(lesson).search(head))]
        certain = max([head.rfind(" "), *named])
        assignments[stem[: stem.index("_", max(certain, 0))], certain > 0].append(stem)
    for (start, is_certain), theirs in assignments.items():
        rests = [stem.removeprefix(f"{start}_").split("_") for stem in theirs]
        shared = rests[0][: shared_depth([rest[:-1] for rest in rests])]
        likely = 0 if is_certain and len(rests) == 1 else _without_username_prefix(shared)
        fits = [
            (sum("_".join(rest[n:]).casefold() in known for rest in rests), n == likely, -n)
            for n in range(len(shared) + 1)
        ]
        title = "_".join([start, *shared[: fits.index(max(fits))]])
        yield from ((stem, title) for stem in theirs)


def _without_username_prefix(shared: list[str]) -> int:
    """How many of the words that all files share are the title's, if `s_ada` is a username."""
    last = shared[-1].casefold() if shared else ""
    is_prefix = re.fullmatch(r"[a-z]{1,3}|student|user", last) and last not in ASSIGNMENT_WORDS
    return len(shared) - bool(is_prefix)


def shared_depth(sequences: Sequence[Sequence[str]]) -> int:
    """How many leading items all the sequences have in common."""
    levels = [len(set(level)) == 1 for level in zip(*sequences, strict=False)]
    return [*levels, False].index(False)
