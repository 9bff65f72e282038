"""An export that is to be filled in, and what we remember of the exports that we have filled."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bnlib.errors import UserError
from bnlib.grading import records
from bnlib.grading.lms import columns
from bnlib.grading.lms.table import Table

HISTORY = Path(".bnlib", "exports.json")


@dataclass
class Export:
    table: Table
    target: Path
    """Where the filled copy goes."""
    targets: columns.Targets = field(default_factory=dict)
    """What the instructor has said of its columns, and the lesson of a Moodle worksheet."""
    overwrite: dict[int, list[str]] = field(default_factory=dict)
    """By column, the students whose entries may be replaced. An empty list stands for all."""
    possible: list[list[str]] = field(default_factory=list)
    """The lessons that a Moodle worksheet may be for."""

    @property
    def arguments(self) -> list[object]:
        """Those with which `bnlib grade` fills this export in the same way again."""
        named = (
            f"{self.table.header[c]}={','.join(each)}" for c, each in self.targets.items() if each
        )
        return [self.table.path, *(f"--column={each}" for each in named)]


@dataclass(frozen=True)
class Matches:
    """What the roster knows that matters for an export. Students are ids in the gradebook."""

    student_of: Mapping[str, str]
    """The student of each row that we have seen in any export."""
    by_name: Collection[str] = ()
    """The students whom only their name ties to a row."""
    unsettled: Collection[str] = ()
    """The students who may have handed in more than we know to be theirs."""
    titles: Mapping[str, list[str]] = field(default_factory=dict)
    """The lessons of the assignments whose titles the downloads have told us."""


@dataclass
class History:
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The lessons that the instructor has named for a column."""
    ours: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By column and row, the entries that we wrote or were told to replace, oldest first."""

    @classmethod
    def read(cls, root: Path) -> "History":
        cure = "Restore it from a backup. Or delete it, and no entry will be replaced unasked."
        return records.load(root / HISTORY, cls, cure)

    def write(self, root: Path) -> None:
        records.save(root / HISTORY, self)


def read_exports(
    paths: Sequence[Path],
    root: Path,
    choices: Sequence[str],
    overwrite: Sequence[Sequence[str]],
    lessons: Collection[str],
) -> list[Export]:
    """The exports with the options `--column` and `--overwrite`, or an error if any is wrong."""
    if (choices or overwrite) and not paths:
        raise UserError("--column and --overwrite need the export in the same command.")
    exports: dict[Table, Export] = {}
    for path in dict.fromkeys(paths):
        target = root / f"{path.stem.removesuffix('-filled')}-filled{path.suffix}"
        if target == path.resolve():
            raise UserError(f"{path.name} is the file that gets written. Name the export itself.")
        if any(target == each.target for each in exports.values()):
            raise UserError(f"Two exports would both be written to {target.name}. Rename one.")
        table = Table(path)
        exports[table] = Export(table, target)
    for table, targets in columns.chosen(choices, list(exports), lessons).items():
        exports[table].targets = targets
    for title, *students in overwrite:
        for table, column in columns.column_called(title, list(exports)).items():
            exports[table].overwrite[column] = students
    return list(exports.values())
