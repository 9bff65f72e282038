"""Imports run one way, and the heavy libraries load only where they are needed."""

import ast
import subprocess
import sys

import pytest

from bnlib import locations

# What each part of the package may import, besides itself and the modules in `BASICS`.
BASICS = {"errors", "files", "locations"}
GRADING = {"grading", "marking", "checker"}
ALLOWED = {
    "__init__": {"diagnosis", "learner", "workspace"},
    "__main__": {"cli"},
    "cli": {"authoring", "workspace", "grading"},
    "grading": {"grading.intake", "grading.gradebook", "grading.reports", "authoring", *GRADING},
    "grading.reports": {"grading.gradebook", *GRADING},
    "grading.gradebook": {"grading.intake", "authoring", *GRADING},
    "grading.intake": GRADING,
    "workspace": {"marking", "marking.process", "exercises"},
    "authoring": {"marking", "exercises"},
    "marking": {"marking.process", "exercises", "checker"},
    "marking.process": {"marking", "exercises", "checker"},
    "learner": {"exercises", "checker"},
    "exercises": {"checker", "reference"},
    "lab": {"nn", "reference", "exercises"},
    "diagnosis": {"reference"},
    "nn": {"kernels", "reference"},
    "kernels": {"reference"},
}
ALLOWED["grading"].add("marking.process")


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def part_of(names):
    """The innermost part of the package that holds a module."""
    return ".".join(names[:2]) if ".".join(names[:2]) in ALLOWED else names[0]


def test_the_direction_of_imports():
    for path in locations.PACKAGE.rglob("*.py"):
        part = part_of(path.relative_to(locations.PACKAGE).with_suffix("").parts)
        names = list(imported(path))
        ours = {part_of(name[1:]) for name in names if name[0] == "bnlib"}
        assert ours <= {part, *BASICS, *ALLOWED.get(part, ())}, path
        if any(name[0] == "nbgrader" for name in names):
            assert part.startswith("grading") or path.name == "release.py", path


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import bnlib.cli", "numpy torch matplotlib numba nbgrader"),
        ("import bnlib; bnlib.judge('batchnorm_backward', print)", "torch matplotlib numba"),
        ("import bnlib; bnlib.reference.numpy_bn; bnlib.progress", "torch nbgrader nbformat"),
        ("import bnlib; bnlib.nn.BatchNorm2d(3); bnlib.diagnose", "numba triton matplotlib"),
        *(
            (f"import runpy; runpy.run_path({str(source)!r})", "torch")
            for source in sorted(locations.SOLUTIONS.glob("src/0[1246]_*.py"))
        ),
    ],
)
def test_what_stays_unloaded(code, absent):
    probe = (
        f"{code}\nimport sys\nprint('loaded:', [n for n in {absent.split()} if n in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", probe]).strip().endswith(b"loaded: []")
