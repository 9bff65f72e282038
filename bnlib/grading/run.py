"""`bnlib grade`: from the downloads to marks, feedback and reports."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from tqdm import tqdm

from bnlib import locations
from bnlib.errors import UserError
from bnlib.grading.course import Course, exclusive
from bnlib.grading.dispatch import marked
from bnlib.grading.gradebook.opening import opened
from bnlib.grading.intake import attempts
from bnlib.grading.intake.submissions import submissions
from bnlib.grading.pools import Pool
from bnlib.grading.reports import grades_csv, publish
from bnlib.grading.results import Results
from bnlib.marking.cells import Cell
from bnlib.marking.job import Settings
from bnlib.marking.reading import Unreadable, read_cells
from bnlib.marking.recognizer import Recognizer

_SHEETS = (".csv", ".tsv", ".txt", ".xls", ".xlsx")


@dataclass(frozen=True)
class Options:
    sandbox: bool = True
    seconds: float | None = None
    zone: tzinfo | None = None
    columns: Sequence[str] = ()
    force: bool = False


def grade(folder: Path, inputs: Sequence[Path], options: Options, pool: Pool) -> None:
    """Take in the downloads, grade whatever is new or changed, and write all that comes out."""
    course = Course.around(folder)
    if missing := [str(path) for path in inputs if not path.exists()]:
        raise UserError(f"There is no file or folder {', '.join(missing)}.")
    sheets = [path for path in inputs if path.is_file() and path.suffix.lower() in _SHEETS]
    sheets = [path for path in sheets if ".ipynb" not in path.name.lower()]
    downloads = [path.resolve() for path in inputs if path not in sheets]
    grades_csv.require_ours(course.root / grades_csv.GRADES)
    private = tuple(map(str, (course.root, *downloads)))
    settings = Settings(course.state.seed, options.seconds, private if options.sandbox else None)
    with exclusive(course.root), opened(course) as gradebook:
        results = Results(course, gradebook, settings)
        lessons = _lessons(course)
        recognizer = Recognizer(lessons)
        for path in downloads:
            if course.root.is_relative_to(path):
                raise UserError(f"{path} holds the course itself. Name the students' files alone.")
            if not path.is_relative_to(course.folder("submitted")):
                attempts.collect(course, path, recognizer, lessons, options.zone)
        handed_in = (
            submission
            for theirs in _by_student(course, lessons, options.zone)
            for submission in submissions(theirs, recognizer, results.template)
        )
        count = 0
        for batch in marked(results.to_grade(handed_in, options.force), settings, pool):
            results.save(batch)
            count += len(batch)
        results.finish()
        publish.publish(course, gradebook, count, sheets, options.columns)


def _lessons(course: Course) -> dict[str, list[Cell]]:
    """The cells of the course's assignments, and of the lessons that it leaves out."""
    cells = {}
    for lesson, path in (locations.lessons() | course.sources()).items():
        try:
            cells[lesson] = read_cells(path.read_bytes())
        except Unreadable as error:
            raise UserError(f"{path} {error}.") from error
    return cells


def _by_student(
    course: Course, lessons: Collection[str], zone: tzinfo | None
) -> Iterator[list[attempts.Attempt]]:
    excluded = course.directories.student_id_exclude.split(",")
    students = defaultdict(list)
    for attempt in attempts.all_attempts(course, lessons, zone):
        if attempt.sender.student not in excluded:
            students[attempt.sender.student].append(attempt)
    for student in tqdm(sorted(students), "Grading", unit=" students", leave=False, disable=None):
        yield students[student]
