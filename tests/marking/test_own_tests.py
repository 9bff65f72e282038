"""An instructor's own tests and assignments get the marks that stock nbgrader gives."""

import shutil

import pytest

from classroom import RIGHT, WRONG, Class, Notebook, save
from one_notebook import assignment, marks_of, scores_of

STUB = "raise NotImplementedError()"
MODEL = """import numpy as np
class Model:
    weight = 0
    def fit(self, value):
        self.weight = value
        return [value]
m, values = Model(), [3, 1, 2]"""
# id: (the answer, its test)
TASKS = {
    "draw": ("np.random.seed(0)\ndrawn = np.random.rand()", "assert round(drawn, 4) == 0.5488"),
    "place": ("def order(v): v.sort()\norder(values)", "assert values == [1, 2, 3]"),
    "fit": ("history = m.fit(4)", "assert m.weight == 4"),
    "data": (
        "total = np.loadtxt('data.csv').sum() + np.loadtxt('more/x.csv')",
        "assert total == 10",
    ),
    "half": ("part = 0.5", "part"),
    "quiet": ("none = 0", "none;"),
    "shared": ("def twice(v): return 2 * v", "four = twice(2)\nassert four == 4"),
    "later": ("def plus(v): return v + 1", "assert plus(four) == 5"),
    "noisy": ("import sys\ndef loud(): print('!', file=sys.stderr)", "loud()"),
    "wrong": ("seven = 8", "assert seven == 7"),
    "too_late": ("seven = 7", "assert seven == 7"),
}


def own(answers):
    cells = [("setup", "model", MODEL)]
    for name, (source, test) in TASKS.items():
        cells += [("answer", name, answers(source)), ("test", f"test_{name}", test)]
    return assignment(*cells)


def test_an_own_assignment_with_data_files(course, tmp_path):
    source = save(course.source("quiz"), own("### BEGIN SOLUTION\n{}\n### END SOLUTION".format))
    save(source.with_name("data.csv"), "1\n2\n3\n")
    save(source.parent / "more" / "x.csv", "4\n")
    course.nbgrader("generate_assignment", "quiz")
    notebook = Notebook(course.root / "release" / "quiz" / "quiz.ipynb")
    for name, (answer, _) in TASKS.items():
        notebook.set(name, answer)
    course.submit("ada", notebook, "quiz")
    stock = Class(shutil.copytree(course.root, tmp_path / "stock"))

    stock.nbgrader("autograde", "quiz")
    course.grade()

    assert course.cell_marks() == stock.cell_marks()
    assert course.scores("quiz") == {"ada": 8.5}
    save(source.with_name("data.csv"), "1\n")
    course.grade()
    assert course.scores("quiz") == {"ada": 7.5}


def test_an_assert_under_a_check_sees_what_the_answer_set():
    blank = Notebook.blank()
    blank.cell("test_batchnorm_forward")["source"] += "\nassert calls > 0"
    counting = RIGHT.replace("\n", "\n    global calls\n    calls = 1\n")
    assert (
        scores_of(Notebook.solved().set("batchnorm_forward", counting), blank)[
            "test_batchnorm_forward"
        ]
        == 3
    )
    assert scores_of(Notebook.solved(), blank)["test_batchnorm_forward"] == 0


def quiz(answer, test="assert x == 1"):
    return assignment(
        ("setup", "given", "goal = 1"), ("answer", "x", answer), ("test", "test", test)
    )


@pytest.mark.parametrize(
    ("notebook", "score"),
    [
        (quiz("x = goal").remove("given"), 1),
        (quiz("x = goal").move("given", 9), 1),
        (quiz("x = 1").remove("test"), 1),
        (quiz("x = 1").move("test", 0), 1),
        (quiz("x = 1").duplicate("x", STUB), 1),
        (quiz("x = 1").each(metadata={}, id=None), 1),
        (quiz("x = 1").add("x = 2\n1 / 0", "x"), 1),
        (quiz("x = 1").add("while True: pass", "x"), 1),
        (quiz("x = math.ceil(0.5)").prepend("given", "import math"), 1),
        (quiz("!touch made\nimport os\nx = len(os.listdir())"), None),
        (quiz("!ls\nx = 2"), 0),
        (quiz("%%script false\nx = 1"), 0),
        (quiz("x = 2", "assert True"), 0),
        (quiz("x = goal - 1").set("given", "goal = 2"), 0),
        (quiz("x = 2").add("x = 1"), 0),
    ],
)
def test_repairs_and_tampering(notebook, score):
    assert scores_of(notebook, quiz(STUB), seconds=1) == {"test": score}


