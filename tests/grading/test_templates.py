"""What marking is told of an assignment."""

import pickle

import nbformat
import pytest

from bnlib.errors import UserError
from bnlib.grading import templates
from bnlib.grading.course import Course
from classroom import FORWARD, save


def template(course):
    source = course.source()
    return templates.template_of(Course(course.root), FORWARD, source, nbformat.read(source, 4))


def test_a_worker_needs_no_nbformat_to_read_it(course):
    assert b"nbformat" not in pickle.dumps(template(course))


def test_the_data_files_are_those_that_nbgrader_hands_out(course, monkeypatch):
    for name in ("a.csv", "more/b.txt", ".ipynb_checkpoints/c.csv", "d.pyc", "draft.ipynb"):
        save(course.source().parent / name, "12")
    assert template(course).files == {"a.csv": b"12", "more/b.txt": b"12"}
    monkeypatch.setattr(templates, "MAX_DATA_BYTES", 3)
    with pytest.raises(UserError, match="larger than the limit"):
        template(course)
