"""Where the notebooks are: inside the package after a wheel install, or else in the checkout."""

from collections.abc import Collection
from pathlib import Path

from bnlib.errors import UserError

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
COURSE = ROOT / "course"
SOLUTIONS = ROOT / "solutions"
START_PAGE = "00_start_here"
ARCHIVE = "batchnorm-course"
"""The stem of the zip file from which a notebook can load the library."""


def lessons(folder: Path = COURSE, suffix: str = ".ipynb") -> dict[str, Path]:
    """The lessons in a folder by stem, in order and without the start page."""
    paths = sorted(folder.glob(f"[0-9][0-9]_*{suffix}"))
    return {path.stem: path for path in paths if path.stem != START_PAGE}


def lesson_named(name: str, stems: Collection[str]) -> str:
    """The lesson that a user means by `4`, `04` or `04_forward_pass`."""
    wanted = name.strip().removesuffix(".ipynb")
    for stem in stems:
        if stem == wanted or stem.partition("_")[0] == wanted.zfill(2):
            return stem
    raise UserError(f"There is no lesson {name}. The lessons are: {', '.join(stems)}.")
