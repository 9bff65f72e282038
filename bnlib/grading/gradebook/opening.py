"""Opening a course's gradebook for a command that changes it."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbgrader.api import Gradebook

from bnlib.grading.course import FORMAT, Course
from bnlib.grading.gradebook.migrations import migrate


@contextmanager
def opened(course: Course) -> Iterator[Gradebook]:
    """The gradebook, in today's format. The caller holds the course's lock."""
    with course.gradebook() as gradebook:
        if course.state.format < FORMAT:
            migrate(gradebook)
            course.state.format = FORMAT
            course.state.write(course.root)
        yield gradebook
