"""`bnlib progress`: the marks that a learner's saved notebooks would get, and what to do next."""

from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from urllib.parse import quote

from bnlib import locations
from bnlib.errors import UserError
from bnlib.marking.answers import Work, find_work
from bnlib.marking.reading import Unreadable, read_cells, require_size
from bnlib.marking.recognizer import Recognizer
from bnlib.marking.template import Template, blanked
from bnlib.workspace.scores import Scores


@dataclass
class LessonProgress:
    lesson: str
    points: float
    file: str = ""
    score: float = 0.0
    written: bool = False
    begun: bool = False
    to_do: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Progress:
    """Shows as text in a terminal, and as a table with links in a notebook."""

    lessons: list[LessonProgress]
    warnings: list[str]

    def next_step(self) -> str:
        """What is open in the first lesson that was begun, or else the lesson after the last."""
        if not self.lessons:
            return "go by each lesson's checks. This copy of the library has no lessons to compare."
        begun = [i for i, lesson in enumerate(self.lessons) if lesson.begun]
        after = begun[-1] + 1 if begun else 0
        order = [*(self.lessons[i] for i in begun), *self.lessons[after:], *self.lessons]
        todo = (f"{each.file or each.lesson}, {each.to_do[0]}" for each in order if each.to_do)
        return next(todo, "nothing. You have finished the course.")

    def _rows(self) -> list[tuple[str, str, str]]:
        score, points = (
            sum(getattr(each, n) for each in self.lessons) for n in ("score", "points")
        )
        rows = [
            (each.lesson, f"{each.score:g} / {each.points:g}", "answered" if each.written else "-")
            for each in self.lessons
        ]
        return [("Lesson", "Points", "Written"), *rows, ("Total", f"{score:g} / {points:g}", "")]

    def __repr__(self) -> str:
        table = [
            f"{name:30}{points:>10}  {written}".rstrip() for name, points, written in self._rows()
        ]
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*table, "", *warnings, f"Next: {self.next_step()}"])

    def _repr_html_(self) -> str:
        files = {each.lesson: each.file for each in self.lessons}
        head, *body = self._rows()
        rows = ""
        for name, points, written in body:
            label = f'<a href="{quote(files[name])}">{name}</a>' if files.get(name) else name
            rows += f'<tr><td style="text-align:left">{label}</td>'
            rows += f"<td>{points}</td><td>{written}</td></tr>"
        warnings = "".join(f"<p>⚠ {escape(warning)}</p>" for warning in self.warnings)
        return (
            f"<table><thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{rows}</tbody>"
            f"</table>{warnings}<p><strong>Next:</strong> {escape(self.next_step())}</p>"
        )


def progress(folder: str | Path = ".") -> Progress:
    """Mark the notebooks in a folder, as last saved, with the code that `bnlib grade` uses."""
    folder = Path(folder)
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. `bnlib start` makes one.")
    # Not the notebooks in course/: in a checkout, those may be the very ones the learner works in.
    solved = locations.lessons(locations.SOLUTIONS)
    cells = {lesson: blanked(read_cells(path.read_bytes())) for lesson, path in solved.items()}
    templates = {lesson: Template(lesson, each) for lesson, each in cells.items()}
    recognizer = Recognizer(cells)

    copies: dict[str, list[tuple[tuple[int, float], str, Work]]] = defaultdict(list)
    warnings = []
    for path in sorted([*folder.glob("[!.]*.ipynb"), *folder.glob("[0-9][0-9]_*/[!.]*.ipynb")]):
        name = path.relative_to(folder).as_posix()
        try:
            require_size(path.stat().st_size)
            own = read_cells(path.read_bytes())
        except Unreadable as error:
            warnings.append(f"{name} {error}, and would get no score.")
            continue
        if lesson := recognizer.lesson(own, path.stem):
            work = find_work(templates[lesson], own)
            copies[lesson].append(((work.answered, path.stat().st_mtime), name, work))
        elif path.stem in templates:
            warnings.append(f"{name} no longer holds that lesson, and would get no score.")

    def one(template: Template) -> LessonProgress:
        points = sum(float(test.nbgrader["points"]) for test in template.tests)
        result = LessonProgress(template.lesson, points)
        if not copies[template.lesson]:
            result.to_do = ["which is not in this folder"]
            return result
        _, result.file, work = max(copies[template.lesson], key=lambda copy: copy[0])
        notes = work.flags + work.repairs
        if sum(bool(copy[2].answered) for copy in copies[template.lesson]) > 1:
            notes.append("Another copy holds work too. Hand in only one.")
        notes += _mark(result, template, work, scores)
        warnings.extend(f"{result.file}: {note}" for note in notes)
        return result

    with Scores(folder) as scores:
        return Progress([one(template) for template in templates.values()], warnings)


def _mark(result: LessonProgress, template: Template, work: Work, scores: Scores) -> list[str]:
    """Fill in the result, and return the warnings."""
    score = scores.of(template, work)
    result.begun, result.score = bool(work.answered), score.points
    result.written = all(
        work.answers[slot.grade_id] for slot in template.slots if slot.kind != "code"
    )
    result.to_do = score.to_do + ([] if result.written else ["the written question"])
    return score.warnings
