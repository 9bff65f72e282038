"""What marking needs to know of an assignment in `source/`."""

from pathlib import Path

from nbformat import NotebookNode

from bnlib.grading.course import Course
from bnlib.marking.reading import cells_of
from bnlib.marking.template import Template


def template_of(course: Course, lesson: str, source: Path, blank: NotebookNode) -> Template:
    """The template of the assignment whose notebook is `source`, and is `blank` without answers."""
    return Template(lesson, cells_of(blank))
