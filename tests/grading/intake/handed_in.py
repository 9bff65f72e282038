"""Notebooks, and the names that each system gives them."""

from classroom import BACKWARD, FORWARD, FULL, WRONG, Notebook

FILE = f"{FORWARD}.ipynb"
EIGHT, FIVE = Notebook.solved(), Notebook.solved().set("batchnorm_forward", WRONG)
TWELVE = Notebook.solved(BACKWARD)
"""Each is named for its automatic points. The last is of lesson 05."""
assert FULL == 8


def moodle(folders):
    return {f"{folder}_assignsubmission_file/work.ipynb": each for folder, each in folders.items()}


def canvas(starts):
    return {f"{start}_work.ipynb": each for start, each in starts.items()}


def brightspace(people, assignment=500):
    return {
        f"{number}-{assignment} - {name} - Oct {assignment % 28 + 1}, 2026 905 AM/work.ipynb": each
        for (number, name), each in people.items()
    }


def worksheet(*rows, extra=""):
    """Each row is a participant's number, their name, and the cell of the `extra` column."""
    lines = [f"Identifier,Full name,{extra and extra + ','}Grade,Maximum Grade"]
    lines += [f"Participant {number},{','.join(cells)},,10.00" for number, *cells in rows]
    return "\n".join(lines) + "\n"
