"""Telling which assignment a notebook is."""

from bnlib.marking.reading import read_cells
from bnlib.marking.recognizer import Recognizer
from classroom import BACKWARD, FORWARD, Notebook
from one_notebook import assignment


def recognize(notebook, hint="", **own):
    known = {FORWARD: Notebook.blank(), BACKWARD: Notebook.blank(BACKWARD)} | own
    recognizer = Recognizer({name: read_cells(bytes(each)) for name, each in known.items()})
    return recognizer.lesson(read_cells(bytes(notebook)), hint)


def quiz(name, answer=""):
    return assignment(("answer", name, answer), ("test", f"test_{name}", f"assert {name} == 1"))


def test_an_assignment_of_code_alone():
    assert recognize(quiz("x", "x = 1"), first=quiz("x"), second=quiz("y")) == "first"
    assert recognize(quiz("z"), "first", first=quiz("x")) is None


def test_a_shortened_copy_of_a_lesson():
    def short(notebook):
        return notebook.remove("skewness", "test_skewness")

    assert recognize(short(Notebook.solved()), week3=short(Notebook.blank())) == "week3"
    assert recognize(Notebook.solved(), "week3", week3=short(Notebook.blank())) == FORWARD


def test_only_the_hint_tells_equal_assignments_apart():
    assert recognize(Notebook.solved(), "retake", retake=Notebook.blank()) == "retake"
    assert recognize(Notebook.solved(), retake=Notebook.blank()) is None
