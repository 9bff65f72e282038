"""nbval, with the project's settings, fails the cells that it should and no others."""

import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from bnlib import locations
from claim_runs import NBVAL_SEED, claims_file
from classroom import run, save

pytestmark = pytest.mark.slow

FAILED_CHECK = "from bnlib import check\ncheck('skewness', lambda x: x)"
CELLS = {
    "%time x = 1": "PASSED",
    "%no_such_magic": "FAILED",
    "%%no_such_magic\nx = 2": "FAILED",
    "%timeit --no-such-option x": "FAILED",
    "class Silent(Exception):\n    _render_traceback_ = list\nraise Silent": "FAILED",
    "1 / 0": "FAILED",
    "# NBVAL_RAISES_EXCEPTION\n1 / 0": "PASSED",
    "import sys\nprint('a warning', file=sys.stderr)\nassert x == 1": "PASSED",
}
CLAIMS = f"def test_the_claim(lesson):\n    assert lesson.result == {NBVAL_SEED} + 1"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """What pytest says about a small project with our settings."""
    root = tmp_path_factory.mktemp("project")
    for name in ("pyproject.toml", "tests/nbval_rules.py", "tests/claim_runs.py"):
        save(root / name, (locations.ROOT / name).read_bytes())
    notebooks = {
        "course/blank": [FAILED_CHECK, *CELLS],
        "solutions/true": ["SEED = 0", "result = SEED + 1"],
        "solutions/false": ["SEED = 0", "result = SEED + 2", FAILED_CHECK],
    }
    for name, sources in notebooks.items():
        cells = list(map(new_code_cell, sources))
        cells[0].id = "setup"
        save(root / f"{name}.ipynb", nbformat.writes(new_notebook(cells=cells)))
    for lesson in ("true", "false"):
        save(claims_file(root, lesson), CLAIMS)
    save(claims_file(root, "without_notebook"), "def test_the_claim(): pass")
    options = ["--verbose", "--claims-in-notebooks"]
    # The run of the claims inside the kernel must not inherit this, as it has no nbval.
    outer = {"PYTEST_ADDOPTS": "--nbval-lax"}
    return run(root, "pytest", *options, "tests", "solutions", "course", check=False, env=outer)


def outcomes(report, file):
    return re.findall(rf"^\S*{file}\S*::.+ (PASSED|FAILED|ERROR) ", report, flags=re.M)


def test_a_cell_fails_if_its_reply_is_an_error(report):
    assert outcomes(report, "blank")[1:] == list(CELLS.values())
    assert "UsageError: Line magic function `%no_such_magic` not found" in report


def test_a_failed_check_fails_only_a_solved_notebook(report):
    assert outcomes(report, "solutions/false")[2] == "FAILED"
    assert outcomes(report, "course/blank")[0] == "PASSED"


def test_claims_are_tested_once_on_the_other_seed(report):
    assert outcomes(report, "true") == ["PASSED"] * 3
    assert outcomes(report, "false")[3:] == ["FAILED"]
    assert f"assert {NBVAL_SEED + 2} == ({NBVAL_SEED} + 1)" in report
    assert outcomes(report, "without_notebook") == ["PASSED"]
