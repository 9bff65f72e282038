"""An account is one way in which we have seen somebody: as a sender, or as a row of an export."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from bnlib.grading.intake import senders
from bnlib.grading.intake.attempts import Attempt
from bnlib.grading.intake.memory import KnownRow
from bnlib.grading.lms import table

ROW = "row"

_KINDS = {senders.BLACKBOARD: table.USERNAME}
"""Every other system's ids are of a kind that has the system's name."""


@dataclass(eq=False)
class Account:
    key: str
    system: str
    ids: dict[str, str]
    """By kind. A sender has one, and a row has one for each column that holds ids."""
    names: list[str] = field(default_factory=list)
    lessons: set[str] = field(default_factory=set)
    since: float = math.inf
    """When its first file came. The person's id in the gradebook is from the earliest account."""
    marks: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of a property and its value. Accounts that differ in a property are two people."""
    attachments: set[int] = field(default_factory=set)
    """Canvas's attachment numbers, which are the same with and without anonymous grading."""

    @property
    def id(self) -> str:
        return next(iter(self.ids.values()), "") or self.name

    @property
    def name(self) -> str:
        return self.names[-1] if self.names else ""

    @property
    def is_typed(self) -> bool:
        """Whether a person has chosen its id, who may have copied any other id of the student."""
        return self.system in (senders.LOOSE, senders.NBGRADER)


def gradebook_account(student: str, name: str = "") -> Account:
    """The account that stands for an id in the gradebook."""
    key, kind = senders.Sender(student).account, senders.NBGRADER
    return Account(key, kind, {kind: student}, [name] * bool(name), marks={(kind, student)})


def row_account(key: str, row: KnownRow) -> Account:
    marks = {(kind, text.casefold()) for kind, text in row.ids.items() if kind != table.MOODLE}
    if participant := row.ids.get(table.MOODLE):
        marks |= {(f"{table.MOODLE} {lesson}", participant) for lesson in row.groups}
    return Account(key, ROW, row.ids, row.names, set(row.groups), marks=marks or {(ROW, key)})


def sender_accounts(attempts: Iterable[Attempt]) -> dict[str, Account]:
    accounts: dict[str, Account] = {}
    for attempt in attempts:
        sender, kind = attempt.sender, _KINDS.get(attempt.sender.system, attempt.sender.system)
        key = sender.account
        if key not in accounts:
            accounts[key] = Account(key, sender.system, {kind: sender.student})
        account = accounts[key]
        if sender.name and sender.name not in account.names:
            account.names.append(sender.name)
        account.lessons.update(attempt.lessons)
        account.since = min(account.since, attempt.facts.received)
        account.attachments |= {sender.sequence} - {0}
        account.marks |= _marks(attempt, kind)
    return accounts


def _marks(attempt: Attempt, kind: str) -> set[tuple[str, str]]:
    sender = attempt.sender
    if sender.system in (senders.MOODLE, senders.ANONYMOUS):  # ids last for one assignment only
        assignments = attempt.lessons or [attempt.facts.download]
        return {(f"{kind} {each}", sender.student) for each in assignments}
    marks = {(kind, sender.student if kind == senders.NBGRADER else sender.student.casefold())}
    if sender.section:
        marks |= {(f"section {lesson}", sender.section) for lesson in attempt.lessons}
    return marks
