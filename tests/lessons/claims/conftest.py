"""Runs a lesson's own cells on seeds that the lesson does not use."""

import re
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

from bnlib import locations


@pytest.fixture(scope="module", params=[100, 200], ids="seed {}".format)
def lesson(request):
    """The variables of lesson NN after its last cell, for the tests in `test_NN_*.py`."""
    path = locations.SOLUTIONS / "src" / request.path.name.removeprefix("test_")
    source, count = re.subn(
        r"^SEED = 0$", f"SEED = {request.param}", path.read_text(encoding="utf-8"), flags=re.M
    )
    assert count == 1
    plt.switch_backend("Agg")
    variables = {"__name__": "lesson"}
    for cell in re.split(r"^# %%.*$", source, flags=re.M):
        exec(compile(cell, str(path), "exec"), variables)
        plt.close("all")  # as a notebook does after each cell
    return SimpleNamespace(**variables)
