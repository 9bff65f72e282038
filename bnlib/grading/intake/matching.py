"""Which accounts are one person. Where the evidence conflicts or is too thin, they stay two."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from bnlib.grading.intake import senders
from bnlib.grading.intake.accounts import ROW, Account
from bnlib.grading.lms import table
from bnlib.grading.names import agree, spellings

SECTIONS, ID, NAME = "sections", "id", "name"
"""The causes of a doubt: one loose name in two places, an id that is not enough, and namesakes."""

_INTERNAL = (senders.MOODLE, senders.BRIGHTSPACE, senders.ANONYMOUS)
"""The systems whose numbers no other system shares, except by coincidence."""


@dataclass(eq=False)
class Group:
    """Accounts that are known to be one person."""

    accounts: list[Account]
    by_name: bool = False
    """Whether nothing but a name ties a sender to a row of an export."""

    @property
    def since(self) -> float:
        return min(account.since for account in self.accounts)

    @property
    def has_row(self) -> bool:
        return any(account.system == ROW for account in self.accounts)

    @property
    def names(self) -> list[str]:
        """Those that a system has on record. The name of a loose file may be anything."""
        recorded = (each for each in self.accounts if each.system != senders.LOOSE)
        return [name for account in recorded for name in account.names]


@dataclass(frozen=True)
class Doubt:
    cause: str
    account: Account
    candidates: list[Account]
    """Who it may be, with the one to suggest first."""


@dataclass
class Matching:
    """Joins accounts by their ids, then as the instructor has decided, and then by their names."""

    accounts: Mapping[str, Account]
    decided: Mapping[str, str]
    """The account that each of these is said to be."""
    apart: Collection[frozenset[str]]
    """Pairs of accounts that are two people."""
    invented: Collection[str] = ()
    """Ids that exist only because a decision names them."""
    groups: dict[str, Group] = field(init=False)
    redirected: dict[str, str] = field(default_factory=dict)
    """Accounts whose files go to somebody else, who cannot be the same person."""

    def __post_init__(self) -> None:
        self.groups = {key: Group([account]) for key, account in self.accounts.items()}
        self._holders: dict[str, list[tuple[str, Account]]] = defaultdict(list)
        self._doubts: list[Doubt] = []
        everyone = sorted(self.accounts.values(), key=lambda each: (each.since, each.key))
        self._rows = [each for each in everyone if each.system == ROW]
        self._sent_for: dict[tuple[str, str], set[str]] = defaultdict(set)
        for sender in (each for each in everyone if each.system != ROW):
            for kind, text in sender.ids.items():
                self._sent_for[kind, _plain(text)] |= sender.lessons
        self._join_rows()
        unclear = self._join_loose([each for each in everyone if each.system == senders.LOOSE])
        rest = [each for each in everyone if each.system != ROW and each not in unclear]
        for account in sorted(rest, key=lambda each: each.system != senders.NBGRADER):
            if account.key not in self.invented:
                self._join_by_id(account)
        self._join_anonymous(everyone)
        for key, other in self.decided.items():
            if not self._join(self.accounts[key], self.accounts[other]):
                self.redirected[key] = other
        for key in self.invented:
            self._join_by_id(self.accounts[key])
        self._join_by_name()

    @property
    def doubts(self) -> list[Doubt]:
        """One for each person, unless a decision or other evidence has settled it."""
        found: dict[Group, Doubt] = {}
        for doubt in self._doubts:
            group = self.groups[doubt.account.key]
            decided = {each.key for each in group.accounts} & {*self.decided, *self.invented}
            if doubt.cause == NAME or not (decided or (doubt.cause == ID and group.has_row)):
                found.setdefault(group, doubt)
        return list(found.values())

    def _can_join(self, one: Group, other: Group) -> bool:
        values: tuple[dict[str, set[str]], ...] = (defaultdict(set), defaultdict(set))
        for group, theirs in zip((one, other), values, strict=True):
            for name, value in (mark for each in group.accounts for mark in each.marks):
                theirs[name].add(value)
        if any(not values[0][name] & values[1][name] for name in values[0].keys() & values[1]):
            return False
        pairs = (frozenset((a.key, b.key)) for a in one.accounts for b in other.accounts)
        return not (self.apart and any(pair in self.apart for pair in pairs))

    def _join(self, one: Account, other: Account, force: bool = False) -> bool:
        kept, absorbed = self.groups[other.key], self.groups[one.key]
        if kept is not absorbed:
            if not (force or self._can_join(kept, absorbed)):
                return False
            kept.accounts += absorbed.accounts
            kept.by_name |= absorbed.by_name
            self.groups |= {each.key: kept for each in absorbed.accounts}
        return True

    def _join_rows(self) -> None:
        """The rows of several exports that share an id."""
        for row in self._rows:
            for kind, text in row.ids.items():
                for other in (each for k, each in self._holders[_plain(text)] if k == kind):
                    is_sure = kind in (table.CANVAS, table.USERNAME, table.EMAIL)
                    is_sure |= kind == table.MOODLE and bool(row.lessons & other.lessons)
                    lacks_name = kind != table.MOODLE and not (row.name and other.name)
                    if row is not other and (is_sure or lacks_name or agree(row.name, other.name)):
                        self._join(row, other, force=is_sure and text == other.ids[kind])
            self._index(row)

    def _join_loose(self, loose: Sequence[Account]) -> set[Account]:
        """Loose files of one name are one student's, unless two sections have them for a lesson."""
        by_id = defaultdict(list)
        for account in (each for each in loose if each.key not in self.decided):
            by_id[account.id.casefold()].append(account)
        unclear = set()
        for first, *others in by_id.values():
            if self._all_compatible(self.groups[each.key] for each in (first, *others)):
                for other in others:
                    self._join(other, first)
            else:
                unclear |= {first, *others}
                self._doubts += [Doubt(SECTIONS, other, [first]) for other in others]
        return unclear

    def _join_by_id(self, account: Account) -> None:
        (own_kind,) = account.ids
        same: dict[bool, dict[Group, Account]] = {True: {}, False: {}}
        unsure = []
        for kind, other in self._holders[_plain(account.id)]:
            group = self.groups[other.key]
            if group is not self.groups[account.key]:
                verdict = self._is_same(account, kind, other)
                if verdict is not False and self._can_join(self.groups[account.key], group):
                    if verdict:
                        same[kind == own_kind].setdefault(group, other)
                    else:
                        unsure.append(other)
        for other in same[True].values():
            self._join(account, other)
        if self._all_compatible(same[False]):
            for other in same[False].values():
                self._join(account, other)
        else:
            unsure += same[False].values()
        if unsure:
            # An id that lasts, and that the same system gave to both, weighs more than a name.
            lasting = [each for each in unsure if own_kind in each.ids.keys() - set(_INTERNAL)]
            candidates = [*lasting, *self._rows_named_as(account), *unsure]
            self._doubts.append(Doubt(ID, account, candidates))
        self._index(account)

    def _is_same(self, account: Account, kind: str, other: Account) -> bool | None:
        """What it means that `other` has the account's id as an id of this kind. None: unclear."""
        ours, theirs = self.groups[account.key].names, self.groups[other.key].names
        agreed = any(agree(one, another) for one in ours for another in theirs)
        disagree = bool(ours and theirs) and not agreed
        if account.system == senders.ANONYMOUS:
            return False
        if agreed:
            # The number may be a namesake's by coincidence.
            is_foreign = account.system in _INTERNAL and kind not in account.ids
            rows = self._rows_named_as(account) if is_foreign else []
            return self._all_compatible({self.groups[row.key] for row in rows}) or None
        if kind in account.ids:
            if kind == table.MOODLE:  # a team can have a participant's number
                return bool(account.lessons & other.lessons) and (None if disagree else True)
            # Canvas puts a team's name beside the id of one of its members.
            return None if disagree and self._may_be_a_namesakes(account, kind) else True
        if (account.is_typed or other.is_typed) and not disagree:
            return True
        if account.system in _INTERNAL or kind in _INTERNAL:
            return None if other.system == ROW and kind not in _INTERNAL else False
        return None if disagree else True

    def _may_be_a_namesakes(self, account: Account, kind: str) -> bool:
        """Whether a row has the sender's name and another id, and lacks work of its own."""
        own = _plain(account.id)
        ids = {_plain(row.ids.get(kind, "")) for row in self._rows_named_as(account)} - {own}
        return any(not account.lessons & self._sent_for[kind, each] for each in ids)

    def _rows_named_as(self, account: Account) -> list[Account]:
        wanted = spellings(account.name)
        return [row for row in self._rows if wanted & spellings(row.name)]

    def _index(self, account: Account) -> None:
        for kind, text in account.ids.items():
            for form in {_plain(text), _plain(text.partition("@")[0])}:
                self._holders[form].append((kind, account))

    def _join_anonymous(self, everyone: Sequence[Account]) -> None:
        named = {n: a for a in everyone if a.system == senders.CANVAS for n in a.attachments}
        for account in (each for each in everyone if each.system == senders.ANONYMOUS):
            for number in account.attachments & named.keys():
                self._join(account, named[number])

    def _join_by_name(self) -> None:
        """Join the groups of one name, if nothing shows that there are two people of that name."""
        waiting = {
            self.groups[each.key]
            for doubt in self.doubts
            for each in (doubt.account, *doubt.candidates[: doubt.cause == SECTIONS])
        }
        emptied = {self.groups[key] for key in self.redirected}
        bearers: dict[str, dict[Group, None]] = defaultdict(dict)
        for group in (each for each in dict.fromkeys(self.groups.values()) if each not in emptied):
            for account in group.accounts:
                for name in account.names or [account.id] * (not account.id.isdecimal()):
                    for spelling in spellings(name):
                        bearers[spelling][group] = None
        neighbours: dict[Group, dict[Group, None]] = defaultdict(dict)
        for groups in {tuple(each): None for each in bearers.values()}:
            for one, other in combinations(groups, 2):
                if self._can_join(one, other):
                    neighbours[one][other] = neighbours[other][one] = None
        for component in list(_components(neighbours)):
            if not self._all_compatible(component):
                doubts = _namesakes(component, neighbours)
                self._doubts += [d for d in doubts if self.groups[d.account.key] not in waiting]
                continue
            ready = [each for each in component if each not in waiting]
            by_name = any(not each.has_row and each.since < math.inf for each in ready)
            for group in ready[1:]:
                self._join(group.accounts[0], ready[0].accounts[0])
                ready[0].by_name |= by_name

    def _all_compatible(self, groups: Iterable[Group]) -> bool:
        return all(self._can_join(one, other) for one, other in combinations(groups, 2))


def _plain(text: str) -> str:
    """A spreadsheet drops the leading zeros of a number."""
    return text.lstrip("0") if text.isdecimal() else text.casefold()


def _components(neighbours: Mapping[Group, Iterable[Group]]) -> Iterator[list[Group]]:
    seen: set[Group] = set()
    for start in (each for each in neighbours if each not in seen):
        component = [start]
        for group in component:
            component += [each for each in neighbours[group] if each not in component]
        seen.update(component)
        yield sorted(component, key=lambda each: (each.since, each.accounts[0].key))


def _namesakes(
    component: list[Group], neighbours: Mapping[Group, Collection[Group]]
) -> Iterator[Doubt]:
    """A doubt for each sender who may be an earlier sender, or somebody who has sent nothing."""
    suggested: list[Group] = []
    for position, group in enumerate(each for each in component if each.since < math.inf):
        others = component[:position] + [each for each in component if each.since == math.inf]
        others = sorted(filter(neighbours[group].__contains__, others), key=suggested.__contains__)
        if others:
            suggested.append(others[0])
            first = (min(each.accounts, key=lambda a: a.since) for each in (group, *others))
            yield Doubt(NAME, next(first), list(first))