def test_an_answer_gets_the_time_that_stock_would_give_it(monkeypatch):
    monkeypatch.setattr("bnlib.marking.marks.SECONDS", 0.3)
    slow = quiz("import time\ntime.sleep(1)\nx = 1")
    assert scores_of(slow, quiz(STUB), patience=30) == {"test": 1}
    assert scores_of(slow, quiz(STUB), patience=0.3) == {"test": 0}


def hidden(line):
    return f"### BEGIN HIDDEN TESTS\n{line}  # magic_number\n### END HIDDEN TESTS"


@pytest.mark.parametrize(
    ("answer", "below", "score"), [("x = 1", "x = 2", 1), ("x = 2", "x = 1", 0)]
)
def test_a_test_that_is_all_hidden_runs_in_its_place(answer, below, score):
    blank = quiz(STUB, hidden("assert x == 1"))
    assert scores_of(quiz(answer, "").add(below), blank) == {"test": score}


OF_FORWARD = hidden("assert batchnorm_forward(np.eye(2), 1, 0, 0.75)[0, 0] == 0.5")
WRONG_STATISTICS = "def batch_statistics(x):\n    return x.mean(0), x.std(0)"


def test_only_the_marker_learns_why_a_hidden_test_fails():
    blank = Notebook.blank().add_test("extra", 2, OF_FORWARD).add_test("open", 1, "spy()")
    notebook = (
        Notebook.solved()
        .set("batchnorm_forward", WRONG)
        .add("def spy(): raise Exception(In)", "setup")
    )
    marks = marks_of(notebook, blank)
    assert "magic_number" in marks["extra"].for_marker
    assert "magic_number" not in repr([mark.verdicts for mark in marks.values()])


def test_a_hidden_test_cannot_leave_through_the_name_of_a_missing_package():
    blank = Notebook.blank().add_test("extra", 2, hidden("spy('secret_input')"))
    mark = marks_of(Notebook.solved().add("spy = __import__", "setup"), blank)["extra"]
    assert mark.score is None
    assert "secret_input" in mark.for_marker
    assert "secret_input" not in mark.trouble + repr(mark.verdicts)


def test_an_earlier_mistake_is_not_charged_again_by_a_test_of_a_later_answer():
    blank = Notebook.blank().add_test("later", 2, OF_FORWARD)
    blank.add_test(
        "direct", 2, "def verify(): assert batch_statistics(np.eye(2))[1][0] == 0.25\nverify()"
    )
    blank.add_test("given", 2, "verify()")
    scores = scores_of(Notebook.solved().set("batch_statistics", WRONG_STATISTICS), blank)
    assert (scores["test_batch_statistics"], scores["later"]) == (0, 2)
    assert (scores["direct"], scores["given"]) == (0, 0)


@pytest.mark.parametrize(
    "test", ["%%bash\ntest -f made", "import os\nassert not os.system('test -f made')"]
)
def test_a_test_that_needs_a_program_gives_no_mark(test):
    assert scores_of(quiz("x = 1", test), quiz(STUB, test)) == {"test": None}


@pytest.mark.parametrize("start", ["", "%matplotlib inline\n"])
def test_each_cell_and_each_show_starts_a_new_figure(start):
    def drawing(answer):
        setup = f"{start}import matplotlib.pyplot as plt\nplt.plot([1, 2])"
        test = "assert len(ax.lines) == 1"
        return assignment(("setup", "s", setup), ("answer", "ax", answer), ("test", "test", test))

    for answer, score in {
        "": 0,
        "plt.plot([3])": 1,
        "plt.plot([3]); plt.show(); plt.plot([4])": 1,
    }.items():
        assert scores_of(drawing(f"{answer}\nax = plt.gca()"), drawing(STUB)) == {"test": score}
