"""The local workers."""

from bnlib.grading.pools import pool
from bnlib.marking.answers import find_work
from bnlib.marking.job import Settings
from bnlib.marking.reading import read_cells
from bnlib.marking.template import Template
from classroom import FORWARD, FULL, Notebook

TEMPLATE = Template(FORWARD, read_cells(bytes(Notebook.blank())))


def killing_its_worker(condition):
    """Unconfined code can play the out-of-memory killer. Its worker is its zygote's parent."""
    kill = f"import os, psutil\nif {condition}: psutil.Process().parent().parent().kill()"
    return find_work(TEMPLATE, read_cells(bytes(Notebook.solved().add(kill, "setup"))))


def test_a_killed_worker_is_replaced_and_costs_no_marks(tmp_path):
    once = f"not os.path.exists(path := {str(tmp_path / 'killed')!r}) and open(path, 'w')"
    with pool(None, 1) as workers:
        always, later = (
            workers.submit(TEMPLATE, killing_its_worker(when), Settings(7, None, None)).result()
            for when in ("True", once)
        )
    assert all(mark.score is None and "outside" in mark.trouble for mark in always.marks.values())
    assert (tmp_path / "killed").exists()
    assert sum(mark.score for mark in later.marks.values()) == FULL
