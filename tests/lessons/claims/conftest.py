"""Runs a lesson's own cells on two seeds that the lesson does not use.

`make test` does without this fixture, and tests the same claims as `claim_runs.py` describes.
"""

import re
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

from bnlib import locations
from claim_runs import SEEDS, with_seed

RUNS = [pytest.param(seed, marks=pytest.mark.slow, id=f"seed {seed}") for seed in SEEDS]


@pytest.fixture(scope="module", params=RUNS)
def lesson(request):
    """The variables of lesson NN after its last cell, for the tests in `test_NN_*.py`."""
    path = locations.SOLUTIONS / "src" / request.path.name.removeprefix("test_")
    source = with_seed(path.read_text(encoding="utf-8"), request.param)
    plt.switch_backend("Agg")
    variables = {"__name__": "lesson"}
    for cell in re.split(r"^# %%.*$", source, flags=re.M):
        exec(compile(cell, str(path), "exec"), variables)
        plt.close("all")  # as a notebook does after each cell
    return SimpleNamespace(**variables)
