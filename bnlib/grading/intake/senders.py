"""Who handed in a file, as far as its name and its folder tell. The roster has the last word."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime

from bnlib.grading.names import key_of

CANVAS, MOODLE, BLACKBOARD, BRIGHTSPACE = "canvas", "moodle", "blackboard", "brightspace"
ANONYMOUS = "anonymous"
"""Canvas, while an assignment is graded anonymously."""
LOOSE = "loose"
"""A file that somebody named by hand."""
NBGRADER = "id"
"""A folder in `submitted/`, or anything else that gives a student's id in the gradebook."""

UNNAMED = "unnamed-"

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\[\]]|^[. ]|[. ]$')
_DEVICES = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Sender:
    student: str
    """An id that is a safe name for a folder. Empty if the file names nobody."""
    name: str = ""
    time: str = ""
    """When it was handed in, in UTC, if the download says so."""
    late: bool = False
    sequence: int = 0
    """Canvas's attachment number, which grows with every upload."""
    system: str = NBGRADER
    assignment: str = ""
    """Blackboard's title or Brightspace's number for the assignment."""
    section: str = ""
    """The folder that a loose file shares with other students' files."""
    namesake: bool = False
    """True if it seems to be somebody else than the earlier sender of loose files of this name."""

    def __post_init__(self) -> None:
        if self.time:
            datetime.fromisoformat(self.time)  # a damaged record fails here, where it can be named

    @property
    def moment(self) -> datetime | None:
        return datetime.fromisoformat(self.time) if self.time else None

    @property
    def from_lms(self) -> bool:
        return self.system not in (LOOSE, NBGRADER)

    @property
    def account(self) -> str:
        """The sender's key in the roster and in commands, such as `moodle:12:Jo Doe`.

        The name is part of it, because Moodle and Canvas give teams numbers that people have too.
        """
        detail = {LOOSE: self.section, BLACKBOARD: "", NBGRADER: ""}.get(self.system, self.name)
        return key_of(self.system, self.student, detail)


def unnamed(digest: str) -> Sender:
    """The stand-in for the sender of a file that names nobody, from the file's SHA-256."""
    return Sender(UNNAMED + digest[:6], system=LOOSE)


def safe_id(text: str) -> str:
    """The text itself if it can name a folder anywhere; else a form of it that is still unique."""
    safe = _UNSAFE.sub("_", text).encode()[:100].decode(errors="ignore")
    if safe == text and not _DEVICES.fullmatch(text):
        return text
    return f"{safe.replace('.', '_')}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
