"""An instructor's folder: a standard nbgrader course, with our own few facts in `.bnlib/`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from jupyter_core.paths import jupyter_config_path
from nbgrader.api import Gradebook
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Application

from bnlib import files
from bnlib.errors import UserError

STATE = Path(".bnlib", "course.json")
FORMAT = 2


@dataclass
class State:
    seed: int
    """The seed of this class's test cases, so that a regrade gives the same marks."""
    lessons: dict[str, str]
    """The SHA-256 of each lesson as it was handed over. One that is gone was dropped on purpose."""
    format: int = FORMAT

    @classmethod
    def read(cls, root: Path) -> "State":
        try:
            fields = json.loads((root / STATE).read_bytes())
            if fields["format"] > FORMAT:
                raise UserError(f"{root} was made by a later version of the course. Upgrade first.")
            return cls(**fields)
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"{root / STATE} is damaged. Restore it from a backup.") from error

    def write(self, root: Path) -> None:
        files.write(root / STATE, json.dumps(vars(self), indent=1))


class Course:
    """The folders, settings and gradebook, as nbgrader itself would find them."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.state = State.read(self.root)
        loader = Application(raise_config_file_errors=True)
        try:
            loader.load_config_file("nbgrader_config.py", [str(self.root), *jupyter_config_path()])
        except Exception as error:
            raise UserError(f"nbgrader_config.py does not load: {error!r}") from error
        self.config = loader.config
        self.config.CourseDirectory.root = str(self.root)
        self.directories = CourseDirectory(config=self.config)
        self.collected = self.root / "collected"

    @classmethod
    def around(cls, folder: Path) -> "Course":
        """The course that this folder is, or is part of."""
        for candidate in (folder, *folder.parents):
            if (candidate / STATE).is_file():
                return cls(candidate)
        raise UserError("This folder is no course. Make one with `bnlib teach DIR`, and go there.")

    def folder(self, step: str, lesson: str = ".", student: str = ".") -> Path:
        """Where a lesson lies in `source`, `release`, `submitted`, `autograded` or `feedback`."""
        name = getattr(self.directories, f"{step}_directory")
        return Path(self.directories.format_path(name, student, lesson))

    def sources(self) -> dict[str, Path]:
        """The instructor's notebook of each assignment that consists of one notebook."""
        folders = sorted(self.folder("source").glob("[!.]*/"))
        found = {folder.name: list(folder.glob("[!.]*.ipynb")) for folder in folders}
        for lesson, paths in found.items():
            found[lesson] = [path for path in paths if path.stem == lesson] or paths
        return {lesson: paths[0] for lesson, paths in found.items() if len(paths) == 1}

    def gradebook(self) -> Gradebook:
        return Gradebook(self.directories.db_url, self.directories.course_id or "default_course")


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """One command at a time in a course. The system lifts the lock if its holder is killed."""
    (root / STATE).parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock((root / STATE).with_name("lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print("Another bnlib command is at work in this course. Waiting for it.", flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
