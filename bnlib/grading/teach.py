"""`bnlib teach`: a standard nbgrader course. A second run adds what is missing, and no more."""

import hashlib
import io
import os
import re
import secrets
import sysconfig
import zipfile
from collections.abc import Sequence
from pathlib import Path

import nbformat

from bnlib import files, locations
from bnlib.errors import UserError
from bnlib.grading.course import STATE, Course, State, exclusive
from bnlib.grading.gradebook.assignments import prepare

_CONFIG = """\
from pathlib import Path

c = get_config()

c.CourseDirectory.course_id = "batchnorm"
c.CourseDirectory.root = str(Path(__file__).resolve().parent)

# `nbgrader export` quotes names, and gives no zero to a submission that needs attention.
c.ExportApp.plugin_class = "bnlib.grading.export.Export"

# For `nbgrader autograde`, which also runs the experiments. It gives full marks to a test that
# carries the tag for skipping, so that tag is one that no student knows.
c.Execute.timeout = 300
c.Execute.skip_cells_with_tag = "{secret}"

# Uncomment to give no marks to work that is handed in after the due date.
# c.LateSubmissionPlugin.penalty_method = "zero"
"""


def teach(root: Path, only: Sequence[str] = ()) -> None:
    """Make or complete the course in `root`, with all the lessons or `only` these."""
    if root.exists() and not root.is_dir():
        raise UserError(f"{root} is a file. Name a folder for the course.")
    solved = locations.lessons(locations.SOLUTIONS)
    wanted = {locations.lesson_named(name, solved) for name in only}
    # To make a gradebook, nbgrader runs `alembic`, which lies beside this Python's other commands.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

    with exclusive(root):
        if not (root / STATE).exists():
            State(seed=secrets.randbits(32), lessons={}).write(root)
        if not (root / "nbgrader_config.py").exists():
            files.write(root / "nbgrader_config.py", _CONFIG.format(secret=secrets.token_hex(8)))
        course = Course(root)
        for lesson, path in solved.items():
            text = _as_source(path)
            digest = hashlib.sha256(text.encode()).hexdigest()
            folder = course.folder("source", lesson)
            is_new = lesson not in course.state.lessons
            if not folder.exists() and (lesson in wanted or (is_new and not wanted)):
                files.write(folder / path.name, text)
                course.state.lessons[lesson] = digest
            elif course.state.lessons.setdefault(lesson, digest) != digest and folder.exists():
                print(
                    f"{lesson} has changed in this version, and yours is left as it is. To take "
                    "the new one, remove its folders in source/ and release/, and run this again "
                    f"with --lessons {lesson[:2]}"
                )
        course.state.write(root)
        _release(course)
        course.folder("submitted").mkdir(exist_ok=True)
    print(f"The course in {root} has {len(course.sources())} lessons. Hand out those in release/.")


def _release(course: Course) -> None:
    with course.gradebook() as gradebook:
        for lesson, source in course.sources().items():
            target = course.folder("release", lesson) / source.name
            if lesson in course.state.lessons and not target.exists():
                files.write(target, nbformat.writes(prepare(course, gradebook, lesson, source)[1]))
    files.write(course.folder("release") / f"{locations.ARCHIVE}.zip", _archive())
    if not (glossary := course.folder("release") / "glossary.md").exists():
        files.write(glossary, (locations.COURSE / glossary.name).read_bytes())


def _as_source(solved: Path) -> str:
    """A solved lesson without outputs, and with links that suit one folder per lesson."""
    notebook = nbformat.read(solved, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
        else:
            text = re.sub(rf"\[[^]]*\]\({locations.START_PAGE}\.ipynb\) · ", "", cell.source)
            text = re.sub(r"\]\((\d\d_\w+)\.ipynb\)", r"](../\1/\1.ipynb)", text)
            cell.source = text.replace("](glossary.md)", "](../glossary.md)")
    return str(nbformat.writes(notebook))


def _archive() -> bytes:
    """The library alone, for a notebook that is opened where nothing is installed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(locations.PACKAGE.rglob("*")):
            inside = path.relative_to(locations.PACKAGE.parent)
            if path.is_file() and not {"bundled", "grading", "__pycache__"} & set(inside.parts):
                entry = zipfile.ZipInfo(inside.as_posix())
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
