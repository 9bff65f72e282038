"""Testing a lesson's claims inside a kernel that has just run the lesson.

Running the lessons is most of the work of `make test`. nbval and `test_colab.py` each have to run
every solved notebook anyway, so each does it on one of the claims' two seeds and then tests them.
"""

import io
import os
import re
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

SEEDS = NBVAL_SEED, COLAB_SEED = 100, 200
"""The claims must hold on these. The lessons themselves use 0."""


def with_seed(source, seed):
    """A lesson's code with another value in its line `SEED = 0`."""
    source, count = re.subn(r"^SEED = 0$", f"SEED = {seed}", source, flags=re.M)
    assert count == 1
    return source


def claims_file(root, lesson):
    return root / "tests" / "lessons" / "claims" / f"test_{lesson}.py"


def claims_cell(path):
    """The code of a last cell that fails unless the claims in this file hold."""
    runner = f"__import__('runpy').run_path({str(Path(__file__))!r})"
    return f"{runner}['assert_claims']({str(path)!r}, globals())"


def assert_claims(path, variables):
    """Run the tests in a file, with these variables as their `lesson` fixture."""
    import matplotlib.pyplot as plt

    class FinishedLesson:
        @pytest.fixture
        def lesson(self):
            return SimpleNamespace(**variables)

    plt.switch_backend("Agg")
    os.environ.pop("PYTEST_ADDOPTS", None)  # those options are meant for the outer run
    options = ["--quiet", "--noconftest", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    with redirect_stdout(io.StringIO()) as report:
        status = pytest.main([*options, path], plugins=[FinishedLesson()])
    assert status == pytest.ExitCode.OK, report.getvalue()
