"""Our plugin for `nbgrader export`. Instructors' configuration files name it by this path."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbgrader.api import Gradebook
from nbgrader.plugins import ExportPlugin

from bnlib.errors import UserError
from bnlib.grading.course import exclusive
from bnlib.grading.gradebook.migrations import migrate
from bnlib.grading.gradebook.opening import guarded
from bnlib.grading.gradebook.standings import standings
from bnlib.grading.reports.grades_csv import GRADES, rows, write


class Export(ExportPlugin):
    """For `nbgrader export`. As in stock nbgrader, whoever handed in nothing gets a zero."""

    def __init__(self, **kwargs: Any) -> None:
        """Check the gradebook now, before nbgrader replaces a lost one with a blank one."""
        super().__init__(**kwargs)
        if directories := getattr(self.parent, "coursedir", None):
            with _without_traceback(), exclusive(Path(directories.root)), guarded(directories):
                pass

    def export(self, gradebook: Gradebook) -> None:
        migrate(gradebook)
        lessons = self.assignment or [assignment.name for assignment in gradebook.assignments]
        wanted = set(map(str, self.student))
        table = rows(gradebook, standings(gradebook), list(map(str, lessons)), missing=0.0)
        chosen = (row for row in table if not wanted or row["student_id"] in wanted)
        with _without_traceback():
            write(Path(self.to or GRADES), chosen)


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"bnlib: {error}")
