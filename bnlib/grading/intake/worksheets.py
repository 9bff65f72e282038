"""Which lesson a Moodle grading worksheet is for. Its one column of marks is just called Grade."""

from collections import Counter, defaultdict
from collections.abc import Collection

from bnlib.grading.intake import senders
from bnlib.grading.intake.attempts import Attempt
from bnlib.grading.intake.memory import Memory
from bnlib.grading.intake.roster import as_in_folder
from bnlib.grading.lms.table import MOODLE, Table
from bnlib.grading.names import agree, lessons_in


def possible_lessons(
    table: Table,
    attempts: Collection[Attempt],
    passed: Collection[str],
    memory: Memory,
    lessons: Collection[str],
) -> list[list[str]]:
    """The answers that the evidence leaves open. It is settled if there is exactly one.

    `passed` has the codes of the files that came in the same command as the worksheet.
    """
    names = {row.ids.get(MOODLE): row.name for row in table.rows}
    teams = {as_in_folder(cell) for row in table.rows for cell in row.groups}
    by_number, by_team = defaultdict(set), set()
    for attempt in attempts:
        sender = attempt.sender
        name = names.get(sender.student)
        is_named = name and sender.name and sender.system != senders.LOOSE
        if name is not None and (not is_named or agree(name, sender.name)):
            for lesson in attempt.lessons:
                by_number[lesson].add(sender.student)
        elif sender.system == senders.MOODLE and as_in_folder(sender.name) in teams:
            by_team.update(attempt.lessons)

    earlier = Counter(tuple(memory.rows[r.key].lessons) for r in table.rows if r.key in memory.rows)
    before = [list(each) for each, count in earlier.items() if count > len(table.rows) / 2]
    titled = lessons_in(table.path.stem, lessons)
    new = {lesson for each in attempts if each.code in passed for lesson in each.lessons}
    if by_number:  # participant numbers belong to one assignment
        fitting = sorted(by_number)
    else:  # the same teams may work on many
        fitting = sorted(by_team - _with_another_worksheet(table, memory))
        fitting = [each for each in fitting if each in titled or not titled]
    if before and (not by_number or len(fitting) < 2 or len(before[0]) > 1):
        return before
    for narrower in (titled, new, before[0] if before else ()):
        fitting = [each for each in fitting if each in narrower] or fitting
    return [[each] for each in fitting]


def _with_another_worksheet(table: Table, memory: Memory) -> set[str]:
    """The lessons for which we have met these students under other participant numbers."""
    keys = {row.key for row in table.rows}
    people = {row.name for row in table.rows}
    others = (row for key, row in memory.rows.items() if key not in keys)
    return {lesson for row in others if people & set(row.names) for lesson in row.groups}
