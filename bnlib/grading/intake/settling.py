"""Turning the options that answer a question into decisions that last."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bnlib.errors import UserError
from bnlib.grading.commands import PLACEHOLDER, quoted
from bnlib.grading.intake import senders
from bnlib.grading.intake.accounts import ROW, Account
from bnlib.grading.intake.attempts import Attempt
from bnlib.grading.intake.memory import Memory
from bnlib.grading.intake.roster import Person, Roster, team_key
from bnlib.grading.lms.columns import lessons_named
from bnlib.grading.names import spellings
from bnlib.locations import lesson_named

_SEE = "`bnlib roster` lists the students, their files and your decisions."


@dataclass
class Settler:
    """Each method changes `memory`, or raises `UserError`."""

    memory: Memory
    attempts: Mapping[str, Attempt]
    lessons: Collection[str]

    def forget(self, what: str) -> None:
        """Undo the decisions on a file, a download or an account, or drop an export's rows."""
        memory, before = self.memory, repr(self.memory)
        key = Path(what).stem if Path(what).stem in self.attempts else what
        key = key if key in memory.owners else key.partition("=")[0]
        senders_of_id = {
            a.sender.account for a in self.attempts.values() if a.sender.student == key
        }
        if len(decided := senders_of_id & memory.owners.keys()) == 1:
            (key,) = decided
        for decisions in (memory.owners, memory.apart, memory.lessons, memory.used):
            decisions.pop(key, None)
        files = {key, *self._files_of(key)}
        memory.ignored = [code for code in memory.ignored if code not in files]
        memory.rows = {k: row for k, row in memory.rows.items() if row.source != Path(what).name}
        if repr(memory) == before:
            raise UserError(f"There is no decision on {what}, and no export of that name. {_SEE}")

    def lesson(self, choice: str, passed: Iterable[str]) -> None:
        """`choice` is `CODE=LESSONS`, or just the lessons of the files that were just `passed`."""
        download, _, names = choice.rpartition("=")
        if download and not self._files_of(download):
            raise UserError(f"There is no download {download}. {_SEE}")
        codes = {download} if download else {self.attempts[each].facts.download for each in passed}
        if not codes:
            raise UserError("--lesson needs a download in the same command, or CODE=LESSON.")
        self.memory.lessons |= dict.fromkeys(sorted(codes), lessons_named(names, self.lessons))

    def ignore(self, what: str) -> None:
        """Leave out one file, or all the files of a download."""
        codes = self._files_of(what) or [self._file(what).code]
        for code in codes:
            self.memory.used.pop(code, None)
        self.memory.ignored = sorted({*self.memory.ignored, *codes})

    def use(self, file: str, roster: Roster) -> None:
        attempt = self._file(file)
        if attempt.facts.problem:
            raise UserError(f"{attempt.label} cannot be graded: it {attempt.facts.problem}.")
        owners = set(roster.owners(attempt))
        theirs = (code for code, each in self.attempts.items() if owners & {*roster.owners(each)})
        self.memory.ignored = [code for code in self.memory.ignored if code != attempt.code]
        self.memory.used.pop(attempt.code, None)  # the latest decision has to come last
        self.memory.used[attempt.code] = [code for code in theirs if code != attempt.code]

    def student(self, what: str, students: Sequence[str], roster: Roster) -> None:
        """Say whose a file is, who a sender is, or who the members of a team are."""
        if not students:
            raise UserError(f"--student {what} needs one more word: the student whose work it is.")
        sender, _, lesson = what.rpartition(" in ")
        if Path(what).stem in self.attempts:
            self.memory.owners[Path(what).stem] = [_key(each, roster) for each in students]
        elif sender and not roster.find(what):
            self._team(sender, lesson_named(lesson, self.lessons), students, roster)
        elif len(students) > 1:
            self._team(what, "", students, roster)
        else:
            self._same_person(what, students[0], roster)

    def moved(self, moves: Iterable[tuple[Attempt, str]], roster: Roster) -> None:
        """A folder of `collected/` that has been renamed gives its files to the student so named.

        If all of a sender's files have gone to a new id, their later files will go there too.
        """
        folders = {attempt.code: folder for attempt, folder in moves}
        by_account = defaultdict(set)
        for code, attempt in self.attempts.items():
            by_account[attempt.sender.account].add(folders.get(code))
        for code, folder in folders.items():
            account = self.attempts[code].sender.account
            person = roster.person_of(account)
            others = [each for each in roster.people if each.id == folder and each is not person]
            key = others[0].accounts[0].key if others else senders.Sender(folder).account
            is_renamed = person and not others and by_account[account] == {folder}
            self.memory.owners.pop(code, None)
            self.memory.owners[account if is_renamed else code] = [key]

    def _team(self, what: str, lesson: str, students: Sequence[str], roster: Roster) -> None:
        keys = {what}
        if all(each.sender.account != what for each in self.attempts.values()):
            keys = {each.key for each in _found(what, roster)[1]}
        pairs = {
            (attempt.sender.account, each)
            for attempt in self.attempts.values()
            for each in attempt.lessons
            if attempt.sender.account in keys and lesson in ("", each)
        }
        if len({each for _, each in pairs}) != 1:
            example = quoted(team_key(what, min(pairs, default=("", "LESSON"))[1]))
            raise UserError(f"Name one lesson for which {what} has handed in, as in {example}.")
        members = [_key(each, roster) for each in students]
        self.memory.owners |= {team_key(*pair): members for pair in sorted(pairs)}

    def _same_person(self, what: str, student: str, roster: Roster) -> None:
        person, meant = _found(what, roster)
        meant = [each for each in meant if each.system != ROW] or meant
        key = _key(student, roster, person)
        for account in meant:
            self.memory.owners[account.key] = [key]
            self.memory.apart.pop(account.key, None)
        if key in roster.accounts and key != person.accounts[0].key:
            return
        # Under an id of their own, these accounts are nobody whom we have taken them for.
        others = [each for each in person.accounts if each not in meant and each.system != ROW]
        if student == person.id and not others:
            others = _namesakes(person, roster)
        elif student in roster.accounts or student == person.id:
            return
        for account in meant:
            self.memory.apart[account.key] = [each.key for each in others]

    def _files_of(self, download: str) -> list[str]:
        return [
            code for code, each in self.attempts.items() if each.facts.download == download != ""
        ]

    def _file(self, text: str) -> Attempt:
        if Path(text).stem not in self.attempts:
            raise UserError(f"No file has the code {text}. {_SEE}")
        return self.attempts[Path(text).stem]


def _found(text: str, roster: Roster) -> tuple[Person, list[Account]]:
    if found := roster.find(text):
        return found
    raise UserError(f"No student or file is called {text}. {_SEE}")


def _key(student: str, roster: Roster, subject: Person | None = None) -> str:
    """The account that the instructor means. An id that is nobody's makes a new student."""
    if student == PLACEHOLDER:
        raise UserError(f"Replace {PLACEHOLDER} with the id of the student. {_SEE}")
    if student in roster.accounts:
        return student
    found = roster.find(student)
    if found and found[0] is not subject:
        return found[0].accounts[0].key
    if senders.safe_id(student) != student or not student:
        raise UserError(f"No student is called {student}, and it cannot be a new id. {_SEE}")
    if not found:
        print(f"{student} is a new id in the roster.")
    return senders.Sender(student).account


def _namesakes(person: Person, roster: Roster) -> list[Account]:
    """The accounts of other people that have this person's name or id."""
    names = {form for each in person.accounts for form in spellings(each.name)}
    ids = {each.id for each in person.accounts}
    return [
        each
        for each in roster.accounts.values()
        if each not in person.accounts and (names & spellings(each.name) or each.id in ids)
    ]
