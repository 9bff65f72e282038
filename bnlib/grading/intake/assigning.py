"""Which assignment a download belongs to, and so which lessons its files may count for."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from bnlib.grading.intake.attempts import FIXED, FREE, TENTATIVE, Facts
from bnlib.grading.intake.senders import CANVAS, MOODLE, Sender
from bnlib.grading.names import lessons_in


def usual_lessons(files: Iterable[Facts]) -> list[str]:
    """The lessons that more than half of the senders handed in. One assignment may hold several."""
    handed_in = {(file.sender.account, file.content) for file in files if file.content}
    senders = len({account for account, _ in handed_in})
    counts = Counter(lesson for _, lesson in handed_in)
    return sorted(lesson for lesson, count in counts.items() if count > senders / 2)


def assign_from_lms(
    files: Sequence[Facts], title: str, earlier: Sequence[Facts], lessons: Collection[str]
) -> None:
    """Fill in the lessons of the files that an LMS holds for one assignment.

    What most students handed in decides. The notebook of a single student, or a tie, is too little
    to go by if the download's title or the LMS's numbers point to another lesson.
    """
    usual, expected = usual_lessons(files), _expected(files, title, earlier, lessons)
    present = {file.content for file in files} - {""}
    senders = {file.sender.account for file in files if file.content}
    if expected and not (usual and len(senders) > 1):
        usual = expected if present & set(expected) or not present else []
    elif len(senders) == 1 and _may_be_a_stray(files[0].sender, usual, earlier):
        usual = []
    elif len(usual) > 1:
        # Students who zip their whole folder also send the lessons of earlier assignments again.
        over = {lesson for file in earlier for lesson in file.lessons} - set(expected)
        usual = [lesson for lesson in usual if lesson not in over] or usual
    for file in files:
        unreadable_as = [file.hint] * bool(file.hint and not present)
        file.lessons, file.rule = usual or unreadable_as, FIXED


def assign_loose(files: Sequence[Facts], filed_under: Sequence[str], title: Sequence[str]) -> None:
    """Fill in the lessons of loose files, which may be of several lessons.

    `filed_under` has the lesson that each file's folder is named for, and `title` has the lessons
    that the name of the whole download mentions.
    """
    usual = usual_lessons(files)
    present = {file.content for file in files}
    named = list(title) if present & set(title) else []
    for file, folder in zip(files, filed_under, strict=True):
        if folder or named:
            file.lessons, file.rule = [folder] if folder else named, FIXED
        elif file.content in usual and not (title and len(files) == 1):
            file.lessons, file.rule = [file.content], FREE
        elif file.hint and file.hint != file.content:
            file.lessons, file.rule = [file.hint], FIXED
        elif usual or title or not file.hint:
            file.lessons, file.rule = list(title) or usual, TENTATIVE
        else:
            file.lessons, file.rule = [file.hint], FREE


def _expected(
    files: Sequence[Facts], title: str, earlier: Sequence[Facts], lessons: Collection[str]
) -> list[str]:
    """The lessons of earlier files from the same assignment, or else those in its title."""
    signs = {_sign(file) for file in files} - {None}
    seen = {tuple(file.lessons) for file in earlier if file.lessons and _sign(file) in signs}
    if len(seen) == 1:
        return list(seen.pop())
    return lessons_in(files[0].sender.assignment, lessons) or lessons_in(title, lessons)


def _may_be_a_stray(sender: Sender, lessons: list[str], earlier: Sequence[Facts]) -> bool:
    """Whether the only notebook of an assignment that we do not know is for a lesson that is over.

    It is if the class has gone on to another, or if this student has handed it in elsewhere.
    """
    here = [file for file in earlier if file.sender.system == sender.system and file.lessons]
    past = [file for file in here if set(file.lessons) & set(lessons)]
    if past and max(here, key=lambda file: file.received) not in past:
        return True
    same = [(f.sender.student, f.sender.name) for f in past if sender.system != CANVAS]
    return any(student == sender.student or "" != name == sender.name for student, name in same)


def _sign(file: Facts) -> object:
    """Something that the LMS uses in one assignment only."""
    sender = file.sender
    if sender.system == MOODLE:
        return sender.account
    return sender.assignment or sender.sequence or None
