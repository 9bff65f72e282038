"""For any class, no mark reaches another student's row, and answering the questions ends them."""

from random import Random

from hypothesis import given
from hypothesis import strategies as st

from bnlib.grading.intake.attempts import Attempt, Facts
from bnlib.grading.intake.memory import KnownRow, Memory
from bnlib.grading.intake.roster import Roster
from bnlib.grading.intake.senders import BRIGHTSPACE, CANVAS, MOODLE, Sender
from bnlib.grading.intake.settling import Settler

NAMES = ["Wei Li", "Li Wei", "Jo Doe", "Al Roe", "Zoë Öz", "Ada Lovelace"]
LESSONS = ["04", "05", "06"]


def term(random, system):
    """Each file and each row, with the number of the student whose it really is."""
    names = random.choices(NAMES, k=random.randint(1, 6))
    numbers = random.sample(range(1, 9), len(names))  # so few that they collide with other ids
    attempts, memory, truth = {}, Memory(), {}
    for student, name in enumerate(names):
        truth[f"row:{student}"] = student
        ids = {CANVAS: str(student + 1)} if system == CANVAS else {}
        memory.rows[f"row:{student}"] = KnownRow(
            ids | {"number": str(numbers[student])}, [name], ""
        )
        for week, lesson in enumerate(LESSONS):
            number = student + 1 + 10 * week * (system == MOODLE)
            if random.random() < 0.7:
                sender = Sender(str(number), name, system=system)
                facts = Facts(sender, "x.ipynb", "", week, week, lessons=[lesson])
                code = f"{lesson}{student}"
                attempts[code], truth[code] = Attempt(code, facts, bytes), student
                truth[sender.account] = student
    return attempts, memory, truth


def rows_of(attempt, roster):
    (person,) = roster.owners(attempt)
    return [account.key for account in person.accounts if account.system == "row"]


@given(st.integers(0, 2**32), st.sampled_from([CANVAS, MOODLE, BRIGHTSPACE]))
def test_a_file_gets_its_own_row_or_a_question(seed, system):
    attempts, memory, truth = term(Random(seed), system)
    for _ in range(len(attempts) + 1):
        roster = Roster(attempts.values(), memory, {})
        for code, attempt in attempts.items():
            assert rows_of(attempt, roster) in ([], [f"row:{truth[code]}"])
        if not roster.matching.doubts:
            break
        key = roster.matching.doubts[0].account.key
        Settler(memory, attempts, LESSONS).student(key, [f"row:{truth[key]}"], roster)
    assert all(rows_of(each, roster) == [f"row:{truth[code]}"] for code, each in attempts.items())
    assert len({person.id for person in roster.people}) == len(roster.people)


@given(st.integers(0, 2**32), st.sampled_from([CANVAS, MOODLE, BRIGHTSPACE]))
def test_the_order_of_files_and_rows_changes_nobodys_id(seed, system):
    attempts, memory, _ = term(Random(seed), system)
    backwards = Memory(rows=dict(reversed(memory.rows.items())))
    rosters = (
        Roster(attempts.values(), memory, {}),
        Roster([*attempts.values()][::-1], backwards, {}),
    )
    ids = [[roster.owners(each)[0].id for each in attempts.values()] for roster in rosters]
    assert ids[0] == ids[1]
