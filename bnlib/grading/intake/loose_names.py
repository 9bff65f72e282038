"""Telling whose a file is when somebody has named it and its folders by hand.

A folder is one student's, as in `ada/x.ipynb`, or is shared by several, as in `late/ada.ipynb`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bnlib.grading.intake.lms_names import shared_depth
from bnlib.grading.intake.senders import LOOSE, Sender, safe_id
from bnlib.grading.names import ASSIGNMENT_WORDS, mention, words

_COPY = re.compile(r"^copy of | ?\(\d+\)$|-(?:copy|fresh)\d*$| copy(?: \d+)?$", re.IGNORECASE)
_NUMBERED = r"(?:lesson|homework|hw|assignment|pset)[ _-]?\d\d?"
_TITLE = re.compile(
    rf"^{_NUMBERED}[ _-]+|[ _-]+{_NUMBERED}(?:[ _-]+(?:v\d\d?|final))?$", re.IGNORECASE
)
"""An assignment's title before or after a student's name, as in `ada_hw4` and `Lesson 4 - Ada`."""
_ANY_FILE = ASSIGNMENT_WORDS | {
    *("draft", "final", "untitled", "solution", "solutions", "solved", "answers", "submission"),
    *("my", "v", "version", "copy", "done", "fixed", "updated", "backup"),
}
_NO_SECTION = ASSIGNMENT_WORDS | {
    *("late", "on", "time", "ontime", "resubmissions", "resubmitted", "extensions", "emailed"),
    *("submissions", "students"),
}
_ANY_FOLDER = _NO_SECTION | {"section", "sec", "class"}
"""Words of which the name of a shared folder may consist, and a student's name does not."""


@dataclass(frozen=True)
class _File:
    """A path without the names of lessons, and without what marks a file as a copy."""

    folders: tuple[str, ...]
    stem: str
    """Empty if nothing in the file's name could be a person's."""
    is_labelled: bool
    """Whether its name has the stem beside a lesson's name, as `ada_04_forward_pass` has."""

    def below(self, depth: int) -> str:
        """The name that follows the first `depth` folders."""
        folders = (name for name in self.folders[depth:] if not _only(_ANY_FOLDER, name))
        return next(folders, self.stem)


def loose_senders(
    paths: Sequence[tuple[str, ...]], lessons: Collection[str], known: Collection[str]
) -> list[Sender]:
    """The sender of each file of one download. `known` has the ids we have met, in lower case."""
    files = [_file(parts, lessons) for parts in paths]
    notebooks = [
        file
        for file, parts in zip(files, paths, strict=True)
        if parts[-1].lower().endswith(".ipynb")
    ]
    top = shared_depth([file.folders for file in notebooks]) if len(notebooks) > 1 else 0
    shared = _shared_folders(notebooks, known)

    def sender(file: _File) -> Sender:
        depth = top
        while depth < len(file.folders) and (
            file.folders[: depth + 1] in shared or _only(_ANY_FOLDER, file.folders[depth])
        ):
            depth += 1
        above = (name for name in reversed(file.folders) if not _only(_ANY_FOLDER, name))
        who = file.below(depth) or (next(above, "") if depth == top else "")
        sections = [name for name in file.folders[top:depth] if not _only(_NO_SECTION, name)]
        return Sender(safe_id(who) if who else "", who, system=LOOSE, section="/".join(sections))

    return [sender(file) for file in files]


def lesson_hint(parts: Sequence[str], lessons: Collection[str]) -> str:
    """The lesson that the outermost of these names mentions in full."""
    for part in parts:
        if named := [lesson for lesson in lessons if mention(lesson).search(part)]:
            return max(named, key=len)
    return ""


def _shared_folders(notebooks: list[_File], known: Collection[str]) -> set[tuple[str, ...]]:
    """The folders that hold the work of several students."""
    inside: dict[tuple[str, ...], dict[str, bool]] = defaultdict(dict)
    for file in notebooks:
        for depth, folder in enumerate(file.folders, 1):
            names, name = inside[file.folders[:depth]], file.below(depth).casefold()
            if name and not set(words(folder)) <= set(words(name)):  # not `ada/ada_final.ipynb`
                names[name] = file.is_labelled and name == file.stem.casefold()
    uses = Counter((folder[:-1], name) for folder, names in inside.items() for name in names)
    siblings = Counter(folder[:-1] for folder in inside)
    personal = Counter(folder[:-1] for folder, names in inside.items() if len(names) < 2)

    def is_shared(folder: tuple[str, ...], names: dict[str, bool]) -> bool:
        parent = folder[:-1]
        if folder[-1].casefold() in known or any(name in known for name in names):
            return folder[-1].casefold() not in known
        # Names that most folders have, such as `part one` and `part two`, are no students'.
        recurring = sum(uses[parent, name] > max(1, siblings[parent] / 2) for name in names)
        if len(names) < 2 or recurring == len(names):
            return False
        return sum(names.values()) > 1 or personal[parent] < siblings[parent] / 2

    shared = {folder for folder, names in inside.items() if is_shared(folder, names)}
    # A section may hold just one student, whose name another section shows to be a student's.
    students = {(folder[:-1], name) for folder in shared for name in inside[folder]}
    return shared | {f for f in inside if any((f[:-1], name) in students for name in inside[f])}


def _file(parts: tuple[str, ...], lessons: Collection[str]) -> _File:
    folders = (_without_lesson(part, lessons) for part in parts[:-1] if part != "submitted")
    name = re.sub(r"(\.ipynb)?(\.\w{1,5})?$", "", parts[-1], flags=re.IGNORECASE)
    stem = _without_lesson(name, lessons)
    stem = stem if _only(_ANY_FILE, stem) else _TITLE.sub("", stem)
    is_labelled = bool(lesson_hint([name], lessons))
    return _File(tuple(filter(None, folders)), "" if _only(_ANY_FILE, stem) else stem, is_labelled)


def _without_lesson(text: str, lessons: Collection[str]) -> str:
    text = _COPY.sub("", text)
    if lesson := lesson_hint([text], lessons):
        return _COPY.sub("", mention(lesson).sub("", text).strip(" _-")).strip(" _-")
    return text


def _only(vocabulary: set[str], name: str) -> bool:
    """Whether a name is made of these words, with at most short numbers or a letter beside them."""
    parts = [re.sub(r"(?<=\D)\d\d?$", "", word) for word in words(name)]
    rest = [part for part in parts if part not in vocabulary]
    return len(rest) < len(parts) and all(re.fullmatch(r"[a-z]|\d\d?", part) for part in rest)
