"""What the instructor gets to see of the roster: the questions on it, and its list of people."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from bnlib.grading.commands import PLACEHOLDER, ask, quoted
from bnlib.grading.intake import matching, senders
from bnlib.grading.intake.accounts import ROW, Account
from bnlib.grading.intake.attempts import Attempt
from bnlib.grading.intake.memory import Memory
from bnlib.grading.intake.roster import Person, Roster, team_key
from bnlib.grading.lms.columns import identity
from bnlib.grading.lms.exports import Matches
from bnlib.grading.names import agree
from bnlib.grading.questions import Question


def questions(roster: Roster, attempts: Collection[Attempt], memory: Memory) -> Iterator[Question]:
    """What is unclear about who is who."""
    undecided: dict[Account, set[str]] = defaultdict(set)
    for attempt in (each for each in attempts if each.code not in memory.owners):
        key = attempt.sender.account
        if key in roster.accounts and key not in memory.owners:
            lessons = (each for each in attempt.lessons if team_key(key, each) not in memory.owners)
            undecided[roster.accounts[key]].update(lessons)
            if attempt.sender.student.startswith(senders.UNNAMED):
                text = f"Nothing says whose {attempt.label} is. Fill in the student's id:"
                yield ask(text, "--student", attempt.code, PLACEHOLDER)
    for account, lessons_left in undecided.items():
        for lesson in sorted(lessons_left):
            if team := _about_team(account, lesson, roster):
                text, members = team
                yield ask(text, "--student", team_key(account.key, lesson), *members)
    for doubt in roster.matching.doubts:
        text = _about_doubt(doubt, roster)
        yield ask(text, "--student", doubt.account.key, doubt.candidates[0].key)


def matches(roster: Roster, attempts: Collection[Attempt]) -> Matches:
    doubts = roster.matching.doubts
    unsettled = (each for doubt in doubts for each in (doubt.account, *doubt.candidates))
    rows = ((each, p) for p in roster.people for each in p.accounts if each.system == ROW)
    titled = (each for each in attempts if each.sender.system == senders.BLACKBOARD)
    return Matches(
        student_of={row.key: person.id for row, person in rows},
        by_name={person.id for person in roster.people if person.by_name},
        unsettled={_person(each, roster).id for each in unsettled},
        titles={identity(each.sender.assignment): each.lessons for each in titled},
    )


def listing(roster: Roster, attempts: Collection[Attempt], memory: Memory) -> Iterator[str]:
    """Every person with their accounts and their files, and then the instructor's decisions."""
    theirs = defaultdict(list)
    for attempt in sorted(attempts, key=lambda each: each.facts.received):
        for person in roster.owners(attempt):
            theirs[person].append(attempt)
    for person in sorted(roster.people, key=lambda each: (each.name.casefold(), each.id)):
        yield person.who
        yield from (f"  {_described(account)}" for account in person.accounts)
        for attempt in theirs[person]:
            lessons = " + ".join(attempt.lessons) or "unknown lesson"
            yield f"  {lessons}: {attempt.label} {attempt.facts.download}".rstrip()
    decisions = [
        *(("--student", key, *others) for key, others in memory.owners.items()),
        *(("--lesson", f"{code}={','.join(each)}") for code, each in memory.lessons.items()),
        *(("--use", code) for code in memory.used),
        *(("--ignore", code) for code in memory.ignored),
    ]
    if decisions:
        yield from (
            "",
            "Decisions. `bnlib grade --forget` with the word after the option undoes one:",
        )
        yield from (f"  {quoted(*decision)}" for decision in decisions)


def _about_team(account: Account, lesson: str, roster: Roster) -> tuple[str, list[str]] | None:
    """The question and the members to suggest, if an account seems to be a team's."""
    if members := roster.members_elsewhere(account):
        return (
            f"Who is in the team {account.name} for {lesson}? Pass that assignment's grading "
            "worksheet to `bnlib grade`. Or, if it has the same members as in another lesson:",
            [member.key for member in members],
        )
    person = _person(account, roster)
    rows = [each for each in person.accounts if each.system == ROW and each.name]
    names = [name for row in rows for name in row.names]
    # Canvas may leave out the letters that are not ASCII, and of some names nothing is left then.
    names += [name.encode("ascii", "ignore").decode() for name in names]
    is_theirs = not account.name or any(agree(account.name, name) for name in names)
    if account.system == senders.CANVAS and rows and not is_theirs:
        return (
            f"Canvas has the name {account.name} on work for {lesson} that it gives to "
            f"{person.who}. If that is a team, add the other members' ids to this command, so that "
            "they get its mark too. If it is not, run the command as it is:",
            [rows[0].key],
        )
    return None


def _about_doubt(doubt: matching.Doubt, roster: Roster) -> str:
    account, person = doubt.account, _person(doubt.account, roster)
    candidates = [_described(each) for each in dict.fromkeys(doubt.candidates)]
    cause = {
        matching.SECTIONS: "Files of this name came from two sections or downloads.",
        matching.ID: "Its id and its name do not both point to one person.",
        matching.NAME: "More than one person has this name.",
    }[doubt.cause]
    others = f" It may also be: {'; '.join(candidates[1:])}."
    return (
        f"Is the sender {quoted(account.key)} the same person as {candidates[0]}? {cause} For now "
        f"the sender is listed apart, as {person.who}. The command says yes. To say that it is "
        f"somebody else, put {quoted(person.id)} in place of its last argument."
        + others
        * (len(candidates) > 1)
    )


def _described(account: Account) -> str:
    facts = [*account.names, *account.ids.values(), *sorted(account.lessons)]
    rest = [each for each in dict.fromkeys(facts) if each not in account.key.split(":")]
    return quoted(account.key) + f" ({', '.join(rest)})" * bool(rest)


def _person(account: Account, roster: Roster) -> Person:
    person = roster.person_of(account.key)
    assert person
    return person
