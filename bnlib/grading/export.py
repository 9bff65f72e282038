"""Our plugin for `nbgrader export`. Every course's `nbgrader_config.py` names it by this path."""

from pathlib import Path

from nbgrader.api import Gradebook
from nbgrader.plugins import ExportPlugin

from bnlib.grading.gradebook.standings import standings
from bnlib.grading.reports.grades_csv import GRADES, rows, write


class Export(ExportPlugin):
    """For `nbgrader export`. As in stock nbgrader, whoever handed in nothing gets a zero."""

    def export(self, gradebook: Gradebook) -> None:
        lessons = self.assignment or [assignment.name for assignment in gradebook.assignments]
        wanted = set(map(str, self.student))
        table = rows(gradebook, standings(gradebook), list(map(str, lessons)), missing=0.0)
        chosen = (row for row in table if not wanted or row["student_id"] in wanted)
        write(Path(self.to or GRADES), chosen)
