"""The course works in stock nbgrader, and `bnlib grade` gives intact notebooks the same marks."""

import shutil

import pytest

from bnlib import exercises, locations
from classroom import FORWARD, FULL, WRONG, Class, Notebook, run, save

OWN_TEST = """assert batchnorm_forward(np.eye(2), 1, 0, 0.75)[0, 0] == 0.5
### BEGIN HIDDEN TESTS
assert skewness(np.eye(2))[0] == 0
### END HIDDEN TESTS"""


def test_autograde_feedback_and_export(course, tmp_path):
    save(course.source(), Notebook(course.source()).add_test("own", 2, OWN_TEST))
    course.nbgrader("generate_assignment", FORWARD, "--force")
    released = Notebook(course.root / "release" / FORWARD / f"{FORWARD}.ipynb").cells[-1]
    skipping = Notebook.blank()
    skipping.cell("test_skewness")["metadata"]["tags"] = ["skip-execution"]
    notebooks = {
        "solved": Notebook.solved(),
        "blank": skipping,
        "wrong": Notebook.solved().set("batchnorm_forward", WRONG),
    }
    for student, notebook in notebooks.items():
        notebook.cells.append(released)
        course.submit(student, notebook)
    ours = Class(shutil.copytree(course.root, tmp_path / "ours"))

    course.nbgrader("autograde", FORWARD)
    course.nbgrader("generate_feedback", FORWARD)
    course.nbgrader("export")
    assert course.scores() == {"solved": FULL + 2, "blank": 0, "wrong": FULL - 3}
    assert "eps_outside_root" in course.feedback("wrong")
    ours.grade()
    assert ours.cell_marks() == course.cell_marks()

    # Taking over from stock nbgrader keeps the manual marks of unchanged answers.
    for student in ("solved", "wrong"):
        course.mark_by_hand(student, 1)
    course.submit("wrong", notebooks["wrong"].set("written", "Something else."))
    course.grade()
    assert course.scores() == {"solved": FULL + 3, "blank": 0, "wrong": FULL - 3}


@pytest.mark.slow
def test_every_lesson_gives_full_marks_solved_and_none_blank(tmp_path):
    run(tmp_path, "bnlib", "teach", "stock")
    stock = Class(tmp_path / "stock")
    with (stock.root / "nbgrader_config.py").open("a") as config:
        config.write('c.Execute.skip_cells_with_tag = "demo"\n')  # nbval runs the experiments
    for lesson in locations.lessons():
        stock.submit("solved", Notebook.solved(lesson, real=True), lesson)
        stock.submit("blank", Notebook.blank(lesson, real=True), lesson)
    ours = Class(shutil.copytree(stock.root, tmp_path / "ours"))

    stock.nbgrader("autograde", "--assignment", "*")
    ours.grade()

    expected = {}
    for name, lesson in exercises.lesson_of().items():
        expected[lesson, "solved", f"test_{name}"] = (exercises.find(name).points, False)
        expected[lesson, "blank", f"test_{name}"] = expected[lesson, "blank", "written"] = (
            0,
            False,
        )
        expected[lesson, "solved", "written"] = (None, True)
    assert stock.cell_marks() == expected
    assert ours.cell_marks() == expected
