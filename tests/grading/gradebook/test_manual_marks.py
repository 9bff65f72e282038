"""Manual marks and comments count for the work that the marker saw, and are never lost."""

from hypothesis import given
from hypothesis import strategies as st

from bnlib.grading.gradebook.manual import Basis, Manual, settle
from classroom import FORWARD, FULL, RIGHT, WRONG, Notebook, run, save

TEST = "test_batchnorm_forward"
FAILING = "\n### BEGIN HIDDEN TESTS\nassert batchnorm_forward is None\n### END HIDDEN TESTS"


def comment(course, student, text, cell="batchnorm_forward"):
    with course.gradebook() as gradebook:
        gradebook.find_comment(cell, FORWARD, FORWARD, student).manual_comment = text
        gradebook.db.commit()


def set_points(course, points, cell=TEST):
    source = Notebook(course.source())
    source.cell(cell)["metadata"]["nbgrader"]["points"] = points
    save(course.source(), source)


def renew(course):
    return course.nbgrader("generate_assignment", FORWARD, "--force")


def released(course):
    return course.root / "release" / FORWARD / f"{FORWARD}.ipynb"


def report(course):
    return (course.root / "report.html").read_text(encoding="utf-8")


@given(st.lists(st.tuples(st.sampled_from("abc"), st.none() | st.integers(0, 3))))
def test_each_answer_has_the_last_mark_that_it_was_given(steps):
    manual, then, set_aside, expected = Manual(), None, [], {}
    for number, (answer, mark) in enumerate(steps):
        now = Basis(answer, notebook=str(number))
        manual, then = settle(manual, then, now, set_aside), now
        assert manual == expected.get(answer, Manual())
        if mark is not None:
            manual = expected[answer] = Manual(mark, None, f"on {answer}")
        assert len(set_aside) == len(expected.keys() - {answer})


def test_a_comment_is_set_aside_with_its_answer(course):
    wrong = Notebook.solved().set("batchnorm_forward", WRONG)
    for student in ("corrected", "elsewhere"):
        course.submit(student, wrong)
    course.grade()
    for student in ("corrected", "elsewhere"):
        comment(course, student, "Wrong: <eps> belongs under the root")
    course.submit("corrected", Notebook.solved())
    course.submit("elsewhere", Notebook.solved().set("batchnorm_forward", WRONG).add("print(1)"))
    course.grade()
    assert "belongs under the root" in course.feedback("elsewhere")
    assert "Wrong: &lt;eps&gt;" in course.feedback("elsewhere")
    assert "Wrong: &lt;eps&gt;" not in course.feedback("corrected")
    assert "Wrong: &lt;eps&gt;" in report(course)
    assert course.rows()["corrected"]["unmarked"] == "1"  # the written answer alone
    course.nbgrader("generate_feedback", FORWARD, "--student", "corrected", "--force")
    with course.gradebook() as gradebook:
        stored = gradebook.find_comment("batchnorm_forward", FORWARD, FORWARD, "corrected")
        assert stored.comment is None

    course.submit("corrected", wrong)
    course.grade()
    assert "Wrong: &lt;eps&gt;" in course.feedback("corrected")


def test_an_override_outlasts_changes_to_the_tests(course):
    for student in ("same", "resubmitted"):
        course.submit(student, Notebook.solved())
    course.grade()
    for student in ("same", "resubmitted"):
        course.mark_by_hand(student, 2.5, cell=TEST)
    original = course.source().read_bytes()
    source = Notebook(course.source())
    save(course.source(), source.set(TEST, source.cell(TEST)["source"] + FAILING))
    course.submit("resubmitted", Notebook.solved().set("written", "On second thoughts."))
    course.grade()
    assert course.cell_marks()[FORWARD, "same", TEST] == (0, False)
    assert course.scores() == {"same": FULL - 0.5, "resubmitted": FULL - 0.5}
    assert course.rows()["same"]["notes"] == ""

    save(course.source(), original)
    course.grade()
    assert course.scores() == {"same": FULL - 0.5, "resubmitted": FULL - 0.5}


def test_a_marker_can_accept_the_automatic_mark_of_a_changed_answer(course):
    course.submit("ada", Notebook.solved().set("batchnorm_forward", WRONG))
    course.grade()
    course.mark_by_hand("ada", 1, cell=TEST)
    course.submit("ada", Notebook.solved().set("batchnorm_forward", RIGHT))
    course.grade()
    assert "Mark it again" in course.grade("--force")
    assert "Mark it again" not in course.feedback("ada")
    course.mark_by_hand("ada", None, cell=TEST)  # the formgrader's Resolve button
    assert "Mark it again" not in course.grade("--force")
    assert course.scores() == {"ada": FULL}


