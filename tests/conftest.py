"""Settings and fixtures shared by all tests."""

import os
import shutil

import pytest
from hypothesis import settings

from bnlib import locations
from classroom import FROZEN, Class, run, save

# Test processes run side by side, and the lessons' budget is for one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def new_class(tmp_path_factory):
    """Makes fresh courses of the frozen lessons, by copying one that `bnlib teach` made."""
    original = tmp_path_factory.mktemp("original")
    # `teach` leaves a notebook that is already in source/ as it is, and releases that one.
    lessons = locations.lessons(FROZEN / "solutions")
    for lesson, path in lessons.items():
        save(Class(original).source(lesson), path.read_bytes())
    run(original, "bnlib", "teach", ".", "--lessons", *lessons)

    def new_class(root=None):
        return Class(
            shutil.copytree(original, root or tmp_path_factory.mktemp("term") / "my course")
        )

    return new_class


@pytest.fixture
def course(new_class):
    return new_class()
