"""Writing all that comes out of a run: the pages, the CSV files and the terminal's summary."""

from collections.abc import Sequence
from pathlib import Path

from nbgrader.api import Gradebook

from bnlib.errors import UserError
from bnlib.grading.course import Course
from bnlib.grading.gradebook.standings import standings
from bnlib.grading.reports import grades_csv, lms, pages, terminal


def publish(
    course: Course, gradebook: Gradebook, count: int, sheets: Sequence[Path], columns: Sequence[str]
) -> None:
    """Write everything from the gradebook as it now stands, with any marks given by hand."""
    lessons = course.sources()
    found = [each for each in standings(gradebook) if each.lesson in lessons or not each.lesson]
    if not found:
        raise UserError(
            "There is nothing to grade. Name a download, or put notebooks in submitted/."
        )
    pages.write_pages(course, gradebook, found)
    handed_in = sorted({standing.lesson for standing in found})
    grades_csv.write(
        course.root / grades_csv.GRADES, grades_csv.rows(gradebook, found, handed_in, missing=None)
    )

    terminal.say(*terminal.overview(found, count))
    feedback = course.directories.feedback_directory
    terminal.say(f"Wrote {grades_csv.GRADES}, {pages.REPORT} and {feedback}/")
    for sheet in sheets:
        target = course.root / f"{sheet.stem.removesuffix('-filled')}-filled{sheet.suffix}"
        if target == sheet.resolve():
            raise UserError(f"{sheet.name} is the file that gets written. Name the export itself.")
        terminal.say("", *lms.fill(sheet, target, found, columns))