def test_a_manual_mark_never_counts_for_more_than_its_cell(course):
    for student in ("ada", "bonus"):
        course.submit(student, Notebook.solved().set("batchnorm_forward", WRONG))
    course.grade()
    course.mark_by_hand("ada", 2, cell=TEST)
    course.mark_by_hand("bonus", 5)
    course.nbgrader("export")
    assert course.scores() == {"ada": 7, "bonus": 7}

    set_points(course, 1)
    for words in ([], ["--force"]):
        assert f"ada: The cell {TEST} was given 2 by hand, which is over" in course.grade(*words)
        assert course.scores() == {"ada": 6, "bonus": 7}
    assert "over its maximum" in report(course)
    assert "over its maximum" in course.rows()["ada"]["notes"]
    with course.gradebook() as gradebook:  # what the formgrader and nbgrader's feedback show
        assert gradebook.find_submission(FORWARD, "ada").score == 6

    set_points(course, 3)
    course.mark_by_hand("bonus", 1.5)
    assert "over its maximum" not in course.grade()
    assert course.scores() == {"ada": 7, "bonus": 6.5}


def test_the_release_is_renewed_after_cells_are_added_and_removed(course):
    course.submit("ada", Notebook.solved())
    course.grade()
    course.mark_by_hand("ada", 1.5, comment="Well put.")
    original = course.source().read_bytes()

    save(course.source(), Notebook(course.source()).add_test("extra", 4, "assert 1 + 1 == 2"))
    assert "Traceback" not in renew(course)
    assert "assert 1 + 1 == 2" in released(course).read_text()
    course.grade()
    assert course.scores() == {"ada": FULL + 4 + 1.5}

    save(course.source(), Notebook(course.source()).remove("written", "skewness", "test_skewness"))
    assert f"nbgrader generate_assignment {FORWARD} --force" in course.grade(check=False)
    assert "for written are set aside" in renew(course)
    assert "test_skewness" not in released(course).read_text()
    course.grade()
    assert course.scores() == {"ada": FULL + 4 - 1}
    assert "Well put." in report(course)
    course.nbgrader("generate_feedback", FORWARD, "--force")

    save(course.source(), original)
    renew(course)
    course.grade()
    assert course.scores() == {"ada": FULL + 1.5}
    assert "Well put." in course.feedback("ada")


def test_marks_on_work_that_stock_nbgrader_graded_survive_the_removal_of_their_cell(course):
    with course.gradebook() as gradebook:
        gradebook.add_student("ada")
        gradebook.add_submission(FORWARD, "ada")
    course.mark_by_hand("ada", 1.5, comment="Well put.")
    original = course.source().read_bytes()
    for source in (Notebook(course.source()).remove("written"), original):
        save(course.source(), source)
        renew(course)
    with course.gradebook() as gradebook:
        assert gradebook.find_grade("written", FORWARD, FORWARD, "ada").manual_score == 1.5
        assert gradebook.find_comment("written", FORWARD, FORWARD, "ada").comment == "Well put."


def test_a_renewal_that_fails_keeps_the_release(course):
    before = released(course).read_bytes()
    save(course.source(), Notebook(course.source()).set("skewness", "### BEGIN SOLUTION"))
    said = run(course.root, "nbgrader", "generate_assignment", FORWARD, "--force", check=False)
    assert "The earlier release is back" in said
    assert released(course).read_bytes() == before


def test_marks_follow_a_renamed_notebook_and_the_points_of_a_task(course):
    role = {"grade": False, "solution": False, "locked": True, "task": True, "schema_version": 3}
    task = role | {"grade_id": "talk", "points": 4}
    source = Notebook(course.source()).add("Give a talk.", kind="markdown", nbgrader=task)
    save(course.source(), source)
    course.submit("ada", Notebook.solved())
    course.grade()
    course.mark_by_hand("ada", 3, cell="talk")

    task["points"] = 2
    course.source().unlink()
    save(course.source().with_stem("homework"), source)
    course.grade()
    row = course.rows()["ada"]
    assert (float(row["score"]), float(row["max_score"])) == (FULL + 2, FULL + 2 + 2)
